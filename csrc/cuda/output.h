// A matrix of results. Sums that cross blocks go through partial results, not atomics, so they repeat bit for bit.
#pragma once

#include "cuda/order.h"

namespace reid_sparse::cuda {

struct Output {
  // Takes slots. With one part it goes straight to the tensor. With more, `Reductions` must follow.
  REID_SPARSE_DEVICE void write(int part, int row, int column, float value) const {
    if (parts == 1) {
      buffer.write(base + rows.offset(row) + columns.offset(column), value);
    } else {
      partials[part * entries() + int64_t{row} * columns.order.size + column] = value;
    }
  }

  // Sums the parts of one entry. A dead entry becomes 0, and its parts need not have been written.
  REID_SPARSE_DEVICE void reduce(int64_t entry) const {
    const int row = entry / columns.order.size;
    const int column = entry % columns.order.size;
    float sum = 0;
    if (row < rows.order.live() && column < columns.order.live()) {
      for (int part = 0; part < parts; ++part) sum += load(partials + part * entries() + entry);
    }
    buffer.write(base + rows.offset(row) + columns.offset(column), sum);
  }

  REID_SPARSE_HOST_DEVICE int64_t entries() const { return int64_t{rows.order.size} * columns.order.size; }

  Buffer buffer;
  Axis rows, columns;
  int parts = 1;
  float* partials = nullptr;  // [part][row][column]
  int64_t base = 0;           // the matrix's offset in the tensor
};

// Sums up the outputs that have several parts, a thread for each entry.
struct Reductions {
  struct Shared {};
  static constexpr int kBlocksPerProcessor = 4;

  REID_SPARSE_HOST_DEVICE int64_t blocks() const { return ceil_div(entries, kThreads); }

  REID_SPARSE_DEVICE void run() const {
    int64_t entry = int64_t{block_index()} * kThreads + thread_index();
    if (entry >= entries) return;
    const Output* output = outputs;
    for (; entry >= output->entries(); ++output) entry -= output->entries();
    output->reduce(entry);
  }
  REID_SPARSE_DEVICE void run(Shared&) const { run(); }

  Output outputs[2];
  int count = 0;
  int64_t entries = 0;  // of all outputs
};

}  // namespace reid_sparse::cuda
