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

  PairSource(const Input& input, bool, int64_t most_columns, int64_t most_samples, Arena& arena)
      : fast_live_(input.fast.free.live()),
        slow_(input.slow, min(input.slow.free.live(), most_columns / fast_live_ + 2), most_samples, arena),
        fast_(input.fast, fast_live_, most_samples, arena),
        panel_size_(words_for<Math>(most_samples) * W),
        packed_(arena.take<T>(ceil_div(most_columns, W) * panel_size_)) {}

  BlockPanels<T> panels(const OperandBlock& block) {
    const Range slow_slots{block.free.begin / fast_live_, (block.free.end - 1) / fast_live_ + 1};
    slow_.pack(slow_slots, block.depths);
    if (fast_.pack({0, fast_live_}, block.depths)) repeat_fast_columns(block.depths.size());
    const int64_t first_pair = block.free.begin % fast_live_;
    for (int64_t lane = 0; lane < block.free.size(); lane += L) {
      make_pairs(first_pair + lane, block.depths.size(), packed_ + lane / W * panel_size_ + lane % W);
    }
    return {{}, {packed_, block.free.size(), W, panel_size_}};
  }

 private:
  // Some live columns of an input, with each sample's side by side.
  struct Columns {
    Columns(const Operand& matrix, int64_t most_slots, int64_t most_samples, Arena& arena)
        : packer(matrix, most_slots, most_samples, arena),
          pitch(row_pitch<T>(most_slots + L)),
          data(arena.take<T>(round_up(most_samples, L) * pitch)) {}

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

  // One vector of each row of a panel, for the pairs from number `first` on.
  void make_pairs(int64_t first, int64_t samples, T* panel) const {
    const int64_t first_fast = first % fast_live_;
    Integer<T> slow_of_lane[L];
    for (int64_t lane = 0, fast = first_fast, slow = 0; lane < L; ++lane) {
      slow_of_lane[lane] = slow;
      if (++fast < fast_live_) continue;
      fast = 0;
      ++slow;
    }
    const Vector<Integer<T>> source = load(slow_of_lane);
    const T* slows = slow_.data + first / fast_live_;
    const T* fasts = fast_.data + first_fast;
    const int64_t slow_pitch = slow_.pitch;
    const int64_t fast_pitch = fast_.pitch;
    for (int64_t b = 0; b < samples; b += Math::kPerWord, panel += W) {
      Vector<T> products[Math::kPerWord] = {};
      for (int n = 0; n < Math::kPerWord; ++n) {
        if (n > 0 && b + n == samples) break;
        products[n] = permute<T>(load(slows + (b + n) * slow_pitch), source) * load(fasts + (b + n) * fast_pitch);
      }
      store(panel, Math::to_words(products));
    }
  }

  int64_t fast_live_;
  Columns slow_, fast_;
  int64_t panel_size_;
  T* packed_;
};

struct GradientRoles {
  int row, slow, fast;  // a mode's number each
};

// The modes are in the order of dcore's memory. Its contiguous one is the fast one.
inline GradientRoles gradient_roles(const Modes& modes) {
  constexpr int64_t kFewRows = 48;  // with fewer, making the pairs takes a good part of the time
  if (modes[kJ].size == 1) return modes[kK].size == 1 ? GradientRoles{kK, kJ, kI} : GradientRoles{kI, kJ, kK};
  return modes[kI].live < min(kFewRows, modes[kK].live) ? GradientRoles{kK, kI, kJ} : GradientRoles{kI, kK, kJ};
}

// Writes the rows of dcore that hold live entries.
template <typename Math>
void core_grad(const Product& p, const Modes& modes, int threads, Arena& arena) {
  const GradientRoles roles = gradient_roles(modes);
  const Mode samples({p.batch}, arena);
  const Indexed dcore(p.dcore, {&modes[kI], &modes[kK], &modes[kJ]});
  const JointIndex none(dcore, [](const Mode*) { return false; });
  const auto only = [&](int number) { return JointIndex(dcore, [&](const Mode* mode) { return mode == &modes[number]; }); };
  const auto input = [&](int number) {
    const Indexed matrix(p.inputs[number], {&samples, &modes[number]});
    return Operand(matrix, none, only(number), JointIndex(matrix, [&](const Mode* mode) { return mode == &samples; }));
  };
  const Operand a = input(roles.row);
  const typename PairSource<Math>::Input b{input(roles.slow), input(roles.fast)};
  const JointIndex columns(dcore, [&](const Mode* mode) { return mode != &modes[roles.row]; });
  const Result c(dcore, none, only(roles.row), columns);
  const MatrixProducts<Math, PairSource<Math>> products(a, b, c, threads, arena);
  if (arena.fits()) products.run();
}

}  // namespace
}  // namespace reid_sparse::cpu
