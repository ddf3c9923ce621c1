// Which mode gets which role in a sweep. A short mode makes a poor depth and a poor row, and the mode that is
// contiguous in memory makes a poor outer one. The choice depends on sizes and strides alone, so results repeat.
#pragma once

#include "cpu/sweep.h"

namespace reid_sparse::cpu {
namespace {

// A rough count of a sweep's time, in multiply-adds of one vector.
template <typename Math>
double sweep_cost(const Product& p, const Modes& modes, Roles roles) {
  using T = typename Math::Real;
  constexpr double kFewestRows = 3;                           // a lower tile waits for its own sums
  constexpr double kOutputCost = kPanelVectors == 4 ? 8 : 2;  // of a tile's vector, for each output
  constexpr double kChunkCost = 6;                            // of packing a chunk
  constexpr double kLoneEntryCost = 4;                        // of packing an entry by itself
  constexpr double kScatteredCost = 12;  // of fetching a line that does not follow the one before it
  constexpr double kBlockCost = 400;
  const Axis outer{modes[roles.outer], p.core.stride[roles.outer]};
  const Axis row{modes[roles.row], p.core.stride[roles.row]};
  const Axis depth{modes[roles.depth], p.core.stride[roles.depth]};
  const Axis& along = depth.runs_before(row) ? depth : row;
  const Axis& across = depth.runs_before(row) ? row : depth;

  const double vectors = ceil_div(min(p.batch, kMostSamples), kLanes<T>);
  const double words = words_for<Math>(depth.mode.live);
  const double outputs = (roles.gives_outer + roles.gives_row) * ceil_div(words, kMostDepth);
  const double multiplying = vectors * max(row.mode.live, kFewestRows) * (words + kOutputCost * outputs);

  const int64_t chunks = Chunks<T>::count_for(along.mode, along.stride);
  const double line = chunks > 0 ? kChunkCost * chunks : kLoneEntryCost * along.mode.live;
  const bool scattered = outer.mode.size > 1 && outer.runs_before(across);
  const double cache_lines = min(along.mode.live, ceil_div(along.mode.size * along.stride * sizeof(T), kCacheLine));
  const double copying = reads_core_in_place<Math>(p.core, row, depth) ? 0 : kChunkCost + line;
  const double packing = across.mode.live * (copying + (scattered ? kScatteredCost * cache_lines : 0));
  return outer.mode.live * (multiplying + packing + kBlockCost);
}

// The sweeps that give a problem's outputs.
struct Sweeps {
  Roles roles[2];
  int count;
  double cost;
};

inline Sweeps cheaper(const Sweeps& a, const Sweeps& b) { return a.cost <= b.cost ? a : b; }

template <typename Math>
Sweeps one_sweep(const Product& p, const Modes& modes, Roles roles) {
  return {{roles}, 1, sweep_cost<Math>(p, modes, roles)};
}

template <typename Math>
Sweeps sweep_for_output(const Product& p, const Modes& modes, int mode) {
  const auto with_depth = [&](int depth, int other) {
    return cheaper(one_sweep<Math>(p, modes, {other, mode, depth, false, true}),
                   one_sweep<Math>(p, modes, {mode, other, depth, true, false}));
  };
  const int first = (mode + 1) % 3;
  const int second = (mode + 2) % 3;
  return cheaper(with_depth(first, second), with_depth(second, first));
}

// One sweep with k as its depth gives both du and dv. Where k is very short, a sweep for each is quicker.
template <typename Math>
Sweeps sweeps_for_input_grads(const Product& p, const Modes& modes) {
  const Sweeps together =
      cheaper(one_sweep<Math>(p, modes, {kI, kJ, kK, true, true}), one_sweep<Math>(p, modes, {kJ, kI, kK, true, true}));
  const Sweeps du = sweep_for_output<Math>(p, modes, kI);
  const Sweeps dv = sweep_for_output<Math>(p, modes, kJ);
  return cheaper(together, {{du.roles[0], dv.roles[0]}, 2, du.cost + dv.cost});
}

}  // namespace
}  // namespace reid_sparse::cpu
