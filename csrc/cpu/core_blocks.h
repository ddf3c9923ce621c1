// Hands blocks of the core to the micro-kernel, which broadcasts their entries.
#pragma once

#include "cpu/caches.h"
#include "cpu/modes.h"
#include "cpu/tile.h"

namespace reid_sparse::cpu {
namespace {

// One index of a tensor.
struct Axis {
  const Mode& mode;
  int64_t stride;

  int64_t offset(int64_t slot) const { return mode.slice[slot] * stride; }
  // Returns a table of the offset of each slot.
  const int64_t* offsets(Arena& arena) const {
    int64_t* table = arena.take<int64_t>(mode.live);
    if (!arena.fits()) return table;
    for (int64_t slot = 0; slot < mode.live; ++slot) table[slot] = offset(slot);
    return table;
  }
  // Whether memory is best read along this axis, and not along `other`.
  bool runs_before(const Axis& other) const { return other.mode.size == 1 || (mode.size > 1 && stride < other.stride); }
};

// Whether the micro-kernel should read the core where it is. A tile takes a cache line from each depth. If those are
// far apart, by a round number of bytes, they compete for a few sets of the cache.
template <typename Math>
bool reads_core_in_place(const View& core, const Axis& rows, const Axis& depths) {
  using T = typename Math::Real;
  constexpr int64_t kConflictStrideBytes = 1024;
  const bool are_far_apart = min(depths.mode.size, kMaxDepth) * depths.stride > l2_entries<T>(4);
  const bool compete =
      !depths.runs_before(rows) && are_far_apart && depths.stride * sizeof(T) % kConflictStrideBytes == 0;
  return holds_words<Math>(core) && !compete;
}

// Some rows and some depths of one slice of the core.
template <typename T>
struct CoreBlock {
  int64_t base;  // the slice's offset
  Range rows, depths;
  T* copy;
  int64_t copied_lines = 0;
};

// A slice of the core has an axis of rows and an axis of depths. The one with the smaller stride is "along" a line, and
// the other goes "across" the lines. A copy of a block keeps that order.
template <typename Math>
class CoreBlocks {
 public:
  using T = typename Math::Real;
  using OperandType = typename Math::OperandType;
  static constexpr int L = kLanes<T>;

  // Blocks will have at most `max_rows` and `max_depths` slots.
  CoreBlocks(const View& core, Axis rows, Axis depths, int64_t max_rows, int64_t max_depths, Arena& arena)
      : core_(core),
        in_place_(reads_core_in_place<Math>(core, rows, depths)),
        along_depth_(depths.runs_before(rows)),
        along_(along_depth_ ? depths : rows),
        across_(along_depth_ ? rows : depths),
        chunks_(along_.mode, along_.stride, arena),
        pitch_(row_pitch<T>((along_depth_ ? words_for<Math>(max_depths) : max_rows) + 2 * L)),
        lines_(along_depth_ ? max_rows : words_for<Math>(max_depths)),
        row_offsets_(rows.offsets(arena)),
        depth_offsets_(depths.offsets(arena)),
        packed_rows_(multiples_of(along_depth_ ? pitch_ : 1, in_place_ ? 0 : max_rows, arena)),
        packed_depths_(multiples_of(along_depth_ ? 1 : pitch_, in_place_ ? 0 : max_depths, arena)) {}

  // Words of memory for a copy of one block. Whole chunks are stored, so each line has a margin of a vector at both
  // ends.
  int64_t copy_size() const { return in_place_ ? 0 : lines_ * pitch_; }

  // Copies the lines of a block up to `end`, from where the last call left off.
  void copy_lines(CoreBlock<T>& block, int64_t end) const {
    if (!along_depth_ && end < block.depths.size()) end -= end % Math::kPerWord;
    if (in_place_ || end <= block.copied_lines) return;
    const int64_t first = block.copied_lines;
    const int64_t start = (along_depth_ ? block.rows : block.depths).begin;
    const Range lines{start + first, start + end};
    with_elements<T>(core_, [&](const auto* data) {
      if (along_depth_) {
        pack_rows(data + block.base, lines, block.depths, block.copy + L + first * pitch_);
      } else {
        pack_depths(data + block.base, lines, block.rows, block.copy + L + first / Math::kPerWord * pitch_);
      }
    });
    block.copied_lines = end;
  }

  // Finishes the block's copy, if it needs one.
  Scalars<T> scalars(CoreBlock<T>& block) const {
    const Range rows = block.rows;
    const Range depths = block.depths;
    if (in_place_) {
      const T* slice = static_cast<const T*>(core_.data) + block.base;
      return {slice, {row_offsets_ + rows.begin, rows.size()}, {depth_offsets_ + depths.begin, depths.size()}};
    }
    copy_lines(block, (along_depth_ ? rows : depths).size());
    return {block.copy + L, {packed_rows_, rows.size()}, {packed_depths_, words_for<Math>(depths.size())}};
  }

  // Its rows are the block's lines.
  Prefetcher prefetcher(const CoreBlock<T>& block, int64_t steps) const {
    if (chunks_.count() == 0) return {};
    const Range along = along_depth_ ? block.depths : block.rows;
    const Range across = along_depth_ ? block.rows : block.depths;
    const int64_t first = along_.offset(along.begin);
    const int64_t last = along_.offset(along.end - 1);
    const Offsets lines{(along_depth_ ? row_offsets_ : depth_offsets_) + across.begin, across.size()};
    const int64_t bytes = element_bytes(core_);
    return {static_cast<const char*>(core_.data) + (block.base + first) * bytes, bytes, lines, last + 1 - first, steps};
  }

 private:
  // Each line is a row, and its operands are neighbours already.
  template <typename Element>
  void pack_rows(const Element* matrix, Range rows, Range depths, T* words) const {
    const Range covered = chunks_.covering(depths);
    const int length = chunks_.length();
    for (int64_t row = rows.begin; row < rows.end; ++row, words += pitch_) {
      const Element* from = matrix + across_.offset(row);
      OperandType* to = reinterpret_cast<OperandType*>(words) - depths.begin;
      if (chunks_.count() > 0) {
        for (const auto *chunk = &chunks_[covered.begin], *end = &chunks_[covered.end]; chunk != end; ++chunk) {
          store(to + chunk->first_slot, chunk->compress(load_first(from + chunk->start, length)));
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
          write(reinterpret_cast<OperandType*>(to + row) + n, n < Count ? read(from[n] + along_.offset(row)) : T{0});
        }
      }
      return;
    }
    const Range covered = chunks_.covering(rows);
    const int length = chunks_.length();
    for (const auto *chunk = &chunks_[covered.begin], *end = &chunks_[covered.end]; chunk != end; ++chunk) {
      Vector<T> operands[Math::kPerWord] = {};
      for (int n = 0; n < Count; ++n) operands[n] = load_first(from[n] + chunk->start, length);
      store(to + chunk->first_slot, chunk->compress(Math::to_words(operands)));
    }
  }

  const View& core_;
  bool in_place_;
  bool along_depth_;
  Axis along_, across_;
  Chunks<T> chunks_;
  int64_t pitch_, lines_;
  const int64_t *row_offsets_, *depth_offsets_;  // in the core, by slot
  const int64_t *packed_rows_, *packed_depths_;  // in a copy
};

}  // namespace
}  // namespace reid_sparse::cpu
