// Which mode gets which role in a sweep. A short mode makes a poor depth and a poor row, and the mode that is
// contiguous in memory makes a poor outer one. The choice depends on sizes and strides alone, so results repeat.
#pragma once

#include "cpu/sweep.h"

namespace reid_sparse::cpu {
namespace {

// A rough count of a sweep's time, in multiply-adds of one vector. The costs are a least-squares fit to timings of
// every choice of roles on random problems.
template <typename Math>
double sweep_cost(const Product& p, const Modes& modes, Roles roles) {
  using T = typename Math::Real;
  constexpr double kMinRows = 3;                                // a lower tile waits for its own sums
  constexpr double kRowOutputCost = 2.25 * kPanelVectors;       // of a tile's vector
  constexpr double kOuterOutputCost = kPanelVectors;            // likewise
  constexpr double kLineCost = 10;                              // of copying a line, beside its chunks
  constexpr double kChunkCost = Math::kPerWord == 1 ? 19 : 12;  // of copying a chunk
  constexpr double kLoneEntryCost = 3;                          // of copying an entry by itself
  constexpr double kScatteredCost = 4;  // of fetching a cache line that does not follow the one before it
  constexpr double kFetchCost = 12;     // of any cache line of a core that is larger than the L2 cache
  constexpr double kBlockCost = 760;
  constexpr double kTransposingCost = 37;  // of a vector of an input or an output
  const Axis outer{modes[roles.outer], p.core.stride[roles.outer]};
  const Axis row{modes[roles.row], p.core.stride[roles.row]};
  const Axis depth{modes[roles.depth], p.core.stride[roles.depth]};
  const Axis& along = depth.runs_before(row) ? depth : row;
  const Axis& across = depth.runs_before(row) ? row : depth;

  const double vectors = ceil_div(min(p.batch, kMaxSamples), kLanes<T>);
  const double words = words_for<Math>(depth.mode.live);
  const double pieces = ceil_div(words, max_depth(row.mode));
  const double outputs = (roles.gives_row ? kRowOutputCost : 0) + (roles.gives_outer ? kOuterOutputCost : 0);
  const double multiplying = vectors * max(row.mode.live, kMinRows) * (words + outputs * pieces);

  const int64_t chunks = Chunks<T>::count_for(along.mode, along.stride);
  const double line = kLineCost + (chunks > 0 ? kChunkCost * chunks : kLoneEntryCost * along.mode.live);
  const double copying = reads_core_in_place<Math>(p.core, row, depth) ? 0 : line;
  const bool scattered = outer.mode.size > 1 && outer.runs_before(across);
  const double cache_lines =
      min(along.mode.live, ceil_div(along.mode.size * along.stride * sizeof(T), kCacheLineBytes));
  const double fetching = (scattered ? kScatteredCost : 0) + (modes.live_entries() > l2_entries<T>(1) ? kFetchCost : 0);
  const double reading = across.mode.live * (copying + fetching * cache_lines);

  const int results = roles.gives_outer && roles.gives_row ? 2 : 1;
  const double transposing =
      vectors * kTransposingCost * (depth.mode.live + results * (row.mode.live + outer.mode.live));
  return outer.mode.live * (multiplying + reading + pieces * kBlockCost) + transposing;
}

// The sweeps that give a problem's outputs.
struct SweepPlan {
  Roles roles[2];
  int count;
  double cost;
};

inline SweepPlan cheaper(const SweepPlan& a, const SweepPlan& b) { return a.cost <= b.cost ? a : b; }

template <typename Math>
SweepPlan one_sweep(const Product& p, const Modes& modes, Roles roles) {
  return {{roles}, 1, sweep_cost<Math>(p, modes, roles)};
}

template <typename Math>
SweepPlan sweep_for_output(const Product& p, const Modes& modes, int mode) {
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
SweepPlan sweeps_for_input_grads(const Product& p, const Modes& modes) {
  const SweepPlan together =
      cheaper(one_sweep<Math>(p, modes, {kI, kJ, kK, true, true}), one_sweep<Math>(p, modes, {kJ, kI, kK, true, true}));
  const SweepPlan du = sweep_for_output<Math>(p, modes, kI);
  const SweepPlan dv = sweep_for_output<Math>(p, modes, kJ);
  return cheaper(together, {{du.roles[0], dv.roles[0]}, 2, du.cost + dv.cost});
}

template <typename Math>
SweepPlan sweeps_for_outputs(const Product& p, const Modes& modes) {
  if (p.outputs[kI].data && p.outputs[kJ].data) return sweeps_for_input_grads<Math>(p, modes);
  for (int mode : {kI, kK, kJ}) {
    if (p.outputs[mode].data) return sweep_for_output<Math>(p, modes, mode);
  }
  return {};
}

}  // namespace
}  // namespace reid_sparse::cpu
