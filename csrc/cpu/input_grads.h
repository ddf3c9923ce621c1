// t[b,i,j] = sum_k dz[b,k] core[i,k,j] is a tile, and is reduced from the registers to both
// du[b,i] = sum_j t v[b,j] and dv[b,j] = sum_i t u[b,i].
// Threads share out the slices i, and each sums into a dv of its own.
#pragma once

#include "cpu/layout.h"

namespace reid_sparse::cpu {
namespace {

template <typename T>
void input_grads(const Product& p, const Modes& modes, Arena& arena) {
  constexpr int W = kPanelWidth<T>;
  const Panels<T> u(p, modes.i, arena), v(p, modes.j, arena), dz(p, modes.k, arena);
  const Panels<T> du(p, modes.i, arena), dv(p, modes.j, arena, modes.threads);
  if (arena.counting()) return;
  const T* core = static_cast<const T*>(p.core.data);
  const Pieces depths(modes.k.live, kDepth);

#pragma omp parallel num_threads(modes.threads)
  for (int64_t first = 0; first < p.batch; first += kBatchBlock) {
    const Range samples{first, min(first + kBatchBlock, p.batch)}, slices = share(modes.i.live);
    const int64_t panels = ceil_div(samples.size(), W);
    const int thread = omp_get_thread_num();
    u.pack(p.u, samples), v.pack(p.v, samples), dz.pack(p.dz, samples), dv.clear(thread);
#pragma omp barrier
    for (int64_t i = slices.begin; i < slices.end; ++i) {
      SlicePrefetcher<T> prefetch(p, modes, i + 1 < slices.end ? core + modes.i.offset[i + 1] : nullptr,
                                  panels * depths.pieces * ceil_div(modes.j.live, kTileRows));
      for (int64_t panel = 0; panel < panels; ++panel) {
        const T *u_in = u.at(panel, i), *v_in = v.at(panel, 0);
        T *u_out = du.at(panel, i), *v_out = dv.at(panel, 0, thread);
        fill_zero(u_out, W);
        for (int64_t piece = 0; piece < depths.pieces; ++piece) {
          const Range ks = depths[piece];
          const Operands<T> in{dz.at(panel, ks.begin), core + modes.i.offset[i],  modes.j.offset,
                               modes.j.live,           modes.k.offset + ks.begin, ks.size()};
          multiply(in, samples.size() - panel * W, prefetch, [=](int64_t j, int lane, Vector<T> t) REID_SPARSE_INLINE {
            const int64_t at = j * W + lane;
            store(u_out + lane, load(u_out + lane) + t * load(v_in + at));
            store(v_out + at, load(v_out + at) + t * load(u_in + lane));
          });
        }
      }
    }
#pragma omp barrier
    du.unpack(p.du.data, samples, 1), dv.unpack(p.dv.data, samples, omp_get_num_threads());
#pragma omp barrier
  }
}

}  // namespace
}  // namespace reid_sparse::cpu
