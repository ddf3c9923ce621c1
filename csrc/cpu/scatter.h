// Moves finished sums to their places in a contraction's result.
#pragma once

#include "cpu/indices.h"
#include "cpu/tile.h"

namespace reid_sparse::cpu {
namespace {

// A dense tensor as a stack of matrices. The dead slices of its contiguous index get zeros along with the live ones.
// Those of any other index must hold zeros already.
struct ResultMatrix {
  ResultMatrix(const NamedTensor& tensor, const JointIndex& matrices, const JointIndex& rows, const JointIndex& columns)
      : view(tensor.view), matrices(matrices, tensor), rows(rows, tensor), columns(columns, tensor) {}

  bool is_transposed() const { return rows.step() < columns.step(); }

  int64_t live_entries() const { return matrices.live() * rows.live() * columns.live(); }

  View view;
  Placement matrices, rows, columns;
};

// Writes blocks of a result, for one thread. It stores vectors along the index that is closer in memory, and each slot
// of the other index is a line.
template <typename T>
class Scatter {
 public:
  static constexpr int L = kLanes<T>;

  Scatter(const ResultMatrix& result, int64_t max_rows, int64_t max_columns, Arena& arena)
      : result_(result),
        is_transposed_(result.is_transposed()),
        along_(is_transposed_ ? result.rows : result.columns),
        lines_(is_transposed_ ? result.columns : result.rows, is_transposed_ ? max_columns : max_rows, arena),
        runs_(arena.take<Run>(max_runs(is_transposed_ ? max_rows : max_columns))),
        transposed_pitch_(row_pitch<T>(max_rows + L)),
        transposed_(arena.take<T>(is_transposed_ ? L * transposed_pitch_ : 0)) {}

  // Names the sums[row * pitch + column] that are to be written. They can be read for a vector past each row's end.
  void start(int64_t matrix, Range rows, Range columns, const T* sums, int64_t pitch) {
    describe_runs(is_transposed_ ? rows : columns);
    band_ = {result_.matrices.offset(matrix), lines_.of(is_transposed_ ? columns : rows), sums, pitch};
    next_run_ = 0;
  }

  // Writes what it can once the first `columns` columns are whole, for a result that is not transposed. Those sums are
  // still in the L1 cache, and a few stores wait for memory behind other work, where many would stall the processor.
  __attribute__((noinline)) void write_up_to(int64_t columns) {
    const int64_t first = next_run_;
    while (next_run_ < run_count_ && runs_[next_run_].first_sum + L <= columns) ++next_run_;
    write_runs(band_, {first, next_run_});
  }

  // Writes the rest.
  void finish() const {
    if (!is_transposed_) return write_runs(band_, {next_run_, run_count_});
    const int64_t rows = described_.size();
    for (int64_t column = 0; column < band_.lines.count; column += L) {
      transpose(band_.sums + column, rows, band_.pitch);
      const Offsets lines{band_.lines.data + column, min(L, band_.lines.count - column)};
      write_runs({band_.start, lines, transposed_, transposed_pitch_}, {0, run_count_});
    }
  }

  // For other rows, by their offsets, with the columns of the last `start`. The result is not transposed.
  Prefetcher prefetcher(Offsets rows, int64_t steps) const {
    const int64_t bytes = element_bytes(result_.view);
    const int64_t first = band_.start + runs_[0].offset;
    const int64_t entries = runs_[run_count_ - 1].offset + L - runs_[0].offset;
    if (entries > 2 * run_count_ * L) return {};  // most of that is not written
    const char* start = static_cast<const char*>(result_.view.data) + first * bytes;
    return {start, bytes, rows, entries, steps};
  }

 private:
  static constexpr int kRunsAhead = 10;  // that are prefetched

  // Up to L entries that are neighbours in the result.
  struct alignas(kVectorBytes) Run {
    Vector<Integer<T>> source;  // of each lane, among the sums from `first_sum` on; -1 where it is dead
    int64_t offset;
    int64_t first_sum;
    int length;
  };

  // Some lines of the result, and their sums.
  struct Band {
    int64_t start;  // the matrix's offset
    Offsets lines;
    const T* sums;
    int64_t pitch;
  };

  int64_t max_runs(int64_t slots) const {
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
        Run& run = runs_[run_count_++];
        run.offset = start + slice;
        run.first_sum = first_sum + first_slot - segment.begin;
        run.length = min(L, slices.end - slice);
        for (int lane = 0; lane < run.length && gaps; ++lane) {
          run.source[lane] = gaps->is_live(slice + lane) ? gaps->live_before[slice + lane] - first_slot : -1;
        }
      }
    });
  }

  void write_runs(const Band& band, Range runs) const {
    with_elements<T>(result_.view,
                     [&](auto* data) { write_runs_to(data + band.start, band, runs_ + runs.begin, runs_ + runs.end); });
  }

  template <typename Element>
  void write_runs_to(Element* matrix, const Band band, const Run* first, const Run* end) const {
    const Offsets lines = band.lines;
    const int64_t pitch = band.pitch;
    for (const Run* run = first; run != end; ++run) {
      const T* from = band.sums + run->first_sum;
      Element* to = matrix + run->offset;
      const int length = run->length;
      const Element* ahead = matrix + runs_[min(run - runs_ + kRunsAhead, run_count_ - 1)].offset;
      for (int64_t n = 0; n < lines.count && run_count_ > kRunsAhead; ++n)
        __builtin_prefetch(ahead + lines[n], /*rw=*/1);
      if (!along_.fast.gaps) {
        for (int64_t n = 0; n < lines.count; ++n) store_first(to + lines[n], load(from + n * pitch), length);
        continue;
      }
      const Vector<Integer<T>> source = run->source;
      for (int64_t n = 0; n < lines.count; ++n) {
        store_first(to + lines[n], zero_unless<T>(permute<T>(load(from + n * pitch), source), source >= 0), length);
      }
    }
  }

  // Makes a line of each of the first L columns.
  void transpose(const T* sums, int64_t rows, int64_t pitch) const {
    for (int64_t row = 0; row < rows; row += L) {
      SquareBlock<T> square;
      REID_SPARSE_UNROLL
      for (int n = 0; n < L; ++n) square.rows[n] = load(sums + min(row + n, rows - 1) * pitch);
      square.transpose();
      REID_SPARSE_UNROLL
      for (int n = 0; n < L; ++n) store(transposed_ + n * transposed_pitch_ + row, square.rows[n]);
    }
  }

  const ResultMatrix& result_;
  bool is_transposed_;
  const Placement& along_;
  OffsetTable lines_;
  Run* runs_;
  int64_t run_count_ = 0;
  Range described_ = {};
  Band band_ = {};
  int64_t next_run_ = 0;
  int64_t transposed_pitch_;
  T* transposed_;
};

// Writes tiles to data[rows[row] + lane], or adds them there. It touches no lane from `lanes` on.
template <typename T>
struct StoreTiles {
  template <int Rows, int Vectors>
  REID_SPARSE_INLINE void operator()(const Tile<T, Rows, Vectors>& tile) const {
    constexpr int L = kLanes<T>;
    constexpr int kPanelsAhead = 2;      // with a short sum, waiting for the lines to write is most of the time
    constexpr int kScatteredLanes = 64;  // at a time; for fewer, the call costs more than it hides
    constexpr int kLastVector = Vectors - 1;
    const int in_last = min(L, lanes - tile.first_lane - kLastVector * L);
    T* const start = data + tile.first_lane;
    const int64_t* const offsets = rows + tile.first_row;
    const bool adds_sums = adds;
    const bool fills_lines = streams && Vectors == kPanelVectors && in_last == L;
    REID_SPARSE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      T* to = opaque(start + offsets[r]);
      if (fills_lines && reinterpret_cast<uintptr_t>(to) % kCacheLineBytes == 0) {
        REID_SPARSE_UNROLL
        for (int c = 0; c < Vectors; ++c) stream(to + c * L, tile.sums[r][c]);
        continue;
      }
      if (adds_sums) {
        REID_SPARSE_UNROLL
        for (int c = 0; c < Vectors; ++c) store(to + c * L, tile.sums[r][c] + load(to + c * L));
        continue;
      }
      REID_SPARSE_UNROLL
      for (int c = 0; c < kLastVector; ++c) store(to + c * L, tile.sums[r][c]);
      store_first(to + kLastVector * L, tile.sums[r][kLastVector], in_last);
      REID_SPARSE_UNROLL
      for (int c = 0; c < Vectors; ++c) __builtin_prefetch(to + c * L + kPanelsAhead * kPanelWidth<T>, /*rw=*/1);
    }
    const int64_t whole_lanes = tile.first_lane + Vectors * L;
    if (scatter && whole_lanes % kScatteredLanes == 0) scatter->write_up_to(whole_lanes);
  }

  T* data;
  const int64_t* rows;
  int64_t lanes;
  bool adds = false;              // then `lanes` must be whole vectors
  bool streams = false;           // whether to write whole cache lines around the caches
  Scatter<T>* scatter = nullptr;  // which takes each tile on at once; then a tile must have all its rows
};

}  // namespace
}  // namespace reid_sparse::cpu
