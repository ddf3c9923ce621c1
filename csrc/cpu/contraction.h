// c[m,n] = sum_d a[m,d] b[n,d]. The live entries of a are packed once, and those of b are gathered into panels with n
// along the lanes. Threads share out the blocks of c.
#pragma once

#include "cpu/core_grad.h"

namespace reid_sparse::cpu {
namespace {

constexpr int64_t kContractionRows = 1024;

// The live pairs of two indices, or the live values of one, as offsets in two tensors.
struct Pairs {
  Pairs(const Contraction& p, int first, int last, const View& x, const View& y, Arena& arena) {
    const Mode outer(first == last ? Extent{} : p.extent[first], arena);
    const Mode inner(p.extent[last], arena);
    count = outer.live * inner.live;
    in_x = arena.take<int64_t>(count);
    in_y = arena.take<int64_t>(count);
    if (!arena.fits()) return;
    for (int64_t a = 0, n = 0; a < outer.live; ++a) {
      for (int64_t b = 0; b < inner.live; ++b, ++n) {
        in_x[n] = outer.slice[a] * x.stride[first] + inner.slice[b] * x.stride[last];
        in_y[n] = outer.slice[a] * y.stride[first] + inner.slice[b] * y.stride[last];
      }
    }
  }

  int64_t count;
  int64_t *in_x, *in_y;
};

// Whether these offsets fill a whole row of a panel, without a gap.
template <typename T>
bool is_whole_row(const int64_t* offsets, int64_t count) {
  for (int64_t n = 1; n < count; ++n) {
    if (offsets[n] != offsets[0] + n) return false;
  }
  return count == kPanelWidth<T>;
}

// panel[depth][lane] = b[columns[lane] + depths[depth]].
template <typename T>
void gather_panel(const T* b, const int64_t* columns, int64_t lanes, const int64_t* depths, int64_t count, T* panel) {
  constexpr int kDepthsAhead = 8;
  const bool whole = is_whole_row<T>(columns, lanes);
  for (int64_t depth = 0; depth < count; ++depth, panel += kPanelWidth<T>) {
    const T* row = b + depths[depth];
    const T* ahead = b + depths[min(depth + kDepthsAhead, count - 1)];
    for (int64_t lane = 0; lane < lanes; lane += kLanes<T>) __builtin_prefetch(ahead + columns[lane]);
    if (whole) {
      __builtin_memcpy(panel, row + columns[0], kPanelWidth<T> * sizeof(T));
    } else {
      for (int64_t lane = 0; lane < lanes; ++lane) panel[lane] = row[columns[lane]];
    }
  }
}

// c[rows[row] + columns[lane]] = sums[row][lane].
template <typename T>
void scatter_sums(const T* sums, const int64_t* rows, int64_t count, const int64_t* columns, int64_t lanes, T* c) {
  const bool whole = is_whole_row<T>(columns, lanes);
  for (int64_t row = 0; row < count; ++row, sums += kPanelWidth<T>) {
    T* to = c + rows[row];
    if (whole) {
      __builtin_memcpy(to + columns[0], sums, kPanelWidth<T> * sizeof(T));
    } else {
      for (int64_t lane = 0; lane < lanes; ++lane) to[columns[lane]] = sums[lane];
    }
  }
}

template <typename T>
int64_t contraction(const Contraction& p, const Launch& launch) {
  constexpr int W = kPanelWidth<T>;
  Arena arena(launch);
  const Pairs m(p, p.kM, p.kM, p.a, p.c, arena);
  const Pairs n(p, p.kN0, p.kN1, p.b, p.c, arena);
  const Pairs d(p, p.kD0, p.kD1, p.a, p.b, arena);
  if (m.count == 0 || n.count == 0 || d.count == 0) return arena.bytes();
  const int threads = threads_for(double(m.count) * n.count * d.count, launch.workers);
  const int64_t panels = ceil_div(n.count, W);
  // With few panels, cut the rows so that every thread gets the same number of blocks.
  const int64_t most_rows = panels >= 8 * threads ? kContractionRows : ceil_div(m.count, threads);
  const Pieces row_pieces({0, m.count}, min(most_rows, kContractionRows));
  const Pieces depth_pieces({0, d.count}, kMostDepth);
  const int64_t own_size = (kMostDepth + row_pieces.largest()) * W;
  const int64_t a_pitch = row_pitch<T>(d.count);
  T* packed_a = arena.take<T>(m.count * a_pitch);
  T* scratch = arena.take<T>(threads * own_size);
  if (!arena.fits()) return arena.bytes();

  with_team(threads, [&](Team team) {
    const Range own_rows = team.share(m.count);
    for (int64_t row = own_rows.begin; row < own_rows.end; ++row) {
      const T* from = static_cast<const T*>(p.a.data) + m.in_x[row];
      for (int64_t depth = 0; depth < d.count; ++depth) packed_a[row * a_pitch + depth] = from[d.in_x[depth]];
    }
    T* panel = scratch + team.rank * own_size;
    AddToSums<T> add{panel + kMostDepth * W, W};
    fill_zero(panel, kMostDepth * W);  // idle lanes must not hold subnormal numbers, which are slow
    team.wait();                       // a is packed
    const Range blocks = team.share(row_pieces.count() * panels);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Range rows = row_pieces[block / panels];
      const int64_t first = block % panels * W;
      const int64_t lanes = min(W, n.count - first);
      for (int64_t piece = 0; piece < depth_pieces.count(); ++piece) {
        const Range depths = depth_pieces[piece];
        gather_panel(static_cast<const T*>(p.b.data), n.in_x + first, lanes, d.in_y + depths.begin, depths.size(),
                     panel);
        const Scalars<T> scalars{packed_a + rows.begin * a_pitch + depths.begin, rows.size(), a_pitch, depths.size(),
                                 1};
        add.first = piece == 0;
        multiply<PlainMath<T>>(scalars, panel, lanes, add);
      }
      scatter_sums(add.sums, m.in_y + rows.begin, rows.size(), n.in_y + first, lanes, static_cast<T*>(p.c.data));
    }
  });
  return arena.bytes();
}

}  // namespace
}  // namespace reid_sparse::cpu
