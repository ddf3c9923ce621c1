// The one micro-kernel. All three products are tiles of
//
//     tile[r][lane] = sum_d scalars[row[r] + depth[d]] * panel[d][lane]
//
// `panel` is packed and is read as vectors. `scalars` is read in place, through two tables of offsets, so the
// core is never copied, any strides work, and a dead slice is an offset that is left out.
//
// This file and those that build on it are compiled once for each instruction set. They stay in an unnamed
// namespace and use no standard-library function: the linker would merge copies of different instruction
// sets.
#pragma once

#include <cstdint>

namespace reid_sparse::cpu {
namespace {

// A tile's accumulators, one row of the panel and one scalar must fit in the registers: 32 or 16.
#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kTileVectors = 4;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kTileVectors = 2;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kTileVectors = 4;
#else
constexpr int kVectorBytes = 16, kTileVectors = 2;
#endif
constexpr int kTileRows = 6;
constexpr int kCacheLine = 64;

#define REID_SPARSE_INLINE __attribute__((always_inline))
#define REID_SPARSE_UNROLL _Pragma("GCC unroll 8")

constexpr int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

template <typename T>
struct Simd {
  typedef T Vector __attribute__((vector_size(kVectorBytes), aligned(sizeof(T)), may_alias));
};
template <typename T>
using Vector = typename Simd<T>::Vector;
template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <typename T>
constexpr int kPanelWidth = kTileVectors * kLanes<T>;

template <typename T>
REID_SPARSE_INLINE inline Vector<T> load(const T* from) {
  // Not memcpy: for AVX2, GCC copies in halves through the stack, which makes the kernels several times slower.
  return *reinterpret_cast<const typename Simd<T>::Vector*>(from);
}

template <typename T>
REID_SPARSE_INLINE inline void store(T* to, Vector<T> value) {
  *reinterpret_cast<typename Simd<T>::Vector*>(to) = value;
}

template <typename T>
void fill_zero(T* data, int64_t count) {
  __builtin_memset(data, 0, count * sizeof(T));
}

template <typename T>
struct Operands {
  const T* panel;  // [depths][kPanelWidth]
  const T* scalars;
  const int64_t* row;
  int64_t rows;
  const int64_t* depth;
  int64_t depths;
};

// Computes rows [first, first + R), and hands each vector to finish(row, lane, value) while it is in a
// register.
template <int V, int R, typename T, typename Finish>
REID_SPARSE_INLINE inline void tile(const Operands<T>& in, int64_t first, const Finish& finish) {
  Vector<T> sum[R][V] = {};
  const T* scalars[R];
  REID_SPARSE_UNROLL
  for (int r = 0; r < R; ++r) {
    scalars[r] = in.scalars + in.row[first + r];
    asm("" : "+r"(scalars[r]));  // keep a pointer a row, or the compiler adds the offsets anew at each depth
  }
  const T* panel = in.panel;
  for (const int64_t *d = in.depth, *end = d + in.depths; d != end; ++d, panel += kPanelWidth<T>) {
    Vector<T> x[V];
    REID_SPARSE_UNROLL
    for (int c = 0; c < V; ++c) x[c] = load(panel + c * kLanes<T>);
    REID_SPARSE_UNROLL
    for (int r = 0; r < R; ++r) {
      const T scalar = scalars[r][*d];
      REID_SPARSE_UNROLL
      for (int c = 0; c < V; ++c) sum[r][c] += x[c] * scalar;
    }
  }
  REID_SPARSE_UNROLL
  for (int r = 0; r < R; ++r) {
    REID_SPARSE_UNROLL
    for (int c = 0; c < V; ++c) finish(first + r, c * kLanes<T>, sum[r][c]);
  }
}

// All rows, for the first `lanes` lanes of the panel (rounded up to a vector). `between` runs before each
// tile.
template <int V = kTileVectors, typename T, typename Between, typename Finish>
__attribute__((noinline)) void multiply(const Operands<T> in, int64_t lanes, Between& between, const Finish finish) {
  if constexpr (V > 1) {
    if (lanes <= (V - 1) * kLanes<T>) return multiply<V - 1>(in, lanes, between, finish);
  }
  int64_t r = 0;
  for (; r + kTileRows <= in.rows; r += kTileRows) between(), tile<V, kTileRows>(in, r, finish);
  for (; r + 2 <= in.rows; r += 2) between(), tile<V, 2>(in, r, finish);
  if (r < in.rows) between(), tile<V, 1>(in, r, finish);
}

// The same, added to sums[row * stride + lane], or written there if `first`.
template <typename T>
void accumulate(const Operands<T>& in, int64_t lanes, T* sums, int64_t stride, bool first) {
  const auto nothing = [] {};
  multiply(in, lanes, nothing, [=](int64_t row, int lane, Vector<T> sum) REID_SPARSE_INLINE {
    T* to = sums + row * stride + lane;
    store(to, first ? sum : sum + load(to));
  });
}

}  // namespace
}  // namespace reid_sparse::cpu
