// A warp's tile: which of its sums and of its operands each lane holds.
#pragma once

#include "cuda/pack.h"

namespace reid_sparse::cuda {

constexpr int kTileRows = kRowBands * kBandLines;
constexpr int kTileColumns = kColumnBands * kBandLines;
constexpr int kGroupColumns = 8;  // columns are skipped in groups of this many
constexpr int kGroups = kTileColumns / kGroupColumns;

// How many groups of a tile hold live columns.
REID_SPARSE_DEVICE int live_groups(int live_columns, int tile) {
  const int rest = live_columns - tile * kTileColumns;
  return rest > 0 ? min_int(kGroups, ceil_div(rest, kGroupColumns)) : 0;
}

// A lane's share of a tile.
struct Sums {
  static REID_SPARSE_DEVICE int row_in_band(int entry) { return entry / 2 * 8 + lane_index() / 4; }
  static REID_SPARSE_DEVICE int column(int group, int entry) {
    return group * kGroupColumns + lane_index() % 4 * 2 + entry % 2;
  }

  float value[kRowBands][kGroups][4] = {};  // by band, group and entry
};

template <int Bands>
struct FragmentsOf {
  Fragment band[Bands];
};

struct alignas(8) WordPair {
  uint32_t word[2];
};

// A lane's operands of one step.
struct Step {
  REID_SPARSE_DEVICE uint32_t right_word(int group, int depth) const {
    return right.band[group / 2].word[group % 2 * 2 + depth];
  }

  FragmentsOf<kRowBands> left;
  FragmentsOf<kColumnBands> right;
  WordPair scale;
};

}  // namespace reid_sparse::cuda
