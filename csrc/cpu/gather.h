// Hands blocks of a contraction's operands to the micro-kernel, whatever their strides and dead slices.
#pragma once

#include "cpu/caches.h"
#include "cpu/indices.h"
#include "cpu/tile.h"

namespace reid_sparse::cpu {
namespace {

// Reads a vector of entries from given offsets. Those that lie close together come from a few loads, which are called
// windows.
template <typename T>
class Gather {
 public:
  static constexpr int L = kLanes<T>;

  // Of at most L offsets. No window reaches past the offset `last`.
  Gather(Offsets offsets, int64_t last) : offsets_(offsets), last_(last) {
    start_[0] = offsets[0];
    for (int lane = 0; lane < offsets.count; ++lane) is_one_run_ &= offsets[lane] == offsets[0] + lane;
    if (is_one_run_) return;
    window_of_lane_ -= 1;
    for (int lane = 0; lane < offsets.count; ++lane) {
      if (windows_ == 0 || !covers(start_[windows_ - 1], offsets[lane])) {
        if (windows_ == kMostWindows) {
          windows_ = 0;
          return;
        }
        start_[windows_++] = offsets[lane];
      }
      window_of_lane_[lane] = windows_ - 1;
      lane_in_window_[lane] = offsets[lane] - start_[windows_ - 1];
    }
  }

  // The lanes past the last offset are 0.
  template <typename Element>
  REID_SPARSE_INLINE Vector<T> from(const Element* line) const {
    if (is_one_run_) return load_first(line + start_[0], offsets_.count);
    Vector<T> value = {};
    for (int window = 0; window < windows_; ++window) {
      const Vector<T> entries = load_first(line + start_[window], min(L, last_ + 1 - start_[window]));
      value = window_of_lane_ == window ? permute<T>(entries, lane_in_window_) : value;
    }
    return windows_ > 0 ? value : one_by_one(line);
  }

  template <typename Element>
  REID_SPARSE_INLINE void prefetch(const Element* line) const {
    __builtin_prefetch(line + start_[0]);
    if (windows_ > 1) __builtin_prefetch(line + start_[1]);
  }

 private:
  static constexpr int kMostWindows = L / 2;

  static bool covers(int64_t start, int64_t offset) { return start <= offset && offset < start + L; }

  template <typename Element>
  __attribute__((noinline)) Vector<T> one_by_one(const Element* line) const {
    T entries[L] = {};
    for (int lane = 0; lane < offsets_.count; ++lane) entries[lane] = read(line + offsets_[lane]);
    return load(entries);
  }

  Vector<Integer<T>> window_of_lane_ = {};
  Vector<Integer<T>> lane_in_window_ = {};
  Offsets offsets_;
  int64_t last_;
  int windows_ = 0;
  bool is_one_run_ = true;
  int64_t start_[kMostWindows];
};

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
  Operand(const Indexed& tensor, const JointIndex& matrices, const JointIndex& free, const JointIndex& depth)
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

// Copies blocks of an operand, for one thread. It reads vectors along the index that is closer in memory, and each slot
// of the other index is a line.
template <typename Math>
class BlockPacker {
 public:
  using T = typename Math::Real;
  static constexpr int L = kLanes<T>;
  static constexpr int kPerWord = Math::kPerWord;

  BlockPacker(const Operand& operand, int64_t most_free, int64_t most_depths, Arena& arena)
      : operand_(operand),
        along_depth_(operand.runs_along_depth()),
        along_(along_depth_ ? operand.depth : operand.free, along_depth_ ? most_depths : most_free, arena),
        lines_(along_depth_ ? operand.free : operand.depth, along_depth_ ? most_free : most_depths, arena),
        gathers_(arena.take<Gather<T>>(ceil_div(along_depth_ ? most_depths : most_free, L))) {}

  // The lines are free slots, and each becomes a row of words.
  void pack_rows(const OperandBlock& block, T* words, int64_t pitch) {
    with_reader(block, [&](const auto& reader) {
      for (int64_t row = 0; row < block.free.size(); ++row) {
        auto* to = reinterpret_cast<typename Math::Operand*>(words + row * pitch);
        const auto line = reader.line(row, kLinesAhead);
        for (int64_t depth = 0; depth < block.depths.size(); depth += L) store(to + depth, reader.read(line, depth));
      }
    });
  }

  // A vector of words goes to place(free slot, word), both counted from the block's start.
  template <typename Place>
  void pack_words(const OperandBlock& block, const Place& place) {
    with_reader(block, [&](const auto& reader) {
      if (along_depth_) return transpose_lines(reader, block, place);
      join_lines(reader, block, place);
    });
  }

 private:
  static constexpr int kLinesAhead = 8;  // that are prefetched; the hardware cannot foresee the jumps between lines

  template <typename Element, bool kIsContiguous>
  struct Reader {
    struct Line {
      const Element *now, *ahead;
    };

    // Past the last line, it gives that again.
    REID_SPARSE_INLINE Line line(int64_t n, int ahead) const {
      return {matrix + lines[min(n, lines.count - 1)], matrix + lines[min(n + ahead, lines.count - 1)]};
    }

    REID_SPARSE_INLINE Vector<T> read(Line line, uint64_t slot) const {
      if constexpr (kIsContiguous) {
        __builtin_prefetch(line.ahead + slot);
        return load_first(line.now + slot, min(L, slots - slot));
      } else {
        gathers[slot / L].prefetch(line.ahead);
        return gathers[slot / L].from(line.now);
      }
    }

    const Element* matrix;
    Offsets lines;
    int64_t slots;
    const Gather<T>* gathers;
  };

  template <typename Use>
  void with_reader(const OperandBlock& block, const Use& use) {
    const Placement& along = along_depth_ ? operand_.depth : operand_.free;
    const Range slots = along_depth_ ? block.depths : block.free;
    const Offsets lines = lines_.of(along_depth_ ? block.free : block.depths);
    with_elements<T>(operand_.view, [&](auto* data) {
      using Element = std::remove_pointer_t<decltype(data)>;
      const Element* matrix = data + operand_.matrices.offset(block.matrix);
      if (along.is_contiguous()) return use(Reader<Element, true>{matrix + slots.begin, lines, slots.size(), nullptr});
      describe_gathers(slots);
      use(Reader<Element, false>{matrix, lines, slots.size(), gathers_});
    });
  }

  void describe_gathers(Range slots) {
    if (along_.holds(slots)) return;
    const Offsets offsets = along_.of(slots);
    int64_t last = 0;
    for (int64_t n = 0; n < offsets.count; ++n) last = max(last, offsets[n]);
    for (int64_t n = 0; n < offsets.count; n += L) {
      gathers_[n / L] = Gather<T>({offsets.data + n, min(L, offsets.count - n)}, last);
    }
  }

  // The lines are depths, of which `kPerWord` make a word.
  template <typename AnyReader, typename Place>
  static void join_lines(const AnyReader reader, const OperandBlock block, const Place place) {
    for (int64_t word = 0; word < words_for<Math>(block.depths.size()); ++word) {
      typename AnyReader::Line lines[kPerWord];
      for (int n = 0; n < kPerWord; ++n) lines[n] = reader.line(word * kPerWord + n, kLinesAhead);
      const int64_t real_lines = block.depths.size() - word * kPerWord;
      for (int64_t slot = 0; slot < block.free.size(); slot += L) {
        Vector<T> operands[kPerWord];
        REID_SPARSE_UNROLL
        for (int n = 0; n < kPerWord; ++n) {
          operands[n] = n == 0 || n < real_lines ? reader.read(lines[n], slot) : Vector<T>{};
        }
        store(place(slot, word), Math::to_words(operands));
      }
    }
  }

  // The lines are free slots, which must become lanes.
  template <typename AnyReader, typename Place>
  static void transpose_lines(const AnyReader reader, const OperandBlock block, const Place place) {
    for (int64_t slot = 0; slot < block.free.size(); slot += L) {
      typename AnyReader::Line lines[L];
      for (int n = 0; n < L; ++n) lines[n] = reader.line(slot + n, L);
      const int64_t real_lines = block.free.size() - slot;
      for (int64_t depth = 0; depth < block.depths.size(); depth += L) {
        Square<T> square;
        REID_SPARSE_UNROLL
        for (int n = 0; n < L; ++n) square.rows[n] = n < real_lines ? reader.read(lines[n], depth) : Vector<T>{};
        square.transpose();
        REID_SPARSE_UNROLL
        for (int word = 0; word < L / kPerWord; ++word) {
          Vector<T> operands[kPerWord];
          for (int n = 0; n < kPerWord; ++n) operands[n] = square.rows[word * kPerWord + n];
          store(place(slot, depth / kPerWord + word), Math::to_words(operands));
        }
      }
    }
  }

  const Operand& operand_;
  bool along_depth_;
  OffsetTable along_, lines_;
  Gather<T>* gathers_;
};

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

  ScalarSource(const Operand& operand, int64_t most_rows, int64_t most_depths, Arena& arena)
      : operand_(operand),
        in_place_(reads_in_place(operand)),
        rows_(operand.free, most_rows, arena),
        depths_(operand.depth, most_depths, arena),
        packer_(operand, most_rows, most_depths, arena) {
    if (in_place_) return;
    const bool along_depth = operand.runs_along_depth();
    const int64_t words = words_for<Math>(round_up(most_depths, L));
    pitch_ = row_pitch<T>(along_depth ? words : most_rows);
    packed_ = arena.take<T>(pitch_ * (along_depth ? most_rows : words));
    packed_rows_ = multiples_of(along_depth ? pitch_ : 1, most_rows, arena);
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

  PanelSource(const Operand& operand, bool in_place, int64_t most_columns, int64_t most_depths, Arena& arena)
      : operand_(operand),
        in_place_(in_place),
        packer_(operand, most_columns, most_depths, arena),
        panel_size_(words_for<Math>(round_up(most_depths, kLanes<T>)) * W),
        packed_(arena.take<T>((in_place ? 1 : ceil_div(most_columns, W)) * panel_size_)) {}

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
