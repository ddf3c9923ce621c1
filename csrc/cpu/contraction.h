// c = the product of a and b, summed over the indices that c lacks, as in einsum.
#pragma once

#include "cpu/matrix_products.h"

namespace reid_sparse::cpu {
namespace {

// A contraction as a stack of matrix products, in which b fills the lanes.
struct Arrangement {
  static Arrangement of(const NamedTensor& a, const NamedTensor& b, const NamedTensor& c) {
    const JointIndex matrices(c, [&](const Mode* mode) { return a.has(mode) && b.has(mode); });
    const JointIndex rows(c, [&](const Mode* mode) { return !b.has(mode); });
    const JointIndex columns(c, [&](const Mode* mode) { return !a.has(mode); });
    const JointIndex depth(rows.live > columns.live ? a : b, [&](const Mode* mode) { return !c.has(mode); });
    return {{a, matrices, rows, depth}, {b, matrices, columns, depth}, {c, matrices, rows, columns}};
  }

  // A rough count of the cycles that one matrix takes.
  template <typename Math>
  double cycles() const {
    constexpr int L = kLanes<typename Math::Real>;
    constexpr double kMinSums = 8;  // with fewer, a tile waits for its own sums
    const double vectors = ceil_div(c.columns.live(), L);
    const double rows = c.rows.live();
    const int64_t depth = a.depth.live();
    const double sums = rows * vectors < kMinSums ? kMinSums : rows * vectors;
    const double multiplying = sums * (words_for<Math>(depth) + 2) * (vectors == 1 ? 0.6 : 0.5);
    const double reading_a = ScalarSource<Math>::reads_in_place(a) ? 0 : 2 * rows * depth / L;
    const double reading_b = b.runs_along_depth() ? vectors * round_up(depth, L) * (3 + cycles_per_vector(b.depth))
                                                  : vectors * depth * cycles_per_vector(b.free);
    const double writing = c.is_transposed()
                               ? ceil_div(rows, L) * (3 * vectors * L + c.columns.live() * cycles_per_vector(c.rows))
                               : rows * vectors * cycles_per_vector(c.columns);
    return multiplying + reading_a + reading_b + writing;
  }

  Operand a, b;
  ResultMatrix c;

 private:
  // The cycles to load or store a vector of these slots.
  static double cycles_per_vector(const Placement& slots) {
    if (slots.is_contiguous()) return 1;
    return slots.step() > 4 ? 24 : 3 + 24.0 / (slots.slow.live > 1 ? slots.fast.live : 24);
  }
};

// Every index must have a live slice. See `ResultMatrix` for the zeros of c.
template <typename Math>
void contract(const NamedTensor& a, const NamedTensor& b, const NamedTensor& c, int max_threads, Arena& arena) {
  const Arrangement given = Arrangement::of(a, b, c);
  const Arrangement swapped = Arrangement::of(b, a, c);
  const Arrangement& best = swapped.cycles<Math>() < given.cycles<Math>() ? swapped : given;
  const MatrixProducts<Math, PanelSource<Math>> products(best.a, best.b, best.c, max_threads, arena);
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
  const NamedTensor a({p.a.data, p.a.dtype, {in_a[p.kM], in_a[p.kD0], in_a[p.kD1]}}, {&m, &d0, &d1});
  const NamedTensor b({p.b.data, p.b.dtype, {in_b[p.kN0], in_b[p.kN1], in_b[p.kD0], in_b[p.kD1]}},
                      {&n0, &n1, &d0, &d1});
  contract<Math>(a, b, NamedTensor(p.c, {&m, &n0, &n1}), launch.workers, arena);
  return arena.bytes();
}

}  // namespace
}  // namespace reid_sparse::cpu
