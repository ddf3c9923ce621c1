// Float32's accuracy from TF32 products (Ootomo and Yokota, 2022). Each operand is split, as high + low / kLowScale:
//
//     a b = a.high b.high + (a.low b.high + a.high b.low) / kLowScale
//
// Tensor cores truncate their sums, and that error would grow with the depth. So the first product starts from zero at
// each step, and is added outside them. The other two are a correction, which is too small for truncation to matter.
#pragma once

#include <cmath>

#include "cuda/sums.h"

namespace reid_sparse::cuda {

constexpr float kLowScale = 2048;  // keeps the low part of a tiny number from underflowing

// The parts of some float32 words. Tensor cores ignore the last bit of `low`, and `rest` is that bit times kLowScale.
template <int Words>
struct Split {
  REID_SPARSE_DEVICE void set(int word, uint32_t bits) {
    constexpr uint32_t kSignAndExponent = 0xff800000;
    constexpr uint32_t kTf32Bits = 0xffffe000;
    constexpr float kHalfUlp = 0x1p-11f;  // of TF32
    const float value = bit_cast<float>(bits);
    // Rounding toward zero stops at the largest finite number, so only an infinity has an infinite high part.
    const float nudged = fma_toward_zero(bit_cast<float>(bits & kSignAndExponent), kHalfUlp, value);
    high[word] = bit_cast<uint32_t>(nudged) & kTf32Bits;
    low[word] = scaled_difference(bits, high[word]);
    rest[word] = scaled_difference(low[word], low[word] & kTf32Bits);
  }

  uint32_t high[Words];
  uint32_t low[Words];
  uint32_t rest[Words];

 private:
  static REID_SPARSE_DEVICE uint32_t scaled_difference(uint32_t x, uint32_t y) {
    return bit_cast<uint32_t>((bit_cast<float>(x) - bit_cast<float>(y)) * kLowScale);
  }
};

using LeftSplit = Split<4>;
using RightSplit = Split<2>;

REID_SPARSE_DEVICE void add_tf32_product(float (&sums)[4], const uint32_t (&left)[4], const uint32_t (&right)[2]) {
  TensorFloat32::mma(sums, left, right[0], right[1]);
}

// Splits a step's operands, and calls use(band, group, left, right) for each band and each group from First up to End.
template <int First, int End, typename Use>
REID_SPARSE_DEVICE void for_each_split(const Step& step, const Use& use) {
  LeftSplit left[kRowBands];
  REID_SPARSE_UNROLL
  for (int band = 0; band < kRowBands; ++band) {
    REID_SPARSE_UNROLL
    for (int word = 0; word < 4; ++word) left[band].set(word, step.left.band[band].word[word]);
  }
  REID_SPARSE_UNROLL
  for (int group = First; group < End; ++group) {
    RightSplit right;
    right.set(0, step.right_word(group, 0));
    right.set(1, step.right_word(group, 1));
    REID_SPARSE_UNROLL
    for (int band = 0; band < kRowBands; ++band) use(band, group, left[band], right);
  }
}

// Calls use(sum, term) for each entry of the groups from First up to End.
template <int First, int End, typename Use>
REID_SPARSE_DEVICE void for_each_entry(Sums& sums, const Sums& terms, const Use& use) {
  REID_SPARSE_UNROLL
  for (int group = First; group < End; ++group) {
    REID_SPARSE_UNROLL
    for (int band = 0; band < kRowBands; ++band) {
      REID_SPARSE_UNROLL
      for (int entry = 0; entry < 4; ++entry) use(sums.value[band][group][entry], terms.value[band][group][entry]);
    }
  }
}

// Adds the corrections that are finite. Where an operand is infinite or a product overflows, they are NaN or infinite
// with either sign, and the high parts alone give the result.
template <int First, int End>
REID_SPARSE_DEVICE void add_corrections(Sums& sums, const Sums& corrections, float scale) {
  for_each_entry<First, End>(sums, corrections, [&](float& sum, float correction) {
    if (fabsf(correction) < INFINITY) sum = fmaf(correction, scale, sum);
  });
}

// The three products. See arithmetic.h for its members.
class ExactMath {
 public:
  static constexpr Encoding kEncoding = Encoding::kFloat32;
  static constexpr int kStepsAhead = 2;
  static constexpr int kGroupsAtOnce = kGroups / 2;  // the accumulators of a whole tile do not fit in the registers
  static constexpr int kRunDepth = 256;              // a longer sum is taken in runs, so that it rounds less

  static REID_SPARSE_DEVICE uint32_t scale(uint32_t x, uint32_t y) {
    return bit_cast<uint32_t>(bit_cast<float>(x) * bit_cast<float>(y));
  }

  template <int First, int End>
  REID_SPARSE_DEVICE void add_step(Sums&, const Step& step) {
    for_each_split<First, End>(step, [&](int band, int group, const LeftSplit& a, const RightSplit& b) {
      float product[4] = {};
      add_tf32_product(corrections_.value[band][group], a.low, b.high);
      add_tf32_product(product, a.high, b.high);
      add_tf32_product(corrections_.value[band][group], a.high, b.low);
      REID_SPARSE_UNROLL
      for (int entry = 0; entry < 4; ++entry) run_.value[band][group][entry] += product[entry];
    });
  }

  template <int First, int End>
  REID_SPARSE_DEVICE void finish(Sums& sums) const {
    add_corrections<First, End>(sums, corrections_, 1 / kLowScale);
    for_each_entry<First, End>(sums, run_, [](float& sum, float run) { sum += run; });
  }

 private:
  Sums run_;
  Sums corrections_;
};

// What the three products leave out: about one rounding error of each term. That shows only in a short sum, where
// plain float32 has few roundings of its own.
class ResidualMath {
 public:
  static constexpr Encoding kEncoding = Encoding::kFloat32;
  static constexpr int kStepsAhead = 1;
  static constexpr int kMaxDepth = 16;  // of a short sum

  template <int First, int End>
  REID_SPARSE_DEVICE void add_step(Sums&, const Step& step) {
    for_each_split<First, End>(step, [&](int band, int group, const LeftSplit& a, const RightSplit& b) {
      add_tf32_product(residuals_.value[band][group], a.low, b.low);
      add_tf32_product(residuals_.value[band][group], a.rest, b.high);
      add_tf32_product(residuals_.value[band][group], a.high, b.rest);
    });
  }

  template <int First, int End>
  REID_SPARSE_DEVICE void finish(Sums& sums) const {
    add_corrections<First, End>(sums, residuals_, 1 / (kLowScale * kLowScale));
  }

 private:
  Sums residuals_;
};

}  // namespace reid_sparse::cuda
