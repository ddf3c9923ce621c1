// dcore[i,k,j] = sum_b u[b,i] dz[b,k] v[b,j], as one matrix product. One mode gives its rows, and the pairs of the
// other two its columns. With x the input of each mode,
//
//     dcore[row, (slow, fast)] = sum_b x[b, row] (x[b, slow] x[b, fast])
//
// The live pairs are side by side in the lanes, so an odd count of live slices wastes nothing. The bracket is made one
// block at a time.
#pragma once

#include "cpu/matrix_products.h"

namespace reid_sparse::cpu {
namespace {

// Gives one thread the panels of x[b, slow] x[b, fast].
template <typename Math>
class PairSource {
 public:
  using T = typename Math::Real;
  static constexpr int L = kLanes<T>;
  static constexpr int W = kPanelWidth<T>;

  struct Input {
    Operand slow, fast;
  };

  static bool can_read_in_place(const Input&) { return false; }
  static bool is_worth_fetching(const Input&) { return false; }

  PairSource(const Input& input, bool, int64_t max_columns, int64_t max_samples, Arena& arena)
      : fast_live_(input.fast.free.live()),
        slow_(input.slow, min(input.slow.free.live(), max_columns / fast_live_ + 2), max_samples, arena),
        fast_(input.fast, fast_live_, max_samples, arena),
        panel_size_(words_for<Math>(max_samples) * W),
        packed_(arena.take<T>(ceil_div(max_columns, W) * panel_size_)),
        vectors_(arena.take<PairVector>(ceil_div(max_columns, L))) {}

  BlockPanels<T> panels(const OperandBlock& block) {
    const Range slow_slots{block.free.begin / fast_live_, (block.free.end - 1) / fast_live_ + 1};
    slow_.pack(slow_slots, block.depths);
    if (fast_.pack({0, fast_live_}, block.depths)) repeat_fast_columns(block.depths.size());
    describe_vectors(block.free);
    make_pairs(ceil_div(block.free.size(), L), block.depths.size());
    return {{}, {packed_, block.free.size(), W, panel_size_}};
  }

  Prefetcher prefetcher(const OperandBlock&, Team, int64_t) const { return {}; }

 private:
  // The pairs in one vector of a row of the panels.
  struct alignas(kVectorBytes) PairVector {
    Vector<Integer<T>> slow_of_lane;  // counted from `first_slow`
    int64_t first_slow, first_fast;
    int64_t offset;  // in the panels
  };

  // Some live columns of an input, with each sample's side by side.
  struct Columns {
    Columns(const Operand& matrix, int64_t max_slots, int64_t max_samples, Arena& arena)
        : packer(matrix, max_slots, max_samples, arena),
          pitch(row_pitch<T>(max_slots + L)),
          data(arena.take<T>(round_up(max_samples, L) * pitch)) {}

    // Returns false if it holds them already.
    bool pack(Range slots, Range samples) {
      const OperandBlock wanted{0, slots, samples};
      if (wanted == held) return false;
      held = wanted;
      packer.pack_words(wanted, [to = data, step = pitch](int64_t slot, int64_t b) { return to + b * step + slot; });
      return true;
    }

    BlockPacker<PlainMath<T>> packer;
    int64_t pitch;
    T* data;
    OperandBlock held = {};
  };

  // After the last column they start again from the first, for one vector.
  void repeat_fast_columns(int64_t samples) const {
    Vector<Integer<T>> wrapped;
    for (int lane = 0; lane < L; ++lane) wrapped[lane] = lane % fast_live_;
    for (int64_t b = 0; b < samples; ++b) {
      T* row = fast_.data + b * fast_.pitch;
      store(row + fast_live_, permute<T>(load(row), wrapped));
    }
  }

  void describe_vectors(Range pairs) {
    if (pairs == described_) return;
    described_ = pairs;
    int64_t slow = 0;
    int64_t fast = pairs.begin % fast_live_;
    for (int64_t lane = 0; lane < pairs.size(); lane += L) {
      PairVector& vector = vectors_[lane / L];
      vector.slow_of_lane = Vector<Integer<T>>{};
      vector.first_slow = slow;
      vector.first_fast = fast;
      vector.offset = lane / W * panel_size_ + lane % W;
      for (int64_t next = fast_live_ - fast; next <= L; next += fast_live_) {
        vector.slow_of_lane -= lane_numbers<T>() >= Integer<T>(next);  // true is -1
        ++slow;
        fast -= fast_live_;
      }
      fast += L;
    }
  }

  void make_pairs(int64_t vectors, int64_t samples) const {
    const PairVector* const first_vector = vectors_;
    T* to = packed_;
    for (int64_t b = 0; b < samples; b += Math::kPerWord, to += W) {
      const T* slows[Math::kPerWord];
      const T* fasts[Math::kPerWord];
      for (int n = 0; n < Math::kPerWord; ++n) {
        slows[n] = slow_.data + (b + n) * slow_.pitch;
        fasts[n] = fast_.data + (b + n) * fast_.pitch;
      }
      for (const PairVector* vector = first_vector; vector != first_vector + vectors; ++vector) {
        Vector<T> products[Math::kPerWord] = {};
        for (int n = 0; n < Math::kPerWord; ++n) {
          if (n > 0 && b + n == samples) break;
          const Vector<T> weights = permute<T>(load(slows[n] + vector->first_slow), vector->slow_of_lane);
          products[n] = weights * load(fasts[n] + vector->first_fast);
        }
        store(to + vector->offset, Math::to_words(products));
      }
    }
  }

  int64_t fast_live_;
  Columns slow_, fast_;
  int64_t panel_size_;
  T* packed_;
  PairVector* vectors_;
  Range described_ = {};
};

// Which mode gives the rows. The more there are, the fewer pairs must be made. But with a short sum the time goes to
// writing dcore, whose outermost mode leaves the longest runs. The modes are in the order of dcore's memory.
inline int row_mode(const Modes& modes, int64_t batch) {
  constexpr int64_t kMinLiveRows = 48;
  const int larger_outer = modes[kI].live < modes[kK].live ? kK : kI;
  if (batch > kMaxDepth) return modes[kJ].live > 2 * modes[larger_outer].live ? kJ : larger_outer;
  return modes[kI].live >= kMinLiveRows || modes[kJ].size == 1 ? kI : larger_outer;
}

// Writes the rows of dcore that hold live entries.
template <typename Math>
void core_grad(const Product& p, const Modes& modes, int threads, Arena& arena) {
  const int row = row_mode(modes, p.batch);
  const int outer_column = row == kI ? kK : kI;
  const int inner_column = row == kJ ? kK : kJ;
  const bool is_inner_fast = modes[inner_column].size > 1;
  const Mode samples({p.batch}, arena);
  const NamedTensor dcore(p.dcore, {&modes[kI], &modes[kK], &modes[kJ]});
  const JointIndex none(dcore, [](const Mode*) { return false; });
  const auto only = [&](int number) {
    return JointIndex(dcore, [&](const Mode* mode) { return mode == &modes[number]; });
  };
  const auto input = [&](int number) {
    const NamedTensor matrix(p.inputs[number], {&samples, &modes[number]});
    return Operand(matrix, none, only(number), JointIndex(matrix, [&](const Mode* mode) { return mode == &samples; }));
  };
  const Operand a = input(row);
  const typename PairSource<Math>::Input b{input(is_inner_fast ? outer_column : inner_column),
                                           input(is_inner_fast ? inner_column : outer_column)};
  const JointIndex columns(dcore, [&](const Mode* mode) { return mode != &modes[row]; });
  const ResultMatrix c(dcore, none, only(row), columns);
  const MatrixProducts<Math, PairSource<Math>> products(a, b, c, threads, arena);
  if (arena.fits()) products.run();
}

}  // namespace
}  // namespace reid_sparse::cpu
