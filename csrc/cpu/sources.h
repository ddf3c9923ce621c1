// Hands blocks of the two operands to the micro-kernel: where they are in their tensors, or as copies.
#pragma once

#include "cpu/gather.h"
#include "cpu/tile.h"

namespace reid_sparse::cpu {
namespace {

// Gives one thread the operand whose entries are broadcast: where it is, or as a copy.
template <typename Math>
class ScalarSource {
 public:
  using T = typename Math::Real;
  static constexpr int L = kLanes<T>;

  // If each depth is in a line of its own, far apart, those lines compete for a few sets of the cache.
  static bool reads_in_place(const Operand& operand) {
    const bool is_small = operand.depth.live() <= L || operand.matrix_entries() <= l2_entries<T>(32);
    return holds_words<Math>(operand.view) && (operand.runs_along_depth() || is_small);
  }

  ScalarSource(const Operand& operand, int64_t max_rows, int64_t max_depths, Arena& arena)
      : operand_(operand),
        in_place_(reads_in_place(operand)),
        rows_(operand.free, max_rows, arena),
        depths_(operand.depth, max_depths, arena),
        packer_(operand, max_rows, max_depths, arena) {
    if (in_place_) return;
    const bool along_depth = operand.runs_along_depth();
    const int64_t words = words_for<Math>(round_up(max_depths, L));
    pitch_ = row_pitch<T>(along_depth ? words : max_rows);
    packed_ = arena.take<T>(pitch_ * (along_depth ? max_rows : words));
    packed_rows_ = multiples_of(along_depth ? pitch_ : 1, max_rows, arena);
    packed_depths_ = multiples_of(along_depth ? 1 : pitch_, words, arena);
  }

  Scalars<T> scalars(const OperandBlock& block) {
    if (in_place_) {
      const T* matrix = static_cast<const T*>(operand_.view.data) + operand_.matrices.offset(block.matrix);
      return {matrix, rows_.of(block.free), depths_.of(block.depths)};
    }
    if (!(block == packed_block_)) pack(block);
    return {packed_, {packed_rows_, block.free.size()}, {packed_depths_, words_for<Math>(block.depths.size())}};
  }

  // For some rows of what `scalars` gave.
  Prefetcher prefetcher(const Scalars<T>& rows, int64_t steps) const {
    if (!in_place_ || !operand_.depth.is_contiguous() || !operand_.is_larger_than_l2<T>()) return {};
    return {rows.data + rows.depths[0], sizeof(T), rows.rows, rows.depths.count, steps};
  }

 private:
  void pack(const OperandBlock& block) {
    packed_block_ = block;
    if (operand_.runs_along_depth()) return packer_.pack_rows(block, packed_, pitch_);
    packer_.pack_words(block,
                       [to = packed_, pitch = pitch_](int64_t row, int64_t word) { return to + word * pitch + row; });
  }

  const Operand& operand_;
  bool in_place_;
  OffsetTable rows_, depths_;
  BlockPacker<Math> packer_;
  int64_t pitch_ = 0;
  T* packed_ = nullptr;
  const int64_t *packed_rows_ = nullptr, *packed_depths_ = nullptr;
  OperandBlock packed_block_ = {};
};

// The panels of a block. Whole ones may be read where they are in their tensor, and the rest are a copy.
template <typename T>
struct BlockPanels {
  PanelRow<T> in_place, packed;
};

// Gives one thread the operand whose free index fills the lanes.
template <typename Math>
class PanelSource {
 public:
  using T = typename Math::Real;
  using Input = Operand;
  static constexpr int W = kPanelWidth<T>;

  static bool can_read_in_place(const Operand& operand) {
    return holds_words<Math>(operand.view) && operand.free.is_contiguous() && operand.depth.is_evenly_spaced();
  }
  static bool is_worth_fetching(const Operand& operand) { return operand.is_larger_than_l2<T>(); }

  PanelSource(const Operand& operand, bool in_place, int64_t max_columns, int64_t max_depths, Arena& arena)
      : operand_(operand),
        in_place_(in_place),
        packer_(operand, max_columns, max_depths, arena),
        panel_size_(words_for<Math>(round_up(max_depths, kLanes<T>)) * W),
        packed_(arena.take<T>((in_place ? 1 : ceil_div(max_columns, W)) * panel_size_)) {}

  BlockPanels<T> panels(OperandBlock block) {
    const int64_t columns = block.free.size();
    const int64_t columns_in_place = !in_place_ ? 0 : columns % kLanes<T> == 0 ? columns : columns / W * W;
    const int64_t pitch = operand_.depth.fast.stride;
    const int64_t start = operand_.matrices.offset(block.matrix) + block.depths.begin * pitch + block.free.begin;
    const T* data = in_place_ ? static_cast<const T*>(operand_.view.data) + start : nullptr;
    block.free.begin += columns_in_place;
    if (block.free.size() > 0 && !(block == packed_block_)) pack(block);
    return {{data, columns_in_place, pitch, W}, {packed_, block.free.size(), W, panel_size_, columns_in_place}};
  }

  // For one part's share of a block that comes later.
  Prefetcher prefetcher(const OperandBlock& block, Team parts, int64_t steps) const {
    static constexpr int64_t kOneRow[] = {0};
    const Range span = operand_.dense_span(block);
    if (span.size() == 0 || block == packed_block_) return {};
    const Range share = parts.share(span.size());
    const int64_t bytes = element_bytes(operand_.view);
    const char* start = static_cast<const char*>(operand_.view.data) + (span.begin + share.begin) * bytes;
    return {start, bytes, {kOneRow, 1}, share.size(), steps};
  }

 private:
  void pack(const OperandBlock& block) {
    packed_block_ = block;
    packer_.pack_words(block, [to = packed_, size = panel_size_](uint64_t column, int64_t word) {
      return to + column / W * size + word * W + column % W;
    });
  }

  const Operand& operand_;
  bool in_place_;
  BlockPacker<Math> packer_;
  int64_t panel_size_;
  T* packed_;
  OperandBlock packed_block_ = {};
};

}  // namespace
}  // namespace reid_sparse::cpu
