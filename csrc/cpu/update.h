// Adam, the scaling of slices and their new norms, in one pass over the live rows of the core.
#pragma once

#include "cpu/few.h"

namespace reid_sparse::cpu {
namespace {

inline int64_t update(const Update& p, const Launch& launch) {
  constexpr int kWorkPerEntry = 32;  // in multiply-adds
  Arena arena(launch);
  const Modes modes(p.modes, arena);
  const int threads = threads_for(kWorkPerEntry * modes.live_entries(), launch.workers);
  const int64_t r1 = modes[kI].size, r2 = modes[kK].size, r3 = modes[kJ].size, own_size = round_up(r2 + 2 * r3, 16);
  float* all_norms = arena.take<float>(threads * own_size);
  float* column_scale = arena.take<float>(r3);
  int32_t* column_live = arena.take<int32_t>(r3);
  if (!arena.fits()) return arena.bytes();

  const auto floats = [](const View& view) { return static_cast<float*>(view.data); };
  for (int64_t j = 0; j < r3; ++j) column_live[j] = modes[kJ].is_live(j), column_scale[j] = floats(p.scale[2])[j];
  float* norms = floats(p.squared_norms);
  fill_zero(norms, r1 + r2 + r3), fill_zero(all_norms, threads * own_size);
  const float beta1 = p.beta1, beta2 = p.beta2, rest1 = 1 - p.beta1, rest2 = 1 - p.beta2;
  const float step_size = p.step_size, root_scale = p.root_scale, eps = p.eps;

#pragma omp parallel num_threads(threads)
  {
    // Columns are summed a slice at a time: one running sum of r1 r2 terms would lose digits.
    float *row_norms = all_norms + omp_get_thread_num() * own_size, *column_norms = row_norms + r2;
    float* in_slice = column_norms + r3;
    const Range slices = Team::everyone().share(modes[kI].live);
    for (int64_t slot = slices.begin; slot < slices.end; ++slot) {
      const int64_t i = modes[kI].slice[slot];
      for (int64_t n = 0; n < modes[kK].live; ++n) {
        const int64_t k = modes[kK].slice[n], at = (i * r2 + k) * r3;
        const int64_t ahead = (modes[kK].slice[min(n + kRowsAhead, modes[kK].live - 1)] - k) * r3;
        float *core = floats(p.core) + at, *mean = floats(p.mean) + at, *square = floats(p.square) + at;
        const float *grad = floats(p.grad) + at, row_scale = floats(p.scale[0])[i] * floats(p.scale[1])[k];
        for (int64_t j = ahead; j < ahead + r3; j += kCacheLine / sizeof(float)) {
          __builtin_prefetch(core + j), __builtin_prefetch(mean + j);
          __builtin_prefetch(square + j), __builtin_prefetch(grad + j);
        }
        float row_norm = 0;
#pragma omp simd reduction(+ : row_norm)
        for (int64_t j = 0; j < r3; ++j) {
          const float m = beta1 * mean[j] + rest1 * grad[j], s = beta2 * square[j] + rest2 * grad[j] * grad[j];
          const float scale = row_scale * column_scale[j];
          const float stepped = (core[j] - step_size * m / (__builtin_sqrtf(s) * root_scale + eps)) * scale;
          const bool kept = (column_live[j] != 0) & (scale != 0);
          const float value = kept ? stepped : 0;
          core[j] = value, mean[j] = kept ? m : 0, square[j] = kept ? s : 0;
          row_norm += value * value, in_slice[j] += value * value;
        }
        row_norms[k] += row_norm;
      }
      for (int64_t j = 0; j < r3; ++j) norms[i] += in_slice[j], column_norms[j] += in_slice[j], in_slice[j] = 0;
    }
  }
  for (int thread = 0; thread < threads; ++thread) {
    for (int64_t n = 0; n < r2 + r3; ++n) norms[r1 + n] += all_norms[thread * own_size + n];
  }
  return arena.bytes();
}

}  // namespace
}  // namespace reid_sparse::cpu
