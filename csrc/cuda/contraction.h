// c[m,n0,n1] = sum_{d0,d1} a[m,d0,d1] b[n0,n1,d0,d1]. The slabs of a are d0. Those of b are n0 or d0, since one of the
// two has size 1. A warp takes one tile of c and a share of d0, which is one part of c.
#pragma once

#include "cuda/output.h"
#include "cuda/tile.h"

namespace reid_sparse::cuda {

template <typename Math>
struct ContractionKernel {
  using Shared = StagedBands;
  static constexpr int kBlocksPerProcessor = 1;

  int64_t warps() const { return int64_t{a.tiles} * b.tiles * c.parts * n0.order.size; }

  REID_SPARSE_DEVICE void run(Shared& shared) const {
    MixedRadix task(block_index() * kWarps + warp_index());
    const int row_tile = task.next(a.tiles);
    const int column_tile = task.next(b.tiles);
    const int share = task.next(c.parts);
    const int n0_slot = task.rest();
    const int groups = live_groups(c.columns.order.live(), column_tile);
    if (n0_slot >= n0.order.live() || row_tile * kTileRows >= c.rows.order.live() || groups == 0) return;
    Sums sums;
    for (int d0_slot = share; d0_slot < d0.live(); d0_slot += c.parts) {
      const StepReader reader(a.at(d0_slot, row_tile), b.at(n0_slot + d0_slot, column_tile), b.step_pitch());
      multiply<Math>(sums, reader, d1.live(), groups);
    }
    Output matrix = c;
    matrix.base = n0.offset(n0_slot);
    StagedBand& staged = shared.by_warp[warp_index()];
    REID_SPARSE_UNROLL
    for (int band = 0; band < kRowBands; ++band) {
      staged.put(sums.value[band]);
      sync_warp();  // the band is staged
      write_live(staged, matrix, share, row_tile * kTileRows + band * kBandLines, column_tile * kTileColumns);
      sync_warp();  // the stage is free again
    }
  }

  SliceOrder d0, d1;
  Packed a, b;
  Axis n0;   // of c
  Output c;  // its rows are m, and its columns n1

 private:
  static REID_SPARSE_DEVICE void write_live(const StagedBand& staged, const Output& to, int part, int first_row,
                                            int first_column) {
    const int rows = min_int(kBandLines, to.rows.order.live() - first_row);
    const int columns = min_int(kTileColumns, to.columns.order.live() - first_column);
    for (int column = lane_index(); column < columns; column += kLanes) {
      for (int row = 0; row < rows; ++row)
        to.write(part, first_row + row, first_column + column, staged.value[row][column]);
    }
  }
};

}  // namespace reid_sparse::cuda
