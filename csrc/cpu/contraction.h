// c = the product of a and b, summed over the indices that c lacks, as in einsum. It is a stack of matrix products:
//
//     c[matrix, row, column] = sum_depth a[matrix, row, depth] b[matrix, column, depth]
//
// Each of the four is a joint index, of which only the live slots are multiplied. All of c is written.
#pragma once

#include "cpu/core_grad.h"
#include "cpu/gather.h"
#include "cpu/scatter.h"

namespace reid_sparse::cpu {
namespace {

// The indices that `operand` and `c` have, but `other` has not.
inline JointIndex free_index(const Indexed& operand, const Indexed& other, const Indexed& c) {
  return {c, [&](const Mode* mode) { return operand.has(mode) && !other.has(mode); }};
}

// A task is one block of c, or a share of that block's depth. Its order of sums is fixed, so results repeat.
template <typename Math>
class MatrixProducts {
 public:
  using T = typename Math::Real;
  static constexpr int L = kLanes<T>;
  static constexpr int W = kPanelWidth<T>;

  MatrixProducts(const Indexed& a, const Indexed& b, const Indexed& c, int most_threads, Arena& arena)
      : matrices_(c, [&](const Mode* mode) { return a.has(mode) && b.has(mode); }),
        rows_(free_index(a, b, c)),
        columns_(free_index(b, a, c)),
        depth_(rows_.live > columns_.live ? a : b, [&](const Mode* mode) { return !c.has(mode); }),
        threads_(threads_for(work(), most_threads)),
        depth_pieces_({0, depth_.live}, kPieceWords * Math::kPerWord, L),
        row_pieces_({0, rows_.live}, kMostRows, L),
        column_pieces_({0, columns_.live}, most_columns(), W),
        a_starts_(matrices_.offsets_in(a, arena)),
        b_starts_(matrices_.offsets_in(b, arena)),
        c_starts_(matrices_.offsets_in(c, arena)),
        a_(a, rows_, depth_, arena),
        b_(b, columns_, depth_, arena),
        c_(c, rows_, columns_, arena) {
    give_every_thread_work();
    pitch_ = row_pitch<T>(column_pieces_.largest() + L);
    sums_size_ = row_pieces_.largest() * pitch_;
    scalars_size_ = a_.scalars_size(row_pieces_.largest(), depth_pieces_.largest());
    packed_size_ = scalars_size_ + column_pieces_.largest() / W * b_.panel_size(depth_pieces_.largest());
    packed_ = arena.take<T>(threads_ * packed_size_);
    sums_ = arena.take<T>((shares_ > 1 ? blocks() * shares_ : threads_) * sums_size_);
  }

  void run() const {
    Tasks tasks;
    with_team(threads_, [&](Team team) {
      a_.prepare(team);
      b_.prepare(team);
      team.wait();  // the operands can be packed
      for (int64_t task = tasks.next(); task < blocks() * shares_; task = tasks.next()) {
        const Block own = block(task / shares_);
        T* sums = sums_ + (shares_ > 1 ? task : team.rank) * sums_size_;
        sum_share(own, task % shares_, packed_ + team.rank * packed_size_, sums);
        if (shares_ == 1) c_.write_block(c_starts_[own.matrix], own.rows, own.columns, sums, pitch_);
      }
      if (shares_ == 1) return;
      team.wait();  // every share is summed
      for (int64_t n = 0; n < blocks(); ++n) join_shares(block(n), sums_ + n * shares_ * sums_size_, team);
    });
  }

 private:
  // A block's sums and the two packed operands must stay in the L2 cache, and a panel in the L1 cache.
  static constexpr int64_t kPieceWords = 128;
  static constexpr int64_t kMostRows = 256;
  static constexpr int64_t kMostColumns = 512;
  static constexpr int64_t kMostSums = 1 << 16;
  static constexpr int64_t kLeastPiecesAShare = 4;

  struct Block {
    int64_t matrix;
    Range rows, columns;
  };

  // In multiply-adds. A thin matrix takes as long as one that fills a tile.
  double work() const { return double(matrices_.live) * max(rows_.live, 8) * max(columns_.live, L) * depth_.live; }
  int64_t most_columns() const { return min(kMostColumns, kMostSums / row_pieces_.largest()); }
  int64_t blocks() const { return matrices_.live * row_pieces_.count() * column_pieces_.count(); }

  Block block(int64_t n) const {
    const int64_t in_matrix = row_pieces_.count() * column_pieces_.count();
    return {n / in_matrix, row_pieces_[n % in_matrix / column_pieces_.count()],
            column_pieces_[n % column_pieces_.count()]};
  }

  // With few blocks, shares out the depth if it is long, and otherwise cuts the longer side finer.
  void give_every_thread_work() {
    if (blocks() % threads_ == 0 || blocks() >= 4 * threads_) return;
    const int64_t wanted_shares = blocks() == 1 ? threads_ : ceil_div(2 * threads_, blocks());
    if (depth_pieces_.count() >= kLeastPiecesAShare * wanted_shares) {
      shares_ = wanted_shares;
    } else if (rows_.live > columns_.live) {
      row_pieces_ = finer(rows_, row_pieces_, L);
    } else {
      column_pieces_ = finer(columns_, column_pieces_, W);
    }
  }

  Pieces finer(const JointIndex& index, const Pieces& pieces, int64_t step) const {
    return {{0, index.live}, round_up(ceil_div(index.live, round_up(pieces.count(), threads_)), step), step};
  }

  void sum_share(const Block& block, int share, T* packed, T* sums) const {
    T* panels = packed + scalars_size_;
    const Range pieces = Team{share, shares_}.share(depth_pieces_.count());
    for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      const Range depths = depth_pieces_[piece];
      const Scalars<T> scalars = a_.pack_scalars(a_starts_[block.matrix], block.rows, depths, packed);
      b_.pack_panels(b_starts_[block.matrix], block.columns, depths, panels);
      for (int64_t column = 0; column < block.columns.size(); column += W) {
        AddToSums<T> add{sums + column, pitch_, /*first=*/piece == pieces.begin};
        const T* panel = panels + column / W * b_.panel_size(depths.size());
        multiply<Math>(scalars, panel, block.columns.size() - column, add);
      }
    }
  }

  // Adds up the shares of a block, and writes it. The team shares out the rows.
  void join_shares(const Block& block, T* sums, Team team) const {
    const Range mine = team.share(block.rows.size());
    if (mine.size() == 0) return;
    for (int64_t row = mine.begin; row < mine.end; ++row) {
      for (int share = 1; share < shares_; ++share) {
        T* to = sums + row * pitch_;
        const T* from = to + share * sums_size_;
        for (int64_t n = 0; n < block.columns.size(); n += L) store(to + n, load(to + n) + load(from + n));
      }
    }
    const Range rows{block.rows.begin + mine.begin, block.rows.begin + mine.end};
    c_.write_block(c_starts_[block.matrix], rows, block.columns, sums + mine.begin * pitch_, pitch_);
  }

  JointIndex matrices_, rows_, columns_, depth_;
  int threads_;
  Pieces depth_pieces_, row_pieces_, column_pieces_;
  int shares_ = 1;
  const int64_t *a_starts_, *b_starts_, *c_starts_;  // of each matrix
  MatrixPacker<Math> a_, b_;
  Scatter<T> c_;
  int64_t pitch_, sums_size_, scalars_size_, packed_size_;
  T *packed_, *sums_;
};

// Every index must have a live slice. The columns fill the lanes, so they come from the operand whose free index is
// contiguous in c, unless it is too short for that.
template <typename Math>
void contract(const Indexed& a, const Indexed& b, const Indexed& c, int most_threads, Arena& arena) {
  constexpr int kShort = kLanes<typename Math::Real> / 2;
  const JointIndex of_a = free_index(a, b, c);
  const JointIndex of_b = free_index(b, a, c);
  const bool has_short = min(of_a.live, of_b.live) <= kShort;
  const bool swaps = has_short ? of_a.live > of_b.live : of_a.step_in(c) < of_b.step_in(c);
  const MatrixProducts<Math> products(swaps ? b : a, swaps ? a : b, c, most_threads, arena);
  if (arena.fits()) products.run();
}

// The `Contraction` of problem.h, whose c holds zeros.
template <typename Math>
int64_t contraction(const Contraction& p, const Launch& launch) {
  Arena arena(launch);
  const Mode m(p.extent[p.kM], arena);
  const Mode n0(p.extent[p.kN0], arena);
  const Mode n1(p.extent[p.kN1], arena);
  const Mode d0(p.extent[p.kD0], arena);
  const Mode d1(p.extent[p.kD1], arena);
  if (!arena.fits() || !(m.live && n0.live && n1.live && d0.live && d1.live)) return arena.bytes();
  const int64_t* in_a = p.a.stride;
  const int64_t* in_b = p.b.stride;
  const Indexed a({p.a.data, p.a.dtype, {in_a[p.kM], in_a[p.kD0], in_a[p.kD1]}}, {&m, &d0, &d1});
  const Indexed b({p.b.data, p.b.dtype, {in_b[p.kN0], in_b[p.kN1], in_b[p.kD0], in_b[p.kD1]}}, {&n0, &n1, &d0, &d1});
  Indexed c(p.c, {&m, &n0, &n1});
  for (bool& has_zeros : c.has_zeros) has_zeros = true;
  contract<Math>(a, b, c, launch.workers, arena);
  return arena.bytes();
}

}  // namespace
}  // namespace reid_sparse::cpu
