// The zeros of the outputs that no kernel writes.
#pragma once

#include <sys/mman.h>

#include "cpu/modes.h"

namespace reid_sparse::cpu {
namespace {

// Clears the elements [begin, end) of a contiguous tensor.
inline void clear(const View& tensor, int64_t begin, int64_t end) {
  const int64_t bytes = element_bytes(tensor);
  fill_zero(static_cast<char*>(tensor.data) + begin * bytes, (end - begin) * bytes);
}

// A large gradient may be fresh from the system, and faulting it in by 4 KiB pages is several times slower than writing
// it. This is a hint, so its failure is of no concern.
inline void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr int64_t kHugePageBytes = 2 << 20;
  const int64_t address = reinterpret_cast<intptr_t>(data);
  const int64_t begin = round_up(address, kHugePageBytes);
  const int64_t end = (address + bytes) / kHugePageBytes * kHugePageBytes;
  if (end > begin) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Clears the rows dcore[i, k, :] that hold no live entry. `modes` are in the order of dcore's memory.
inline void clear_dead_rows(const View& dcore, const Modes& modes, int max_threads) {
  const Mode& i_mode = modes[kI];
  const Mode& k_mode = modes[kK];
  const int64_t row_size = modes[kJ].size;
  const int64_t entries = i_mode.size * k_mode.size * row_size;
  const bool any_live = modes.live_entries() > 0;
  ask_for_huge_pages(dcore.data, entries * element_bytes(dcore));
  if (any_live && i_mode.live == i_mode.size && k_mode.live == k_mode.size) return;
  with_team(threads_for(4.0 * entries, max_threads), [&](Team team) {
    const Range thread_range = team.share(i_mode.size);
    for (int64_t i = thread_range.begin; i < thread_range.end; ++i) {
      const int64_t slice = i * k_mode.size * row_size;
      if (!any_live || !i_mode.is_live(i)) {
        clear(dcore, slice, slice + k_mode.size * row_size);
        continue;
      }
      int64_t first_dead = 0;
      for (int64_t slot = 0; slot <= k_mode.live; ++slot) {
        const int64_t next_live = slot < k_mode.live ? k_mode.slice[slot] : k_mode.size;
        if (first_dead < next_live) clear(dcore, slice + first_dead * row_size, slice + next_live * row_size);
        first_dead = next_live + 1;
      }
    }
  });
}

}  // namespace
}  // namespace reid_sparse::cpu
