// The live columns of some samples of a [batch, size] matrix, with the samples along the lanes.
#pragma once

#include "cpu/modes.h"
#include "cpu/tile.h"

namespace reid_sparse::cpu {
namespace {

// Laid out as [copy][panel][slot][kPanelWidth]. The threads of a team share out the samples of each step.
template <typename T>
class Panels {
 public:
  static constexpr int L = kLanes<T>;
  static constexpr int W = kPanelWidth<T>;

  Panels(const Mode& mode, int64_t max_samples, int copies, Arena& arena)
      : mode_(&mode), size_(round_up(max_samples, W) * mode.live), data_(arena.take<T>(size_ * copies)) {}

  // The same, with `copy` as its first copy.
  Panels from(int copy) const {
    Panels moved = *this;
    moved.data_ += copy * size_;
    return moved;
  }

  // The lanes from `sample` on, of one column.
  T* at(int64_t sample, int64_t slot) const { return data_ + (sample / W * mode_->live + slot) * W + sample % W; }

  void clear() const { fill_zero(data_, size_); }

  // Lanes past the last sample become 0.
  void pack(const View& matrix, Range samples, Team team) const {
    const Range thread_range = team.share(samples.size(), L);
    with_elements<T>(matrix, [&](const auto* data) {
      if (matrix.stride[0] == 1) return pack_columns(data + samples.begin, matrix.stride[1], thread_range);
      for (int64_t b = thread_range.begin; b < thread_range.end; b += L) {
        const auto* from = data + (samples.begin + b) * matrix.stride[0];
        pack_vector(from, matrix.stride[0], matrix.stride[1], min(L, thread_range.end - b), at(b, 0));
      }
    });
  }

  // After `pack`: joins neighbouring columns into words, which take the first slots.
  template <typename Math>
  void join_into_words(int64_t samples, Team team) const {
    if constexpr (Math::kPerWord > 1) {
      const Range thread_range = team.share(samples, L);
      for (int64_t b = thread_range.begin; b < thread_range.end; b += L) {
        T* columns = at(b, 0);
        for (int64_t slot = 0; slot < mode_->live; slot += Math::kPerWord) {
          Vector<T> operands[Math::kPerWord] = {};
          for (int n = 0; n < Math::kPerWord; ++n) {
            if (slot + n < mode_->live) operands[n] = load(columns + (slot + n) * W);
          }
          store(columns + slot / Math::kPerWord * W, Math::to_words(operands));
        }
      }
    }
  }

  // Writes the sum of the team's copies to a contiguous matrix, with 0 in its dead columns.
  void unpack(const View& matrix, Range samples, Team team) const {
    const Range thread_range = team.share(samples.size(), L);
    with_elements<T>(matrix, [&](auto* data) {
      for (int64_t b = thread_range.begin; b < thread_range.end; b += L) {
        T* sums = at(b, 0);
        for (int copy = 1; copy < team.size; ++copy) {
          const T* other = sums + copy * size_;
          for (int64_t n = 0; n < mode_->live * W; n += W) store(sums + n, load(sums + n) + load(other + n));
        }
        unpack_vector(sums, min(L, thread_range.end - b), data + (samples.begin + b) * mode_->size);
      }
    });
  }

 private:
  // Moving a square costs as much as moving this many of its entries one by one.
  static constexpr int kSquareCost = 4 * L;

  bool squares_pay(int64_t samples) const { return samples * mode_->live >= kSquareCost * ceil_div(mode_->size, L); }

  // The hardware does not foresee reading by squares. So for the square at column `start`, this asks for as many
  // entries of the samples that follow, which are `distance` further on, in the order of their memory.
  template <typename Element>
  REID_SPARSE_INLINE static void prefetch_next_samples(const Element* samples, int64_t start, int64_t distance) {
    REID_SPARSE_UNROLL
    for (int n = 0; n < L * L; n += kCacheLineBytes / sizeof(Element))
      __builtin_prefetch(samples + distance + start * L + n);
  }

  // For a matrix whose samples are neighbours already.
  template <typename Element>
  void pack_columns(const Element* from, int64_t column_stride, Range samples) const {
    constexpr int kColumnsAhead = 4;
    for (int64_t slot = 0; slot < mode_->live; ++slot) {
      const Element* column = from + mode_->slice[slot] * column_stride;
      for (int64_t b = samples.begin; b < samples.end; b += L) {
        __builtin_prefetch(column + kColumnsAhead * column_stride + b);
        store(at(b, slot), load_first(column + b, min(L, samples.end - b)));
      }
    }
  }

  template <typename Element>
  void pack_vector(const Element* from, int64_t sample_stride, int64_t column_stride, int64_t samples, T* to) const {
    const Mode mode = *mode_;
    if (column_stride != 1 || !squares_pay(samples)) {
      for (int64_t slot = 0; slot < mode.live; ++slot, to += W) {
        const Element* column = from + mode.slice[slot] * column_stride;
        store(to, Vector<T>{});
        for (int64_t b = 0; b < samples; ++b) to[b] = read(column + b * sample_stride);
      }
      return;
    }
    for (int64_t start = 0; start < mode.size; start += L) {
      const int count = min(L, mode.size - start);
      SquareBlock<T> square;
      REID_SPARSE_UNROLL
      for (int b = 0; b < L; ++b)
        square.rows[b] = b < samples ? load_first(from + b * sample_stride + start, count) : Vector<T>{};
      prefetch_next_samples(from, start, samples * sample_stride);
      square.transpose();
      // A dead column is overwritten by the next live one.
      const int64_t* slots = mode.live_before + start;
      const int64_t end_slot = slots[count];
      REID_SPARSE_UNROLL
      for (int n = 0; n < L; ++n) {
        if (n < count && slots[n] < end_slot) store(to + slots[n] * W, square.rows[n]);
      }
    }
  }

  template <typename Element>
  void unpack_vector(const T* from, int64_t samples, Element* to) const {
    const Mode mode = *mode_;
    if (!squares_pay(samples)) {
      if (mode.live < mode.size) fill_zero(to, samples * mode.size);
      for (int64_t slot = 0; slot < mode.live; ++slot, from += W) {
        for (int64_t b = 0; b < samples; ++b) write(to + b * mode.size + mode.slice[slot], from[b]);
      }
      return;
    }
    for (int64_t start = 0; start < mode.size; start += L) {
      const int count = min(L, mode.size - start);
      SquareBlock<T> square;
      REID_SPARSE_UNROLL
      for (int n = 0; n < L; ++n) {
        const bool is_live = n < count && mode.is_live(start + n);
        square.rows[n] = is_live ? load(from + mode.live_before[start + n] * W) : Vector<T>{};
      }
      prefetch_next_samples(to, start, samples * mode.size);
      square.transpose();
      REID_SPARSE_UNROLL
      for (int b = 0; b < L; ++b) {
        if (b < samples) store_first(to + b * mode.size + start, square.rows[b], count);
      }
    }
  }

  const Mode* mode_;
  int64_t size_;
  T* data_;
};

}  // namespace
}  // namespace reid_sparse::cpu
