// Vectors, and what the kernels do with them.
//
// The files of this folder are compiled once for each instruction set. They stay in an unnamed namespace and use no
// standard-library function: the linker would merge copies of different instruction sets.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include <cstdint>
#include <type_traits>
#include <utility>

#include "problem.h"

#define REID_SPARSE_INLINE __attribute__((always_inline))
#define REID_SPARSE_UNROLL _Pragma("GCC unroll 16")

namespace reid_sparse::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
constexpr int kCacheLineBytes = 64;

constexpr int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

template <typename T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes), aligned(sizeof(T)), may_alias));
};
template <typename T>
using Vector = typename VectorOf<T, kVectorBytes>::Type;
template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(T);
// An integer as wide as T: a lane's number, or a lane of a mask.
template <typename T>
using Integer = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

// A distance between rows of at least `count` elements. An odd number of cache lines spreads them over the cache's
// sets.
template <typename T>
constexpr int64_t row_pitch(int64_t count) {
  constexpr int64_t kLineEntries = kCacheLineBytes / sizeof(T);
  return round_up(count, kLineEntries) | kLineEntries;
}

template <typename T>
void fill_zero(T* data, int64_t count) {
  __builtin_memset(data, 0, count * sizeof(T));
}

template <typename T>
REID_SPARSE_INLINE inline Vector<T> load(const T* from) {
  // Not memcpy: for AVX2, GCC copies in halves through the stack, which makes the kernels several times slower.
  return *reinterpret_cast<const typename VectorOf<T, kVectorBytes>::Type*>(from);
}

template <typename T>
REID_SPARSE_INLINE inline void store(T* to, Vector<T> value) {
  *reinterpret_cast<typename VectorOf<T, kVectorBytes>::Type*>(to) = value;
}

template <typename T>
REID_SPARSE_INLINE inline T read(const T* from) {
  return *from;
}

template <typename T>
REID_SPARSE_INLINE inline void write(T* to, T value) {
  *to = value;
}

// A bfloat16 is the upper half of a float32. These overloads widen it on the way in, and round on the way out.
enum class BFloat16 : uint16_t {};
using HalfVector = VectorOf<uint16_t, kVectorBytes / 2>::Type;

// The bits of the nearest bfloat16, with ties to even, from those of a float32 or of a vector of them.
template <typename Bits>
REID_SPARSE_INLINE inline Bits nearest_bfloat16(Bits bits) {
  const Bits rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const Bits quiet_nan = bits >> 16 | 0x40;
  return (bits & 0x7fffffff) > 0x7f800000 ? quiet_nan : rounded;
}

REID_SPARSE_INLINE inline Vector<float> load(const BFloat16* from) {
  const HalfVector halves = *reinterpret_cast<const HalfVector*>(from);
#if defined(__AVX512F__)  // GCC widens a generic vector in two halves
  const auto widened = Vector<uint32_t>(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(halves)));
#elif defined(__AVX2__)
  const auto widened = Vector<uint32_t>(_mm256_cvtepu16_epi32(__m128i(halves)));
#else
  const auto widened = __builtin_convertvector(halves, Vector<uint32_t>);
#endif
  return Vector<float>(widened << 16);
}

REID_SPARSE_INLINE inline void store(BFloat16* to, Vector<float> value) {
#if defined(__AVX512BF16__)
  *reinterpret_cast<HalfVector*>(to) = HalfVector(_mm512_cvtneps_pbh(value));
#else
  *reinterpret_cast<HalfVector*>(to) = __builtin_convertvector(nearest_bfloat16(Vector<uint32_t>(value)), HalfVector);
#endif
}

REID_SPARSE_INLINE inline float read(const BFloat16* from) {
  const uint32_t bits = uint32_t(*from) << 16;
  float value;
  __builtin_memcpy(&value, &bits, sizeof(value));
  return value;
}

REID_SPARSE_INLINE inline void write(BFloat16* to, float value) {
  uint32_t bits;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  const auto half = uint16_t(nearest_bfloat16(bits));
  __builtin_memcpy(to, &half, sizeof(half));  // `to` may point into an array of floats
}

// Stores to an aligned address around the caches, so that the line is not read first. `finish_streaming` must follow.
template <typename T>
REID_SPARSE_INLINE inline void stream(T* to, Vector<T> value) {
#if defined(__AVX512F__)
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), __m512i(value));
#elif defined(__AVX2__)
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), __m256i(value));
#else
  store(to, value);
#endif
}

inline void finish_streaming() {
#if defined(__AVX2__)
  _mm_sfence();
#endif
}

// Returns the pointer, of which the compiler then knows nothing. Otherwise GCC works out the address of each vector of
// a tile before the loop, keeps them all on the stack, and reads them back.
template <typename T>
REID_SPARSE_INLINE inline T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// 0, 1, 2 and so on.
template <typename T>
REID_SPARSE_INLINE inline Vector<Integer<T>> lane_numbers() {
  static constexpr Integer<T> kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// Loads the first `count` elements, from 1 to a whole vector, and touches no others. The other lanes are 0.
template <typename Element>
REID_SPARSE_INLINE inline auto load_first(const Element* from, int count) -> decltype(load(from)) {
  using Loaded = decltype(load(from));
#if defined(__AVX512F__)
  if constexpr (sizeof(Element) == 4) return _mm512_maskz_loadu_ps((1u << count) - 1, from);
  if constexpr (sizeof(Element) == 8) return _mm512_maskz_loadu_pd((1u << count) - 1, from);
#endif
#if defined(__AVX512BW__)
  if constexpr (sizeof(Element) == 2) {
    const __m512i halves = _mm512_maskz_loadu_epi16((1u << count) - 1, from);
    return load(reinterpret_cast<const BFloat16*>(&halves));
  }
#endif
  constexpr int kLaneCount = kVectorBytes / sizeof(read(from));
  if (count == kLaneCount) return load(from);
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(Element) == 4) return _mm256_maskload_ps(from, __m256i(lane_numbers<float>() < count));
#endif
  Loaded value = {};
  for (int lane = 0; lane < count; ++lane) value[lane] = read(from + lane);
  return value;
}

template <typename Element, typename Value>
__attribute__((noinline)) void store_lanes(Element* to, Value value, int count) {
  for (int lane = 0; lane < count; ++lane) write(to + lane, value[lane]);
}

// Stores the first `count` lanes, from 1 to all, and touches no other elements.
template <typename Element, typename Value>
REID_SPARSE_INLINE inline void store_first(Element* to, Value value, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Element) == 4) return _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
  if constexpr (sizeof(Element) == 8) return _mm512_mask_storeu_pd(to, (1u << count) - 1, value);
#endif
#if defined(__AVX512BF16__)
  if constexpr (sizeof(Element) == 2) {
    const __m512i halves = _mm512_castsi256_si512(__m256i(_mm512_cvtneps_pbh(value)));
    return _mm512_mask_storeu_epi16(to, (1u << count) - 1, halves);
  }
#endif
  if (count == kVectorBytes / sizeof(value[0])) return store(to, value);
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(Element) == 4) return _mm256_maskstore_ps(to, __m256i(lane_numbers<float>() < count), value);
#endif
  store_lanes(to, value, count);
}

inline int64_t element_bytes(const View& tensor) {
  return tensor.dtype == DType::kFloat64 ? 8 : tensor.dtype == DType::kFloat32 ? 4 : 2;
}

// Calls use(data) with a pointer of the tensor's own type. Arithmetic in T serves T, and float serves bfloat16 too.
template <typename T, typename Use>
REID_SPARSE_INLINE inline void with_elements(const View& tensor, const Use& use) {
  if constexpr (std::is_same_v<T, float>) {
    if (tensor.dtype == DType::kBFloat16) return use(static_cast<BFloat16*>(tensor.data));
  }
  use(static_cast<T*>(tensor.data));
}

// `value` where `mask` has all bits set, and 0 elsewhere, whatever `value` holds there.
template <typename T>
REID_SPARSE_INLINE inline Vector<T> zero_unless(Vector<T> value, Vector<Integer<T>> mask) {
  return Vector<T>(Vector<Integer<T>>(value) & mask);
}

// result[lane] = value[source[lane]].
template <typename T>
REID_SPARSE_INLINE inline Vector<T> permute(Vector<T> value, Vector<Integer<T>> source) {
#if defined(__clang__)
  Vector<T> result;
  for (int lane = 0; lane < kLanes<T>; ++lane) result[lane] = value[source[lane]];
  return result;
#else
  return __builtin_shuffle(value, source);
#endif
}

// a[First], b[First], a[First + 1], b[First + 1], and so on.
template <typename T, int First, int... Lane>
REID_SPARSE_INLINE inline Vector<T> interleave(Vector<T> a, Vector<T> b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kLanes<T>)...);
#else
  return __builtin_shuffle(a, b, Vector<Integer<T>>{(First + Lane / 2 + Lane % 2 * kLanes<T>)...});
#endif
}

// A square of numbers, one vector a row.
template <typename T>
struct SquareBlock {
  static constexpr int L = kLanes<T>;

  REID_SPARSE_INLINE void transpose() {
    constexpr auto kEachLane = std::make_integer_sequence<int, L>();
    REID_SPARSE_UNROLL
    for (int round = 0; round < __builtin_ctz(L); ++round) {
      const SquareBlock before = *this;
      REID_SPARSE_UNROLL
      for (int n = 0; n < L / 2; ++n) {
        rows[2 * n] = interleave<T, 0>(before.rows[n], before.rows[n + L / 2], kEachLane);
        rows[2 * n + 1] = interleave<T, L / 2>(before.rows[n], before.rows[n + L / 2], kEachLane);
      }
    }
  }

  Vector<T> rows[L];
};

template <typename T>
REID_SPARSE_INLINE inline T sum_of_lanes(Vector<T> value) {
  constexpr auto kEachLane = std::make_integer_sequence<int, kLanes<T>>();
  REID_SPARSE_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes<T>); ++round) {
    value = interleave<T, 0>(value, value, kEachLane) + interleave<T, kLanes<T> / 2>(value, value, kEachLane);
  }
  return value[0];
}

}  // namespace
}  // namespace reid_sparse::cpu
