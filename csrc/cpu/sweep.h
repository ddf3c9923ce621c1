// One pass over the core, which gives z, or du and dv. The product is the same in all three modes, so each mode is
// given a role: outer, row or depth. With x the input of each mode (u, dz or v) and y its output (du, z or dv),
//
//     t[b, outer, row] = sum_depth x[b, depth] core[outer, row, depth]
//
// is a tile, with the samples along the lanes. It never leaves the registers, but is added to one or both of
//
//     y[b, row] += t x[b, outer]        y[b, outer] += t x[b, row]
#pragma once

#include "cpu/panels.h"
#include "cpu/scalars.h"

namespace reid_sparse::cpu {
namespace {

// Samples that are packed at a time. It bounds the workspace, and keeps the panels in the L2 cache.
constexpr int64_t kMostSamples = 256;
// Rows of the core that are packed at a time.
constexpr int64_t kMostRows = 256;

struct Roles {
  int outer, row, depth;  // a mode's number each
  bool gives_outer, gives_row;
};

// Adds the tiles of one panel of samples to the outputs.
template <typename T>
struct AddToOutputs {
  template <int Rows, int Vectors>
  REID_SPARSE_INLINE void operator()(const Tile<T, Rows, Vectors>& tile) {
    constexpr int L = kLanes<T>;
    constexpr int W = kPanelWidth<T>;
    if (y_rows) {
      T* to = y_rows + tile.first_row * W;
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
      const T* weights = x_rows + tile.first_row * W;
      REID_SPARSE_UNROLL
      for (int c = 0; c < Vectors; ++c) {
        Vector<T> sum = {};
        REID_SPARSE_UNROLL
        for (int r = 0; r < Rows; ++r) sum += tile.sums[r][c] * load(weights + r * W + c * L);
        store(to + c * L, load(to + c * L) + sum);
      }
    }
    prefetch();
  }

  const T *x_outer, *x_rows;
  T *y_outer, *y_rows;  // null if not wanted
  Prefetcher prefetch;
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
        shares_samples_(p.batch >= threads * (has_few_slices() ? kLanes<T> : kMostSamples)),
        rows_(modes[roles.row].slots(), most_rows(modes[roles.row])),
        depths_(modes[roles.depth].slots(), most_depth(modes[roles.row]) * Math::kPerWord, Math::kPerWord),
        blocks_(outer_.mode.live * rows_.count() * depths_.count()),
        packer_(p.core, {modes[roles.row], p.core.stride[roles.row]}, {modes[roles.depth], p.core.stride[roles.depth]},
                rows_.largest(), depths_.largest(), arena),
        packed_(arena.take<T>(threads * packer_.size())),
        shared_(modes, roles, min(p.batch, kMostSamples), shares_samples_ ? threads : 1, threads, arena) {}

  void run() const {
    with_team(threads_, [&](Team everyone) {
      const Range mine = shares_samples_ ? everyone.share(p_.batch, kLanes<T>) : Range{0, p_.batch};
      const Team team = shares_samples_ ? Team::alone() : everyone;
      const Matrices matrices = shared_.from(shares_samples_ ? everyone.rank : 0);
      for (int64_t first = mine.begin; first < mine.end; first += kMostSamples) {
        const Range samples{first, min(first + kMostSamples, mine.end)};
        run_samples(samples, team, matrices, packed_ + everyone.rank * packer_.size());
      }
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

  struct Block {
    int64_t outer;
    Range rows, depths;
  };

  bool has_few_slices() const { return outer_.mode.live < 4 * threads_; }

  // Where neither samples nor slices can keep all threads busy, the rows are cut into a piece for each.
  int64_t most_rows(const Mode& rows) const {
    return has_few_slices() && !shares_samples_ ? min(kMostRows, ceil_div(rows.live, threads_)) : kMostRows;
  }

  // With very few rows the product is a dot product, which plain PyTorch sums in many short pieces. To round as little,
  // so does this.
  static int64_t most_depth(const Mode& rows) { return rows.live < 16 ? kMostDepth / 4 : kMostDepth; }

  Block block(int64_t n) const {
    const int64_t in_slice = rows_.count() * depths_.count();
    return {n / in_slice, rows_[n % in_slice / depths_.count()], depths_[n % depths_.count()]};
  }

  void run_samples(Range samples, Team team, const Matrices& matrices, T* packed) const {
    Matrices own = matrices;
    own.y_outer = matrices.y_outer.from(team.rank);
    own.y_row = matrices.y_row.from(team.rank);
    matrices.x_depth.pack(p_.inputs[roles_.depth], samples, team);
    matrices.x_depth.template join_into_words<Math>(samples.size(), team);
    if (roles_.gives_outer) {
      matrices.x_row.pack(p_.inputs[roles_.row], samples, team);
      own.y_outer.clear();
    }
    if (roles_.gives_row) {
      matrices.x_outer.pack(p_.inputs[roles_.outer], samples, team);
      own.y_row.clear();
    }
    team.wait();  // the inputs are packed
    const Range mine = team.share(blocks_);
    for (int64_t n = mine.begin; n < mine.end; ++n) run_block(n, n + 1 < mine.end, samples.size(), own, packed);
    team.wait();  // every thread's sums are whole
    if (roles_.gives_outer) matrices.y_outer.unpack(p_.outputs[roles_.outer], samples, team);
    if (roles_.gives_row) matrices.y_row.unpack(p_.outputs[roles_.row], samples, team);
    if (samples.end < p_.batch) team.wait();  // the sums may be cleared again
  }

  void run_block(int64_t n, bool has_next, int64_t samples, const Matrices& own, T* packed) const {
    const auto [outer, rows, depths] = block(n);
    const Scalars<T> scalars = packer_.pack(outer_.offset(outer), rows, depths, packed);
    AddToOutputs<T> add{};
    if (has_next) {
      const Block next = block(n + 1);
      const int64_t tiles = ceil_div(samples, W) * count_tiles<T>(rows.size(), samples);
      add.prefetch = packer_.prefetcher(outer_, next.outer, next.rows, next.depths, tiles);
    }
    for (int64_t b = 0; b < samples; b += W) {
      if (roles_.gives_outer) {
        add.x_rows = own.x_row.at(b, rows.begin);
        add.y_outer = own.y_outer.at(b, outer);
      }
      if (roles_.gives_row) {
        add.x_outer = own.x_outer.at(b, outer);
        add.y_rows = own.y_row.at(b, rows.begin);
      }
      multiply<Math>(scalars, own.x_depth.at(b, depths.begin / Math::kPerWord), samples - b, add);
    }
  }

  const Product& p_;
  Roles roles_;
  int threads_;
  Axis outer_;
  bool shares_samples_;
  Pieces rows_, depths_;
  int64_t blocks_;
  ScalarPacker<Math> packer_;
  T* packed_;  // a block for each thread
  Matrices shared_;
};

template <typename Math>
void sweep(const Product& p, const Modes& modes, Roles roles, int threads, Arena& arena) {
  const Sweep<Math> work(p, modes, roles, threads, arena);
  if (arena.fits()) work.run();
}

}  // namespace
}  // namespace reid_sparse::cpu
