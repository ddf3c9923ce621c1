// c[m,n] = sum_d a[m,d] b[n,d]: the main loop as it is.
#pragma once

#include "cuda/prepare.h"

namespace reid_sparse::cuda {

template <typename Math>
struct ContractionKernel {
  using Shared = TileMemory;
  static constexpr int kBlocksPerProcessor = 1;
  Grid grid;
  Packed<typename Math::Element> a;
  Matrix b;
  bool along_depth;
  Matrix c;          // written where there is one split
  Partials partial;  // and otherwise these

  REID_SPARSE_DEVICE void run(Shared& shared) const {
    const Lane lane;
    const Span rows{grid.first_row(), c.rows.live() - grid.first_row()};
    // Where blocks outnumber the processors, full tiles beat even ones: the last blocks then leave at once.
    const int live = b.rows.live(), first = grid.column_tile() * kTileColumns;
    const Span columns = grid.splits > 1 ? grid.columns(live) : Span{first, int(least(kTileColumns, live - first))};
    if (rows.count <= 0 || columns.count <= 0) return;
    const Gather gather(b, columns, along_depth, shared.offsets);
    const Span steps = share(gather.steps(), grid.split(), grid.splits);
    const float unscaled[8] = {};
    Sums sums;
    pipeline(
        shared.stages, 1, steps.count, [&](Stage& stage, int, int step) { gather(stage, 0, steps.first + step); },
        [&](const Stage& stage, int, int step) {
          if (lane.warp_row >= rows.count || lane.warp_column >= columns.count) return;
          Math::template step<false>(sums, lane, a.at(steps.first + step, rows.first), rows.count, stage, unscaled);
        });
    if (grid.splits > 1) return partial.write(sums, lane, grid.split(), rows, columns);
    int64_t row_offsets[8], column_offsets[8];
    REID_SPARSE_UNROLL
    for (int n = 0; n < 8; ++n) {
      row_offsets[n] = lane.row(n) < rows.count ? c.rows.offset(rows.first + lane.row(n)) : -1;
      column_offsets[n] = lane.column(n) < columns.count ? c.columns.offset(columns.first + lane.column(n)) : -1;
    }
    for_each_sum([&](int r, int n) {
      if (row_offsets[r] >= 0 && column_offsets[n] >= 0) c.buffer.write(row_offsets[r] + column_offsets[n], sums(r, n));
    });
  }
};

}  // namespace reid_sparse::cuda
