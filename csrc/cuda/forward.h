// z[b,k] = sum_ij (u[b,i] v[b,j]) core[i,k,j]. Rows are samples, columns are k, depths are j, and a round is a slice i.
#pragma once

#include "cuda/prepare.h"

namespace reid_sparse::cuda {

template <typename Math>
struct ForwardKernel {
  using Shared = TileMemory;
  static constexpr int kBlocksPerProcessor = 1;
  Grid grid;
  int batch;
  Axis i;
  Matrix slice;  // k by j
  Transposed u;
  Packed<typename Math::Element> v;
  Partials z;  // a part for each split

  REID_SPARSE_DEVICE void run(Shared& shared) const {
    const Lane lane;
    const Span rows{grid.first_row(), batch - grid.first_row()}, columns = grid.columns(slice.rows.live());
    const Span slices = share(i.live(), grid.split(), grid.splits);
    if (columns.count == 0) return;
    const Gather gather(slice, columns, /*along_depth=*/true, shared.offsets);
    const bool busy = lane.warp_row < rows.count && lane.warp_column < columns.count;
    Sums sums;
    float scale[8] = {};
    pipeline(
        shared.stages, slices.count, gather.steps(),
        [&](Stage& stage, int round, int step) { gather(stage, i.offset(slices.first + round), step); },
        [&](const Stage& stage, int round, int step) {
          if (!busy) return;
          if (step == 0) {
            REID_SPARSE_UNROLL
            for (int r = 0; r < 8; ++r) scale[r] = u[slices.first + round][rows.first + lane.row(r)];
          }
          Math::template step<true>(sums, lane, v.at(step, rows.first), rows.count, stage, scale);
        });
    z.write(sums, lane, grid.split(), rows, columns);
  }
};

}  // namespace reid_sparse::cuda
