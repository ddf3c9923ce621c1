// The one main loop. A warp multiplies 32 packed lines by up to 64, straight from global memory into registers:
//
//     sums[row, column] += sum_depth left[row, depth] right[column, depth]
//
// It needs no shared memory and no barrier. The warps of a block read the same fragments, and meet in the L1 cache.
#pragma once

#include <type_traits>

#include "cuda/arithmetic.h"
#include "cuda/split.h"

namespace reid_sparse::cuda {

// Reads the steps of a tile's two operands, one after the other.
class StepReader {
 public:
  REID_SPARSE_DEVICE StepReader(const Fragment* left, const Fragment* right, int right_pitch)
      : left_(left + lane_index()), right_(right + lane_index()), right_pitch_(right_pitch) {}

  // Of the right operand, reads only the groups from `first_group`, which is even, up to `end_group`.
  REID_SPARSE_DEVICE void read(Step& step, int first_group, int end_group) {
    REID_SPARSE_UNROLL
    for (int band = 0; band < kRowBands; ++band) step.left.band[band] = load(left_ + band * kLanes);
    REID_SPARSE_UNROLL
    for (int band = 0; band < kColumnBands; ++band) {
      if (first_group <= 2 * band && 2 * band < end_group) step.right.band[band] = load(right_ + band * kLanes);
    }
    left_ += kRowBands * kLanes;
    right_ += right_pitch_;
  }

  REID_SPARSE_DEVICE void finish(Step&) const {}

 private:
  const Fragment* left_;
  const Fragment* right_;
  int right_pitch_;
};

// Adds the product over `depth` live slices to the groups from First up to End, or up to `groups` if that is less.
// Each count of groups has a loop of its own, so that there is no branch between the multiplications.
template <typename Math, int First, int End, typename Reader>
REID_SPARSE_DEVICE void multiply_groups(Sums& sums, Reader& reader, int depth, int groups) {
  constexpr int kStepsAhead = Math::kStepsAhead;
  if (groups < End) {
    if constexpr (End > First + 1) multiply_groups<Math, First, End - 1>(sums, reader, depth, groups);
    return;
  }
  int remaining = ceil_div(depth, step_depth(Math::kEncoding));
  Step loaded[kStepsAhead] = {};
  REID_SPARSE_UNROLL
  for (int n = 0; n < kStepsAhead; ++n) {
    if (n < remaining) reader.read(loaded[n], First, End);
  }
  Math math;
  REID_SPARSE_DO_NOT_UNROLL
  for (; remaining > 0; remaining -= kStepsAhead) {
    REID_SPARSE_UNROLL
    for (int n = 0; n < kStepsAhead; ++n) {
      if (n >= remaining) break;
      reader.finish(loaded[n]);
      math.template add_step<First, End>(sums, loaded[n]);
      if (n + kStepsAhead < remaining) reader.read(loaded[n], First, End);
    }
  }
  math.template finish<First, End>(sums);
}

// The groups that one pass over the depth takes.
template <int First, int End>
struct DepthPass {};

// Calls use(pass) for each of the passes that a tile needs in this arithmetic.
template <typename Math, int First = 0, typename Use>
REID_SPARSE_DEVICE void for_each_depth_pass(const Use& use) {
  constexpr int kEnd = First + Math::kGroupsAtOnce;
  use(DepthPass<First, kEnd>{});
  if constexpr (kEnd < kGroups) for_each_depth_pass<Math, kEnd>(use);
}

// Adds the product over `depth` live slices to those of the first `groups` groups of the sums that are in the pass.
template <typename Math, int First, int End, typename Reader>
REID_SPARSE_DEVICE void multiply(DepthPass<First, End>, Sums& sums, Reader reader, int depth, int groups) {
  if constexpr (std::is_same_v<Math, ExactMath>) {
    if (depth <= ResidualMath::kMaxDepth) multiply<ResidualMath>(DepthPass<First, End>{}, sums, reader, depth, groups);
    for (int done = 0; done < depth; done += Math::kRunDepth) {
      multiply_groups<Math, First, End>(sums, reader, min_int(depth - done, Math::kRunDepth), groups);
    }
  } else {
    multiply_groups<Math, First, End>(sums, reader, depth, groups);
  }
}

// The same in all passes.
template <typename Math, typename Reader>
REID_SPARSE_DEVICE void multiply(Sums& sums, const Reader& reader, int depth, int groups) {
  for_each_depth_pass<Math>([&](auto pass) { multiply<Math>(pass, sums, reader, depth, groups); });
}

// One band of a warp's sums in shared memory, from where it can be written in whole rows.
struct StagedBand {
  // The place of one of this lane's sums.
  REID_SPARSE_DEVICE float& at(int group, int entry) {
    return value[Sums::row_in_band(entry)][Sums::column(group, entry)];
  }

  REID_SPARSE_DEVICE void put(const float (&band)[kGroups][4]) {
    REID_SPARSE_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      REID_SPARSE_UNROLL
      for (int entry = 0; entry < 4; ++entry) at(group, entry) = band[group][entry];
    }
  }

  alignas(8) float value[kBandLines][kTileColumns + kGroupColumns];  // the margin spreads rows over the banks
};

struct StagedBands {
  StagedBand by_warp[kWarps];
};

}  // namespace reid_sparse::cuda
