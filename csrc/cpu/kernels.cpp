// Compiled once for each instruction set, into the namespace REID_SPARSE_ISA.
#include "backend.h"
#include "cpu/contraction.h"
#include "cpu/core_grad.h"
#include "cpu/pairs.h"
#include "cpu/roles.h"
#include "cpu/small_batch.h"
#include "cpu/update.h"
#include "cpu/zeros.h"

namespace reid_sparse::cpu {
namespace {

// The core's gradient is the same product in any order of the modes. This is the problem in the order of its memory.
struct CoreGradProblem {
  CoreGradProblem(const Product& given, const Modes& given_modes) : p(given), modes(given_modes, given.dcore_order) {
    int64_t entries = 1;
    for (int mode = kJ; mode >= kI; --mode) {
      p.modes[mode] = given.modes[given.dcore_order[mode]];
      p.inputs[mode] = given.inputs[given.dcore_order[mode]];
      p.dcore.stride[mode] = entries;
      entries *= p.modes[mode].size;
    }
  }

  Product p;
  Modes modes;
};

// Runs the kernels that a problem needs, as far as they fit. Returns the bytes of the one that takes most.
template <typename Math>
int64_t run_kernels(const Product& p, const Modes& modes, int max_threads, const Arena& free_space) {
  using T = typename Math::Real;
  const double moved = modes[kI].size + modes[kK].size + modes[kJ].size;  // each takes as long as 32 multiply-adds
  const int threads = threads_for((modes.live_entries() + 32 * moved) * max(p.batch, kMaxSmallBatch), max_threads);
  int64_t bytes = free_space.bytes();
  const auto run = [&](const auto& kernel) {
    Arena arena = free_space;  // one kernel's scratch is free for the next
    kernel(arena);
    bytes = max(bytes, arena.bytes());
  };
  const auto run_sweeps = [&](const SweepPlan& sweeps) {
    for (int n = 0; n < sweeps.count; ++n) {
      run([&](Arena& arena) { sweep<Math>(p, modes, sweeps.roles[n], threads, arena); });
    }
  };
  const SmallBatchRoles small_batch = small_batch_roles<T>(p);
  if (!small_batch.is_suitable) {
    run_sweeps(sweeps_for_outputs<Math>(p, modes));
  } else if (p.outputs[small_batch.inner].data) {
    run([&](Arena& arena) { small_batch_by_row_sums<T>(p, modes, small_batch, threads, arena); });
  } else if (p.outputs[small_batch.outer].data || p.outputs[small_batch.middle].data) {
    run([&](Arena& arena) { small_batch_by_dot_products<T>(p, modes, small_batch, threads, arena); });
  }
  if (!p.dcore.data) return bytes;
  const CoreGradProblem gradient(p, modes);
  run([&](Arena& arena) { core_grad<Math>(gradient.p, gradient.modes, max_threads, arena); });
  return bytes;
}

template <typename Math>
int64_t product(const Product& p, const Launch& launch) {
  Arena arena(launch);
  const Modes modes(p.modes, arena);
  if (!arena.fits()) return arena.bytes();
  const bool any_live = modes.live_entries() > 0;
  const int64_t bytes = any_live ? run_kernels<Math>(p, modes, launch.workers, arena.for_counting()) : arena.bytes();
  if (bytes > launch.workspace_bytes) return bytes;

  if (p.dcore.data) clear_dead_rows(p.dcore, Modes(modes, p.dcore_order), launch.workers);
  if (any_live) return run_kernels<Math>(p, modes, launch.workers, arena);
  for (int mode = 0; mode < 3; ++mode) {
    if (p.outputs[mode].data) clear(p.outputs[mode], 0, p.batch * modes[mode].size);
  }
  return bytes;
}

#if defined(__AVX512BF16__)
// This build holds only what differs from avx512, which halves its time to compile.
int64_t any_product(const Product& p, const Launch& launch) {
  if (p.inputs[kI].dtype == DType::kBFloat16) return product<BFloat16Math>(p, launch);
  return avx512::kBackend.product(p, launch);
}

int64_t any_contraction(const Contraction& p, const Launch& launch) { return avx512::kBackend.contraction(p, launch); }

int64_t any_pairs(const Pairs& p, const Launch& launch) {
  if (p.tensors[Pairs::kU].dtype == DType::kBFloat16) return pairs<BFloat16Math>(p, launch);
  return avx512::kBackend.pairs(p, launch);
}
#else
int64_t any_product(const Product& p, const Launch& launch) {
  return p.core.dtype == DType::kFloat64 ? product<PlainMath<double> >(p, launch)
                                         : product<PlainMath<float> >(p, launch);
}

int64_t any_contraction(const Contraction& p, const Launch& launch) {
  return p.c.dtype == DType::kFloat64 ? contraction<PlainMath<double> >(p, launch)
                                      : contraction<PlainMath<float> >(p, launch);
}

int64_t any_pairs(const Pairs& p, const Launch& launch) {
  const bool is_double = p.tensors[Pairs::kU].dtype == DType::kFloat64;
  return is_double ? pairs<PlainMath<double> >(p, launch) : pairs<PlainMath<float> >(p, launch);
}
#endif

}  // namespace

const Backend REID_SPARSE_ISA::kBackend{any_product, any_contraction, any_pairs, update};

}  // namespace reid_sparse::cpu
