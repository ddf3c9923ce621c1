#pragma once

#include "cuda/prepare.h"

namespace reid_sparse::cuda {

// t[b,j] = sum_k dz[b,k] core[i,k,j] is reduced from the registers to du[b,i] = sum_j t v[b,j] and
// dv[b,j] = sum_i t u[b,i]. Rows are samples, columns are j, depths are k, and a round is a slice i.
template <typename Math>
struct InputGradsKernel {
  using Shared = TileMemory;
  static constexpr int kBlocksPerProcessor = 1;
  Grid grid;
  int batch;
  Axis i;
  Matrix slice;  // j by k
  Transposed u, v;
  Packed<typename Math::Element> dz;
  Partials du;  // a part for each half of each column tile
  Partials dv;  // a part for each split

  REID_SPARSE_DEVICE void run(Shared& shared) const {
    const Lane lane;
    const Span rows{grid.first_row(), batch - grid.first_row()}, columns = grid.columns(slice.rows.live());
    const Span slices = share(i.live(), grid.split(), grid.splits);
    const Gather gather(slice, columns, /*along_depth=*/false, shared.offsets);
    const int depth_steps = gather.steps(), steps = depth_steps ? depth_steps : 1;  // du is written in any case
    const float unscaled[8] = {};
    Sums t, dv_sums;
    pipeline(
        shared.stages, slices.count, steps,
        [&](Stage& stage, int round, int step) {
          if (depth_steps) gather(stage, i.offset(slices.first + round), step);
        },
        [&](const Stage& stage, int round, int step) {
          if (lane.warp_row >= rows.count) return;
          if (depth_steps && lane.warp_column < columns.count) {
            Math::template step<false>(t, lane, dz.at(step, rows.first), rows.count, stage, unscaled);
          }
          if (step + 1 == steps) finish_slice(t, dv_sums, lane, slices.first + round, rows, columns);
        });
    dv.write(dv_sums, lane, grid.split(), rows, columns);
  }

  REID_SPARSE_DEVICE void finish_slice(Sums& t, Sums& dv_sums, const Lane& lane, int slot, Span rows,
                                       Span columns) const {
    const int first = rows.first + lane.row(0), part = 2 * grid.column_tile() + lane.warp_column / kWarpColumns;
    float du_sums[8] = {};
    REID_SPARSE_UNROLL
    for (int c = 0; c < 8; ++c) {
      if (lane.column(c) >= columns.count) continue;
      const float* column = v[columns.first + lane.column(c)] + first;
      REID_SPARSE_UNROLL
      for (int r = 0; r < 8; ++r) du_sums[r] += t(r, c) * column[8 * r];
    }
    REID_SPARSE_UNROLL
    for (int r = 0; r < 8; ++r) {
      const float weight = u[slot][first + 8 * r];
      REID_SPARSE_UNROLL
      for (int c = 0; c < 8; ++c) dv_sums(r, c) += t(r, c) * weight, t(r, c) = 0;
      du_sums[r] += from_lane_xor(du_sums[r], 1);
      du_sums[r] += from_lane_xor(du_sums[r], 2);
      if (lane.quarter == 0 && lane.row(r) < rows.count) du.at(part, slot, first + 8 * r) = du_sums[r];
    }
  }
};

// dcore[i,k,j] = sum_b dz[b,k] (u[b,i] v[b,j]). Rows are k, columns are pairs (i, j), and depths are samples.
// Writing is what takes the time, so the columns keep the dead j and each store fills whole sectors. Dead i and k
// come last in their order, in tiles that only write zeros.
template <typename Math>
struct CoreGradKernel {
  using Shared = Stage[kStages];
  static constexpr int kBlocksPerProcessor = 1;  // two would leave 128 registers a thread, and spill
  Grid grid;
  int batch;
  Order i, k, j;
  Transposed u, v;                    // v with its dead columns in place
  Packed<typename Math::Element> dz;  // k by samples
  Buffer dcore;

  REID_SPARSE_DEVICE void run(Shared& stages) const {
    const Lane lane;
    const int first_row = grid.first_row(), first_pair = grid.column_tile() * kTileColumns;
    const int live_rows = k.live() - first_row, live_pairs = i.live() * j.size;
    const float unscaled[8] = {};
    Sums sums;
    if (live_rows > 0 && first_pair < live_pairs) {
      // Each thread makes 8 samples of one column of u ⊗ v a step.
      const int column = thread_index() / 4, depth = thread_index() % 4 * 8;
      const int pair = least(first_pair + column, live_pairs - 1);
      const float *u_column = u[pair / j.size] + depth, *v_column = v[pair % j.size] + depth;
      pipeline(
          stages, 1, ceil_div(batch, kDepth),
          [&](Stage& stage, int, int step) {
            REID_SPARSE_UNROLL
            for (int n = 0; n < 8; n += 4) {
              const auto x = *reinterpret_cast<const Vector<float, 4>*>(u_column + step * kDepth + n);
              const auto y = *reinterpret_cast<const Vector<float, 4>*>(v_column + step * kDepth + n);
              REID_SPARSE_UNROLL
              for (int e = 0; e < 4; ++e) stage[column][depth + n + e] = x.at[e] * y.at[e];
            }
          },
          [&](const Stage& stage, int, int step) {
            if (lane.warp_row >= live_rows) return;
            Math::template step<false>(sums, lane, dz.at(step, first_row), live_rows, stage, unscaled);
          });
    }

    int64_t offsets[8];  // of each column; -1 past the end
    bool live[8];
    REID_SPARSE_UNROLL
    for (int c = 0; c < 8; ++c) {
      const int pair = first_pair + lane.column(c), slot = pair / j.size, column = pair % j.size;
      offsets[c] = slot < i.size ? int64_t{i[slot]} * k.size * j.size + column : -1;
      live[c] = pair < live_pairs && j.is_live(column);
    }
    REID_SPARSE_UNROLL
    for (int r = 0; r < 8; ++r) {
      if (first_row + lane.row(r) >= k.size) continue;
      const int64_t row = int64_t{k[first_row + lane.row(r)]} * j.size;
      const auto value = [&](int c) { return live[c] && lane.row(r) < live_rows ? sums(r, c) : 0.f; };
      REID_SPARSE_UNROLL
      for (int c = 0; c < 8; c += 2) {
        if (j.size % 2 == 0) {
          if (offsets[c] >= 0) dcore.write_two(row + offsets[c], value(c), value(c + 1));
        } else {
          if (offsets[c] >= 0) dcore.write(row + offsets[c], value(c));
          if (offsets[c + 1] >= 0) dcore.write(row + offsets[c + 1], value(c + 1));
        }
      }
    }
  }
};

}  // namespace reid_sparse::cuda
