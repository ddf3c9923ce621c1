// The hardware cannot foresee the jumps over dead slices, so memory is asked for while earlier work is multiplied.
#pragma once

#include "cpu/simd.h"

namespace reid_sparse::cpu {
namespace {

// The offsets of some slots in a tensor, in elements.
struct Offsets {
  int64_t operator[](int64_t n) const { return data[n]; }

  const int64_t* data;
  int64_t count;
};

// Brings a block of a tensor into the L2 cache, a line at each call. A burst of requests would stall the processor, so
// the micro-kernel makes one call every `steps_a_line` steps of its sums.
class Prefetcher {
 public:
  Prefetcher() = default;  // of nothing

  // The block has a line at each sum of an offset in `rows` and one in `lines`. The calls span `steps` steps.
  Prefetcher(const void* base, int64_t element_bytes, Offsets rows, Offsets lines, int64_t steps)
      : steps_a_line(max(1, steps / (rows.count * lines.count))),
        base_(static_cast<const char*>(base)),
        element_bytes_(element_bytes),
        rows_(rows),
        lines_(lines) {}

  REID_SPARSE_INLINE void operator()() {
    if (rows_done == rows_.count) return;
    __builtin_prefetch(base_ + (rows_[rows_done] + lines_[next_line_]) * element_bytes_, 0, 2);
    if (++next_line_ < lines_.count) return;
    next_line_ = 0;
    ++rows_done;
  }

  int64_t steps_a_line = INT32_MAX;
  int64_t rows_done = 0;

 private:
  const char* base_ = nullptr;
  int64_t element_bytes_ = 0;
  Offsets rows_ = {};
  Offsets lines_ = {};
  int64_t next_line_ = 0;
};

}  // namespace
}  // namespace reid_sparse::cpu
