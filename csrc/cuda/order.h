// The slices of an index, with the live ones first. A slice's place in that order is its "slot".
//
// The host never knows the masks. So grids cover the full sizes, and each warp reads the live counts from these tables.
#pragma once

#include "cuda/basics.h"

namespace reid_sparse::cuda {

struct SliceOrder {
  // These three read the table, which a launch before this one has written.
  REID_SPARSE_DEVICE int live() const { return mask ? load(table) : size; }
  REID_SPARSE_DEVICE int slice_at(int slot) const { return mask ? load(table + 1 + slot) : slot; }
  REID_SPARSE_DEVICE int slot_of(int slice) const { return mask ? load(table + 1 + size + slice) : slice; }

  // One warp reads the mask, and calls visit(slice, slot, is_live) for each slice. Returns the live count.
  template <typename Visit>
  REID_SPARSE_DEVICE int scan(const Visit& visit) const {
    const uint32_t lanes_before = (1u << lane_index()) - 1;
    int live_count = 0;
    for (int first = 0; first < size; first += kLanes) {
      const int slice = first + lane_index();
      const bool is_live = slice < size && load(mask + slice);
      const uint32_t votes = ballot(is_live);
      const int live_before = live_count + popcount(votes & lanes_before);
      const int dead_before = slice - live_before;
      if (slice < size) visit(slice, is_live ? live_before : size - 1 - dead_before, is_live);
      live_count += popcount(votes);
    }
    return live_count;
  }

  // By one warp.
  REID_SPARSE_DEVICE void write_table() const {
    const int live_count = scan([&](int slice, int slot, bool) {
      table[1 + slot] = slice;
      table[1 + size + slice] = slot;
    });
    if (lane_index() == 0) table[0] = live_count;
  }

  int size = 1;
  const uint8_t* mask = nullptr;  // null: all are live, and there is no table
  int* table = nullptr;           // the live count; the slices by slot; the slots by slice
};

// One index of a tensor.
struct Axis {
  REID_SPARSE_DEVICE int64_t offset(int slot) const { return order.slice_at(slot) * stride; }

  SliceOrder order;
  int64_t stride = 0;
};

}  // namespace reid_sparse::cuda
