// The indices of a contraction, and the tensors that have them.
#pragma once

#include "cpu/modes.h"

namespace reid_sparse::cpu {
namespace {

constexpr int kMostIndices = 4;  // of one tensor

// A tensor whose dimensions are named. Two tensors have an index in common if they point to the same `Mode`.
class Indexed {
 public:
  template <int Count>
  Indexed(const View& tensor, const Mode* const (&indices)[Count]) : view(tensor), count(Count) {
    static_assert(Count <= kMostIndices);
    for (int dimension = 0; dimension < Count; ++dimension) index[dimension] = indices[dimension];
  }

  // A contiguous tensor that holds the live entries only, side by side.
  template <int Count>
  static Indexed compact(const View& memory, const Mode* const (&indices)[Count]) {
    Indexed tensor(memory, indices);
    tensor.is_compact = true;
    int64_t entries = 1;
    for (int dimension = Count - 1; dimension >= 0; --dimension) {
      tensor.view.stride[dimension] = entries;
      entries *= indices[dimension]->live;
    }
    return tensor;
  }

  bool has(const Mode* wanted) const { return dimension_of(wanted) < count; }
  int64_t stride(const Mode* wanted) const { return view.stride[dimension_of(wanted)]; }
  // Whether the dead slices of an index are to be written, if this tensor is a result.
  bool needs_zeros(const Mode* mode) const { return !is_compact && !has_zeros[dimension_of(mode)]; }
  int64_t offset(const Mode* mode, int64_t slot) const {
    return (is_compact ? slot : mode->slice[slot]) * stride(mode);
  }

  View view;
  int count;
  const Mode* index[kMostIndices] = {};
  bool is_compact = false;
  bool has_zeros[kMostIndices] = {};  // in the dead slices of each dimension, already

 private:
  int dimension_of(const Mode* wanted) const {
    int dimension = 0;
    while (dimension < count && index[dimension] != wanted) ++dimension;
    return dimension;
  }
};

// Some indices that count as one. Its slots are the combinations of their live slices, in the order of `leader`'s
// memory.
class JointIndex {
 public:
  // Takes those indices of `leader` for which belongs(index) is true.
  template <typename Belongs>
  JointIndex(const Indexed& leader, const Belongs& belongs) {
    const auto rank = [&](const Mode* mode) { return mode->size == 1 ? INT64_MAX : leader.stride(mode); };
    for (int dimension = 0; dimension < leader.count; ++dimension) {
      const Mode* mode = leader.index[dimension];
      if (!belongs(mode)) continue;
      int place = count_++;
      for (; place > 0 && rank(parts_[place - 1]) > rank(mode); --place) parts_[place] = parts_[place - 1];
      parts_[place] = mode;
      live *= mode->live;
    }
  }

  // How far apart neighbouring slots are in a tensor. With one slot, as far as can be.
  int64_t step_in(const Indexed& tensor) const { return live > 1 ? tensor.stride(parts_[0]) : INT64_MAX; }

  // Returns the offset of each slot in a tensor.
  const int64_t* offsets_in(const Indexed& tensor, Arena& arena) const {
    const auto offset = [&](const Mode* mode, int64_t slot) { return tensor.offset(mode, slot); };
    return sums_of(live_slices, offset, arena);
  }

  // The combinations that must be written in a result are its places: the live ones, and those that need zeros.
  struct Places {
    int64_t count;
    const int64_t* offset;   // in the tensor, by place
    const int64_t* of_slot;  // the place of each slot
  };

  Places places_in(const Indexed& tensor, Arena& arena) const {
    const auto places = [&](const Mode* mode) { return tensor.needs_zeros(mode) ? mode->size : mode->live; };
    const auto place_offset = [&](const Mode* mode, int64_t place) {
      return tensor.needs_zeros(mode) ? place * tensor.stride(mode) : tensor.offset(mode, place);
    };
    const auto place_number = [&](const Mode* mode, int64_t slot) {
      int64_t number = tensor.needs_zeros(mode) ? mode->slice[slot] : slot;
      for (int part = 0; parts_[part] != mode; ++part) number *= places(parts_[part]);
      return number;
    };
    return {product_of(places), sums_of(places, place_offset, arena), sums_of(live_slices, place_number, arena)};
  }

  int64_t live = 1;

 private:
  static int64_t live_slices(const Mode* mode) { return mode->live; }

  template <typename Length>
  int64_t product_of(const Length& length) const {
    int64_t product = 1;
    for (int part = 0; part < count_; ++part) product *= length(parts_[part]);
    return product;
  }

  // Returns a table of all sums of one term(part, n) for each part, with n under length(part).
  template <typename Length, typename Term>
  const int64_t* sums_of(const Length& length, const Term& term, Arena& arena) const {
    int64_t* table = arena.take<int64_t>(product_of(length));
    if (!arena.fits()) return table;
    table[0] = 0;
    int64_t filled = 1;
    for (int part = 0; part < count_; ++part) {
      for (int64_t n = length(parts_[part]) - 1; n >= 0; --n) {
        const int64_t added = term(parts_[part], n);
        for (int64_t entry = 0; entry < filled; ++entry) table[n * filled + entry] = table[entry] + added;
      }
      filled *= length(parts_[part]);
    }
    return table;
  }

  const Mode* parts_[kMostIndices] = {};  // the one that changes fastest comes first
  int count_ = 0;
};

}  // namespace
}  // namespace reid_sparse::cpu
