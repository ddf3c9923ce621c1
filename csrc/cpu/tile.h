// The one micro-kernel. Every product is made of tiles of
//
//     tile[row][lane] = sum_depth scalars[row, depth] * panel[depth][lane]
//
// Both operands hold live entries only. The panel is read as vectors, and each scalar is broadcast.
#pragma once

#include "cpu/arithmetic.h"

namespace reid_sparse::cpu {
namespace {

// A tile's sums, one row of the panel and one scalar must fit in the registers: 32 or 16.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kPanelVectors = 4;
#else
constexpr int kPanelVectors = 2;
#endif
constexpr int tile_rows(int vectors) { return min(8, 6 * kPanelVectors / vectors); }

template <typename T>
constexpr int kPanelWidth = kPanelVectors * kLanes<T>;
// Words of a tile's sum, at most: a panel of that depth stays in the L1 cache, or nearly.
constexpr int64_t kMostDepth = 256;

// A matrix of words.
template <typename T>
struct Scalars {
  const T* data;
  int64_t rows, row_stride;
  int64_t depths, depth_stride;
};

template <typename T, int Rows, int Vectors>
struct Tile {
  int64_t first_row;
  Vector<T> sums[Rows][Vectors];
};

// `count` tiles from `first_row` on. Each goes to finish(tile) while it is in registers.
template <typename Math, int Vectors, int Rows, typename T, typename Finish>
__attribute__((noinline)) void multiply_tiles(const Scalars<T> scalars, const T* panel, int64_t first_row,
                                              int64_t count, Finish& finish) {
  for (; count > 0; --count, first_row += Rows) {
    Tile<T, Rows, Vectors> tile{first_row, {}};
    const T* column = scalars.data + first_row * scalars.row_stride;
    const T* const panel_end = panel + scalars.depths * kPanelWidth<T>;
    const T* panel_row = panel;
    do {
      Vector<T> words[Vectors];
      REID_SPARSE_UNROLL
      for (int c = 0; c < Vectors; ++c) words[c] = load(panel_row + c * kLanes<T>);
      REID_SPARSE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const T word = column[r * scalars.row_stride];
        REID_SPARSE_UNROLL
        for (int c = 0; c < Vectors; ++c) tile.sums[r][c] = Math::multiply_add(tile.sums[r][c], words[c], word);
      }
      column += scalars.depth_stride;
      panel_row += kPanelWidth<T>;
    } while (panel_row != panel_end);
    finish(tile);
  }
}

// The same, for a height that is known only at run time.
template <typename Math, int Vectors, int Rows = tile_rows(Vectors), typename T, typename Finish>
void multiply_tiles_of(int64_t rows, const Scalars<T>& scalars, const T* panel, int64_t first_row, int64_t count,
                       Finish& finish) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tiles_of<Math, Vectors, Rows - 1>(rows, scalars, panel, first_row, count, finish);
  }
  multiply_tiles<Math, Vectors, Rows>(scalars, panel, first_row, count, finish);
}

// How many tiles `multiply` makes.
template <typename T>
constexpr int64_t count_tiles(int64_t rows, int64_t lanes) {
  return ceil_div(rows, tile_rows(min(kPanelVectors, ceil_div(lanes, kLanes<T>))));
}

// All rows, for the first `lanes` lanes of the panel, rounded up to a vector. The rows are dealt out evenly, because
// a low tile has too few sums to keep the processor busy.
template <typename Math, int Vectors = kPanelVectors, typename T, typename Finish>
void multiply(const Scalars<T>& scalars, const T* panel, int64_t lanes, Finish& finish) {
  if constexpr (Vectors > 1) {
    if (lanes <= (Vectors - 1) * kLanes<T>) return multiply<Math, Vectors - 1>(scalars, panel, lanes, finish);
  }
  const int64_t tiles = ceil_div(scalars.rows, tile_rows(Vectors));
  const int64_t height = scalars.rows / tiles;
  const int64_t taller = scalars.rows % tiles;
  if (taller > 0) multiply_tiles_of<Math, Vectors>(height + 1, scalars, panel, 0, taller, finish);
  multiply_tiles_of<Math, Vectors>(height, scalars, panel, taller * (height + 1), tiles - taller, finish);
}

}  // namespace
}  // namespace reid_sparse::cpu
