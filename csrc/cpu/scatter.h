// Moves finished sums to their places in a contraction's result.
#pragma once

#include "cpu/indices.h"
#include "cpu/tile.h"

namespace reid_sparse::cpu {
namespace {

// A dense tensor as a stack of matrices. The dead slices of its contiguous index get zeros along with the live ones.
// Those of any other index must hold zeros already.
struct Result {
  Result(const Indexed& tensor, const JointIndex& matrices, const JointIndex& rows, const JointIndex& columns)
      : view(tensor.view), matrices(matrices, tensor), rows(rows, tensor), columns(columns, tensor) {}

  bool is_transposed() const { return rows.step() < columns.step(); }

  View view;
  Placement matrices, rows, columns;
};

// Writes tiles to data[rows[row] + lane], or adds them there. It touches no lane from `lanes` on.
template <typename T>
struct StoreTiles {
  template <int Rows, int Vectors>
  REID_SPARSE_INLINE void operator()(const Tile<T, Rows, Vectors>& tile) const {
    constexpr int L = kLanes<T>;
    constexpr int kLast = Vectors - 1;
    const int in_last = min(L, lanes - tile.first_lane - kLast * L);
    T* const start = data + tile.first_lane;
    const int64_t* const offsets = rows + tile.first_row;
    if (adds) {
      REID_SPARSE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        T* to = start + offsets[r];
        REID_SPARSE_UNROLL
        for (int c = 0; c < Vectors; ++c) store(to + c * L, tile.sums[r][c] + load(to + c * L));
      }
      return;
    }
    REID_SPARSE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      T* to = start + offsets[r];
      REID_SPARSE_UNROLL
      for (int c = 0; c < kLast; ++c) store(to + c * L, tile.sums[r][c]);
      store_first(to + kLast * L, tile.sums[r][kLast], in_last);
    }
  }

  T* data;
  const int64_t* rows;
  int64_t lanes;
  bool adds = false;  // then `lanes` must be whole vectors
};

// Writes blocks of a result, for one thread. It stores vectors along the index that is closer in memory, and each slot
// of the other index is a line.
template <typename T>
class Scatter {
 public:
  static constexpr int L = kLanes<T>;

  Scatter(const Result& result, int64_t most_rows, int64_t most_columns, Arena& arena)
      : result_(result),
        is_transposed_(result.is_transposed()),
        along_(is_transposed_ ? result.rows : result.columns),
        lines_(is_transposed_ ? result.columns : result.rows, is_transposed_ ? most_columns : most_rows, arena),
        runs_(arena.take<Run>(most_runs(is_transposed_ ? most_rows : most_columns))),
        run_offsets_(arena.take<int64_t>(most_runs(is_transposed_ ? most_rows : most_columns))),
        transposed_pitch_(row_pitch<T>(most_rows + L)),
        transposed_(arena.take<T>(is_transposed_ ? L * transposed_pitch_ : 0)) {}

  // Takes sums[row * pitch + column], which can be read for a vector past each row's end.
  void write(int64_t matrix, Range rows, Range columns, const T* sums, int64_t pitch) {
    describe_runs(is_transposed_ ? rows : columns);
    const Offsets lines = lines_.of(is_transposed_ ? columns : rows);
    with_elements<T>(result_.view, [&](auto* data) {
      data += result_.matrices.offset(matrix);
      if (!is_transposed_) return write_lines(data, lines, sums, pitch);
      for (int64_t column = 0; column < lines.count; column += L) {
        transpose(sums + column, rows.size(), pitch);
        write_lines(data, {lines.data + column, min(L, lines.count - column)}, transposed_, transposed_pitch_);
      }
    });
  }

  // For what `write` will write.
  Prefetcher prefetcher(int64_t matrix, Range rows, Range columns, int64_t steps) {
    describe_runs(is_transposed_ ? rows : columns);
    const int64_t bytes = element_bytes(result_.view);
    const char* start = static_cast<const char*>(result_.view.data) + result_.matrices.offset(matrix) * bytes;
    return {start, bytes, lines_.of(is_transposed_ ? columns : rows), {run_offsets_, run_count_}, steps};
  }

 private:
  // Up to L entries that are neighbours in the result.
  struct Run {
    Vector<Integer<T>> source;  // of each lane, among the sums from `first_sum` on; -1 where it is dead
    int64_t first_sum;
    int length;
  };

  int64_t most_runs(int64_t slots) const {
    const int64_t segments = min(along_.slow.live, slots / along_.fast.live + 2);
    return segments * ceil_div(along_.fast.gaps ? along_.fast.gaps->size : min(along_.fast.live, slots), L);
  }

  // Some slots own the slices from their first up to the next slot's, and so the dead ones between them.
  Range slices_of(Range slots) const {
    const Mode* mode = along_.fast.gaps;
    if (!mode) return slots;
    return {slots.begin == 0 ? 0 : mode->slice[slots.begin],
            slots.end == mode->live ? mode->size : mode->slice[slots.end]};
  }

  void describe_runs(Range slots) {
    if (slots == described_) return;
    described_ = slots;
    run_count_ = 0;
    const Mode* gaps = along_.fast.gaps;
    along_.for_each_segment(slots, [&](int64_t start, Range segment, int64_t first_sum) {
      const Range slices = slices_of(segment);
      for (int64_t slice = slices.begin; slice < slices.end; slice += L) {
        const int64_t first_slot = gaps ? gaps->live_before[slice] : slice;
        Run& run = runs_[run_count_];
        run.first_sum = first_sum + first_slot - segment.begin;
        run.length = min(L, slices.end - slice);
        for (int lane = 0; lane < run.length && gaps; ++lane) {
          run.source[lane] = gaps->is_live(slice + lane) ? gaps->live_before[slice + lane] - first_slot : -1;
        }
        run_offsets_[run_count_++] = start + slice;
      }
    });
  }

  template <typename Element>
  void write_lines(Element* matrix, Offsets lines, const T* sums, int64_t pitch) const {
    const bool has_gaps = along_.fast.gaps;
    const Run* const runs = runs_;
    const Offsets offsets{run_offsets_, run_count_};
    for (int64_t line = 0; line < lines.count; ++line, sums += pitch) {
      Element* to = matrix + lines[line];
      for (int64_t n = 0; n < offsets.count; ++n) {
        Vector<T> value = load(sums + runs[n].first_sum);
        if (has_gaps) value = keep<T>(permute<T>(value, runs[n].source), runs[n].source >= 0);
        store_first(to + offsets[n], value, runs[n].length);
      }
    }
  }

  // Makes a line of each of the first L columns.
  void transpose(const T* sums, int64_t rows, int64_t pitch) const {
    for (int64_t row = 0; row < rows; row += L) {
      Square<T> square;
      REID_SPARSE_UNROLL
      for (int n = 0; n < L; ++n) square.rows[n] = load(sums + min(row + n, rows - 1) * pitch);
      square.transpose();
      REID_SPARSE_UNROLL
      for (int n = 0; n < L; ++n) store(transposed_ + n * transposed_pitch_ + row, square.rows[n]);
    }
  }

  const Result& result_;
  bool is_transposed_;
  const Placement& along_;
  OffsetTable lines_;
  Run* runs_;
  int64_t* run_offsets_;
  int64_t run_count_ = 0;
  Range described_ = {};
  int64_t transposed_pitch_;
  T* transposed_;
};

}  // namespace
}  // namespace reid_sparse::cpu
