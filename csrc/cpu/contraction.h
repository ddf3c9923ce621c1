// c[m,n] = sum_d a[m,d] b[n,d]. The live entries of b are gathered into panels with n along the lanes, and a is
// read in place. Threads share out the blocks of c.
#pragma once

#include "cpu/layout.h"

namespace reid_sparse::cpu {
namespace {

constexpr int64_t kContractionRows = 1024;

// The live pairs of two indices, or the live values of one, as offsets in two tensors.
struct Pairs {
  Pairs(const Contraction& p, int first, int last, const View& x, const View& y, Arena& arena) {
    const Mode outer(first == last ? Extent{1, nullptr} : p.extent[first], 0, arena), inner(p.extent[last], 0, arena);
    count = outer.live * inner.live;
    in_x = arena.take<int64_t>(count), in_y = arena.take<int64_t>(count);
    if (arena.counting()) return;
    for (int64_t a = 0, n = 0; a < outer.live; ++a) {
      for (int64_t b = 0; b < inner.live; ++b, ++n) {
        in_x[n] = outer.index[a] * x.stride[first] + inner.index[b] * x.stride[last];
        in_y[n] = outer.index[a] * y.stride[first] + inner.index[b] * y.stride[last];
      }
    }
  }
  int64_t count, *in_x, *in_y;
};

inline bool consecutive(const int64_t* offset, int64_t count) {
  for (int64_t n = 1; n < count; ++n) {
    if (offset[n] != offset[0] + n) return false;
  }
  return true;
}

template <typename T>
int64_t contraction(const Contraction& p, const Launch& launch) {
  constexpr int W = kPanelWidth<T>;
  Arena arena(launch.workspace);
  const Pairs m(p, p.kM, p.kM, p.a, p.c, arena), n(p, p.kN0, p.kN1, p.b, p.c, arena);
  const Pairs d(p, p.kD0, p.kD1, p.a, p.b, arena);
  if (m.count == 0 || n.count == 0) return arena.bytes();
  const int threads = threads_for(double(m.count) * n.count * d.count, launch.workers);
  const int64_t panels = ceil_div(n.count, W);
  // With few panels, cut the rows so that every thread gets the same number of blocks.
  const int64_t most_rows = panels >= 8 * threads ? kContractionRows : ceil_div(m.count, threads);
  const Pieces rows(m.count, min(most_rows, kContractionRows)), depths(d.count, kDepth);
  const int64_t own_size = (kDepth + min(m.count, kContractionRows)) * W;
  T* scratch = arena.take<T>(threads * own_size);
  if (arena.counting()) return arena.bytes();
  const T *a = static_cast<const T*>(p.a.data), *b = static_cast<const T*>(p.b.data);

#pragma omp parallel num_threads(threads)
  {
    T *panel = scratch + omp_get_thread_num() * own_size, *sums = panel + kDepth * W;
    fill_zero(panel, own_size);
    const Range blocks = share(rows.pieces * panels);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Range ms = rows[block / panels];
      const int64_t first = block % panels * W, lanes = min(W, n.count - first);
      const int64_t *from = n.in_x + first, *to = n.in_y + first;
      const bool whole_in = lanes == W && consecutive(from, W), whole_out = lanes == W && consecutive(to, W);
      for (int64_t piece = 0; piece < depths.pieces; ++piece) {
        const Range ds = depths[piece];
        for (int64_t depth = 0; depth < ds.size(); ++depth) {
          const T* row = b + d.in_y[ds.begin + depth];
          const T* ahead = b + d.in_y[min(ds.begin + depth + 8, d.count - 1)];
          for (int64_t lane = 0; lane < lanes; lane += kLanes<T>) __builtin_prefetch(ahead + from[lane]);
          if (whole_in) {
            __builtin_memcpy(panel + depth * W, row + from[0], W * sizeof(T));
          } else {
            for (int64_t lane = 0; lane < lanes; ++lane) panel[depth * W + lane] = row[from[lane]];
          }
        }
        const Operands<T> in{panel, a, m.in_x + ms.begin, ms.size(), d.in_x + ds.begin, ds.size()};
        accumulate(in, lanes, sums, W, piece == 0);
      }
      for (int64_t row = 0; row < ms.size(); ++row) {
        T* out = static_cast<T*>(p.c.data) + m.in_y[ms.begin + row];
        if (whole_out) {
          __builtin_memcpy(out + to[0], sums + row * W, W * sizeof(T));
        } else {
          for (int64_t lane = 0; lane < lanes; ++lane) out[to[lane]] = sums[row * W + lane];
        }
      }
    }
  }
  return arena.bytes();
}

}  // namespace
}  // namespace reid_sparse::cpu
