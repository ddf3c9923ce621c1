// The one main loop. A block of 8 warps sums a tile of 256 rows x 64 columns, 32 depths a step:
//
//     tile[row][column] += a[row][depth] * b[column][depth]
//
// `a` is small, was packed beforehand, and comes straight through the L1 cache. `b` is the core: its live entries are
// gathered into shared memory by asynchronous copies, three steps ahead, and are converted as they are read from there.
// At batch 256 a float32 core takes longer to fetch than to multiply, so mma.sync is enough and sm_80 is served too.
#pragma once

#include "cuda/indexing.h"

namespace reid_sparse::cuda {

constexpr int kTileRows = 256, kTileColumns = 64, kDepth = 32, kStages = 4;
constexpr int kWarpRows = 64, kWarpColumns = 32;

// With 33 floats a column, lanes meet 32 different banks whether they run along the depths, along the columns, or
// over 8 columns x 4 depths that lie 8 apart.
using Stage = float[kTileColumns][kDepth + 1];

// A packed `a` is [step][row][kDepth], with zeros after the live rows and depths.
template <typename Element>
struct Packed {
  const Element* data;
  int64_t rows;  // a multiple of 16
  REID_SPARSE_DEVICE const Element* at(int step, int row) const { return data + (step * rows + row) * kDepth; }
};

// A thread's place in the tile. It sums 8 rows, 8 apart, by 4 pairs of neighbouring columns, 8 apart.
struct Lane {
  REID_SPARSE_DEVICE Lane()
      : group(thread_index() % 32 / 4),
        quarter(thread_index() % 4),
        warp_row(thread_index() / 64 * kWarpRows),
        warp_column(thread_index() / 32 % 2 * kWarpColumns) {}
  REID_SPARSE_DEVICE int row(int r) const { return warp_row + 8 * r + group; }
  REID_SPARSE_DEVICE int column(int c) const { return warp_column + c / 2 * 8 + 2 * quarter + c % 2; }
  // Whether the 16 rows that hold row r matter. The same for a whole warp.
  REID_SPARSE_DEVICE bool needs(int r, int rows) const { return warp_row + r / 2 * 16 < rows; }

  int group, quarter, warp_row, warp_column;
};

struct Sums {
  float fragment[4][4][4] = {};
  REID_SPARSE_DEVICE float& operator()(int r, int c) { return fragment[r / 2][c / 2][r % 2 * 2 + c % 2]; }
};

// Calls visit(r, c) for each of a thread's sums.
template <typename Visit>
REID_SPARSE_DEVICE void for_each_sum(Visit visit) {
  REID_SPARSE_UNROLL
  for (int r = 0; r < 8; ++r) {
    REID_SPARSE_UNROLL
    for (int c = 0; c < 8; ++c) visit(r, c);
  }
}

// The three kinds of arithmetic each multiply one step. `a` points at the tile's first row, of which `rows` are real.
// With `Scaled`, row r of `a` is first multiplied by scale[r]: that is how u ⊗ v is made in registers.
//
// A sum does not care about the order of its depths, so a lane takes the 8 from 8 * quarter on, for both operands,
// and not the scattered ones that the fragment layouts name. Its share of a row of `a` is then one wide load.
template <typename Half>
struct HalfMath {
  using Element = uint16_t;

  template <bool Scaled>
  static REID_SPARSE_DEVICE void step(Sums& sums, const Lane& lane, const Element* a, int rows, const Stage& b,
                                      const float (&scale)[8]) {
    Vector<uint32_t, 4> left[8];
    REID_SPARSE_UNROLL
    for (int r = 0; r < 8; ++r) {
      if (!lane.needs(r, rows)) continue;
      left[r] = reinterpret_cast<const Vector<uint32_t, 4>*>(a + lane.row(r) * kDepth)[lane.quarter];
    }
    uint32_t right[4][2][2];
    REID_SPARSE_UNROLL
    for (int n = 0; n < 4; ++n) {
      const float* from = &b[lane.warp_column + 8 * n + lane.group][8 * lane.quarter];
      REID_SPARSE_UNROLL
      for (int w = 0; w < 4; ++w) right[n][w / 2][w % 2] = Half::pair(from[2 * w], from[2 * w + 1]);
    }
    REID_SPARSE_UNROLL
    for (int m = 0; m < 4; ++m) {
      if (!lane.needs(2 * m, rows)) continue;
      REID_SPARSE_UNROLL
      for (int half = 0; half < 2; ++half) {
        uint32_t fragment[4];
        REID_SPARSE_UNROLL
        for (int w = 0; w < 4; ++w) {
          const int r = 2 * m + w % 2;
          fragment[w] = left[r].at[2 * half + w / 2];
          if (Scaled) fragment[w] = Half::multiply_pairs(fragment[w], Half::pair(scale[r], scale[r]));
        }
        REID_SPARSE_UNROLL
        for (int n = 0; n < 4; ++n) Half::mma(sums.fragment[m][n], fragment, right[n][half]);
      }
    }
  }
};

struct Tf32Math {
  using Element = float;

  template <bool Scaled>
  static REID_SPARSE_DEVICE void step(Sums& sums, const Lane& lane, const Element* a, int rows, const Stage& b,
                                      const float (&scale)[8]) {
    _Pragma("unroll 1")  // unrolled, the loads of all four rounds are hoisted and spill
        for (int depth = 8 * lane.quarter, round = 0; round < 4; ++round, depth += 2) {
      uint32_t right[4][2];
      REID_SPARSE_UNROLL
      for (int w = 0; w < 8; ++w) {
        right[w / 2][w % 2] = TensorFloat32::round(b[lane.warp_column + w / 2 * 8 + lane.group][depth + w % 2]);
      }
      REID_SPARSE_UNROLL
      for (int m = 0; m < 4; ++m) {
        if (!lane.needs(2 * m, rows)) continue;
        uint32_t fragment[4];
        REID_SPARSE_UNROLL
        for (int w = 0; w < 4; ++w) {
          const int r = 2 * m + w % 2;
          const float value = reinterpret_cast<const Vector<float, 2>*>(a + lane.row(r) * kDepth + depth)->at[w / 2];
          fragment[w] = TensorFloat32::round(Scaled ? value * scale[r] : value);
        }
        REID_SPARSE_UNROLL
        for (int n = 0; n < 4; ++n) TensorFloat32::mma(sums.fragment[m][n], fragment, right[n]);
      }
    }
  }
};

// Full float32, for when TF32 is off. Tensor cores have no such mode.
struct ExactMath {
  using Element = float;

  template <bool Scaled>
  static REID_SPARSE_DEVICE void step(Sums& sums, const Lane& lane, const Element* a, int rows, const Stage& b,
                                      const float (&scale)[8]) {
    _Pragma("unroll 1") for (int depth = 0; depth < kDepth; depth += 2) {
      float right[8][2];
      REID_SPARSE_UNROLL
      for (int w = 0; w < 16; ++w) right[w / 2][w % 2] = b[lane.column(w / 2)][depth + w % 2];
      REID_SPARSE_UNROLL
      for (int r = 0; r < 8; ++r) {
        if (!lane.needs(r, rows)) continue;
        Vector<float, 2> left = *reinterpret_cast<const Vector<float, 2>*>(a + lane.row(r) * kDepth + depth);
        if (Scaled) left.at[0] *= scale[r], left.at[1] *= scale[r];
        REID_SPARSE_UNROLL
        for (int c = 0; c < 8; ++c) sums(r, c) += left.at[0] * right[c][0] + left.at[1] * right[c][1];
      }
    }
  }
};

// Gathers b[column][depth], for a span of live columns, into stages. What lies past the live ends becomes 0.
// The lanes of a warp run along whichever index is contiguous in memory.
class Gather {
 public:
  // The matrix's rows are the tile's columns. All threads make one together.
  REID_SPARSE_DEVICE Gather(const Matrix& b, Span columns, bool along_depth, int64_t (&offsets)[kTileColumns])
      : b_(b), offsets_(offsets), columns_(columns.count), depths_(b.columns.live()), along_depth_(along_depth) {
    const int column = thread_index();
    if (column < kTileColumns) offsets[column] = column < columns_ ? b.rows.offset(columns.first + column) : 0;
    sync_block();
  }

  REID_SPARSE_DEVICE int steps() const { return ceil_div(depths_, kDepth); }

  REID_SPARSE_DEVICE void operator()(Stage& stage, int64_t base, int step) const {
    constexpr int kEach = kTileColumns * kDepth / kThreads;
    const int thread = thread_index(), first = step * kDepth;
    if (along_depth_) {
      const int depth = thread % kDepth;
      const bool real = first + depth < depths_;
      if (real) base += b_.columns.offset(first + depth);
      REID_SPARSE_UNROLL
      for (int n = 0; n < kEach; ++n) {
        const int column = thread / kDepth * kEach + n;
        copy(&stage[column][depth], base + offsets_[column], real && column < columns_);
      }
    } else {
      const int column = thread % kTileColumns;
      base += offsets_[column];
      int64_t from[kEach];  // all looked up before the first copy, so that the look-ups overlap
      REID_SPARSE_UNROLL
      for (int n = 0; n < kEach; ++n) {
        from[n] = base + b_.columns.offset(least(first + thread / kTileColumns * kEach + n, depths_ - 1));
      }
      REID_SPARSE_UNROLL
      for (int n = 0; n < kEach; ++n) {
        const int depth = thread / kTileColumns * kEach + n;
        copy(&stage[column][depth], from[n], first + depth < depths_ && column < columns_);
      }
    }
  }

 private:
  REID_SPARSE_DEVICE void copy(float* to, int64_t offset, bool real) const {
    if (b_.buffer.dtype == DType::kFloat32) {
      copy_async(to, static_cast<const float*>(b_.buffer.data) + offset, real);
    } else {  // an asynchronous copy moves 4 bytes at the least
      *to = real ? b_.buffer.read(offset) : 0;
    }
  }

  const Matrix& b_;
  const int64_t (&offsets_)[kTileColumns];
  int columns_, depths_;
  bool along_depth_;
};

struct TileMemory {
  Stage stages[kStages];
  int64_t offsets[kTileColumns];
};

// For each of `rounds` x `steps`: fill(stage, round, step), and three steps later use(stage, round, step).
template <typename Fill, typename Use>
REID_SPARSE_DEVICE void pipeline(Stage (&stages)[kStages], int rounds, int steps, Fill fill, Use use) {
  if (steps == 0) return;
  int fill_round = 0, fill_step = 0, round = 0, step = 0;
  for (unsigned turn = 0; round < rounds; ++turn) {
    const bool primed = turn >= kStages - 1;
    if (primed) {
      wait_for_copies<kStages - 2>();
      sync_block();  // everyone's copies have landed, and everyone is done with the stage that is filled next
    }
    if (fill_round < rounds) {
      fill(stages[turn % kStages], fill_round, fill_step);
      if (++fill_step == steps) fill_step = 0, ++fill_round;
    }
    commit_copies();
    if (primed) {
      use(stages[(turn + 1) % kStages], round, step);
      if (++step == steps) step = 0, ++round;
    }
  }
}

// A block's place in a grid of row tiles x column tiles x splits of the depth.
struct Grid {
  int row_tiles, column_tiles, splits;

  REID_SPARSE_BOTH int64_t blocks() const { return int64_t{row_tiles} * column_tiles * splits; }
  // Row tiles vary fastest: they read the same part of the core, and then find it in the L2 cache.
  REID_SPARSE_DEVICE int first_row() const { return int(block_index()) % row_tiles * kTileRows; }
  REID_SPARSE_DEVICE int column_tile() const { return int(block_index()) / row_tiles % column_tiles; }
  REID_SPARSE_DEVICE int split() const { return int(block_index()) / row_tiles / column_tiles; }
  // The live columns are dealt out evenly, so every block moves as many bytes, whatever is dead.
  REID_SPARSE_DEVICE Span columns(int live) const { return share(live, column_tile(), column_tiles); }
};

// Float32 results that another kernel adds up, [part][live column][row]. No atomics, so results repeat.
struct Partials {
  float* data;
  int parts, columns;
  int64_t rows;

  REID_SPARSE_DEVICE float& at(int part, int column, int row) const {
    return data[(int64_t{part} * columns + column) * rows + row];
  }
  REID_SPARSE_DEVICE void write(Sums& sums, const Lane& lane, int part, Span tile_rows, Span tile_columns) const {
    for_each_sum([&](int r, int c) {
      if (lane.row(r) < tile_rows.count && lane.column(c) < tile_columns.count) {
        at(part, tile_columns.first + lane.column(c), tile_rows.first + lane.row(r)) = sums(r, c);
      }
    });
  }
};

}  // namespace reid_sparse::cuda
