// The host's side of one call: it lays out the workspace, collects what is to be packed and summed, and launches.
#pragma once

#include <stdexcept>

#include "cuda/output.h"
#include "cuda/pack.h"

namespace reid_sparse::cuda {
namespace {

// Sizes and grids are 32-bit in the kernels, with room for rounding up. Offsets are 64-bit.
inline int narrow(int64_t count) {
  if (count > int64_t{1} << 30) throw std::length_error("the cuda backend takes sizes and grids of at max_shares 2^30");
  return count;
}

inline Buffer buffer(const View& view) { return {view.data, view.dtype}; }

// A tensor as a stack of matrices. See pack.h.
struct Operand {
  const View& tensor;
  Axis lines, depths;
  Axis slabs = {};
};

class Call {
 public:
  explicit Call(const Launch& launch) : launch_(launch), arena_(launch) {}

  SliceOrder order(const Extent& extent) {
    SliceOrder order{narrow(extent.size), extent.live};
    if (!order.mask) return order;
    order.table = arena_.take<int>(1 + 2 * extent.size);
    packing_.orders[packing_.order_count++] = order;
    return order;
  }

  Packed pack_left(const Operand& operand, Encoding encoding) {
    return pack(operand, encoding, WordOrder::kByDepth, kRowBands);
  }

  Packed pack_right(const Operand& operand, Encoding encoding) {
    const int bands = min_int(kColumnBands, ceil_div(operand.lines.order.size, kBandLines));
    return pack(operand, encoding, WordOrder::kByLine, bands);
  }

  // In float32, with the lines as the rows of a warp's sums and the depths as their columns.
  Packed pack_like_sums(const Operand& operand) {
    return pack(operand, Encoding::kFloat32, WordOrder::kByLine, kRowBands);
  }

  Output output(const View& tensor, const Axis& rows, const Axis& columns, int parts) {
    Output output{buffer(tensor), rows, columns, parts};
    if (parts == 1) return output;
    output.partials = arena_.take<float>(parts * output.entries());
    reductions_.outputs[reductions_.count++] = output;
    reductions_.entries += output.entries();
    return output;
  }

  // Into how many shares to cut a sum, at most `max_shares`, for each multiprocessor to get a block.
  int shares(int64_t blocks, int max_shares) const {
    return blocks >= launch_.workers ? 1 : min_int(launch_.workers / blocks, max_shares);
  }

  const Reductions& reductions() const { return reductions_; }
  int64_t bytes() const { return arena_.bytes(); }

  // The whole workspace must have been laid out by now. If it does not fit, nothing is launched.
  void start_packing() const { start(packing_, packing_blocks_); }

  template <typename Kernel>
  void start(const Kernel& kernel, int64_t blocks) const {
    if (narrow(blocks) > 0 && arena_.fits()) launch_blocks(kernel, blocks, launch_);
  }

 private:
  Packed pack(const Operand& operand, Encoding encoding, WordOrder word_order, int bands) {
    const int tiles = ceil_div(operand.lines.order.size, bands * kBandLines);
    const int steps = ceil_div(operand.depths.order.size, step_depth(encoding));
    const int64_t all_tiles = int64_t{operand.slabs.order.size} * tiles;
    const Packed packed{arena_.take<Fragment>(all_tiles * steps * bands * kLanes), tiles, steps, bands};
    PackJob job{buffer(operand.tensor), operand.slabs, operand.lines, operand.depths, encoding, word_order, packed};
    job.blocks = narrow(all_tiles * job.pieces());
    packing_.jobs[packing_.job_count++] = job;
    packing_blocks_ += job.blocks;
    return packed;
  }

  const Launch& launch_;
  Arena arena_;
  PackKernel packing_;
  int64_t packing_blocks_ = 1;
  Reductions reductions_;
};

}  // namespace
}  // namespace reid_sparse::cuda
