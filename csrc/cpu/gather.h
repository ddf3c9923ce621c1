// Copies blocks of an operand, whatever their strides and dead slices.
#pragma once

#include "cpu/arithmetic.h"
#include "cpu/operand.h"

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
        if (windows_ == kMaxWindows) {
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
  static constexpr int kMaxWindows = L / 2;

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
  int64_t start_[kMaxWindows];
};

// Copies blocks of an operand, for one thread. It reads vectors along the index that is closer in memory, and each slot
// of the other index is a line.
template <typename Math>
class BlockPacker {
 public:
  using T = typename Math::Real;
  static constexpr int L = kLanes<T>;
  static constexpr int kPerWord = Math::kPerWord;

  BlockPacker(const Operand& operand, int64_t max_free, int64_t max_depths, Arena& arena)
      : operand_(operand),
        along_depth_(operand.runs_along_depth()),
        along_(along_depth_ ? operand.depth : operand.free, along_depth_ ? max_depths : max_free, arena),
        lines_(along_depth_ ? operand.free : operand.depth, along_depth_ ? max_free : max_depths, arena),
        gathers_(arena.take<Gather<T>>(ceil_div(along_depth_ ? max_depths : max_free, L))) {}

  // The lines are free slots, and each becomes a row of words.
  void pack_rows(const OperandBlock& block, T* words, int64_t pitch) {
    with_reader(block, [&](const auto& reader) {
      for (int64_t row = 0; row < block.free.size(); ++row) {
        auto* to = reinterpret_cast<typename Math::OperandType*>(words + row * pitch);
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
        SquareBlock<T> square;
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

}  // namespace
}  // namespace reid_sparse::cpu
