// An operand of a stack of matrix products, and its blocks.
#pragma once

#include "cpu/caches.h"
#include "cpu/indices.h"

namespace reid_sparse::cpu {
namespace {

// Some slots of an operand's free index and of its depth, in one matrix.
struct OperandBlock {
  bool operator==(const OperandBlock& other) const {
    return matrix == other.matrix && free == other.free && depths == other.depths;
  }

  int64_t matrix;
  Range free, depths;
};

// An operand as a matrix. Its free index gives the rows or the columns of the result, and its depth is summed over.
struct Operand {
  Operand(const NamedTensor& tensor, const JointIndex& matrices, const JointIndex& free, const JointIndex& depth)
      : view(tensor.view), matrices(matrices, tensor), free(free, tensor), depth(depth, tensor) {}

  // Whether memory is best read along the depth.
  bool runs_along_depth() const { return depth.step() < free.step(); }
  int64_t matrix_entries() const { return free.live() * depth.live(); }
  template <typename T>
  bool is_larger_than_l2() const {
    return matrices.live() * matrix_entries() > l2_entries<T>(1);
  }

  // The offsets from a block's first entry to its last. It is empty unless the block fills most of that.
  Range dense_span(const OperandBlock& block) const {
    const int64_t start = matrices.offset(block.matrix);
    const Range span{start + free.offset(block.free.begin) + depth.offset(block.depths.begin),
                     start + free.offset(block.free.end - 1) + depth.offset(block.depths.end - 1) + 1};
    return span.size() > 0 && span.size() <= 2 * block.free.size() * block.depths.size() ? span : Range{};
  }

  View view;
  Placement matrices, free, depth;
};

}  // namespace
}  // namespace reid_sparse::cpu
