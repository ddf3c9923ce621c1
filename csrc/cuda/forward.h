// z[b,k] = sum_j v[b,j] (sum_i u[b,i] core[i,k,j]). The slabs are k, and a warp gives one column of z for 32 samples.
#pragma once

#include "cuda/slabs.h"

namespace reid_sparse::cuda {

template <typename Math>
struct ForwardKernel {
  struct Shared {};
  static constexpr int kBlocksPerProcessor = 1;

  REID_SPARSE_HOST_DEVICE int sample_blocks() const { return ceil_div(product.batch, kBlockSamples); }
  int64_t blocks() const { return int64_t{sample_blocks()} * ceil_div(product.slabs.size, kBlockSlabs); }

  REID_SPARSE_DEVICE void run(Shared&) const {
    MixedRadix block(block_index());
    const int row_tile = block.next(sample_blocks()) * kBlockRowTiles + warp_index() % kBlockRowTiles;
    const int slab = block.rest() * kBlockSlabs + warp_index() / kBlockRowTiles;
    if (row_tile * kTileRows >= product.batch || slab >= product.slabs.size) return;
    const int column_tiles = slab < product.slabs.live() ? ceil_div(product.columns.live(), kTileColumns) : 0;
    RowValues totals;
    for (int column_tile = 0; column_tile < column_tiles; ++column_tile) {
      for_each_depth_pass<Math>([&](auto pass) {
        const Sums t = product.multiply_slab(pass, slab, row_tile, column_tile);
        product.add_weighted(pass, totals, t, row_tile, column_tile);
      });
    }
    product.write_totals(totals, z, /*part=*/0, row_tile, slab);
  }

  SlabProduct<Math> product;
  Output z;
};

}  // namespace reid_sparse::cuda
