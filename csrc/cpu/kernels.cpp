// Compiled once for each instruction set, into the namespace REID_SPARSE_ISA.
#include <sys/mman.h>

#include "cpu/core_grad.h"
#include "cpu/forward.h"
#include "cpu/input_grads.h"

namespace reid_sparse::cpu {
namespace {

// Multiply-adds below which one more thread costs more to wake than it saves.
constexpr int64_t kWorkPerThread = 1 << 16;

// A large gradient is fresh from the system at every call, and faulting it in by 4 KiB pages is several times
// slower than writing it. This is a hint, so its failure is of no concern.
void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t address = reinterpret_cast<intptr_t>(data);
  const int64_t begin = round_up(address, kHugePage), end = (address + bytes) / kHugePage * kHugePage;
  if (end > begin) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

template <typename T>
void fill_outputs_with_zero(const Problem& p) {
  if (p.z) fill_zero(static_cast<T*>(p.z), p.batch * p.rank[1]);
  if (p.du) fill_zero(static_cast<T*>(p.du), p.batch * p.rank[0]);
  if (p.dv) fill_zero(static_cast<T*>(p.dv), p.batch * p.rank[2]);
  if (p.dcore) fill_zero(static_cast<T*>(p.dcore), p.rank[0] * p.rank[1] * p.rank[2]);
}

template <typename T>
int64_t run_typed(Problem p, void* workspace) {
  Arena tables(workspace);
  const Modes modes(p, tables);
  const int64_t volume = modes.i.live * modes.k.live * modes.j.live;
  if (p.batch == 0 || volume == 0) {
    if (workspace) fill_outputs_with_zero<T>(p);
    return tables.bytes();
  }
  const int64_t work = volume * min(p.batch, kWorkPerThread);
  p.threads = max(1, min(min(p.threads, modes.i.live), work / kWorkPerThread));
  if (workspace && p.dcore) ask_for_huge_pages(p.dcore, p.rank[0] * p.rank[1] * p.rank[2] * sizeof(T));

  int64_t bytes = tables.bytes();
  const auto compute = [&](auto product) {
    Arena arena = tables;  // one product's scratch is free for the next
    product(p, modes, arena);
    bytes = max(bytes, arena.bytes());
  };
  if (p.z) compute(forward<T>);
  if (p.du) compute(input_grads<T>);
  if (p.dcore) compute(core_grad<T>);
  return bytes;
}

}  // namespace

namespace REID_SPARSE_ISA {

int64_t run(const Problem& p, void* workspace) {
  return p.is_double ? run_typed<double>(p, workspace) : run_typed<float>(p, workspace);
}

}  // namespace REID_SPARSE_ISA
}  // namespace reid_sparse::cpu
