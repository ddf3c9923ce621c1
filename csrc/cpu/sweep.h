// One pass over the core, which gives z, or du and dv. The product is the same in all three modes, so each mode is
// given a role: outer, row or depth. With x the input of each mode (u, dz or v) and y its output (du, z or dv),
//
//     t[b, outer, row] = sum_depth x[b, depth] core[outer, row, depth]
//
// is a tile, with the samples along the lanes. It never leaves the registers, but is added to one or both of
//
//     y[b, row] += t x[b, outer]        y[b, outer] += t x[b, row]
#pragma once

#include "cpu/core_blocks.h"
#include "cpu/panels.h"

namespace reid_sparse::cpu {
namespace {

// Samples that are packed at a time. It bounds the workspace, and keeps the panels in the L2 cache.
constexpr int64_t kMaxSamples = 256;

// With very few rows the product is a dot product, which plain PyTorch sums in many short pieces. To round as little,
// so does this.
inline int64_t max_depth(const Mode& rows) { return rows.live < 16 ? kMaxDepth / 4 : kMaxDepth; }

struct Roles {
  int outer, row, depth;  // a mode's number each
  bool gives_outer, gives_row;
};

// The block that is multiplied next. It is fetched meanwhile; and if it needs a copy, that is made a few lines at a
// time as they arrive. Lines that lie far apart may share a set of the cache, and would push each other out if they
// waited.
template <typename Math>
struct UpcomingBlock {
  static constexpr int kLinesInFlight = 3;

  REID_SPARSE_INLINE void copy_what_has_arrived() {
    if (prefetch.rows_started() >= block.copied_lines + 2 * kLinesInFlight) copy();
  }
  __attribute__((noinline)) void copy() { core.copy_lines(block, prefetch.rows_started() - kLinesInFlight); }

  const CoreBlocks<Math>& core;
  CoreBlock<typename Math::Real> block;
  Prefetcher prefetch;
};

// Adds the tiles of one panel of samples to the outputs.
template <typename Math>
struct AddToOutputs {
  using T = typename Math::Real;

  template <int Rows, int Vectors>
  REID_SPARSE_INLINE void operator()(const Tile<T, Rows, Vectors>& tile) {
    constexpr int L = kLanes<T>;
    constexpr int W = kPanelWidth<T>;
    if (y_rows) {
      T* to = opaque(y_rows + tile.first_row * W);
      const T* weights = x_outer;
      REID_SPARSE_UNROLL
      for (int c = 0; c < Vectors; ++c) {
        const Vector<T> weight = load(weights + c * L);
        REID_SPARSE_UNROLL
        for (int r = 0; r < Rows; ++r) store(to + r * W + c * L, load(to + r * W + c * L) + tile.sums[r][c] * weight);
      }
    }
    if (y_outer) {
      T* to = y_outer;
      const T* weights = opaque(x_rows + tile.first_row * W);
      REID_SPARSE_UNROLL
      for (int c = 0; c < Vectors; ++c) {
        Vector<T> sum = {};
        REID_SPARSE_UNROLL
        for (int r = 0; r < Rows; ++r) sum += tile.sums[r][c] * load(weights + r * W + c * L);
        store(to + c * L, load(to + c * L) + sum);
      }
    }
    if (to_copy) to_copy->copy_what_has_arrived();
  }

  UpcomingBlock<Math>* to_copy;  // or null
  const T *x_outer, *x_rows;
  T *y_outer, *y_rows;  // null if not wanted
};

// The core is cut into blocks: some rows and some depths of one outer slice. Either the threads share out the blocks,
// and each sums into outputs of its own; or they share out the samples, and each takes every block.
template <typename Math>
class Sweep {
 public:
  using T = typename Math::Real;
  static constexpr int W = kPanelWidth<T>;

  Sweep(const Product& p, const Modes& modes, Roles roles, int threads, Arena& arena)
      : p_(p),
        roles_(roles),
        threads_(threads),
        outer_{modes[roles.outer], p.core.stride[roles.outer]},
        is_large_(modes.live_entries() > l2_entries<T>(2)),
        shares_samples_(p.batch >= threads * (has_few_slices() ? kLanes<T> : kMaxSamples)),
        depths_(modes[roles.depth].slots(), max_depth(modes[roles.row]) * Math::kPerWord, Math::kPerWord),
        rows_(modes[roles.row].slots(), max_rows(modes[roles.row])),
        blocks_(outer_.mode.live * rows_.count() * depths_.count()),
        core_(p.core, {modes[roles.row], p.core.stride[roles.row]}, {modes[roles.depth], p.core.stride[roles.depth]},
              rows_.largest(), depths_.largest(), arena),
        packed_(arena.take<T>(2 * threads * core_.copy_size())),
        shared_(modes, roles, min(p.batch, kMaxSamples), shares_samples_ ? threads : 1, threads, arena) {}

  void run() const {
    const int64_t min_pieces = ceil_div(p_.batch, kMaxSamples);
    const int64_t step = p_.batch >= 2 * threads_ * W ? W : kLanes<T>;
    const Partition samples =
        Partition::counted({0, p_.batch}, shares_samples_ ? round_up(min_pieces, threads_) : min_pieces, step);
    Tasks tasks;
    with_team(threads_, [&](Team everyone) {
      T* copies = packed_ + 2 * everyone.rank * core_.copy_size();
      if (!shares_samples_) {
        for (int64_t n = 0; n < samples.count(); ++n) run_samples(samples[n], everyone, shared_, copies);
        return;
      }
      const Matrices thread_matrices = shared_.from(everyone.rank);
      tasks.run(samples.count(), everyone,
                [&](int64_t n) { run_samples(samples[n], Team::alone(), thread_matrices, copies); });
    });
  }

 private:
  struct Matrices {
    Matrices(const Modes& modes, Roles roles, int64_t samples, int teams, int threads, Arena& arena)
        : x_depth(modes[roles.depth], samples, teams, arena),
          x_outer(modes[roles.outer], samples, roles.gives_row ? teams : 0, arena),
          x_row(modes[roles.row], samples, roles.gives_outer ? teams : 0, arena),
          y_outer(modes[roles.outer], samples, roles.gives_outer ? threads : 0, arena),
          y_row(modes[roles.row], samples, roles.gives_row ? threads : 0, arena) {}

    Matrices from(int copy) const {
      Matrices moved = *this;
      for (Panels<T>* panels : {&moved.x_depth, &moved.x_outer, &moved.x_row, &moved.y_outer, &moved.y_row}) {
        *panels = panels->from(copy);
      }
      return moved;
    }

    Panels<T> x_depth, x_outer, x_row, y_outer, y_row;
  };

  bool has_few_slices() const { return outer_.mode.live < 4 * threads_; }

  // Two blocks must stay in the L2 cache. Where neither samples nor slices can keep all threads busy, the rows are cut
  // into a piece for each.
  int64_t max_rows(const Mode& rows) const {
    const int64_t limit = min(512, l2_entries<T>(4) / words_for<Math>(depths_.largest()));
    return has_few_slices() && !shares_samples_ ? min(limit, ceil_div(rows.live, threads_)) : limit;
  }

  int64_t outer_slot(int64_t block) const { return block / (rows_.count() * depths_.count()); }

  // Blocks take turns in the two halves of `copies`.
  CoreBlock<T> block(int64_t n, T* copies) const {
    const int64_t in_slice = n % (rows_.count() * depths_.count());
    return {outer_.offset(outer_slot(n)), rows_[in_slice / depths_.count()], depths_[in_slice % depths_.count()],
            copies + n % 2 * core_.copy_size()};
  }

  void run_samples(Range samples, Team team, const Matrices& matrices, T* packed) const {
    Matrices thread_matrices = matrices;
    thread_matrices.y_outer = matrices.y_outer.from(team.rank);
    thread_matrices.y_row = matrices.y_row.from(team.rank);
    matrices.x_depth.pack(p_.inputs[roles_.depth], samples, team);
    matrices.x_depth.template join_into_words<Math>(samples.size(), team);
    if (roles_.gives_outer) {
      matrices.x_row.pack(p_.inputs[roles_.row], samples, team);
      thread_matrices.y_outer.clear();
    }
    if (roles_.gives_row) {
      matrices.x_outer.pack(p_.inputs[roles_.outer], samples, team);
      thread_matrices.y_row.clear();
    }
    team.wait();  // the inputs are packed
    run_blocks(team.share(blocks_), samples.size(), thread_matrices, packed);
    team.wait();  // every thread's sums are whole
    if (roles_.gives_outer) matrices.y_outer.unpack(p_.outputs[roles_.outer], samples, team);
    if (roles_.gives_row) matrices.y_row.unpack(p_.outputs[roles_.row], samples, team);
    if (samples.end < p_.batch) team.wait();  // the sums may be cleared again
  }

  void run_blocks(Range blocks, int64_t samples, const Matrices& thread_matrices, T* copies) const {
    if (blocks.size() == 0) return;
    UpcomingBlock<Math> next{core_, block(blocks.begin, copies)};
    for (int64_t n = blocks.begin; n < blocks.end; ++n) {
      CoreBlock<T> current = next.block;
      const Scalars<T> scalars = core_.scalars(current);
      next.prefetch = {};
      if (n + 1 < blocks.end) {
        next.block = block(n + 1, copies);
        if (is_large_) next.prefetch = core_.prefetcher(next.block, count_steps(scalars, samples));
      }
      multiply_block(outer_slot(n), current, scalars, samples, thread_matrices, next);
    }
  }

  void multiply_block(int64_t outer, const CoreBlock<T>& block, const Scalars<T>& scalars, int64_t samples,
                      const Matrices& thread_matrices, UpcomingBlock<Math>& next) const {
    const Range rows = block.rows;
    AddToOutputs<Math> add{core_.copy_size() > 0 ? &next : nullptr};
    for (int64_t b = 0; b < samples; b += W) {
      if (roles_.gives_outer) {
        add.x_rows = thread_matrices.x_row.at(b, rows.begin);
        add.y_outer = thread_matrices.y_outer.at(b, outer);
      }
      if (roles_.gives_row) {
        add.x_outer = thread_matrices.x_outer.at(b, outer);
        add.y_rows = thread_matrices.y_row.at(b, rows.begin);
      }
      const PanelRow<T> panel{thread_matrices.x_depth.at(b, block.depths.begin / Math::kPerWord), min(W, samples - b)};
      multiply<Math>(scalars, panel, next.prefetch, add);
    }
  }

  const Product& p_;
  Roles roles_;
  int threads_;
  Axis outer_;
  bool is_large_;  // the core does not stay in the L2 cache
  bool shares_samples_;
  Partition depths_, rows_;
  int64_t blocks_;
  CoreBlocks<Math> core_;
  T* packed_;  // two blocks for each thread
  Matrices shared_;
};

template <typename Math>
void sweep(const Product& p, const Modes& modes, Roles roles, int threads, Arena& arena) {
  const Sweep<Math> work(p, modes, roles, threads, arena);
  if (arena.fits()) work.run();
}

}  // namespace
}  // namespace reid_sparse::cpu
