// What the forward pass and the input gradients share. Both multiply a matrix of samples by slabs of the core,
//
//     t[b, j] = sum_depth x[b, depth] core[slab, depth, j]
//
// and then sum t[b, j] v[b, j] over j, in float32. t never leaves the registers.
#pragma once

#include "cuda/output.h"
#include "cuda/tile.h"

namespace reid_sparse::cuda {

// A block takes 64 samples and 4 slabs, so that all of its warps multiply at a batch of 64.
constexpr int kBlockRowTiles = 2;
constexpr int kBlockSamples = kBlockRowTiles * kTileRows;
constexpr int kBlockSlabs = kWarps / kBlockRowTiles;

// A number for each of the four rows of a tile that a lane has sums in.
struct RowValues {
  static REID_SPARSE_DEVICE int row(int n) { return n / 2 * kBandLines + Sums::row_in_band(n % 2 * 2); }
  REID_SPARSE_DEVICE float& of(int band, int entry) { return value[band * 2 + entry / 2]; }

  float value[4] = {};
};

template <typename Math>
struct SlabProduct {
  // Computes the pass's groups of t. It is 0 past the live groups of columns, and in the other dead ones if x is
  // finite.
  template <int First, int End>
  REID_SPARSE_DEVICE Sums multiply_slab(DepthPass<First, End> pass, int slab, int row_tile, int column_tile) const {
    Sums t;
    const StepReader reader(x.at(0, row_tile), core.at(slab, column_tile), core.step_pitch());
    multiply<Math>(pass, t, reader, depths.live(), live_groups(columns.live(), column_tile));
    return t;
  }

  // Adds t v, over this lane's columns in the pass, to `totals`.
  template <int First, int End>
  REID_SPARSE_DEVICE void add_weighted(DepthPass<First, End>, RowValues& totals, const Sums& t, int row_tile,
                                       int column_tile) const {
    const int groups = live_groups(columns.live(), column_tile);
    const int live_from_lane = columns.live() - column_tile * kTileColumns - Sums::column(0, 0);
    const Fragment* weights = v.at(0, row_tile, column_tile * kGroups) + lane_index();
    REID_SPARSE_UNROLL
    for (int group = First; group < End; ++group) {
      if (group >= groups) break;
      REID_SPARSE_UNROLL
      for (int band = 0; band < kRowBands; ++band) {
        const Fragment weight = load(weights + (group * kRowBands + band) * kLanes);
        REID_SPARSE_UNROLL
        for (int entry = 0; entry < 4; ++entry) {
          if (group * kGroupColumns + entry % 2 >= live_from_lane) continue;  // dead, and perhaps NaN
          float& total = totals.of(band, entry);
          total = fmaf(t.value[band][group][entry], bit_cast<float>(weight.word[entry]), total);
        }
      }
    }
  }

  // Sums `totals` over the four lanes that share its rows, and writes them to the slab's column of `output`.
  REID_SPARSE_DEVICE void write_totals(RowValues totals, const Output& output, int part, int row_tile, int slab) const {
    REID_SPARSE_UNROLL
    for (int distance = 1; distance <= 2; ++distance) {
      const RowValues other = shuffle(totals, lane_index() ^ distance);
      REID_SPARSE_UNROLL
      for (int n = 0; n < 4; ++n) totals.value[n] += other.value[n];
    }
    const int lane_row = lane_index() % 4;  // each of the four lanes writes one row
    float total = 0;
    REID_SPARSE_UNROLL
    for (int n = 0; n < 4; ++n) total = n == lane_row ? totals.value[n] : total;
    const int sample = row_tile * kTileRows + RowValues::row(lane_row);
    if (sample < batch) output.write(part, sample, slab, total);
  }

  int batch;
  SliceOrder slabs, depths, columns;
  Packed x;     // left; its lines are the samples
  Packed core;  // right; its lines are j
  Packed v;     // float32 in the order of the sums; its lines are the samples, and a step is a group of j
};

}  // namespace reid_sparse::cuda
