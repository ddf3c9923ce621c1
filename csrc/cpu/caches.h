// The sizes of one core's caches, from which the kernels take the sizes of their blocks.
#pragma once

#include <unistd.h>

#include "cpu/simd.h"

namespace reid_sparse::cpu {
namespace {

// What the processor reports, within the range that the blocks are made for. One that reports nothing gets the least.
inline int64_t l2_bytes() {
#if defined(_SC_LEVEL2_CACHE_SIZE)
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  const int64_t reported = 0;
#endif
  return min(max(reported, 512 << 10), 2 << 20);
}

// How many entries fill one `parts`-th of the L2 cache.
template <typename T>
int64_t l2_entries(int parts) {
  return l2_bytes() / sizeof(T) / parts;
}

}  // namespace
}  // namespace reid_sparse::cpu
