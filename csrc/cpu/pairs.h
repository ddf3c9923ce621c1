// The product of all pairs of rows in a group, and its gradients. Each is a few contractions.
#pragma once

#include "cpu/contraction.h"
#include "cpu/zeros.h"

namespace reid_sparse::cpu {
namespace {

template <typename Math>
class PairsCall {
 public:
  PairsCall(const Pairs& problem, int threads, Arena& arena)
      : problem_(problem),
        threads_(threads),
        g_({problem.groups}, arena),
        p_({problem.u_rows}, arena),
        q_({problem.v_rows}, arena),
        modes_(problem.modes, arena) {}

  // Runs the contractions, as far as they fit. Returns the bytes of the one that takes most.
  int64_t run(Arena free_space) const {
    const View* tensors = problem_.tensors;
    const NamedTensor u = like_u(tensors[Pairs::kU]);
    const NamedTensor core = like_core(tensors[Pairs::kCore]);
    const NamedTensor v = like_v(tensors[Pairs::kV]);
    const NamedTensor half = like_half(tensors[Pairs::kHalf].data);
    const NamedTensor z(tensors[Pairs::kZ], {&g_, &p_, &q_, &modes_[kK]});
    const bool needs_dhalf = tensors[Pairs::kDU].data || tensors[Pairs::kDCore].data;
    const NamedTensor dhalf = like_half(free_space.take<char>(needs_dhalf ? half_bytes() : 0));

    int64_t bytes = free_space.bytes();
    const auto product = [&](const NamedTensor& a, const NamedTensor& b, const NamedTensor& c) {
      if (!c.view.data) return;
      Arena arena = free_space;  // one contraction's scratch is free for the next
      contract<Math>(a, b, c, threads_, arena);
      bytes = max(bytes, arena.bytes());
    };
    if (!problem_.is_backward) {
      product(u, core, half);
      product(half, v, z);
      return bytes;
    }
    product(z, half, like_v(tensors[Pairs::kDV]));
    if (needs_dhalf) product(z, v, dhalf);
    product(dhalf, core, like_u(tensors[Pairs::kDU]));
    product(u, dhalf, like_core(tensors[Pairs::kDCore]));
    return bytes;
  }

  bool any_live() const { return modes_.live_entries() > 0; }

  void clear_other_results() const {
    const auto clear_whole = [&](int which, int64_t entries) {
      if (problem_.tensors[which].data) clear(problem_.tensors[which], 0, entries);
    };
    if (!problem_.is_backward) clear_whole(Pairs::kZ, g_.size * p_.size * q_.size * modes_[kK].size);
    clear_whole(Pairs::kDU, g_.size * p_.size * modes_[kI].size);
    clear_whole(Pairs::kDV, g_.size * q_.size * modes_[kJ].size);
  }

  void clear_dead_rows_of_dcore() const {
    const View& dcore = problem_.tensors[Pairs::kDCore];
    if (dcore.data) clear_dead_rows(dcore, Modes(modes_, problem_.dcore_order), threads_);
  }

  int64_t half_bytes() const {
    return g_.size * p_.size * modes_[kK].live * modes_[kJ].live * element_bytes(problem_.tensors[Pairs::kHalf]);
  }

 private:
  NamedTensor like_u(const View& tensor) const { return {tensor, {&g_, &p_, &modes_[kI]}}; }
  NamedTensor like_v(const View& tensor) const { return {tensor, {&g_, &q_, &modes_[kJ]}}; }
  NamedTensor like_core(const View& tensor) const { return {tensor, {&modes_[kI], &modes_[kK], &modes_[kJ]}}; }

  // It has k and j in the order of the core's memory, so that the core is read in runs.
  NamedTensor like_half(void* data) const {
    const View memory{data, problem_.tensors[Pairs::kHalf].dtype};
    const int* order = problem_.dcore_order;
    const Mode* outer = &modes_[order[0] == kI ? order[1] : order[0]];
    const Mode* inner = &modes_[order[2] == kI ? order[1] : order[2]];
    return NamedTensor::compact(memory, {&g_, &p_, outer, inner});
  }

  const Pairs& problem_;
  int threads_;
  Mode g_, p_, q_;
  Modes modes_;
};

template <typename Math>
int64_t pairs(const Pairs& problem, const Launch& launch) {
  Arena arena(launch);
  const PairsCall<Math> call(problem, launch.workers, arena);
  if (!arena.fits()) return arena.bytes();
  const int64_t bytes = call.any_live() ? call.run(arena.for_counting()) : arena.bytes();
  if (bytes > launch.workspace_bytes) return bytes;

  call.clear_dead_rows_of_dcore();
  if (!call.any_live()) {
    call.clear_other_results();
    return bytes;
  }
  ask_for_huge_pages(problem.is_backward ? launch.workspace : problem.tensors[Pairs::kHalf].data, call.half_bytes());
  return call.run(arena);
}

}  // namespace
}  // namespace reid_sparse::cpu
