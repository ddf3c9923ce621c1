// dcore[i,k,j] = sum_b (u[b,i] dz[b,k]) v[b,j]. A warp takes one k, 32 slots of i and 64 of j, and writes whole rows of
// dcore with their zeros. The launch's first blocks finish du and dv, which saves a launch.
#pragma once

#include "cuda/output.h"
#include "cuda/tile.h"

namespace reid_sparse::cuda {

// Also reads one line of a third operand, and multiplies each line of the left one by it.
template <typename Math>
class ScalingReader {
 public:
  REID_SPARSE_DEVICE ScalingReader(StepReader operands, const Packed& scales, int line)
      : operands_(operands), scale_pitch_(2 * scales.step_pitch()) {
    MixedRadix place(line);
    const int holder = place.next(8) * 4 + lane_index() % 4;
    const int half = place.next(2);
    const int band = place.next(scales.bands);
    scale_ = reinterpret_cast<const WordPair*>(scales.at(0, place.rest()) + band * kLanes + holder) + half;
  }

  REID_SPARSE_DEVICE void read(Step& step, int first_group, int end_group) {
    operands_.read(step, first_group, end_group);
    step.scale = load(scale_);
    scale_ += scale_pitch_;
  }

  REID_SPARSE_DEVICE void finish(Step& step) const {
    REID_SPARSE_UNROLL
    for (Fragment& band : step.left.band) {
      REID_SPARSE_UNROLL
      for (int word = 0; word < 4; ++word) band.word[word] = Math::scale(band.word[word], step.scale.word[word / 2]);
    }
  }

 private:
  StepReader operands_;
  const WordPair* scale_;
  int scale_pitch_;
};

template <typename Math>
struct CoreGradKernel {
  using Shared = StagedBands;
  static constexpr int kBlocksPerProcessor = 1;

  int64_t blocks() const { return reductions.blocks() + int64_t{ceil_div(k.size, kWarps)} * v.tiles * u.tiles; }

  REID_SPARSE_DEVICE void run(Shared& shared) const {
    if (block_index() < reductions.blocks()) return reductions.run();
    MixedRadix block(block_index() - int(reductions.blocks()));
    const int k_slot = block.next(ceil_div(k.size, kWarps)) * kWarps + warp_index();
    const int column_tile = block.next(v.tiles);
    const int row_tile = block.rest();
    const int groups = live_groups(j.live(), column_tile);
    if (k_slot >= k.size || (groups == 0 && column_tile > 0)) return;
    const int live_rows = k_slot < k.live() ? i.live() : 0;
    Sums sums;
    if (row_tile * kTileRows < live_rows) {
      const StepReader operands(u.at(0, row_tile), v.at(0, column_tile), v.step_pitch());
      multiply<Math>(sums, ScalingReader<Math>(operands, dz, k_slot), batch, groups);
    }
    StagedBand& staged = shared.by_warp[warp_index()];
    REID_SPARSE_UNROLL
    for (int band = 0; band < kRowBands; ++band) {
      staged.put(sums.value[band]);
      sync_warp();  // the band is staged
      write_rows(staged, row_tile * kTileRows + band * kBandLines, live_rows, k_slot, column_tile);
      sync_warp();  // the stage is free again
    }
  }

  Reductions reductions;
  int batch;
  SliceOrder i, k, j;
  Packed u;   // left; its lines are i, and its depth is the samples
  Packed v;   // right; its lines are j
  Packed dz;  // in the order of a right operand; its lines are k
  Buffer dcore;

 private:
  // A tile of j owns the slices from its first live one up to the next tile's, the dead ones between them too.
  REID_SPARSE_DEVICE void write_rows(const StagedBand& staged, int first_row, int live_rows, int k_slot,
                                     int column_tile) const {
    const int first_slot = column_tile * kTileColumns;
    const int live_columns = j.live();
    const int begin = column_tile == 0 ? 0 : j.slice_at(first_slot);
    const int end = first_slot + kTileColumns < live_columns ? j.slice_at(first_slot + kTileColumns) : j.size;
    const int rows = min_int(kBandLines, i.size - first_row);
    const int64_t slice_entries = int64_t{k.size} * j.size;
    const int64_t in_slice = int64_t{k.slice_at(k_slot)} * j.size;
    dcore.with_elements([&](auto elements) {
      for (int column = begin + lane_index(); column < end; column += kLanes) {
        const int slot = j.slot_of(column);
        for (int row = 0; row < rows; ++row) {
          const bool is_live = slot < live_columns && first_row + row < live_rows;
          const float value = is_live ? staged.value[row][slot - first_slot] : 0;
          elements.write(i.slice_at(first_row + row) * slice_entries + in_slice + column, value);
        }
      }
    });
  }
};

}  // namespace reid_sparse::cuda
