// Copies the live entries of a block of a matrix into the words that the micro-kernel broadcasts.
#pragma once

#include "cpu/prefetch.h"
#include "cpu/tile.h"

namespace reid_sparse::cpu {
namespace {

// One index of a tensor.
struct Axis {
  const Mode& mode;
  int64_t stride;

  int64_t offset(int64_t slot) const { return mode.slice[slot] * stride; }
  // Whether memory is best read along this axis, and not along `other`.
  bool runs_before(const Axis& other) const { return other.mode.size == 1 || (mode.size > 1 && stride < other.stride); }
};

// The matrix has an axis of rows and an axis of depths. The copy keeps the order that they have in memory: the one with
// the smaller stride is "along" a line, and the other goes "across" the lines.
template <typename Math>
class ScalarPacker {
 public:
  using T = typename Math::Real;
  using Operand = typename Math::Operand;
  static constexpr int L = kLanes<T>;

  // Blocks will have at most `most_rows` and `most_depths` slots.
  ScalarPacker(const View& tensor, Axis rows, Axis depths, int64_t most_rows, int64_t most_depths, Arena& arena)
      : tensor_(tensor),
        along_depth_(depths.runs_before(rows)),
        along_(along_depth_ ? depths : rows),
        across_(along_depth_ ? rows : depths),
        chunks_(along_.mode, along_.stride, arena),
        pitch_(row_pitch<T>((along_depth_ ? words_for<Math>(most_depths) : most_rows) + 2 * L)),
        lines_(along_depth_ ? most_rows : words_for<Math>(most_depths)) {}

  // Words of memory for one block. Whole chunks are stored, so each line has a margin of a vector at both ends.
  int64_t size() const { return lines_ * pitch_; }

  // Where `pack` leaves a block.
  Scalars<T> packed(Range rows, Range depths, const T* memory) const {
    const int64_t words = words_for<Math>(depths.size());
    return {memory + L, rows.size(), along_depth_ ? pitch_ : 1, words, along_depth_ ? 1 : pitch_};
  }

  // The matrix starts at the tensor's element `base`.
  Scalars<T> pack(int64_t base, Range rows, Range depths, T* memory) const {
    with_elements<T>(tensor_, [&](const auto* data) {
      if (along_depth_) {
        pack_rows(data + base, rows, depths, memory + L);
      } else {
        pack_depths(data + base, depths, rows, memory + L);
      }
    });
    return packed(rows, depths, memory);
  }

  // For the block that `pack` would read in the slice `slot` of `outer`.
  Prefetcher prefetcher(const Axis& outer, int64_t slot, Range rows, Range depths, int64_t calls) const {
    if (chunks_.count() == 0) return {};
    const int64_t bytes = tensor_.dtype == DType::kBFloat16 ? sizeof(BFloat16) : sizeof(T);
    const Range covered = chunks_.covering(along_depth_ ? depths : rows);
    const int64_t start = chunks_[covered.begin].start;
    const int64_t end = chunks_[covered.end - 1].start + L;
    return {static_cast<const char*>(tensor_.data) + start * bytes,
            steps_over(outer.mode, {slot, slot + 1}, outer.stride * bytes),
            steps_over(across_.mode, along_depth_ ? rows : depths, across_.stride * bytes), (end - start) * bytes,
            calls};
  }

 private:
  // Each line is a row, and its operands are neighbours already.
  template <typename Element>
  void pack_rows(const Element* matrix, Range rows, Range depths, T* words) const {
    const Range covered = chunks_.covering(depths);
    for (int64_t row = rows.begin; row < rows.end; ++row, words += pitch_) {
      const Element* from = matrix + across_.offset(row);
      Operand* to = reinterpret_cast<Operand*>(words) - depths.begin;
      if (chunks_.count() > 0) {
        for (const auto *chunk = &chunks_[covered.begin], *end = &chunks_[covered.end]; chunk != end; ++chunk) {
          store(to + chunk->first_slot, chunk->compress(load(from + chunk->start)));
        }
      } else {
        for (int64_t depth = depths.begin; depth < depths.end; ++depth) {
          write(to + depth, read(from + along_.offset(depth)));
        }
      }
      if (depths.size() % Math::kPerWord != 0) write(to + depths.end, T{0});
    }
  }

  // Each line is a word of depths, so it is made from `kPerWord` lines of the matrix.
  template <typename Element>
  void pack_depths(const Element* matrix, Range depths, Range rows, T* words) const {
    int64_t depth = depths.begin;
    for (; depth + Math::kPerWord <= depths.end; depth += Math::kPerWord, words += pitch_) {
      pack_word<Math::kPerWord>(matrix, depth, rows, words - rows.begin);
    }
    if (depth < depths.end) pack_word<1>(matrix, depth, rows, words - rows.begin);
  }

  // `Count` depths are real, and the rest of the word is 0.
  template <int Count, typename Element>
  REID_SPARSE_INLINE void pack_word(const Element* matrix, int64_t depth, Range rows, T* to) const {
    const Element* from[Count];
    for (int n = 0; n < Count; ++n) from[n] = matrix + across_.offset(depth + n);
    if (chunks_.count() == 0) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int n = 0; n < Math::kPerWord; ++n) {
          write(reinterpret_cast<Operand*>(to + row) + n, n < Count ? read(from[n] + along_.offset(row)) : T{0});
        }
      }
      return;
    }
    const Range covered = chunks_.covering(rows);
    for (const auto *chunk = &chunks_[covered.begin], *end = &chunks_[covered.end]; chunk != end; ++chunk) {
      Vector<T> operands[Math::kPerWord] = {};
      for (int n = 0; n < Count; ++n) operands[n] = load(from[n] + chunk->start);
      store(to + chunk->first_slot, chunk->compress(Math::to_words(operands)));
    }
  }

  const View& tensor_;
  bool along_depth_;
  Axis along_, across_;
  Chunks<T> chunks_;
  int64_t pitch_, lines_;
};

}  // namespace
}  // namespace reid_sparse::cpu
