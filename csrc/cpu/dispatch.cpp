#include "cpu/dispatch.h"

namespace reid_sparse::cpu {

#define REID_SPARSE_DECLARE(isa)      \
  namespace isa {                     \
  int64_t run(const Problem&, void*); \
  }
REID_SPARSE_DECLARE(baseline)
REID_SPARSE_DECLARE(avx2)
REID_SPARSE_DECLARE(avx512)

const InstructionSet* instruction_sets() {
  static const InstructionSet sets[] = {
#if defined(__x86_64__)
      {"avx512", __builtin_cpu_supports("avx512f") != 0, avx512::run},
      {"avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), avx2::run},
#endif
      {"baseline", true, baseline::run},
      {nullptr, false, nullptr},
  };
  return sets;
}

}  // namespace reid_sparse::cpu
