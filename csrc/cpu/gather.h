// Packs blocks of a contraction's operands for the micro-kernel, whatever their strides and dead slices.
#pragma once

#include "cpu/indices.h"
#include "cpu/tile.h"

namespace reid_sparse::cpu {
namespace {

// Reads a vector of entries from given offsets. Those that lie close together come from a few whole loads, which are
// called windows.
template <typename T>
class Gather {
 public:
  static constexpr int L = kLanes<T>;

  // Of `count` offsets, at most L. No window reaches past the offset `last`.
  Gather(const int64_t* offsets, int count, int64_t last) : offsets_(offsets), count_(count) {
    start_[0] = offsets[0];
    is_plain_ = count == L;
    for (int lane = 0; lane < count; ++lane) is_plain_ &= offsets[lane] == offsets[0] + lane;
    if (is_plain_ || last < L - 1) return;
    for (int lane = 0; lane < L; ++lane) window_of_lane_[lane] = -1;
    for (int lane = 0; lane < count; ++lane) {
      if (windows_ == 0 || !covers(start_[windows_ - 1], offsets[lane])) {
        if (windows_ == kMostWindows) {
          windows_ = 0;
          return;
        }
        start_[windows_++] = min(offsets[lane], last - (L - 1));
      }
      window_of_lane_[lane] = windows_ - 1;
      lane_in_window_[lane] = offsets[lane] - start_[windows_ - 1];
    }
  }

  // The lanes past the count are 0.
  template <typename Element>
  REID_SPARSE_INLINE Vector<T> from(const Element* line) const {
    if (is_plain_) return load(line + start_[0]);
    Vector<T> value = {};
    for (int window = 0; window < windows_; ++window) {
      const Vector<T> moved = permute<T>(load(line + start_[window]), lane_in_window_);
      value = window_of_lane_ == window ? moved : value;
    }
    return windows_ > 0 ? value : one_by_one(line);
  }

  template <typename Element>
  REID_SPARSE_INLINE void prefetch(const Element* line) const {
    __builtin_prefetch(line + start_[0]);
    if (windows_ > 1) __builtin_prefetch(line + start_[1]);
  }

 private:
  static constexpr int kMostWindows = 4;

  static bool covers(int64_t start, int64_t offset) { return start <= offset && offset < start + L; }

  template <typename Element>
  __attribute__((noinline)) Vector<T> one_by_one(const Element* line) const {
    Vector<T> value = {};
    for (int lane = 0; lane < count_; ++lane) value[lane] = read(line + offsets_[lane]);
    return value;
  }

  Vector<Integer<T>> window_of_lane_ = {};
  Vector<Integer<T>> lane_in_window_ = {};
  int64_t start_[kMostWindows];
  const int64_t* offsets_;
  int count_;
  int windows_ = 0;
  bool is_plain_;  // one whole load
};

// An operand as a matrix. Its free index gives the rows or the columns of the result, and its depth is summed over.
// It is read in vectors along the one of the two that is closer in memory. A block starts at a multiple of L in both.
template <typename Math>
class MatrixPacker {
 public:
  using T = typename Math::Real;
  static constexpr int L = kLanes<T>;
  static constexpr int W = kPanelWidth<T>;
  static constexpr int kPerWord = Math::kPerWord;

  MatrixPacker(const Indexed& tensor, const JointIndex& free, const JointIndex& depth, Arena& arena)
      : tensor_(tensor.view),
        along_depth_(depth.step_in(tensor) < free.step_in(tensor)),
        along_count_((along_depth_ ? depth : free).live),
        line_count_((along_depth_ ? free : depth).live),
        along_((along_depth_ ? depth : free).offsets_in(tensor, arena)),
        lines_((along_depth_ ? free : depth).offsets_in(tensor, arena)),
        gathers_(arena.take<Gather<T>>(ceil_div(along_count_, L))) {
    if (!arena.fits()) return;
    for (int64_t slot = 0; slot < along_count_; ++slot) last_along_ = max(last_along_, along_[slot]);
  }

  // Must be done before anything is packed.
  void prepare(Team team) const {
    const Range mine = team.share(along_count_, L);
    for (int64_t slot = mine.begin; slot < mine.end; slot += L) {
      gathers_[slot / L] = Gather<T>(along_ + slot, min(L, along_count_ - slot), last_along_);
    }
  }

  // Words of memory that `pack_scalars` and `pack_panels` need.
  static int64_t scalars_size(int64_t rows, int64_t depths) {
    return row_pitch<T>(rows) * row_pitch<T>(words_for<Math>(round_up(depths, L)));
  }
  static int64_t panel_size(int64_t depths) { return words_for<Math>(round_up(depths, L)) * W; }

  // The matrix starts at the tensor's element `base`.
  Scalars<T> pack_scalars(int64_t base, Range rows, Range depths, T* to) const {
    const int64_t words = words_for<Math>(depths.size());
    const int64_t pitch = row_pitch<T>(along_depth_ ? words_for<Math>(round_up(depths.size(), L)) : rows.size());
    with_elements<T>(tensor_, [&](const auto* data) {
      if (along_depth_) {
        pack_rows(data + base, rows, depths, to, pitch);
      } else {
        pack_words(data + base, rows, depths, [=](int64_t row, int64_t word) { return to + word * pitch + row; });
      }
    });
    return {to, rows.size(), along_depth_ ? pitch : 1, words, along_depth_ ? 1 : pitch};
  }

  // Packs a panel for each W columns, one after the other.
  void pack_panels(int64_t base, Range columns, Range depths, T* to) const {
    const int64_t size = panel_size(depths.size());
    const auto place = [=](uint64_t column, int64_t word) { return to + column / W * size + word * W + column % W; };
    with_elements<T>(tensor_, [&](const auto* data) {
      if (along_depth_) {
        pack_squares(data + base, columns, depths, place);
      } else {
        pack_words(data + base, columns, depths, place);
      }
    });
  }

 private:
  static constexpr int kLinesAhead = 8;  // that are prefetched; the hardware cannot foresee the jumps between lines

  int64_t line_ahead(int64_t line, int ahead) const { return lines_[min(line + ahead, line_count_ - 1)]; }

  // The lines are rows, and stay so.
  template <typename Element>
  void pack_rows(const Element* matrix, Range rows, Range depths, T* words, int64_t pitch) const {
    for (int64_t row = rows.begin; row < rows.end; ++row, words += pitch) {
      const Element* line = matrix + lines_[row];
      const Element* ahead = matrix + line_ahead(row, kLinesAhead);
      const Gather<T>* gather = gathers_ + depths.begin / L;
      for (int64_t depth = 0; depth < depths.size(); depth += L, ++gather) {
        gather->prefetch(ahead);
        store(reinterpret_cast<typename Math::Operand*>(words) + depth, gather->from(line));
      }
    }
  }

  // The lines are depths. A vector of words goes to place(free slot, word), both counted from the block's start.
  template <typename Element, typename Place>
  void pack_words(const Element* matrix, Range free, Range depths, const Place& place) const {
    for (int64_t word = 0; word < words_for<Math>(depths.size()); ++word) {
      const int64_t depth = depths.begin + word * kPerWord;
      const int64_t count = min(kPerWord, depths.end - depth);
      const Element* lines[kPerWord];
      const Element* ahead[kPerWord];
      for (int n = 0; n < kPerWord; ++n) {
        lines[n] = matrix + line_ahead(depth, n);
        ahead[n] = matrix + line_ahead(depth, kLinesAhead + n);
      }
      const Gather<T>* gather = gathers_ + free.begin / L;
      for (int64_t slot = 0; slot < free.size(); slot += L, ++gather) {
        Vector<T> operands[kPerWord];
        REID_SPARSE_UNROLL
        for (int n = 0; n < kPerWord; ++n) {
          gather->prefetch(ahead[n]);
          operands[n] = n < count ? gather->from(lines[n]) : Vector<T>{};
        }
        store(place(slot, word), Math::to_words(operands));
      }
    }
  }

  // The lines are columns, which must become lanes.
  template <typename Element, typename Place>
  void pack_squares(const Element* matrix, Range columns, Range depths, const Place& place) const {
    for (int64_t column = 0; column < columns.size(); column += L) {
      const Element* lines[L];
      const Element* ahead[L];
      for (int n = 0; n < L; ++n) {
        lines[n] = matrix + line_ahead(columns.begin + column, n);
        ahead[n] = matrix + line_ahead(columns.begin + column, L + n);
      }
      for (int64_t depth = 0; depth < depths.size(); depth += L) {
        const Gather<T> gather = gathers_[(depths.begin + depth) / L];
        Square<T> square;
        REID_SPARSE_UNROLL
        for (int n = 0; n < L; ++n) {
          gather.prefetch(ahead[n]);
          square.rows[n] = gather.from(lines[n]);
        }
        square.transpose();
        REID_SPARSE_UNROLL
        for (int word = 0; word < L / kPerWord; ++word) {
          Vector<T> operands[kPerWord];
          for (int n = 0; n < kPerWord; ++n) operands[n] = square.rows[word * kPerWord + n];
          store(place(column, depth / kPerWord + word), Math::to_words(operands));
        }
      }
    }
  }

  View tensor_;
  bool along_depth_;
  int64_t along_count_, line_count_;
  const int64_t *along_, *lines_;  // offsets, by slot
  int64_t last_along_ = 0;
  Gather<T>* gathers_;
};

}  // namespace
}  // namespace reid_sparse::cpu
