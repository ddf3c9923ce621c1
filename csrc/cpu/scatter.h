// Moves blocks of finished sums to their places in a contraction's result, with zeros in the dead places between them.
#pragma once

#include "cpu/indices.h"

namespace reid_sparse::cpu {
namespace {

template <typename T>
class Scatter {
 public:
  static constexpr int L = kLanes<T>;

  Scatter(const Indexed& result, const JointIndex& rows, const JointIndex& columns, Arena& arena)
      : result_(result.view),
        live_rows_(rows.live),
        live_columns_(columns.live),
        rows_(rows.places_in(result, arena)),
        columns_(columns.places_in(result, arena)) {}

  // Takes sums[row * pitch + column], of live slots. The matrix starts at the result's element `base`.
  void write_block(int64_t base, Range rows, Range columns, const T* sums, int64_t pitch) const {
    const Range own_columns = places_of(columns, columns_, live_columns_);
    int64_t place = own_columns.begin;
    int64_t slot = columns.begin;
    while (place < own_columns.end) {
      Run runs[kRunsAtATime];
      int count = 0;
      while (count < kRunsAtATime && place < own_columns.end)
        runs[count++] = next_run(place, slot, own_columns, columns);
      with_elements<T>(result_, [&](auto* data) { write_rows(data + base, rows, runs, count, sums, pitch); });
    }
  }

 private:
  static constexpr int kRunsAtATime = 48;

  // Up to L columns that are neighbours in the result.
  struct Run {
    REID_SPARSE_INLINE Vector<T> spread(const T* row_of_sums) const {
      return keep<T>(permute<T>(load(row_of_sums + first_sum), source), live_mask);
    }

    Vector<Integer<T>> source;  // of each lane, among the sums from `first_sum` on
    Vector<Integer<T>> live_mask;
    int64_t offset;
    int64_t first_sum;
    int length;
  };

  // A block owns the places from its first slot's up to the next block's, and so the dead ones between them.
  static Range places_of(Range slots, const JointIndex::Places& places, int64_t live) {
    return {slots.begin == 0 ? 0 : places.of_slot[slots.begin],
            slots.end == live ? places.count : places.of_slot[slots.end]};
  }

  // Describes the run that holds `place`. Moves `place` past it, and `slot` to the first live one from there on.
  Run next_run(int64_t& place, int64_t& slot, Range own_places, Range own_slots) const {
    const int64_t* offset = columns_.offset;
    Range run{place, place + 1};
    while (run.size() < L && run.end < own_places.end && offset[run.end] == offset[run.end - 1] + 1) ++run.end;
    // A short run takes in some places of the one before it, to become a whole vector.
    while (run.size() < L && run.begin > own_places.begin && offset[run.begin - 1] == offset[run.begin] - 1)
      --run.begin;
    while (slot > own_slots.begin && columns_.of_slot[slot - 1] >= run.begin) --slot;
    Run described{{}, {}, offset[run.begin], slot - own_slots.begin, int(run.size())};
    for (int source = 0; slot < own_slots.end && columns_.of_slot[slot] < run.end; ++slot, ++source) {
      const int64_t lane = columns_.of_slot[slot] - run.begin;
      described.source[lane] = source;
      described.live_mask[lane] = -1;
    }
    place = run.end;
    return described;
  }

  template <typename Element>
  __attribute__((noinline)) static void write_lanes(Element* to, Vector<T> value, int count) {
    for (int lane = 0; lane < count; ++lane) write(to + lane, value[lane]);
  }

  template <typename Element>
  void write_rows(Element* matrix, Range rows, const Run* runs, int count, const T* sums, int64_t pitch) const {
    constexpr int kRowsAhead = 4;
    const Range own_rows = places_of(rows, rows_, live_rows_);
    int64_t slot = rows.begin;
    for (int64_t place = own_rows.begin; place < own_rows.end; ++place) {
      const bool is_live = slot < rows.end && rows_.of_slot[slot] == place;
      const T* from = sums + (slot - rows.begin) * pitch;
      Element* to = matrix + rows_.offset[place];
      Element* ahead = matrix + rows_.offset[min(place + kRowsAhead, own_rows.end - 1)];
      for (const Run* run = runs; run != runs + count; ++run) {
        __builtin_prefetch(ahead + run->offset, /*rw=*/1);
        const Vector<T> value = is_live ? run->spread(from) : Vector<T>{};
        if (__builtin_expect(run->length == L, true)) {
          store(to + run->offset, value);
        } else {
          write_lanes(to + run->offset, value, run->length);
        }
      }
      slot += is_live;
    }
  }

  View result_;
  int64_t live_rows_, live_columns_;
  JointIndex::Places rows_, columns_;
};

}  // namespace
}  // namespace reid_sparse::cpu
