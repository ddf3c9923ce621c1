// The kinds of arithmetic. Each multiplies words. A word is as wide as a `Real`, and holds `kPerWord` operands that are
// neighbours in the sum.
#pragma once

#include "cpu/simd.h"

namespace reid_sparse::cpu {
namespace {

template <typename T>
struct PlainMath {
  using Real = T;
  using OperandType = T;
  static constexpr int kPerWord = 1;

  REID_SPARSE_INLINE static Vector<T> to_words(const Vector<T> (&operands)[1]) { return operands[0]; }
  REID_SPARSE_INLINE static Vector<T> multiply_add(Vector<T> sum, Vector<T> words, T word) {
    return sum + words * word;
  }
};

#if defined(__AVX512BF16__)
// Operands are rounded to bfloat16, and sums are float32.
struct BFloat16Math {
  using Real = float;
  using OperandType = BFloat16;
  static constexpr int kPerWord = 2;

  REID_SPARSE_INLINE static Vector<float> to_words(const Vector<float> (&operands)[2]) {
    constexpr Vector<int16_t> kInterleaved = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                              8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    const auto side_by_side = __m512i(_mm512_cvtne2ps_pbh(operands[1], operands[0]));
    return Vector<float>(_mm512_permutexvar_epi16(__m512i(kInterleaved), side_by_side));
  }

  REID_SPARSE_INLINE static Vector<float> multiply_add(Vector<float> sum, Vector<float> words, float word) {
    return _mm512_dpbf16_ps(sum, __m512bh(words), __m512bh(_mm512_set1_ps(word)));
  }
};
#endif

template <typename Math>
constexpr int64_t words_for(int64_t operands) {
  return ceil_div(operands, Math::kPerWord);
}

}  // namespace
}  // namespace reid_sparse::cpu
