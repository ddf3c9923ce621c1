// Stands in for csrc/cuda/device.h, so that the CUDA kernels run on the host.
//
// Shared memory and the workspace start as NaN, and a misaligned vector traps. It counts what a GPU would do.
#pragma once

#include <algorithm>
#include <bitset>
#include <cmath>

#include "backend.h"
#include "guards.h"
#include "scheduler.h"

#define REID_SPARSE_DEVICE inline
#define REID_SPARSE_HOST_DEVICE inline
#define REID_SPARSE_UNROLL
#define REID_SPARSE_DO_NOT_UNROLL

namespace reid_sparse {
const Backend cpu::baseline::kBackend{};  // the bindings want one
}

// python_tests/ops/emulation.py reads and writes it.
struct Counts {
  int64_t only_counts;  // a setting: the tensor cores compute nothing, which is much quicker
  int64_t launches;
  int64_t tensor_core_steps;
  int64_t loaded_bytes;
  int64_t multiplying_blocks;
  int64_t multiplying_warps;
};
extern "C" {
__attribute__((visibility("default"))) Counts emulator_counts;
}

namespace reid_sparse::cuda {

constexpr int kThreads = emulator::kBlockThreads;

template <typename To, typename From>
To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

namespace emulator {

inline std::bitset<kBlockWarps> warps_that_multiplied;

inline float toward_zero(double value) {
  const float nearest = value;
  const bool was_rounded_up = std::fabs(nearest) > std::fabs(value);
  return bit_cast<float>(bit_cast<uint32_t>(nearest) - (was_rounded_up ? 1 : 0));
}

// Adds exact terms as a tensor core does. It aligns them to the largest, drops what lies more than one bit below
// float32's last, and truncates the sum too. Nothing is rounded to nearest.
template <int Count>
float truncated_sum(const double (&terms)[Count]) {
  constexpr uint64_t kExponentBits = uint64_t{0x7ff} << 52;
  double largest = 0;
  double sum = 0;
  for (const double term : terms) {
    largest = std::max(largest, std::fabs(term));
    sum += term;
  }
  if (largest == 0 || !std::isfinite(sum)) return sum;
  const double unit = bit_cast<double>(bit_cast<uint64_t>(largest) & kExponentBits) * 0x1p-24;
  const double per_unit = 1 / unit;
  int64_t units = 0;
  for (const double term : terms) units += int64_t(term * per_unit);
  sum = units * unit;
  return std::fabs(sum) < 0x1p128 ? toward_zero(sum) : std::copysign(INFINITY, sum);
}

constexpr int kStepRows = 16;
constexpr int kStepColumns = 8;

// The operands of one warp's tensor-core step, c += a b.
template <int Depth>
struct MmaOperands {
  float a[kStepRows][Depth];
  float b[kStepColumns][Depth];
  float c[kStepRows][kStepColumns];
};

template <int Depth>
bool is_all_zero(const float (&values)[Depth]) {
  return std::all_of(values, values + Depth, [](float value) { return value == 0; });
}

template <int Depth>
bool is_all_finite(const float (&values)[Depth]) {
  return std::all_of(values, values + Depth, [](float value) { return std::isfinite(value); });
}

// Zeros times finite numbers leave a sum as it is. They are passed over, since small problems are mostly padding.
template <int Depth>
void multiply_for_warp(MmaOperands<Depth>& step) {
  bool is_zero_column[kStepColumns];
  bool is_finite_column[kStepColumns];
  for (int column = 0; column < kStepColumns; ++column) {
    is_zero_column[column] = is_all_zero(step.b[column]);
    is_finite_column[column] = is_all_finite(step.b[column]);
  }
  for (int row = 0; row < kStepRows; ++row) {
    const bool is_zero_row = is_all_zero(step.a[row]);
    const bool is_finite_row = is_all_finite(step.a[row]);
    for (int column = 0; column < kStepColumns; ++column) {
      if ((is_zero_row && is_finite_column[column]) || (is_zero_column[column] && is_finite_row)) continue;
      double terms[1 + Depth];
      terms[0] = step.c[row][column];
      for (int d = 0; d < Depth; ++d) terms[1 + d] = double{step.a[row][d]} * step.b[column][d];
      step.c[row][column] = truncated_sum(terms);
    }
  }
}

// The layouts of mma.sync. With lane = 4 g + t, and e numbers in a word: word w of `a` holds row g + 8 (w % 2)
// at the depths from e t + 4 e (w / 2); word w of `b` holds column g at the depths from e t + 4 e w; and c[w] is
// row g + 8 (w / 2), column 2 t + w % 2. The last lane to arrive multiplies for all.
template <int PerWord, typename Decode>
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, Decode decode) {
  const int warp = current / kWarpThreads;
  const int lane = current % kWarpThreads;
  emulator_counts.tensor_core_steps += lane == 0 ? 1 : 0;
  warps_that_multiplied.set(warp);
  if (emulator_counts.only_counts) return;
  static MmaOperands<8 * PerWord> steps[kBlockWarps];
  auto& step = steps[warp];
  const int g = lane / 4;
  const int t = lane % 4;
  for (int part = 0; part < PerWord; ++part) {
    const int depth = PerWord * t + part;
    for (int w = 0; w < 4; ++w) step.a[g + 8 * (w % 2)][depth + 4 * PerWord * (w / 2)] = decode(a[w], part);
    step.b[g][depth] = decode(b0, part);
    step.b[g][depth + 4 * PerWord] = decode(b1, part);
  }
  for (int w = 0; w < 4; ++w) step.c[g + 8 * (w / 2)][2 * t + w % 2] = c[w];
  if (warp_barriers[warp].arrived == kWarpThreads - 1) multiply_for_warp(step);
  wait_for_warp();
  for (int w = 0; w < 4; ++w) c[w] = step.c[g + 8 * (w / 2)][2 * t + w % 2];
}

template <typename Self>
struct Half {
  static float half_of(uint32_t word, int part) { return Self::widen(word >> 16 * part); }
  static uint32_t pair(float low, float high) { return Self::narrow(low) | uint32_t{Self::narrow(high)} << 16; }
  static uint32_t multiply_pairs(uint32_t x, uint32_t y) {
    return pair(half_of(x, 0) * half_of(y, 0), half_of(x, 1) * half_of(y, 1));
  }
  static void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    emulator::mma<2>(c, a, b0, b1, half_of);
  }
};

}  // namespace emulator

inline int thread_index() { return emulator::current; }
inline int block_index() { return emulator::block; }
inline void sync_block() { emulator::wait(emulator::block_barrier, kThreads); }
inline void sync_warp() { emulator::wait_for_warp(); }
inline int popcount(uint32_t bits) { return __builtin_popcount(bits); }
inline float fma_toward_zero(float x, float y, float z) { return emulator::toward_zero(double{x} * y + z); }

inline uint32_t ballot(bool vote) {
  const auto& lanes_values = emulator::exchange(uint32_t{vote});
  uint32_t votes = 0;
  for (int lane = 0; lane < emulator::kWarpThreads; ++lane) votes |= lanes_values[lane][0] << lane;
  return votes;
}

template <typename T>
T load(const T* from) {
  emulator_counts.loaded_bytes += sizeof(T);
  return *from;
}

template <typename T>
T shuffle(const T& posted, int lane) {
  T received;
  std::memcpy(static_cast<void*>(&received), emulator::exchange(posted)[lane], sizeof(T));
  return received;
}

struct Float16 : emulator::Half<Float16> {
  static float widen(uint16_t bits) { return bit_cast<_Float16>(bits); }
  static uint16_t narrow(float value) { return bit_cast<uint16_t>(_Float16(value)); }
};

struct BFloat16 : emulator::Half<BFloat16> {
  static float widen(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }
  static uint16_t narrow(float value) {
    const uint32_t bits = bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

struct TensorFloat32 {
  static constexpr uint32_t kReadBits = 0xffffe000;  // the tensor cores ignore the others

  static uint32_t round(float value) {
    return (std::isnan(value) ? 0x7fffffff : bit_cast<uint32_t>(value) + 0x1000) & kReadBits;
  }
  static void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    emulator::mma<1>(c, a, b0, b1, [](uint32_t word, int) { return bit_cast<float>(word & kReadBits); });
  }
};

template <typename Kernel>
void launch_blocks(const Kernel& kernel, int blocks, const Launch&) {
  static typename Kernel::Shared shared;
  emulator::body = [&] { kernel.run(shared); };
  ++emulator_counts.launches;
  for (emulator::block = 0; emulator::block < blocks; ++emulator::block) {
    std::memset(&shared, emulator::kPoison, sizeof(shared));
    emulator::warps_that_multiplied.reset();
    emulator::run_block();
    emulator_counts.multiplying_blocks += emulator::warps_that_multiplied.any() ? 1 : 0;
    emulator_counts.multiplying_warps += emulator::warps_that_multiplied.count();
  }
  emulator::check_gaps();
}

}  // namespace reid_sparse::cuda
