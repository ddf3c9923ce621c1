// What the three products share around the micro-kernel: workspace, live tables, packing and prefetching.
#pragma once

#include <omp.h>

#include "cpu/tile.h"
#include "problem.h"

namespace reid_sparse::cpu {
namespace {

// Samples that are packed at a time. It bounds the workspace, and keeps the panels in the L2 cache.
constexpr int64_t kBatchBlock = 256;
// Terms of a tile's sum, at most: a panel of that depth must stay in the L1 cache.
constexpr int64_t kDepth = 128;

// One thread for each 2^18 multiply-adds: with less, it costs more to wake than it saves.
inline int threads_for(double work, int64_t most) { return max(1, work < most * 0x1p18 ? work / 0x1p18 : most); }

// The live slices of one mode: their numbers, and their offsets in the core.
struct Mode {
  Mode(const Extent& extent, int64_t stride, Arena& arena)
      : size(extent.size),
        mask(extent.live),
        index(arena.take<int64_t>(size)),
        offset(arena.take<int64_t>(size)),
        bits(arena.take<uint16_t>(ceil_div(size, 16))) {
    if (!arena.counting()) fill_zero(bits, ceil_div(size, 16));
    for (int64_t slice = 0; slice < size; ++slice) {
      if (is_dead(slice)) continue;
      if (!arena.counting()) {
        index[live] = slice, offset[live] = slice * stride;
        bits[slice / 16] |= 1 << slice % 16;
      }
      ++live;
    }
  }
  bool is_dead(int64_t slice) const { return mask && !mask[slice]; }

  int64_t size, live = 0;
  const uint8_t* mask;
  int64_t *index, *offset;
  uint16_t* bits;  // the mask, 16 slices a word
};

// A product's three modes, and how many threads its live work is worth.
struct Modes {
  template <typename Problem>
  Modes(const Problem& p, int64_t work_per_entry, const Launch& launch, Arena& arena)
      : i(p.i, p.core.stride[0], arena),
        k(p.k, p.core.stride[1], arena),
        j(p.j, p.core.stride[2], arena),
        threads(threads_for(double(work_per_entry) * i.live * k.live * j.live, min(launch.workers, i.live))) {}
  Mode i, k, j;
  int threads;
};

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// The calling thread's share of [0, count). A fixed share keeps the order of sums, so results repeat.
inline Range share(int64_t count) {
  const int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
  return {count * thread / threads, count * (thread + 1) / threads};
}

// [0, count) cut evenly into the fewest pieces of at most `limit`.
struct Pieces {
  Pieces(int64_t count, int64_t limit) : count(count), pieces(ceil_div(count, limit)) {}
  Range operator[](int64_t n) const { return {count * n / pieces, count * (n + 1) / pieces}; }
  int64_t count, pieces;
};

// The live columns of a block of a [batch, size] matrix, with the samples along the lanes:
// [panel][live column][kPanelWidth], once or once a thread.
template <typename T>
class Panels {
 public:
  static constexpr int W = kPanelWidth<T>;

  Panels(const Product& p, const Mode& mode, Arena& arena, int copies = 1)
      : mode_(mode), size_(round_up(min(p.batch, kBatchBlock), W) * mode.live), data_(arena.take<T>(size_ * copies)) {}

  T* at(int64_t panel, int64_t column, int copy = 0) const {
    return data_ + copy * size_ + (panel * mode_.live + column) * W;
  }

  void clear(int copy) const { fill_zero(at(0, 0, copy), size_); }

  // All threads call this together. Lanes past the last sample are zero.
  void pack(const View& matrix, Range samples) const {
    const Range mine = share(mode_.live);
    for (int64_t b = 0; b < round_up(samples.size(), kLanes<T>); b += kLanes<T>) {
      const T* from = static_cast<const T*>(matrix.data) + (samples.begin + b) * matrix.stride[0];
      const int64_t lanes = min(kLanes<T>, samples.size() - b);
      for (int64_t c = mine.begin; c < mine.end; ++c) {
        T* to = at(b / W, c) + b % W;
        const T* column = from + mode_.index[c] * matrix.stride[1];
        store(to, Vector<T>{});
        for (int64_t lane = 0; lane < lanes; ++lane) to[lane] = column[lane * matrix.stride[0]];
      }
    }
  }

  // All threads call this together. Writes the sum of the copies to a contiguous matrix, and 0 to dead
  // columns.
  void unpack(void* matrix, Range samples, int copies) const {
    const Range mine = share(ceil_div(samples.size(), kLanes<T>));
    for (int64_t b = mine.begin * kLanes<T>; b < mine.end * kLanes<T>; b += kLanes<T>) {
      T* to = static_cast<T*>(matrix) + (samples.begin + b) * mode_.size;
      const int64_t lanes = min(kLanes<T>, samples.size() - b);
      fill_zero(to, lanes * mode_.size);
      for (int64_t c = 0; c < mode_.live; ++c) {
        Vector<T> sum = {};
        for (int copy = 0; copy < copies; ++copy) sum += load(at(b / W, c, copy) + b % W);
        for (int64_t lane = 0; lane < lanes; ++lane) to[lane * mode_.size + mode_.index[c]] = sum[lane];
      }
    }
  }

 private:
  const Mode& mode_;
  int64_t size_;
  T* data_;
};

// Brings the live rows of the next slice into the L2 cache, a few lines a call, while this one is multiplied.
template <typename T>
class SlicePrefetcher {
 public:
  // `slice` is null after the last one. The work is spread over `calls` calls.
  SlicePrefetcher(const Product& p, const Modes& modes, const T* slice, int64_t calls)
      : slice_(reinterpret_cast<const char*>(slice)),
        row_(modes.k.offset),
        end_(slice && p.core.stride[2] == 1 ? row_ + modes.k.live : row_),
        row_bytes_(modes.j.size * sizeof(T)),
        lines_(ceil_div(modes.k.live * ceil_div(row_bytes_, kCacheLine), calls)) {}

  REID_SPARSE_INLINE void operator()() {
    for (int64_t line = 0; line < lines_ && row_ != end_; ++line) {
      __builtin_prefetch(slice_ + *row_ * sizeof(T) + byte_, 0, 2);
      byte_ += kCacheLine;
      if (byte_ >= row_bytes_) byte_ = 0, ++row_;
    }
  }

 private:
  const char* slice_;
  const int64_t *row_, *end_;
  int64_t row_bytes_, lines_, byte_ = 0;
};

}  // namespace
}  // namespace reid_sparse::cpu
