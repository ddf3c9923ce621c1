// Runs the threads of one block on the host, each as a coroutine.
//
// It is hostile on purpose. One warp runs as far as it can before the next starts, and within a warp one lane does, in
// both orders. A barrier that some threads miss is an error.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <vector>

namespace reid_sparse::cuda::emulator {

constexpr int kWarpThreads = 32;
constexpr int kBlockWarps = 8;
constexpr int kBlockThreads = kBlockWarps * kWarpThreads;

struct Barrier {
  int arrived = 0;
  int64_t round = 0;
};

using Place = void* [5];  // for __builtin_setjmp, which unlike swapcontext makes no system call

struct Thread {
  std::vector<char> stack;
  Place place;
  bool done;
  const Barrier* waits_at;
  int64_t waits_in_round;
  int exchanges;
};

using Letter = uint32_t[16];
using Mailbox = Letter[kWarpThreads];

inline Thread threads[kBlockThreads];
inline Place scheduler;
inline Barrier block_barrier;
inline Barrier warp_barriers[kBlockWarps];
inline Mailbox mailboxes[kBlockWarps][2];
inline std::function<void()> body;
inline int current;
inline int block;

[[noreturn]] __attribute__((noinline)) inline void jump(Place& to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) inline void switch_over(Place& from, Place& to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

inline void thread_main() {
  for (;;) {
    switch_over(threads[current].place, scheduler);
    body();
    threads[current].done = true;
  }
}

__attribute__((noinline)) inline void start_thread(Thread& thread) {
  thread.stack.resize(1 << 17);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = thread.stack.data();
  context.uc_stack.ss_size = thread.stack.size();
  makecontext(&context, thread_main, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

inline void wait(Barrier& barrier, int count) {
  if (++barrier.arrived == count) {
    barrier.arrived = 0;
    ++barrier.round;
    return;
  }
  threads[current].waits_at = &barrier;
  threads[current].waits_in_round = barrier.round;
  switch_over(threads[current].place, scheduler);
}

inline void wait_for_warp() { wait(warp_barriers[current / kWarpThreads], kWarpThreads); }

// Every lane of the warp posts a value, and sees everyone's.
template <typename T>
const Mailbox& exchange(const T& posted) {
  static_assert(sizeof(T) <= sizeof(Letter));
  Mailbox& box = mailboxes[current / kWarpThreads][threads[current].exchanges++ % 2];
  std::memcpy(box[current % kWarpThreads], &posted, sizeof(T));
  wait_for_warp();
  return box;
}

inline int in_this_blocks_order(int n, int count) { return block % 2 ? count - 1 - n : n; }

// Returns whether any lane could go on.
inline bool run_warp(int warp) {
  bool moved = false;
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    current = warp * kWarpThreads + in_this_blocks_order(lane, kWarpThreads);
    Thread& thread = threads[current];
    if (thread.done || (thread.waits_at && thread.waits_at->round == thread.waits_in_round)) continue;
    switch_over(scheduler, thread.place);
    moved = true;
  }
  return moved;
}

inline void run_block() {
  block_barrier = {};
  for (Barrier& barrier : warp_barriers) barrier = {};
  for (current = 0; current < kBlockThreads; ++current) {
    Thread& thread = threads[current];
    if (!thread.done) start_thread(thread);  // the first block, or the one after a deadlock
    thread.done = false;
    thread.waits_at = nullptr;
    thread.exchanges = 0;
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (int warp = 0; warp < kBlockWarps; ++warp) {
      while (run_warp(in_this_blocks_order(warp, kBlockWarps))) moved = true;
    }
  }
  for (const Thread& thread : threads) {
    if (!thread.done) throw std::runtime_error("deadlock: some threads missed a barrier");
  }
}

}  // namespace reid_sparse::cuda::emulator
