// The first launch of every call. It copies the live entries of each operand side by side, in the dtype and the order
// that the tensor cores take, so that the main loop is only wide loads and multiplications. The copy is made anew at
// each call, so it cannot be stale.
//
// An operand is a stack of matrices, called slabs. A matrix has lines, and a depth along which it is summed. 16 lines
// are a band. 8 words of depth are a step, and a word holds two 16-bit numbers or one of 32 bits. Of one band and one
// step, lane 4 g + t of a warp holds a fragment: the words 2 t and 2 t + 1, of the lines g and g + 8.
#pragma once

#include "cuda/order.h"

namespace reid_sparse::cuda {

constexpr int kBandLines = 16;
constexpr int kStepWords = 8;
constexpr int kRowBands = 2;     // a warp multiplies a tile of so many bands of the left operand
constexpr int kColumnBands = 4;  // with so many of the right one

enum class Encoding { kFloat16, kBFloat16, kTf32, kFloat32 };

REID_SPARSE_HOST_DEVICE constexpr int step_depth(Encoding encoding) {
  return encoding == Encoding::kFloat16 || encoding == Encoding::kBFloat16 ? 2 * kStepWords : kStepWords;
}

// The order of a fragment's words. `kByLine` is also the order of a lane's sums.
enum class WordOrder {
  kByDepth,  // for a left operand: word[2 * depth + line]
  kByLine,   // for a right operand: word[2 * line + depth]
};

struct alignas(16) Fragment {
  uint32_t word[4];
};

// Fragments, as [slab][tile][step][band][lane]. A step or a tile with nothing live is neither written nor read.
struct Packed {
  REID_SPARSE_HOST_DEVICE int step_pitch() const { return bands * kLanes; }
  // Of band 0 and lane 0.
  REID_SPARSE_HOST_DEVICE Fragment* at(int slab, int tile, int step = 0) const {
    return data + ((int64_t{slab} * tiles + tile) * steps + step) * step_pitch();
  }

  Fragment* data;
  int tiles, steps, bands;
};

// One operand. A block packs a piece of it: some steps of one tile of one slab.
struct PackJob {
  static constexpr int kPieceSteps = 8;
  static constexpr int64_t kDeadOffset = -1;  // the offset of a slot that is not live

  // Where the piece's slices are in the tensor.
  struct SourceOffsets {
    int64_t slab[1];
    int64_t lines[kColumnBands * kBandLines];
    int64_t depths[kPieceSteps * 2 * kStepWords];
  };

  REID_SPARSE_HOST_DEVICE int pieces() const { return ceil_div(to.steps, kPieceSteps); }

  REID_SPARSE_DEVICE void run(int block, SourceOffsets& offsets) const {
    MixedRadix digits(block);
    const int piece = digits.next(pieces());
    const int tile = digits.next(to.tiles);
    const int slab = digits.rest();
    const int tile_lines = to.bands * kBandLines;
    const int piece_depth = kPieceSteps * step_depth(encoding);
    if (warp_index() == 0) find_offsets(slabs, slab, 1, offsets.slab);
    if (warp_index() == 1) find_offsets(lines, tile * tile_lines, tile_lines, offsets.lines);
    if (warp_index() == 2) find_offsets(depths, piece * piece_depth, piece_depth, offsets.depths);
    sync_block();  // the offsets are known
    if (offsets.slab[0] == kDeadOffset || offsets.lines[0] == kDeadOffset) return;
    Fragment* fragments = to.at(slab, tile, piece * kPieceSteps);
    from.with_elements([&](auto elements) {
      if (step_depth(encoding) == kStepWords) {
        pack_piece<1>(elements, offsets, fragments);
      } else {
        pack_piece<2>(elements, offsets, fragments);
      }
    });
  }

  Buffer from;
  Axis slabs, lines, depths;
  Encoding encoding;
  WordOrder word_order;
  Packed to;
  int blocks;

 private:
  // By one warp, from the mask: the tables are written by this same launch.
  static REID_SPARSE_DEVICE void find_offsets(const Axis& axis, int first_slot, int count, int64_t* offsets) {
    for (int n = lane_index(); n < count; n += kLanes) {
      const bool is_known = !axis.order.mask && first_slot + n < axis.order.size;
      offsets[n] = is_known ? (first_slot + n) * axis.stride : kDeadOffset;
    }
    if (!axis.order.mask) return;
    sync_warp();  // the offsets are cleared
    axis.order.scan([&](int slice, int slot, bool is_live) {
      if (is_live && slot >= first_slot && slot < first_slot + count) offsets[slot - first_slot] = slice * axis.stride;
    });
  }

  REID_SPARSE_DEVICE uint32_t encode(const float (&values)[1]) const {
    return encoding == Encoding::kTf32 ? TensorFloat32::round(values[0]) : bit_cast<uint32_t>(values[0]);
  }

  REID_SPARSE_DEVICE uint32_t encode(const float (&values)[2]) const {
    return encoding == Encoding::kFloat16 ? Float16::pair(values[0], values[1]) : BFloat16::pair(values[0], values[1]);
  }

  template <int PerWord, typename Source>
  REID_SPARSE_DEVICE void pack_piece(Source source, const SourceOffsets& offsets, Fragment* fragments) const {
    for (int n = warp_index(); n < kPieceSteps * to.bands; n += kWarps) {
      const int64_t* step_depths = offsets.depths + n / to.bands * kStepWords * PerWord;
      if (step_depths[0] == kDeadOffset) return;
      const int64_t* lane_depths = step_depths + lane_index() % 4 * 2 * PerWord;
      const int64_t* lane_lines = offsets.lines + n % to.bands * kBandLines + lane_index() / 4;
      float values[4][PerWord];
      REID_SPARSE_UNROLL
      for (int word = 0; word < 4; ++word) {
        const bool by_line = word_order == WordOrder::kByLine;
        const int64_t line = lane_lines[8 * (by_line ? word / 2 : word % 2)];
        REID_SPARSE_UNROLL
        for (int part = 0; part < PerWord; ++part) {
          const int64_t depth = lane_depths[PerWord * (by_line ? word % 2 : word / 2) + part];
          values[word][part] =
              line == kDeadOffset || depth == kDeadOffset ? 0 : source.read(offsets.slab[0] + line + depth);
        }
      }
      fragments[n * kLanes + lane_index()] = {encode(values[0]), encode(values[1]), encode(values[2]),
                                              encode(values[3])};
    }
  }
};

// Block 0 writes the tables, and the others pack.
struct PackKernel {
  using Shared = PackJob::SourceOffsets;
  static constexpr int kBlocksPerProcessor = 4;

  REID_SPARSE_DEVICE void run(Shared& shared) const {
    if (block_index() == 0) {
      if (warp_index() < order_count) orders[warp_index()].write_table();
      return;
    }
    int block = block_index() - 1;
    const PackJob* job = jobs;
    for (; block >= job->blocks; ++job) block -= job->blocks;
    job->run(block, shared);
  }

  SliceOrder orders[5];
  int order_count = 0;
  PackJob jobs[6];
  int job_count = 0;
};

}  // namespace reid_sparse::cuda
