// The indices of a contraction, and the tensors that have them.
#pragma once

#include "cpu/modes.h"
#include "cpu/prefetch.h"

namespace reid_sparse::cpu {
namespace {

constexpr int kMaxIndices = 4;  // of one tensor

// A tensor whose dimensions are named. Two tensors have an index in common if they point to the same `Mode`.
class NamedTensor {
 public:
  template <int Count>
  NamedTensor(const View& tensor, const Mode* const (&indices)[Count]) : view(tensor), count(Count) {
    static_assert(Count <= kMaxIndices);
    for (int dimension = 0; dimension < Count; ++dimension) index[dimension] = indices[dimension];
  }

  // A contiguous tensor that holds the live entries only, side by side.
  template <int Count>
  static NamedTensor compact(const View& memory, const Mode* const (&indices)[Count]) {
    NamedTensor tensor(memory, indices);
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

  View view;
  int count;
  const Mode* index[kMaxIndices] = {};
  bool is_compact = false;

 private:
  int dimension_of(const Mode* wanted) const {
    int dimension = 0;
    while (dimension < count && index[dimension] != wanted) ++dimension;
    return dimension;
  }
};

// Up to two indices that count as one. Its slots are the combinations of their live slices.
struct JointIndex {
  // Takes those indices of `leader` for which belongs(index) is true, in the order of its memory. It leaves out those
  // of size 1.
  template <typename Belongs>
  JointIndex(const NamedTensor& leader, const Belongs& belongs) {
    for (int dimension = 0; dimension < leader.count; ++dimension) {
      const Mode* mode = leader.index[dimension];
      if (mode->size == 1 || !belongs(mode)) continue;
      const bool is_faster = !fast || leader.stride(mode) <= leader.stride(fast);
      slow = is_faster ? fast : mode;
      fast = is_faster ? mode : fast;
      live *= mode->live;
    }
  }

  const Mode* fast = nullptr;  // the one that changes from each slot to the next
  const Mode* slow = nullptr;
  int64_t live = 1;
};

// Where the slots of a joint index are in one tensor.
class Placement {
 public:
  // One of the two indices.
  struct Part {
    Part() = default;
    Part(const Mode* mode, const NamedTensor& tensor) {
      if (!mode) return;
      live = mode->live;
      stride = tensor.stride(mode);
      if (!tensor.is_compact && mode->live < mode->size) gaps = mode;
    }

    int64_t offset(int64_t slot) const { return (gaps ? gaps->slice[slot] : slot) * stride; }

    int64_t live = 1;
    int64_t stride = 0;
    const Mode* gaps = nullptr;  // null if no dead slice lies between the live ones
  };

  Placement(const JointIndex& index, const NamedTensor& tensor) : fast(index.fast, tensor), slow(index.slow, tensor) {
    if (fast.gaps) return;
    if (fast.live == 1) {
      fast = slow;
      slow = {};
    } else if (!slow.gaps && slow.stride == fast.live * fast.stride) {
      fast.live *= slow.live;
      slow = {};
    }
  }

  int64_t live() const { return fast.live * slow.live; }
  bool is_evenly_spaced() const { return !fast.gaps && !slow.gaps && slow.live == 1; }
  bool is_contiguous() const { return is_evenly_spaced() && (fast.stride == 1 || fast.live == 1); }
  // How far apart neighbouring slices are. With only one, as far as can be.
  int64_t step() const { return live() > 1 || fast.gaps ? fast.stride : INT64_MAX; }

  int64_t offset(int64_t slot) const {
    return slow.live == 1 ? slow.offset(0) + fast.offset(slot)
                          : slow.offset(slot / fast.live) + fast.offset(slot % fast.live);
  }

  // Calls visit(offset of the slow slice, slots of the fast index, the first's number among `slots`) for each slow
  // slice that these slots lie in.
  template <typename Visit>
  void for_each_segment(Range slots, const Visit& visit) const {
    int64_t slow_slot = slots.begin / fast.live;
    int64_t first = slots.begin % fast.live;
    for (int64_t done = 0; done < slots.size(); ++slow_slot, first = 0) {
      const Range segment{first, min(fast.live, first + slots.size() - done)};
      visit(slow.offset(slow_slot), segment, done);
      done += segment.size();
    }
  }

  void write_offsets(Range slots, int64_t* offsets) const {
    for_each_segment(slots, [&, part = fast](int64_t start, Range segment, int64_t first) {
      for (int64_t n = 0; n < segment.size(); ++n) offsets[first + n] = start + part.offset(segment.begin + n);
    });
  }

  Part fast, slow;
};

// The offsets of the slots that one thread is working on. Many small matrices have the same, so they are kept.
class OffsetTable {
 public:
  OffsetTable(const Placement& placement, int64_t max_slots, Arena& arena)
      : placement_(placement), offsets_(arena.take<int64_t>(max_slots)) {}

  bool holds(Range slots) const { return slots == slots_; }

  Offsets of(Range slots) {
    if (!holds(slots)) placement_.write_offsets(slots, offsets_);
    slots_ = slots;
    return {offsets_, slots.size()};
  }

 private:
  Placement placement_;
  int64_t* offsets_;
  Range slots_ = {};
};

}  // namespace
}  // namespace reid_sparse::cpu
