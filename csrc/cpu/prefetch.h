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

// Leads the micro-kernel through some rows of a tensor, which it brings into the L2 cache. A burst of requests would
// stall the processor, so it makes one at each step of its sums, and then moves `address` on by `bytes_per_step`.
class Prefetcher {
 public:
  Prefetcher() = default;  // of nothing

  // Each row is `row_entries` long. They are spread over `steps` steps, and left out if those are far too few.
  Prefetcher(const void* base, int64_t element_bytes, Offsets rows, int64_t row_entries, int64_t steps)
      : base_(static_cast<const char*>(base)), element_bytes_(element_bytes), rows_(rows) {
    const bool rows_touch = rows[rows.count - 1] - rows[0] == (rows.count - 1) * row_entries;
    if (rows_touch) {
      row_entries *= rows.count;
      rows_.count = 1;
    }
    steps_per_row_ = steps / rows_.count;
    const int64_t row_bytes = row_entries * element_bytes + kCacheLineBytes / 2;  // a row need not start with a line
    if (2 * steps_per_row_ * kCacheLineBytes < row_bytes) rows_.count = 0;
    if (rows_.count > 0) bytes_per_step = min(kCacheLineBytes, ceil_div(row_bytes, steps_per_row_));
  }

  // Returns how many of the next `steps` steps to take before calling again.
  REID_SPARSE_INLINE int64_t take_steps(int64_t steps) {
    if (steps_left_ == 0) start_row();
    const int64_t taken = min(steps, steps_left_);
    steps_left_ -= taken;
    return taken;
  }

  bool is_idle() const { return rows_.count == 0; }
  int64_t rows_started() const { return rows_started_; }

  const char* address = &kIdleTarget;
  int64_t bytes_per_step = 0;

 private:
  static constexpr char kIdleTarget = 0;  // an address that is not mapped would cost a walk of the page tables

  REID_SPARSE_INLINE void start_row() {
    if (rows_started_ < rows_.count) {
      address = base_ + rows_[rows_started_++] * element_bytes_;
      steps_left_ = steps_per_row_;
      return;
    }
    address = &kIdleTarget;
    bytes_per_step = 0;
    steps_left_ = INT64_MAX;
  }

  const char* base_ = nullptr;
  int64_t element_bytes_ = 0;
  Offsets rows_ = {};
  int64_t rows_started_ = 0;
  int64_t steps_per_row_ = 0;
  int64_t steps_left_ = 0;  // in this row
};

}  // namespace
}  // namespace reid_sparse::cpu
