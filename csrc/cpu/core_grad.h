// dcore[i,k,j] = sum_b dz[b,k] (u[b,i] v[b,j]). The lanes are the live pairs (i, j) of a few slices, side by
// side, so an odd count of live j wastes nothing. The bracket is made one panel at a time, and the finished
// rows are spread to their places among the zeros. Threads share out the slices i.
#pragma once

#if defined(__AVX512F__)
#include <immintrin.h>
#endif

#include "cpu/layout.h"

namespace reid_sparse::cpu {
namespace {

// Lanes in a group of slices, at most: its sums must stay in the L2 cache until they are spread.
constexpr int64_t kGroupLanes = 384;

// How many slices to take at a time so that the fewest lanes of the last vector are idle.
template <typename T>
int64_t group_size(int64_t live_j) {
  int64_t best = 1;
  for (int64_t n = 2; n * live_j <= kGroupLanes; ++n) {
    if (round_up(n * live_j, kLanes<T>) * best <= round_up(best * live_j, kLanes<T>) * n) best = n;
  }
  return best;
}

// to[b * sample_stride + c * column_stride] = the live column c of sample b. All threads call this together.
template <typename T>
void gather(const View& matrix, int64_t batch, const Mode& mode, T* to, int64_t sample_stride, int64_t column_stride) {
  const Range mine = share(batch);
  for (int64_t b = mine.begin; b < mine.end; ++b) {
    const T* from = static_cast<const T*>(matrix.data) + b * matrix.stride[0];
    for (int64_t c = 0; c < mode.live; ++c) {
      to[b * sample_stride + c * column_stride] = from[mode.index[c] * matrix.stride[1]];
    }
  }
}

// panel[b][lane] = u[b][i] * v[b][j], for the pairs i * live_j + j in `pairs`. It moves whole vectors: it
// reads up to one past the end of v, and writes up to one past a row, which the next row then overwrites.
template <typename T>
void outer_product(const T* u, int64_t u_stride, const T* v, int64_t live_j, int64_t samples, Range pairs, T* panel) {
  const int64_t first_i = pairs.begin / live_j, first_j = pairs.begin % live_j;
  for (int64_t b = 0; b < samples; ++b, u += u_stride, v += live_j, panel += kPanelWidth<T>) {
    for (int64_t lane = 0, i = first_i, j = first_j; lane < pairs.size(); ++i, j = 0) {
      const int64_t count = min(live_j - j, pairs.size() - lane);
      for (int64_t c = 0; c < count; c += kLanes<T>) store(panel + lane + c, load(v + j + c) * u[i]);
      lane += count;
    }
  }
}

// Writes one row of the gradient from its live entries.
template <typename T>
REID_SPARSE_INLINE inline void spread(const T* from, const Mode& j, T* to) {
  if (j.live == j.size) return void(__builtin_memcpy(to, from, j.size * sizeof(T)));
  int64_t column = 0;
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == sizeof(float)) {
    for (; column < j.size; column += 16) {
      const __mmask16 live = j.bits[column / 16], inside = (1u << min(16, j.size - column)) - 1;
      _mm512_mask_storeu_ps(to + column, inside, _mm512_maskz_expand_ps(live, _mm512_loadu_ps(from)));
      from += __builtin_popcount(live);
    }
    return;
  }
#endif
  fill_zero(to, j.size);
  for (; column < j.live; ++column) to[j.index[column]] = from[column];
}

template <typename T>
void core_grad(const Product& p, const Modes& modes, Arena& arena) {
  constexpr int W = kPanelWidth<T>;
  const Mode &mi = modes.i, &mk = modes.k, &mj = modes.j;
  const int64_t group = group_size<T>(mj.live), slice_size = mk.size * mj.size;
  // Strides of an odd number of cache lines keep the rows of a tile in different cache sets.
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  const int64_t dz_stride = round_up(p.batch, kLine) | kLine;
  const int64_t sum_stride = round_up(group * mj.live + kLanes<T>, kLine) | kLine;
  const int64_t panel_size = (kDepth + 1) * W, sums_size = mk.live * sum_stride;
  T* u = arena.take<T>(p.batch * mi.live);
  T* v = arena.take<T>(p.batch * mj.live + kLanes<T>);
  T* dz = arena.take<T>(mk.live * dz_stride);
  T* all_panels = arena.take<T>(modes.threads * panel_size);
  T* all_sums = arena.take<T>(modes.threads * sums_size);
  int64_t* dz_row = arena.take<int64_t>(mk.live);
  int64_t* counting_up = arena.take<int64_t>(kDepth);
  if (arena.counting()) return;
  for (int64_t k = 0; k < mk.live; ++k) dz_row[k] = k * dz_stride;
  for (int64_t b = 0; b < kDepth; ++b) counting_up[b] = b;
  fill_zero(v + p.batch * mj.live, kLanes<T>);
  T* dcore = static_cast<T*>(p.dcore.data);
  const Pieces depths(p.batch, kDepth);

#pragma omp parallel num_threads(modes.threads)
  {
    T *panel = all_panels + omp_get_thread_num() * panel_size, *sums = all_sums + omp_get_thread_num() * sums_size;
    fill_zero(panel, panel_size);  // idle lanes must not hold subnormal numbers, which are slow
    gather(p.u, p.batch, mi, u, mi.live, 1), gather(p.v, p.batch, mj, v, mj.live, 1);
    gather(p.dz, p.batch, mk, dz, 1, dz_stride);
    const Range all = share(mi.size), slices = share(mi.live);
    for (int64_t i = all.begin; i < all.end; ++i) {
      if (mi.is_dead(i)) fill_zero(dcore + i * slice_size, slice_size);
    }
#pragma omp barrier
    for (int64_t first = slices.begin; first < slices.end; first += group) {
      const int64_t count = min(group, slices.end - first), lanes = count * mj.live;
      for (int64_t lane = 0; lane < lanes; lane += W) {
        const Range pairs{lane, min(lane + W, lanes)};
        for (int64_t piece = 0; piece < depths.pieces; ++piece) {
          const Range samples = depths[piece];
          outer_product(u + samples.begin * mi.live + first, mi.live, v + samples.begin * mj.live, mj.live,
                        samples.size(), pairs, panel);
          const Operands<T> in{panel, dz + samples.begin, dz_row, mk.live, counting_up, samples.size()};
          accumulate(in, pairs.size(), sums + lane, sum_stride, piece == 0);
        }
      }
      for (int64_t n = 0; n < count; ++n) {
        T* row = dcore + mi.index[first + n] * slice_size;
        const T* from = sums + n * mj.live;
        for (int64_t k = 0; k < mk.size; ++k, row += mj.size) {
          if (mk.is_dead(k)) {
            fill_zero(row, mj.size);
          } else {
            spread(from, mj, row), from += sum_stride;
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace reid_sparse::cpu
