// The one main loop. A warp multiplies 32 packed lines by up to 64, straight from global memory into registers:
//
//     sums[row, column] += sum_depth left[row, depth] right[column, depth]
//
// It needs no shared memory and no barrier. The warps of a block read the same fragments, and meet in the L1 cache.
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
  return rest > 0 ? least(kGroups, ceil_div(rest, kGroupColumns)) : 0;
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

// A kind of arithmetic has its encoding; how many steps are loaded ahead; `multiply`; and perhaps `scale`, which
// multiplies two words.
template <typename Unit, Encoding kOwnEncoding>
struct TensorCoreMath {
  static constexpr Encoding kEncoding = kOwnEncoding;
  static constexpr int kStepsAhead = 3;

  template <int Groups>
  static REID_SPARSE_DEVICE void multiply(Sums& sums, const Step& step) {
    REID_SPARSE_UNROLL
    for (int group = 0; group < Groups; ++group) {
      REID_SPARSE_UNROLL
      for (int band = 0; band < kRowBands; ++band) {
        Unit::mma(sums.value[band][group], step.left.band[band].word, step.right_word(group, 0),
                  step.right_word(group, 1));
      }
    }
  }
};

// It has no `scale`: the product of two float16 numbers can leave their range.
struct Float16Math : TensorCoreMath<Float16, Encoding::kFloat16> {};

struct BFloat16Math : TensorCoreMath<BFloat16, Encoding::kBFloat16> {
  static REID_SPARSE_DEVICE uint32_t scale(uint32_t x, uint32_t y) { return BFloat16::multiply_pairs(x, y); }
};

struct Tf32Math : TensorCoreMath<TensorFloat32, Encoding::kTf32> {
  static REID_SPARSE_DEVICE uint32_t scale(uint32_t x, uint32_t y) {
    return TensorFloat32::round(same_bits<float>(x) * same_bits<float>(y));
  }
};

// Full float32, off the tensor cores. Each lane fetches from the others what its sums need.
struct ExactMath {
  static constexpr Encoding kEncoding = Encoding::kFloat32;
  static constexpr int kStepsAhead = 1;

  static REID_SPARSE_DEVICE uint32_t scale(uint32_t x, uint32_t y) {
    return same_bits<uint32_t>(same_bits<float>(x) * same_bits<float>(y));
  }

  template <int Groups>
  static REID_SPARSE_DEVICE void multiply(Sums& sums, const Step& step) {
    REID_SPARSE_DO_NOT_UNROLL
    for (int holder = 0; holder < 4; ++holder) {  // four lanes hold a line, two depths each
      Step fetched;
      fetched.left = from_lane(step.left, Sums::row_in_band(0) * 4 + holder);
      REID_SPARSE_UNROLL
      for (int column = 0; column < 2; ++column) {
        fetched.right = from_lane(step.right, Sums::column(0, column) * 4 + holder);
        add_column<Groups>(sums, fetched, column);
      }
    }
  }

 private:
  template <int Groups>
  static REID_SPARSE_DEVICE void add_column(Sums& sums, const Step& fetched, int column) {
    REID_SPARSE_UNROLL
    for (int group = 0; group < Groups; ++group) {
      REID_SPARSE_UNROLL
      for (int band = 0; band < kRowBands; ++band) {
        REID_SPARSE_UNROLL
        for (int word = 0; word < 4; ++word) {
          float& sum = sums.value[band][group][word % 2 * 2 + column];
          const float left = same_bits<float>(fetched.left.band[band].word[word]);
          sum = fmaf(left, same_bits<float>(fetched.right_word(group, word / 2)), sum);
        }
      }
    }
  }
};

// Reads the steps of a tile's two operands, one after the other.
class StepReader {
 public:
  REID_SPARSE_DEVICE StepReader(const Fragment* left, const Fragment* right, int right_pitch)
      : left_(left + lane_index()), right_(right + lane_index()), right_pitch_(right_pitch) {}

  REID_SPARSE_DEVICE void read(Step& step, int groups) {
    REID_SPARSE_UNROLL
    for (int band = 0; band < kRowBands; ++band) step.left.band[band] = load(left_ + band * kLanes);
    REID_SPARSE_UNROLL
    for (int band = 0; band < kColumnBands; ++band) {
      if (2 * band < groups) step.right.band[band] = load(right_ + band * kLanes);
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

// Adds the product over `depth` live slices to the first `groups` groups of the sums. Each count of groups has a loop
// of its own, so that there is no branch between the multiplications.
template <typename Math, int Groups = kGroups, typename Reader>
REID_SPARSE_DEVICE void multiply(Sums& sums, Reader reader, int depth, int groups) {
  constexpr int kAhead = Math::kStepsAhead;
  if (groups < Groups) {
    if constexpr (Groups > 1) multiply<Math, Groups - 1>(sums, reader, depth, groups);
    return;
  }
  int remaining = ceil_div(depth, step_depth(Math::kEncoding));
  Step loaded[kAhead] = {};
  REID_SPARSE_UNROLL
  for (int n = 0; n < kAhead; ++n) {
    if (n < remaining) reader.read(loaded[n], Groups);
  }
  REID_SPARSE_DO_NOT_UNROLL
  for (; remaining > 0; remaining -= kAhead) {
    REID_SPARSE_UNROLL
    for (int n = 0; n < kAhead; ++n) {
      if (n >= remaining) break;
      reader.finish(loaded[n]);
      Math::template multiply<Groups>(sums, loaded[n]);
      if (n + kAhead < remaining) reader.read(loaded[n], Groups);
    }
  }
}

// One band of a warp's sums in shared memory, from where it can be written in whole rows.
struct StagedBand {
  REID_SPARSE_DEVICE void put(const float (&band)[kGroups][4]) {
    REID_SPARSE_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      REID_SPARSE_UNROLL
      for (int entry = 0; entry < 4; ++entry)
        value[Sums::row_in_band(entry)][Sums::column(group, entry)] = band[group][entry];
    }
  }

  alignas(8) float value[kBandLines][kTileColumns + kGroupColumns];  // the margin spreads rows over the banks
};

struct StagedBands {
  StagedBand by_warp[kWarps];
};

}  // namespace reid_sparse::cuda
