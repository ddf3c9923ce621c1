// c[m,n] = sum_d a[m,d] b[n,d]. The live entries of a are packed, and those of b are gathered into panels with n along
// the lanes. Threads share out the blocks of c.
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

// Room for some rows and depths of a. The copy keeps the order that they have in memory.
template <typename T>
class PackedRows {
 public:
  PackedRows(const Contraction& p, const Pairs& m, const Pairs& d, int64_t rows, int64_t depths)
      : a_(static_cast<const T*>(p.a.data)),
        m_(m),
        d_(d),
        along_depth_(m.count == 1 || p.a.stride[p.kD1] < p.a.stride[p.kM]),
        pitch_(row_pitch<T>(along_depth_ ? depths : rows)),
        lines_(along_depth_ ? rows : depths) {}

  int64_t size() const { return lines_ * pitch_; }
  int64_t offset(int64_t row, int64_t depth) const {
    return along_depth_ ? row * pitch_ + depth : depth * pitch_ + row;
  }
  Scalars<T> at(const T* first, Range rows, Range depths) const {
    return {first, rows.size(), offset(1, 0), depths.size(), offset(0, 1)};
  }

  void pack(Range rows, Range depths, T* to) const {
    const Range lines = along_depth_ ? rows : depths;
    const Range along = along_depth_ ? depths : rows;
    const int64_t* line_offsets = along_depth_ ? m_.in_x : d_.in_x;
    const int64_t* offsets = (along_depth_ ? d_.in_x : m_.in_x) + along.begin;
    for (int64_t line = lines.begin; line < lines.end; ++line, to += pitch_) {
      const T* from = a_ + line_offsets[line];
      for (int64_t n = 0; n < along.size(); ++n) to[n] = from[offsets[n]];
    }
  }

 private:
  const T* a_;
  const Pairs &m_, &d_;
  bool along_depth_;
  int64_t pitch_, lines_;
};

template <typename T>
int64_t contraction(const Contraction& p, const Launch& launch) {
  constexpr int W = kPanelWidth<T>;
  Arena arena(launch);
  const Pairs m(p, p.kM, p.kM, p.a, p.c, arena);
  const Pairs n(p, p.kN0, p.kN1, p.b, p.c, arena);
  const Pairs d(p, p.kD0, p.kD1, p.a, p.b, arena);
  if (!arena.fits() || m.count == 0 || n.count == 0 || d.count == 0) return arena.bytes();
  const int threads = threads_for(double(m.count) * n.count * d.count, launch.workers);
  const int64_t panels = ceil_div(n.count, W);
  // With few panels, cut the rows so that every thread gets the same number of blocks.
  const int64_t most_rows = panels >= 8 * threads ? kContractionRows : ceil_div(m.count, threads);
  const Pieces row_pieces({0, m.count}, min(most_rows, kContractionRows));
  const Pieces depth_pieces({0, d.count}, kMostDepth);
  // All of a is packed first if it will be read often. Otherwise a piece is packed each time it is needed.
  const bool packs_once = n.count > 128;
  const PackedRows<T> a(p, m, d, packs_once ? m.count : row_pieces.largest(), packs_once ? d.count : kMostDepth);
  T* packed_a = arena.take<T>(a.size() * (packs_once ? 1 : threads));
  const int64_t own_size = (kMostDepth + row_pieces.largest()) * W;
  T* scratch = arena.take<T>(threads * own_size);
  if (!arena.fits()) return arena.bytes();

  with_team(threads, [&](Team team) {
    if (packs_once) {
      const Range own_depths = team.share(d.count);
      a.pack({0, m.count}, own_depths, packed_a + a.offset(0, own_depths.begin));
      team.wait();  // a is packed
    }
    T* panel = scratch + team.rank * own_size;
    AddToSums<T> add{panel + kMostDepth * W, W};
    fill_zero(panel, kMostDepth * W);  // idle lanes must not hold subnormal numbers, which are slow
    const Range blocks = team.share(row_pieces.count() * panels);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Range rows = row_pieces[block / panels];
      const int64_t first = block % panels * W;
      const int64_t lanes = min(W, n.count - first);
      for (int64_t piece = 0; piece < depth_pieces.count(); ++piece) {
        const Range depths = depth_pieces[piece];
        T* own_a = packed_a + (packs_once ? a.offset(rows.begin, depths.begin) : team.rank * a.size());
        if (!packs_once) a.pack(rows, depths, own_a);
        gather_panel(static_cast<const T*>(p.b.data), n.in_x + first, lanes, d.in_y + depths.begin, depths.size(),
                     panel);
        add.first = piece == 0;
        multiply<PlainMath<T>>(a.at(own_a, rows, depths), panel, lanes, add);
      }
      scatter_sums(add.sums, m.in_y + rows.begin, rows.size(), n.in_y + first, lanes, static_cast<T*>(p.c.data));
    }
  });
  return arena.bytes();
}

}  // namespace
}  // namespace reid_sparse::cpu
