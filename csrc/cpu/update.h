// Adam, the scaling of slices and their new norms, in one pass over the live rows of the core.
#pragma once

#include "cpu/small_batch.h"

namespace reid_sparse::cpu {
namespace {

inline float* floats(const View& tensor) { return static_cast<float*>(tensor.data); }

// Updates the row of `size` entries that starts at `offset`. Adds the squares of the new entries to `column_sums`, and
// returns their sum.
inline float update_row(const Update& p, int64_t offset, int64_t size, float row_scale, const float* column_scales,
                        float* column_sums) {
  float* core = floats(p.core) + offset;
  float* mean = floats(p.mean) + offset;
  float* square = floats(p.square) + offset;
  const float* grad = floats(p.grad) + offset;
  const float beta1 = p.beta1;
  const float beta2 = p.beta2;
  const float mean_rate = 1 - p.beta1;
  const float square_rate = 1 - p.beta2;
  const float step_size = p.step_size;
  const float root_scale = p.root_scale;
  const float eps = p.eps;
  float row_sum = 0;
#pragma omp simd reduction(+ : row_sum)
  for (int64_t j = 0; j < size; ++j) {
    const float new_mean = beta1 * mean[j] + mean_rate * grad[j];
    const float new_square = beta2 * square[j] + square_rate * grad[j] * grad[j];
    const float scale = row_scale * column_scales[j];
    const float stepped = (core[j] - step_size * new_mean / (__builtin_sqrtf(new_square) * root_scale + eps)) * scale;
    const bool stays_live = (column_scales[j] != 0) & (scale != 0);
    const float value = stays_live ? stepped : 0;
    core[j] = value;
    mean[j] = stays_live ? new_mean : 0;
    square[j] = stays_live ? new_square : 0;
    row_sum += value * value;
    column_sums[j] += value * value;
  }
  return row_sum;
}

inline void prefetch_row(const Update& p, int64_t offset, int64_t size) {
  for (int64_t j = offset; j < offset + size; j += kCacheLineBytes / sizeof(float)) {
    __builtin_prefetch(floats(p.core) + j);
    __builtin_prefetch(floats(p.mean) + j);
    __builtin_prefetch(floats(p.square) + j);
    __builtin_prefetch(floats(p.grad) + j);
  }
}

inline int64_t update(const Update& p, const Launch& launch) {
  constexpr int kWorkPerEntry = 32;  // in multiply-adds
  Arena arena(launch);
  const Modes modes(p.modes, arena);
  const int threads = threads_for(kWorkPerEntry * modes.live_entries(), launch.workers);
  const int64_t r1 = modes[kI].size;
  const int64_t r2 = modes[kK].size;
  const int64_t r3 = modes[kJ].size;
  const int64_t thread_pitch = row_pitch<float>(r2 + 2 * r3);
  float* all_sums = arena.take<float>(threads * thread_pitch);
  float* column_scales = arena.take<float>(r3);  // 0 where dead
  if (!arena.fits()) return arena.bytes();

  for (int64_t j = 0; j < r3; ++j) column_scales[j] = modes[kJ].is_live(j) ? floats(p.scale[kJ])[j] : 0;
  float* norms = floats(p.squared_norms);
  fill_zero(norms, r1 + r2 + r3);
  fill_zero(all_sums, threads * thread_pitch);

  with_team(threads, [&](Team team) {
    float* row_sums = all_sums + team.rank * thread_pitch;
    float* column_sums = row_sums + r2;
    float* in_slice = column_sums + r3;  // one running sum of r1 r2 terms would lose digits
    const Range slices = team.share(modes[kI].live);
    for (int64_t i_slot = slices.begin; i_slot < slices.end; ++i_slot) {
      const int64_t i = modes[kI].slice[i_slot];
      for (int64_t k_slot = 0; k_slot < modes[kK].live; ++k_slot) {
        const int64_t k = modes[kK].slice[k_slot];
        const int64_t k_ahead = modes[kK].slice[min(k_slot + kRowsAhead, modes[kK].live - 1)];
        prefetch_row(p, (i * r2 + k_ahead) * r3, r3);
        const float row_scale = floats(p.scale[kI])[i] * floats(p.scale[kK])[k];
        row_sums[k] += update_row(p, (i * r2 + k) * r3, r3, row_scale, column_scales, in_slice);
      }
      for (int64_t j = 0; j < r3; ++j) {
        norms[i] += in_slice[j];
        column_sums[j] += in_slice[j];
        in_slice[j] = 0;
      }
    }
  });
  for (int thread = 0; thread < threads; ++thread) {
    for (int64_t n = 0; n < r2 + r3; ++n) norms[r1 + n] += all_sums[thread * thread_pitch + n];
  }
  return arena.bytes();
}

}  // namespace
}  // namespace reid_sparse::cpu
