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

  Panels(const Mode& mode, int64_t most_samples, int copies, Arena& arena)
      : mode_(&mode), size_(round_up(most_samples, W) * mode.live), data_(arena.take<T>(size_ * copies)) {}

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
    const Range mine = team.share(samples.size(), L);
    with_elements<T>(matrix, [&](const auto* data) {
      for (int64_t b = mine.begin; b < mine.end; b += L) {
        const auto* from = data + (samples.begin + b) * matrix.stride[0];
        pack_vector(from, matrix.stride[0], matrix.stride[1], min(L, mine.end - b), at(b, 0));
      }
    });
  }

  // After `pack`: joins neighbouring columns into words, which take the first slots.
  template <typename Math>
  void join_into_words(int64_t samples, Team team) const {
    if constexpr (Math::kPerWord > 1) {
      const Range mine = team.share(samples, L);
      for (int64_t b = mine.begin; b < mine.end; b += L) {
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
    const Range mine = team.share(samples.size(), L);
    with_elements<T>(matrix, [&](auto* data) {
      for (int64_t b = mine.begin; b < mine.end; b += L) {
        T* sums = at(b, 0);
        for (int copy = 1; copy < team.size; ++copy) {
          const T* other = sums + copy * size_;
          for (int64_t n = 0; n < mode_->live * W; n += W) store(sums + n, load(sums + n) + load(other + n));
        }
        unpack_vector(sums, min(L, mine.end - b), data + (samples.begin + b) * mode_->size);
      }
    });
  }

 private:
  // Moving a square costs as much as moving this many of its entries one by one.
  static constexpr int kSquareCost = 4 * L;

  bool squares_pay(int64_t samples) const {
    return samples * mode_->live >= kSquareCost * ceil_div(mode_->size, L);
  }

  template <typename Element>
  void pack_vector(const Element* from, int64_t sample_stride, int64_t column_stride, int64_t samples, T* to) const {
    const Mode mode = *mode_;
    if (sample_stride == 1) {
      for (int64_t slot = 0; slot < mode.live; ++slot, to += W) {
        store(to, load_first(from + mode.slice[slot] * column_stride, samples));
      }
      return;
    }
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
      Square<T> square;
      REID_SPARSE_UNROLL
      for (int b = 0; b < L; ++b) square.rows[b] = b < samples ? load_first(from + b * sample_stride + start, count) : Vector<T>{};
      square.transpose();
      for (int64_t slot = mode.live_before[start], end = mode.live_before[start + count]; slot < end; ++slot) {
        store(to + slot * W, square.rows[mode.slice[slot] - start]);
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
      Square<T> square;
      REID_SPARSE_UNROLL
      for (int n = 0; n < L; ++n) store(reinterpret_cast<T*>(&square.rows[n]), Vector<T>{});
      for (int64_t slot = mode.live_before[start], end = mode.live_before[start + count]; slot < end; ++slot) {
        square.rows[mode.slice[slot] - start] = load(from + slot * W);
      }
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
