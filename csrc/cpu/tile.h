// The one micro-kernel. Every product is made of tiles of
//
//     tile[row][lane] = sum_depth scalars[row, depth] * panel[depth][lane]
//
// The panel is read as vectors, and holds live entries only. Each scalar is broadcast, so the scalars can stay where
// they are in their tensor: tables of offsets lead to the live ones.
#pragma once

#include "cpu/arithmetic.h"
#include "cpu/prefetch.h"
#include "cpu/team.h"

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
// Words of a tile's sum, at most. A longer sum would round more than a BLAS does.
constexpr int64_t kMaxDepth = 256;

// A matrix of words: data[rows[row] + depths[depth]].
template <typename T>
struct Scalars {
  Scalars only(Range some_rows) const { return {data, {rows.data + some_rows.begin, some_rows.size()}, depths}; }

  const T* data;
  Offsets rows, depths;
};

// Panels side by side: data[lane / W * stride + depth * pitch + lane % W]. They are read in whole vectors.
template <typename T>
struct PanelRow {
  const T* data;
  int64_t lanes;
  int64_t pitch = kPanelWidth<T>;
  int64_t stride = 0;
  int64_t first_lane = 0;  // the number that tiles give to the first
};

template <typename T, int Rows, int Vectors>
struct Tile {
  int64_t first_row, first_lane;
  Vector<T> sums[Rows][Vectors];
};

// Whether the micro-kernel can read this tensor's entries as they are.
template <typename Math>
bool holds_words(const View& tensor) {
  return Math::kPerWord == 1 && tensor.dtype != DType::kBFloat16;
}

// The tiles of `rows`, for each panel. Each goes to finish(tile) while it is in registers.
template <typename Math, int Vectors, int Rows, typename T, typename Finish>
__attribute__((noinline)) void multiply_tiles(const Scalars<T>& scalars, const PanelRow<T>& panels, Range rows,
                                              Prefetcher& prefetch, Finish& finish) {
  const int64_t* const depths_end = scalars.depths.data + scalars.depths.count;
  const int64_t pitch = panels.pitch;
  for (int64_t first_row = rows.begin; first_row < rows.end; first_row += Rows) {
    const T* row_starts[Rows];
    REID_SPARSE_UNROLL
    for (int r = 0; r < Rows; ++r) row_starts[r] = scalars.data + scalars.rows[first_row + r];
    const T* panel = panels.data;
    for (int64_t lane = 0; lane < panels.lanes; lane += kPanelWidth<T>, panel += panels.stride) {
      Tile<T, Rows, Vectors> tile{first_row, panels.first_lane + lane, {}};
      const int64_t* depth = scalars.depths.data;
      const T* panel_row = panel;
      const int64_t* pause = depth + prefetch.take_steps(depths_end - depth);
      const char* ahead = prefetch.address;
      while (true) {
        __builtin_prefetch(ahead, 0, /*into L1 or L2=*/Vectors == 1 ? 3 : 2);  // a wide panel fills L1
        ahead += prefetch.bytes_per_step;
        Vector<T> words[Vectors];
        REID_SPARSE_UNROLL
        for (int c = 0; c < Vectors; ++c) words[c] = load(panel_row + c * kLanes<T>);
        REID_SPARSE_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const T word = row_starts[r][*depth];
          REID_SPARSE_UNROLL
          for (int c = 0; c < Vectors; ++c) tile.sums[r][c] = Math::multiply_add(tile.sums[r][c], words[c], word);
        }
        panel_row += pitch;
        if (__builtin_expect(++depth != pause, true)) continue;
        prefetch.address = ahead;
        if (depth == depths_end) break;
        pause = depth + prefetch.take_steps(depths_end - depth);
        ahead = prefetch.address;
      }
      finish(tile);
    }
  }
}

// The same, for a height that is known only at run time.
template <typename Math, int Vectors, int Rows = tile_rows(Vectors), typename T, typename Finish>
void multiply_tiles_of(int64_t height, const Scalars<T>& scalars, const PanelRow<T>& panels, Range rows,
                       Prefetcher& prefetch, Finish& finish) {
  if constexpr (Rows > 1) {
    if (height < Rows) {
      return multiply_tiles_of<Math, Vectors, Rows - 1>(height, scalars, panels, rows, prefetch, finish);
    }
  }
  multiply_tiles<Math, Vectors, Rows>(scalars, panels, rows, prefetch, finish);
}

// All rows, for panels that have the same number of vectors. The rows are dealt out evenly, because a low tile has too
// few sums to keep the processor busy.
template <typename Math, int Vectors = kPanelVectors, typename T, typename Finish>
void multiply_alike_panels(const Scalars<T>& scalars, const PanelRow<T>& panels, Prefetcher& prefetch, Finish& finish) {
  if constexpr (Vectors > 1) {
    if (panels.lanes <= (Vectors - 1) * kLanes<T>) {
      return multiply_alike_panels<Math, Vectors - 1>(scalars, panels, prefetch, finish);
    }
  }
  const int64_t rows = scalars.rows.count;
  const int64_t tiles = ceil_div(rows, tile_rows(Vectors));
  const int64_t height = rows / tiles;
  const int64_t in_taller = rows % tiles * (height + 1);
  if (in_taller > 0) multiply_tiles_of<Math, Vectors>(height + 1, scalars, panels, {0, in_taller}, prefetch, finish);
  multiply_tiles_of<Math, Vectors>(height, scalars, panels, {in_taller, rows}, prefetch, finish);
}

// All rows, for all lanes, rounded up to a vector.
template <typename Math, typename T, typename Finish>
void multiply(const Scalars<T>& scalars, const PanelRow<T>& panels, Prefetcher& prefetch, Finish& finish) {
  constexpr int W = kPanelWidth<T>;
  const int64_t whole_panels = round_up(panels.lanes, kLanes<T>) / W;
  PanelRow<T> whole = panels;
  whole.lanes = whole_panels * W;
  if (whole.lanes > 0) multiply_alike_panels<Math>(scalars, whole, prefetch, finish);
  PanelRow<T> last = panels;
  last.data += whole_panels * panels.stride;
  last.first_lane += whole.lanes;
  last.lanes -= whole.lanes;
  if (last.lanes > 0) multiply_alike_panels<Math>(scalars, last, prefetch, finish);
}

// About how many steps of sums `multiply` takes.
template <typename T>
int64_t count_steps(const Scalars<T>& scalars, int64_t lanes) {
  const int height = tile_rows(min(kPanelVectors, ceil_div(lanes, kLanes<T>)));
  return ceil_div(scalars.rows.count, height) * ceil_div(lanes, kPanelWidth<T>) * scalars.depths.count;
}

// Returns the table 0, step, 2 step, and so on.
inline const int64_t* multiples_of(int64_t step, int64_t count, Arena& arena) {
  int64_t* table = arena.take<int64_t>(count);
  if (!arena.fits()) return table;
  for (int64_t n = 0; n < count; ++n) table[n] = n * step;
  return table;
}

}  // namespace
}  // namespace reid_sparse::cpu
