// z[b,k] = sum_i u[b,i] (sum_j core[i,k,j] v[b,j]). The bracket is a tile, and never leaves the registers.
// Threads share out the slices i, and each sums into a z of its own.
#pragma once

#include "cpu/layout.h"

namespace reid_sparse::cpu {
namespace {

template <typename T>
void forward(const Product& p, const Modes& modes, Arena& arena) {
  constexpr int W = kPanelWidth<T>;
  const Panels<T> u(p, modes.i, arena), v(p, modes.j, arena), z(p, modes.k, arena, modes.threads);
  if (arena.counting()) return;
  const T* core = static_cast<const T*>(p.core.data);
  const Pieces depths(modes.j.live, kDepth);

#pragma omp parallel num_threads(modes.threads)
  for (int64_t first = 0; first < p.batch; first += kBatchBlock) {
    const Range samples{first, min(first + kBatchBlock, p.batch)}, slices = share(modes.i.live);
    const int64_t panels = ceil_div(samples.size(), W);
    const int thread = omp_get_thread_num();
    u.pack(p.u, samples), v.pack(p.v, samples), z.clear(thread);
#pragma omp barrier
    for (int64_t i = slices.begin; i < slices.end; ++i) {
      SlicePrefetcher<T> prefetch(p, modes, i + 1 < slices.end ? core + modes.i.offset[i + 1] : nullptr,
                                  panels * depths.pieces * ceil_div(modes.k.live, kTileRows));
      for (int64_t panel = 0; panel < panels; ++panel) {
        const T* weight = u.at(panel, i);
        T* out = z.at(panel, 0, thread);
        for (int64_t piece = 0; piece < depths.pieces; ++piece) {
          const Range js = depths[piece];
          const Operands<T> in{v.at(panel, js.begin), core + modes.i.offset[i],  modes.k.offset,
                               modes.k.live,          modes.j.offset + js.begin, js.size()};
          multiply(in, samples.size() - panel * W, prefetch,
                   [=](int64_t k, int lane, Vector<T> sum) REID_SPARSE_INLINE {
                     T* to = out + k * W + lane;
                     store(to, load(to) + sum * load(weight + lane));
                   });
        }
      }
    }
#pragma omp barrier
    z.unpack(p.z.data, samples, omp_get_num_threads());
#pragma omp barrier
  }
}

}  // namespace
}  // namespace reid_sparse::cpu
