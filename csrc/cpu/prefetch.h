// The hardware cannot foresee the jumps over dead slices, so memory is asked for while earlier work is multiplied.
#pragma once

#include "cpu/modes.h"

namespace reid_sparse::cpu {
namespace {

// Some live slices of one mode of a tensor.
struct Steps {
  const int64_t* slice;
  int64_t count;
  int64_t bytes;  // from one slice to the next
};

inline Steps steps_over(const Mode& mode, Range slots, int64_t bytes) {
  return {mode.slice + slots.begin, slots.size(), bytes};
}

// Brings rows of a tensor into the L2 cache, a few a call.
class Prefetcher {
 public:
  Prefetcher() = default;  // of nothing

  // A row of `row_bytes` for each pair of an outer and an inner step, spread over `calls` calls.
  Prefetcher(const void* base, Steps outer, Steps inner, int64_t row_bytes, int64_t calls)
      : base_(static_cast<const char*>(base)),
        outer_(outer),
        inner_(inner),
        row_bytes_(row_bytes),
        rows_(outer.count * inner.count),
        calls_(calls) {}

  REID_SPARSE_INLINE void operator()() {
    for (credit_ += rows_; credit_ > 0 && outer_.count > 0; credit_ -= calls_) {
      const char* row = base_ + *outer_.slice * outer_.bytes + inner_.slice[next_] * inner_.bytes;
      for (int64_t byte = 0; byte < row_bytes_; byte += kCacheLine) __builtin_prefetch(row + byte, 0, 2);
      if (++next_ < inner_.count) continue;
      next_ = 0;
      ++outer_.slice;
      --outer_.count;
    }
  }

 private:
  const char* base_ = nullptr;
  Steps outer_ = {};
  Steps inner_ = {};
  int64_t row_bytes_ = 0;
  int64_t rows_ = 0;
  int64_t calls_ = 1;
  int64_t credit_ = 0;  // a call earns `rows_` of credit, and a row costs `calls_`
  int64_t next_ = 0;
};

}  // namespace
}  // namespace reid_sparse::cpu
