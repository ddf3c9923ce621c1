// Tables of the live slices. A slice's "slot" is its number among the live ones.
#pragma once

#include "cpu/team.h"

namespace reid_sparse::cpu {
namespace {

// One mode. Its mask is read once, here, so another thread that changes it cannot make the tables disagree.
struct Mode {
  Mode(const Extent& extent, Arena& arena)
      : size(extent.size), slice(arena.take<int64_t>(size)), live_before(arena.take<int64_t>(size + 1)) {
    if (!arena.fits()) return;
    const volatile uint8_t* mask = extent.live;
    int64_t count = 0;
    for (int64_t n = 0; n < size; ++n) {
      slice[count] = n;
      live_before[n] = count;
      count += (!mask || mask[n]) ? 1 : 0;
    }
    live_before[size] = count;
    live = count;
  }

  bool is_live(int64_t n) const { return live_before[n + 1] > live_before[n]; }
  Range slots() const { return {0, live}; }

  int64_t size;
  int64_t live = size;   // the count; if the tables did not fit, the most that it can be
  int64_t* slice;        // by slot
  int64_t* live_before;  // by slice; for a live one, its slot
};

struct Modes {
  Modes(const Extent (&extents)[3], Arena& arena)
      : by_number{{extents[kI], arena}, {extents[kK], arena}, {extents[kJ], arena}} {}
  Modes(const Modes& modes, const int (&order)[3]) : by_number{modes[order[0]], modes[order[1]], modes[order[2]]} {}

  const Mode& operator[](int number) const { return by_number[number]; }
  double live_entries() const { return double(by_number[kI].live) * by_number[kK].live * by_number[kJ].live; }

  Mode by_number[3];
};

// A row along one mode, as whole vectors, which are called chunks. The last chunk is moved back to end with the row, so
// nothing past the row is touched. Where the stride is not 1, the elements between the row's own count as dead lanes.
// A row that is shorter than a vector is one short chunk. One whose stride is long has none.
template <typename T>
class Chunks {
 public:
  static constexpr int L = kLanes<T>;

  struct Chunk {
    // The live lanes, moved to the front. The rest is unspecified.
    REID_SPARSE_INLINE Vector<T> compress(Vector<T> value) const { return permute<T>(value, load(live_lanes)); }
    // Zeros in the dead lanes.
    REID_SPARSE_INLINE Vector<T> live(Vector<T> value) const { return zero_unless<T>(value, load(live_mask)); }
    // Zeros in the dead lanes, and in those that the chunk before this one has too.
    REID_SPARSE_INLINE Vector<T> unique_live(Vector<T> value) const {
      return zero_unless<T>(value, load(unique_live_mask));
    }

    Integer<T> live_lanes[L], live_mask[L], unique_live_mask[L];
    alignas(kVectorBytes) int64_t start;  // in the row
    int64_t first_slot;
  };

  static int64_t count_for(const Mode& mode, int64_t stride) {
    const bool has_chunks = stride >= 1 && stride <= min(4, L / 2);
    return has_chunks ? ceil_div(span(mode, stride), L) : 0;
  }

  Chunks(const Mode& mode, int64_t stride, Arena& arena)
      : mode_(mode), stride_(stride), count_(count_for(mode, stride)), chunks_(arena.take<Chunk>(count_)) {
    if (!arena.fits()) return;
    for (int64_t n = 0; n < count_; ++n) describe(n, chunks_[n]);
  }

  int64_t count() const { return count_; }
  // The elements of each chunk.
  int length() const { return min(L, span(mode_, stride_)); }
  const Chunk& operator[](int64_t n) const { return chunks_[n]; }
  // The chunks that hold these slots.
  Range covering(Range slots) const {
    return {mode_.slice[slots.begin] * stride_ / L, mode_.slice[slots.end - 1] * stride_ / L + 1};
  }

 private:
  static int64_t span(const Mode& mode, int64_t stride) { return (mode.size - 1) * stride + 1; }

  void describe(int64_t n, Chunk& chunk) const {
    chunk = {};
    chunk.start = max(0, min(n * L, span(mode_, stride_) - L));
    int64_t slice = ceil_div(chunk.start, stride_);
    chunk.first_slot = mode_.live_before[slice];
    for (int64_t lane = slice * stride_ - chunk.start; lane < L && slice < mode_.size; lane += stride_, ++slice) {
      const int64_t before = mode_.live_before[slice] - chunk.first_slot;
      const Integer<T> mask = mode_.is_live(slice) ? -1 : 0;
      chunk.live_lanes[before] = lane;  // a dead lane is overwritten by the next live one
      chunk.live_mask[lane] = mask;
      chunk.unique_live_mask[lane] = chunk.start + lane >= n * L ? mask : 0;
    }
  }

  const Mode& mode_;
  int64_t stride_;
  int64_t count_;
  Chunk* chunks_;
};

}  // namespace
}  // namespace reid_sparse::cpu
