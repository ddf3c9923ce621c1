// The path for a few samples, as a tracker sends them. Samples cannot fill a vector, so the lanes run along the
// core's contiguous rows instead: each live row is read once, whole, and its dead lanes are cleared.
#pragma once

#include "cpu/rows.h"

namespace reid_sparse::cpu {
namespace {

constexpr int kFewSamples = 8;

template <typename T>
bool has_few_samples(const Product& p) {
  return p.batch <= min(kFewSamples, kLanes<T> / 2) && p.core.stride[2] == 1 && p.j.size >= kLanes<T>;
}

// Slices that are read side by side. Each is a stream for the hardware prefetcher, and one stream does not
// keep enough loads in flight to reach the memory's bandwidth.
constexpr int kStreams = 4;

// sums[k][b][lane] += sum over the S slices and the row's vectors of core * weights[slice][c][b][lane].
template <int B, int S, typename T>
void add_slices(const T* core, const int64_t* slice, const Mode& k, const RowLayout<T>& row, const T* weights,
                T* sums) {
  constexpr int L = kLanes<T>;
  for (int64_t n = 0; n < k.live; ++n, sums += B * L) {
    Vector<T> sum[B];
    REID_SPARSE_UNROLL
    for (int b = 0; b < B; ++b) sum[b] = load(sums + b * L);
    const int64_t ahead = k.offset[min(n + kRowsAhead, k.live - 1)];
    for (int64_t c = 0; c < row.vectors; ++c) {
      const auto mask = row.mask(c);
      REID_SPARSE_UNROLL
      for (int s = 0; s < S; ++s) {
        const T* from = core + slice[s] + row.start(c);
        __builtin_prefetch(from + ahead);
        const Vector<T> x = row.keep(load(from + k.offset[n]), mask);
        REID_SPARSE_UNROLL
        for (int b = 0; b < B; ++b) sum[b] += x * load(weights + ((s * row.vectors + c) * B + b) * L);
      }
    }
    REID_SPARSE_UNROLL
    for (int b = 0; b < B; ++b) store(sums + b * L, sum[b]);
  }
}

template <typename T, int B = kFewSamples>
void forward_few(const Product& p, const Modes& modes, Arena& arena) {
  if constexpr (B > 1) {
    if (p.batch <= B / 2) return forward_few<T, B / 2>(p, modes, arena);
  }
  constexpr int L = kLanes<T>;
  const RowLayout<T> row(modes.j, arena);
  const int64_t width = row.vectors * L, sums_size = modes.k.live * B * L, weights_size = kStreams * B * width;
  T* v = arena.take<T>(p.batch * width);
  T* all_weights = arena.take<T>(modes.threads * weights_size);
  T* all_sums = arena.take<T>(modes.threads * sums_size);
  if (arena.counting()) return;
  const T *u = static_cast<const T*>(p.u.data), *core = static_cast<const T*>(p.core.data);
  T* z = static_cast<T*>(p.z.data);
  for (int64_t b = 0; b < p.batch; ++b) {
    row.gather(static_cast<const T*>(p.v.data) + b * p.v.stride[0], p.v.stride[1], v + b * width);
  }
  fill_zero(z, p.batch * p.k.size);

#pragma omp parallel num_threads(modes.threads)
  {
    T* weights = all_weights + omp_get_thread_num() * weights_size;
    T* sums = all_sums + omp_get_thread_num() * sums_size;
    fill_zero(weights, weights_size), fill_zero(sums, sums_size);
    const Range slices = share(modes.i.live);
    for (int64_t i = slices.begin, count; i < slices.end; i += count) {
      count = i + kStreams <= slices.end ? kStreams : 1;
      for (int64_t s = 0; s < count; ++s) {
        for (int64_t b = 0; b < p.batch; ++b) {
          const T weight = u[b * p.u.stride[0] + modes.i.index[i + s] * p.u.stride[1]];
          for (int64_t c = 0; c < row.vectors; ++c) {
            store(weights + ((s * row.vectors + c) * B + b) * L,
                  row.keep(weight * load(v + b * width + c * L), row.mask(c)));
          }
        }
      }
      (count == 1 ? add_slices<B, 1, T> : add_slices<B, kStreams, T>)(core, modes.i.offset + i, modes.k, row, weights,
                                                                      sums);
    }
#pragma omp barrier
    const Range columns = share(modes.k.live);
    for (int64_t n = columns.begin; n < columns.end; ++n) {
      for (int64_t b = 0; b < p.batch; ++b) {
        Vector<T> sum = {};
        for (int t = 0; t < omp_get_num_threads(); ++t) sum += load(all_sums + t * sums_size + (n * B + b) * L);
        z[b * p.k.size + modes.k.index[n]] = sum_of_lanes<T>(sum);
      }
    }
  }
}

}  // namespace
}  // namespace reid_sparse::cpu
