// One product, t[b,j] = sum_k dz[b,k] core[i,k,j], gives both du[b,i] = sum_j t v[b,j] and dv[b,j] = sum_i t u[b,i].
// The slabs are i. A block takes 64 samples, one tile of j, and a share of the slabs, which is one part of dv.
#pragma once

#include <type_traits>

#include "cuda/slabs.h"

namespace reid_sparse::cuda {

template <typename Math>
struct InputGradsKernel {
  using Shared = StagedBands;
  static constexpr int kBlocksPerProcessor = 1;
  // Exact float32 has too few registers for all of dv's sums, so it keeps their first band on the stage throughout.
  static constexpr int kBandsOnStage = std::is_same_v<Math, ExactMath> ? 1 : 0;

  REID_SPARSE_HOST_DEVICE int sample_blocks() const { return ceil_div(product.batch, kBlockSamples); }
  int64_t blocks() const { return int64_t{sample_blocks()} * du.parts * dv.parts; }

  REID_SPARSE_DEVICE void run(Shared& shared) const {
    MixedRadix block(block_index());
    const int sample_block = block.next(sample_blocks());
    const int column_tile = block.next(du.parts);
    const int share = block.rest();
    const int row_tile = sample_block * kBlockRowTiles + warp_index() % kBlockRowTiles;
    const int slabs = row_tile * kTileRows < product.batch ? product.slabs.size : 0;
    Sums dv_sums;
    StagedBand& staged = shared.by_warp[warp_index()];
    if constexpr (kBandsOnStage > 0) staged.put(dv_sums.value[0]);
    for (int slab = share * kBlockSlabs + warp_index() / kBlockRowTiles; slab < slabs; slab += dv.parts * kBlockSlabs) {
      RowValues du_totals;
      if (slab < product.slabs.live()) {
        for_each_depth_pass<Math>([&](auto pass) {
          const Sums t = product.multiply_slab(pass, slab, row_tile, column_tile);
          product.add_weighted(pass, du_totals, t, row_tile, column_tile);
          add_times_u(pass, dv_sums, staged, t, row_tile, slab);
        });
      }
      product.write_totals(du_totals, du, column_tile, row_tile, slab);
    }
    REID_SPARSE_UNROLL
    for (int band = 0; band < kRowBands; ++band) {
      if (band >= kBandsOnStage) staged.put(dv_sums.value[band]);
      sync_block();  // every warp's band is staged
      write_dv(shared, share, sample_block * kBlockSamples + band * kBandLines, column_tile);
      sync_block();  // the stage is free again
    }
  }

  SlabProduct<Math> product;
  Buffer u;
  int64_t u_stride_b, u_stride_i;
  Output du;  // a part for each tile of j
  Output dv;

 private:
  template <int First, int End>
  REID_SPARSE_DEVICE void add_times_u(DepthPass<First, End>, Sums& sums, StagedBand& staged, const Sums& t,
                                      int row_tile, int slab) const {
    const int64_t column = product.slabs.slice_at(slab) * u_stride_i;
    RowValues weights;
    u.with_elements([&](auto elements) {
      REID_SPARSE_UNROLL
      for (int n = 0; n < 4; ++n) {
        const int sample = row_tile * kTileRows + RowValues::row(n);
        if (sample < product.batch) weights.value[n] = elements.read(sample * u_stride_b + column);
      }
    });
    REID_SPARSE_UNROLL
    for (int band = 0; band < kRowBands; ++band) {
      REID_SPARSE_UNROLL
      for (int group = First; group < End; ++group) {
        REID_SPARSE_UNROLL
        for (int entry = 0; entry < 4; ++entry) {
          float& sum = band < kBandsOnStage ? staged.at(group, entry) : sums.value[band][group][entry];
          sum = fmaf(t.value[band][group][entry], weights.of(band, entry), sum);
        }
      }
    }
  }

  // Sums the staged bands of the warps that have the same samples.
  REID_SPARSE_DEVICE void write_dv(const Shared& shared, int share, int first_sample, int column_tile) const {
    for (int n = thread_index(); n < kBlockRowTiles * kBandLines * kTileColumns; n += kThreads) {
      MixedRadix place(n);
      const int column = place.next(kTileColumns);
      const int row = place.next(kBandLines);
      const int tile = place.rest();
      const int sample = first_sample + tile * kTileRows + row;
      const int slot = column_tile * kTileColumns + column;
      if (sample >= product.batch || slot >= product.columns.size) continue;
      float sum = 0;
      REID_SPARSE_UNROLL
      for (int slab = 0; slab < kBlockSlabs; ++slab)
        sum += shared.by_warp[slab * kBlockRowTiles + tile].value[row][column];
      dv.write(share, sample, slot, slot < product.columns.live() ? sum : 0);
    }
  }
};

}  // namespace reid_sparse::cuda
