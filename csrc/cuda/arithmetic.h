// The kinds of arithmetic of the main loop in tile.h. That of exact float32 is in split.h.
//
// Each has its encoding; how many steps are loaded ahead; how many groups of columns one pass over the depth takes;
// `add_step`, and `finish` for after a pass's last step; and perhaps `scale`, which multiplies two words.
#pragma once

#include "cuda/sums.h"

namespace reid_sparse::cuda {

// One product for each step, summed inside the tensor cores.
template <typename Unit, Encoding kOperandEncoding>
struct TensorCoreMath {
  static constexpr Encoding kEncoding = kOperandEncoding;
  static constexpr int kStepsAhead = 3;
  static constexpr int kGroupsAtOnce = kGroups;

  template <int First, int End>
  REID_SPARSE_DEVICE void add_step(Sums& sums, const Step& step) const {
    REID_SPARSE_UNROLL
    for (int group = First; group < End; ++group) {
      REID_SPARSE_UNROLL
      for (int band = 0; band < kRowBands; ++band) {
        Unit::mma(sums.value[band][group], step.left.band[band].word, step.right_word(group, 0),
                  step.right_word(group, 1));
      }
    }
  }

  template <int First, int End>
  REID_SPARSE_DEVICE void finish(Sums&) const {}
};

// It has no `scale`: the product of two float16 numbers can leave their range.
struct Float16Math : TensorCoreMath<Float16, Encoding::kFloat16> {};

struct BFloat16Math : TensorCoreMath<BFloat16, Encoding::kBFloat16> {
  static REID_SPARSE_DEVICE uint32_t scale(uint32_t x, uint32_t y) { return BFloat16::multiply_pairs(x, y); }
};

struct Tf32Math : TensorCoreMath<TensorFloat32, Encoding::kTf32> {
  static REID_SPARSE_DEVICE uint32_t scale(uint32_t x, uint32_t y) {
    return TensorFloat32::round(bit_cast<float>(x) * bit_cast<float>(y));
  }
};

}  // namespace reid_sparse::cuda
