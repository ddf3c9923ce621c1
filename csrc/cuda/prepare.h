// The small kernels around the products: ordering slices, packing the small operands, and adding up partial results.
// Each takes several jobs, to save launches.
#pragma once

#include "cuda/tile.h"

namespace reid_sparse::cuda {

// Fills the table of one Order a block.
struct OrderKernel {
  using Shared = int[kThreads / 32];
  static constexpr int kBlocksPerProcessor = 1;
  Order orders[5];

  REID_SPARSE_DEVICE void run(Shared& live_in_warp) const {
    const Order& order = orders[block_index()];
    const int warp = thread_index() / 32, lane = thread_index() % 32;
    int total = 0;
    for (int first = 0; first < order.size; first += kThreads) {
      const int slice = first + thread_index();
      const bool live = slice < order.size && order.mask[slice];
      const uint32_t votes = ballot(live);
      if (lane == 0) live_in_warp[warp] = count_bits(votes);
      sync_block();
      int before = total + count_bits(votes & ((1u << lane) - 1));
      for (int w = 0; w < kThreads / 32; ++w) {
        before += w < warp ? live_in_warp[w] : 0;
        total += live_in_warp[w];
      }
      if (slice < order.size) order.table[1 + (live ? before : order.size - 1 - (slice - before))] = slice;
      sync_block();
    }
    if (thread_index() == 0) order.table[0] = total;
  }
};

// Copies a matrix's live entries to [column / width][row][column % width], with zeros after them.
// A width of kDepth gives a `Packed` operand, and a width of 1 the transpose.
struct PackJob {
  Matrix from;
  Buffer to;
  int64_t rows, columns;  // padded
  int width;
  bool in_place;  // keep dead columns where they are, as zeros

  REID_SPARSE_BOTH int64_t blocks() const { return ceil_div(rows * columns, kThreads); }

  REID_SPARSE_DEVICE void run(int64_t block) const {
    const int64_t n = block * kThreads + thread_index();
    if (n >= rows * columns) return;
    const int row = n / width % rows, column = n / width / rows * width + n % width;
    const Axis& across = from.columns;
    const bool live = row < from.rows.live() && (in_place ? across.inner.is_live(column) : column < across.live());
    if (!live) return to.write(n, 0);
    to.write(
        n, from.buffer.read(from.rows.offset(row) + (in_place ? column * across.inner_stride : across.offset(column))));
  }
};

// Writes the sum of the partial results to a matrix's live entries. A block takes 32 rows of one column, and each
// of its warps a share of the parts.
struct ReduceJob {
  Partials from;
  Matrix to;
  bool clear_dead;  // also write 0 to the dead columns; they must be of one index

  REID_SPARSE_BOTH int64_t blocks() const { return ceil_div(to.rows.size(), 32) * to.columns.size(); }

  REID_SPARSE_DEVICE void run(int64_t block, float (&by_warp)[kThreads / 32][32]) const {
    const int warp = thread_index() / 32, lane = thread_index() % 32;
    const int column = int(block) % to.columns.size(), row = int(block) / to.columns.size() * 32 + lane;
    const bool real = row < to.rows.live(), live = column < to.columns.live();
    float sum = 0;
    if (real && live) {
      for (int part = warp; part < from.parts; part += kThreads / 32) sum += from.at(part, column, row);
    }
    by_warp[warp][lane] = sum;
    sync_block();
    if (warp > 0 || !real || !(live || clear_dead)) return;
    for (int w = 1; w < kThreads / 32; ++w) sum += by_warp[w][lane];
    to.buffer.write(to.rows.offset(row) + to.columns.offset(column), sum);
  }
};

template <typename Job, int Most>
struct Jobs {
  static constexpr int kBlocksPerProcessor = 4;
  Job jobs[Most];
  int64_t ends[Most] = {};  // of each job's blocks
  int count = 0;

  int64_t blocks() const { return count ? ends[count - 1] : 0; }
  void add(const Job& job) {
    jobs[count] = job, ends[count] = blocks() + job.blocks();
    ++count;
  }

  template <typename... Arguments>
  REID_SPARSE_DEVICE void run_job(Arguments&... arguments) const {
    int n = 0;
    while (block_index() >= ends[n]) ++n;
    jobs[n].run(block_index() - (n ? ends[n - 1] : 0), arguments...);
  }
};

struct PackKernel : Jobs<PackJob, 5> {
  using Shared = char;
  REID_SPARSE_DEVICE void run(Shared&) const { run_job(); }
};

struct ReduceKernel : Jobs<ReduceJob, 2> {
  using Shared = float[kThreads / 32][32];
  REID_SPARSE_DEVICE void run(Shared& shared) const { run_job(shared); }
};

// A small operand, transposed and in float32: [column][row], rows padded with zeros to a multiple of kWarpRows.
struct Transposed {
  const float* data;
  int64_t rows;
  REID_SPARSE_DEVICE const float* operator[](int column) const { return data + column * rows; }
};

}  // namespace reid_sparse::cuda
