// Compiled once for each instruction set, into the namespace REID_SPARSE_ISA.
#include <sys/mman.h>

#include "backend.h"
#include "cpu/contraction.h"
#include "cpu/core_grad.h"
#include "cpu/forward.h"
#include "cpu/forward_few.h"
#include "cpu/input_grads.h"
#include "cpu/update.h"

namespace reid_sparse::cpu {
namespace {

// A large gradient may be fresh from the system, and faulting it in by 4 KiB pages is several times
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
void fill_outputs_with_zero(const Product& p) {
  const auto clear = [](const View& out, int64_t count) {
    if (out.data) fill_zero(static_cast<T*>(out.data), count);
  };
  clear(p.z, p.batch * p.k.size), clear(p.du, p.batch * p.i.size), clear(p.dv, p.batch * p.j.size);
  clear(p.dcore, p.i.size * p.k.size * p.j.size);
}

template <typename T>
int64_t product(const Product& p, const Launch& launch) {
  Arena tables(launch.workspace);
  const Modes modes(p, max(p.batch, kFewSamples), launch, tables);
  if (p.batch == 0 || modes.i.live == 0 || modes.k.live == 0 || modes.j.live == 0) {
    if (launch.workspace) fill_outputs_with_zero<T>(p);
    return tables.bytes();
  }
  if (launch.workspace && p.dcore.data) ask_for_huge_pages(p.dcore.data, p.i.size * p.k.size * p.j.size * sizeof(T));

  int64_t bytes = tables.bytes();
  const auto compute = [&](auto kernel) {
    Arena arena = tables;  // one kernel's scratch is free for the next
    kernel(p, modes, arena);
    bytes = max(bytes, arena.bytes());
  };
  if (p.z.data) compute(has_few_samples<T>(p) ? forward_few<T> : forward<T>);
  if (p.du.data) compute(input_grads<T>);
  if (p.dcore.data) compute(core_grad<T>);
  return bytes;
}

int64_t any_product(const Product& p, const Launch& launch) {
  return p.core.dtype == DType::kFloat64 ? product<double>(p, launch) : product<float>(p, launch);
}

int64_t any_contraction(const Contraction& p, const Launch& launch) {
  return p.c.dtype == DType::kFloat64 ? contraction<double>(p, launch) : contraction<float>(p, launch);
}

}  // namespace

const Backend REID_SPARSE_ISA::kBackend{any_product, any_contraction, update};

}  // namespace reid_sparse::cpu
