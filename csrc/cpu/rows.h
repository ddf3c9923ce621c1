// For the kernels whose lanes run along the core's contiguous rows.
#pragma once

#include "cpu/layout.h"

namespace reid_sparse::cpu {
namespace {

// How many live rows ahead to prefetch. The hardware cannot foresee the jumps over dead ones.
constexpr int kRowsAhead = 4;

// A row of mode 2 as whole vectors. The last one is moved back to end with the row, so that nothing is read past
// it; the lanes that it then shares with the one before count as dead.
template <typename T>
struct RowLayout {
  using Bits = decltype(Vector<T>{} == Vector<T>{});

  RowLayout(const Mode& j, Arena& arena)
      : size(j.size), vectors(ceil_div(size, kLanes<T>)), masks(arena.take<T>(vectors * kLanes<T>)) {
    if (arena.counting()) return;
    for (int64_t c = 0; c < vectors; ++c) {
      Bits keep = {};
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        keep[lane] = start(c) + lane >= c * kLanes<T> && !j.is_dead(start(c) + lane) ? -1 : 0;
      }
      store(masks + c * kLanes<T>, Vector<T>(keep));
    }
  }
  REID_SPARSE_INLINE int64_t start(int64_t c) const { return min(c * kLanes<T>, size - kLanes<T>); }
  REID_SPARSE_INLINE Bits mask(int64_t c) const { return Bits(load(masks + c * kLanes<T>)); }
  REID_SPARSE_INLINE static Vector<T> keep(Vector<T> value, Bits mask) { return Vector<T>(Bits(value) & mask); }

  // to[c][lane] = the live entries of a strided row, and 0 in its dead lanes.
  void gather(const T* row, int64_t stride, T* to) const {
    for (int64_t c = 0; c < vectors; ++c) {
      Vector<T> value;
      for (int lane = 0; lane < kLanes<T>; ++lane) value[lane] = row[(start(c) + lane) * stride];
      store(to + c * kLanes<T>, keep(value, mask(c)));
    }
  }

  int64_t size, vectors;
  T* masks;
};

template <typename T>
REID_SPARSE_INLINE inline T sum_of_lanes(Vector<T> value) {
  T lanes[kLanes<T>];
  store(lanes, value);
  REID_SPARSE_UNROLL
  for (int half = kLanes<T> / 2; half > 0; half /= 2) {
    REID_SPARSE_UNROLL
    for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

}  // namespace
}  // namespace reid_sparse::cpu
