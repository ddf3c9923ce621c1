// Stands in for csrc/cuda/device.h, so that the CUDA kernels run on the host, each thread as a coroutine.
//
// It is hostile on purpose. Shared memory starts as NaN. An asynchronous copy spoils its target at once and lands
// only when it is waited for. One warp runs as far as it can before the next starts, in both orders. A misaligned
// vector traps, and a barrier that some threads miss is an error.
#pragma once

#include <ucontext.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <stdexcept>
#include <vector>

#include "backend.h"

#define REID_SPARSE_DEVICE inline
#define REID_SPARSE_BOTH inline
#define REID_SPARSE_UNROLL

namespace reid_sparse {
const Backend cpu::baseline::kBackend{};  // the bindings want one
}

namespace reid_sparse::cuda {

constexpr int kThreads = 256;

template <typename To, typename From>
To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

namespace emulator {

struct Barrier {
  int arrived = 0;
  int64_t round = 0;
};

struct Thread {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(1 << 17);
  bool done;
  const Barrier* waits_at;
  int64_t waits_in_round;
  int exchanges;
  std::deque<std::vector<std::pair<float*, float>>> copies;  // by group; the last is still open
};

using Words = uint32_t[32][6];

inline Thread threads[kThreads];
inline ucontext_t scheduler;
inline Barrier block_barrier, warp_barriers[kThreads / 32];
inline Words mailboxes[kThreads / 32][2];
inline std::function<void()> body;
inline int current;
inline int64_t block;

inline void wait(Barrier& barrier, int count) {
  if (++barrier.arrived == count) {
    barrier.arrived = 0, ++barrier.round;
    return;
  }
  threads[current].waits_at = &barrier, threads[current].waits_in_round = barrier.round;
  swapcontext(&threads[current].context, &scheduler);
}

// Every lane of the warp gives some words, and sees everyone's.
inline const Words& exchange(std::initializer_list<uint32_t> mine) {
  Words& box = mailboxes[current / 32][threads[current].exchanges++ % 2];
  std::copy(mine.begin(), mine.end(), box[current % 32]);
  wait(warp_barriers[current / 32], 32);
  return box;
}

inline bool run_warp(int warp) {
  bool moved = false;
  for (current = warp * 32; current < warp * 32 + 32; ++current) {
    Thread& thread = threads[current];
    if (thread.done || (thread.waits_at && thread.waits_at->round == thread.waits_in_round)) continue;
    swapcontext(&scheduler, &thread.context);
    moved = true;
  }
  return moved;
}

inline void run_block() {
  block_barrier = {};
  for (Barrier& barrier : warp_barriers) barrier = {};
  for (Thread& thread : threads) {
    thread.done = false, thread.waits_at = nullptr, thread.exchanges = 0, thread.copies.assign(1, {});
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, [] { body(), threads[current].done = true; }, 0);
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (int n = 0; n < kThreads / 32; ++n) {
      while (run_warp(block % 2 ? kThreads / 32 - 1 - n : n)) moved = true;
    }
  }
  for (const Thread& thread : threads) {
    if (!thread.done) throw std::runtime_error("deadlock: some threads missed a barrier");
  }
}

// The layouts of mma.sync. With lane = 4 g + t, and e numbers in a word: word w of `a` holds row g + 8 (w % 2)
// at the depths from e t + 4 e (w / 2); word w of `b` holds column g at the depths from e t + 4 e w; and c[w] is
// row g + 8 (w / 2), column 2 t + w % 2.
template <int PerWord, typename Decode>
void mma(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2], Decode decode) {
  const Words& words = exchange({a[0], a[1], a[2], a[3], b[0], b[1]});
  for (int w = 0; w < 4; ++w) {
    const int row = current % 32 / 4 + 8 * (w / 2), column = current % 4 * 2 + w % 2;
    for (int depth = 0; depth < 8 * PerWord; ++depth) {
      const int t = depth / PerWord % 4, upper = depth / (4 * PerWord), part = depth % PerWord;
      c[w] +=
          decode(words[row % 8 * 4 + t][row / 8 + 2 * upper], part) * decode(words[column * 4 + t][4 + upper], part);
    }
  }
}

template <typename Self>
struct Half {
  static float half_of(uint32_t word, int part) { return Self::widen(word >> 16 * part); }
  static uint32_t pair(float low, float high) { return Self::narrow(low) | uint32_t{Self::narrow(high)} << 16; }
  static uint32_t multiply_pairs(uint32_t x, uint32_t y) {
    return pair(half_of(x, 0) * half_of(y, 0), half_of(x, 1) * half_of(y, 1));
  }
  static void mma(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) { emulator::mma<2>(c, a, b, half_of); }
};

}  // namespace emulator

inline int thread_index() { return emulator::current; }
inline int64_t block_index() { return emulator::block; }
inline void sync_block() { emulator::wait(emulator::block_barrier, kThreads); }
inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }

inline uint32_t ballot(bool vote) {
  const auto& words = emulator::exchange({vote});
  uint32_t votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= words[lane][0] << lane;
  return votes;
}

inline float from_lane_xor(float value, int bits) {
  const auto& words = emulator::exchange({same_bits<uint32_t>(value)});
  return same_bits<float>(words[thread_index() % 32 ^ bits][0]);
}

inline void copy_async(float* to, const float* from, bool real) {
  const float value = *static_cast<const volatile float*>(from);  // the address must be sound even if not `real`
  emulator::threads[thread_index()].copies.back().push_back({to, real ? value : 0});
  *to = NAN;
}
inline void commit_copies() { emulator::threads[thread_index()].copies.emplace_back(); }
template <int Pending>
void wait_for_copies() {
  for (auto& groups = emulator::threads[thread_index()].copies; groups.size() > Pending + 1; groups.pop_front()) {
    for (const auto& [to, value] : groups.front()) *to = value;
  }
}

struct Float16 : emulator::Half<Float16> {
  static float widen(uint16_t bits) { return same_bits<_Float16>(bits); }
  static uint16_t narrow(float value) { return same_bits<uint16_t>(_Float16(value)); }
};

struct BFloat16 : emulator::Half<BFloat16> {
  static float widen(uint16_t bits) { return same_bits<float>(uint32_t{bits} << 16); }
  static uint16_t narrow(float value) {
    const uint32_t bits = same_bits<uint32_t>(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

struct TensorFloat32 {
  static uint32_t round(float value) {
    return std::isnan(value) ? 0x7fffe000 : (same_bits<uint32_t>(value) + 0x1000) & 0xffffe000;
  }
  static void mma(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    emulator::mma<1>(c, a, b, [](uint32_t word, int) { return same_bits<float>(word); });
  }
};

template <typename Kernel>
void launch_blocks(const Kernel& kernel, int blocks, const Launch&) {
  static typename Kernel::Shared shared;
  emulator::body = [&] { kernel.run(shared); };
  for (emulator::block = 0; emulator::block < blocks; ++emulator::block) {
    std::memset(&shared, 0xff, sizeof(shared));
    emulator::run_block();
  }
}

}  // namespace reid_sparse::cuda
