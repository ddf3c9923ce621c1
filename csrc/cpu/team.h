// How work is cut up, and shared among threads.
#pragma once

#include <omp.h>

#include "cpu/simd.h"

namespace reid_sparse::cpu {
namespace {

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
  bool operator==(const Range& other) const { return begin == other.begin && end == other.end; }
};

// A range cut evenly into the fewest pieces of at most `limit`. Each piece starts a multiple of `step` after the first.
class Partition {
 public:
  Partition(Range whole, int64_t limit, int64_t step = 1) : whole_(whole), step_(step) {
    cut_into(ceil_div(steps(), limit / step));
  }

  // Cuts it into this many pieces, or into single steps if those are fewer.
  static Partition counted(Range whole, int64_t count, int64_t step) {
    Partition pieces(whole, step, step);
    pieces.cut_into(min(count, pieces.steps()));
    return pieces;
  }

  int64_t count() const { return count_; }
  int64_t largest() const { return start(1) - start(0); }
  Range operator[](int64_t n) const { return {start(n), min(start(n + 1), whole_.end)}; }

 private:
  int64_t steps() const { return ceil_div(whole_.size(), step_); }
  int64_t start(int64_t n) const { return whole_.begin + (n * min_steps_ + min(n, longer_pieces_)) * step_; }

  void cut_into(int64_t count) {
    count_ = count;
    min_steps_ = steps() / count;
    longer_pieces_ = steps() % count;
  }

  Range whole_;
  int64_t step_, count_, min_steps_, longer_pieces_;
};

// Threads that work on one job: all of a parallel region, or one by itself.
struct Team {
  static Team alone() { return {0, 1}; }

  // This thread's share of [0, count), in whole steps. A fixed share keeps the order of sums, so results repeat.
  Range share(int64_t count, int64_t step = 1) const {
    const int64_t steps = ceil_div(count, step);
    return {min(steps * rank / size * step, count), min(steps * (rank + 1) / size * step, count)};
  }

  void wait() const {
    if (size == 1) return;
#pragma omp barrier
  }

  int rank, size;
};

// Calls work(team) on each thread of a team of at most `threads`.
template <typename Work>
void with_team(int threads, const Work& work) {
  if (threads == 1) return work(Team::alone());
#pragma omp parallel num_threads(threads)
  work(Team{omp_get_thread_num(), omp_get_num_threads()});
}

// Hands out numbered tasks to the threads of a team, as they come free.
class Tasks {
 public:
  // Every thread calls it. Each starts with the task of its own rank.
  template <typename Work>
  void run(int64_t count, Team team, const Work& work) {
    for (int64_t n = team.rank; n < count; n = team.size + __atomic_fetch_add(&taken_, 1, __ATOMIC_RELAXED)) work(n);
  }

 private:
  int64_t taken_ = 0;
};

// One thread for each 2^18 multiply-adds: with less, it costs more to wake than it saves.
inline int threads_for(double work, int64_t max_threads) {
  return max(1, work < max_threads * 0x1p18 ? work / 0x1p18 : max_threads);
}

}  // namespace
}  // namespace reid_sparse::cpu
