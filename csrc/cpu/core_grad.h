// dcore[i,k,j] = sum_b u[b,i] dz[b,k] v[b,j]. The mode that is contiguous in dcore gives the columns, and the other two
// are the row and the outer one. With x the input of each mode, a tile is
//
//     sums[row][outer, column] = sum_b x[b, row] (x[b, outer] x[b, column])
//
// The lanes are the live pairs (outer, column) of a group of outer slices, side by side, so an odd count of live
// columns wastes nothing. The bracket is made one panel at a time. Finished sums are spread to their places in dcore.
#pragma once

#include "cpu/scalars.h"

namespace reid_sparse::cpu {
namespace {

// Lanes and rows of a group, at most: its sums must stay in the L2 cache until they are spread.
constexpr int64_t kGroupLanes = 320;
constexpr int64_t kGroupRows = 256;

// How many slices to take at a time so that the fewest lanes of the last panel are idle.
template <typename T>
int64_t group_size(int64_t columns) {
  const auto cost = [&](int64_t slices) {
    const int64_t lanes = slices * columns;
    return double(round_up(lanes, kLanes<T>) + 3 * ceil_div(lanes, kPanelWidth<T>)) / slices;
  };
  int64_t best = 1;
  for (int64_t slices = 2; slices * columns <= kGroupLanes; ++slices) {
    if (cost(slices) < cost(best)) best = slices;
  }
  return best;
}

// Writes tiles to sums[row * pitch + lane], or adds them there.
template <typename T>
struct AddToSums {
  template <int Rows, int Vectors>
  REID_SPARSE_INLINE void operator()(const Tile<T, Rows, Vectors>& tile) {
    T* to = sums + tile.first_row * pitch;
    const int64_t step = pitch;
    const bool adds = !first;
    REID_SPARSE_UNROLL
    for (int r = 0; r < Rows; ++r, to += step) {
      REID_SPARSE_UNROLL
      for (int c = 0; c < Vectors; ++c) {
        store(to + c * kLanes<T>, adds ? tile.sums[r][c] + load(to + c * kLanes<T>) : tile.sums[r][c]);
      }
    }
    prefetch();
  }

  T* sums;
  int64_t pitch;
  bool first;
  Prefetcher prefetch;
};

// The live columns of a [batch, size] matrix, each sample's side by side. After them they start again from the first,
// for one vector.
template <typename T>
class LiveColumns {
 public:
  static constexpr int L = kLanes<T>;

  LiveColumns(const View& matrix, int64_t batch, const Mode& mode, Arena& arena)
      : matrix_(matrix),
        mode_(mode),
        chunks_(mode, matrix.stride[1], arena),
        pitch_(mode.live + 2 * L),
        data_(arena.take<T>(batch * pitch_)) {}

  const T* at(int64_t sample, int64_t slot) const { return data_ + sample * pitch_ + slot; }
  int64_t pitch() const { return pitch_; }

  void pack(Range samples) const {
    const int64_t live = mode_.live;
    Vector<Integer<T>> wrapped;
    for (int lane = 0; lane < L; ++lane) wrapped[lane] = lane % live;
    with_elements<T>(matrix_, [&](const auto* data) {
      for (int64_t b = samples.begin; b < samples.end; ++b) {
        const auto* from = data + b * matrix_.stride[0];
        T* to = data_ + b * pitch_;
        for (int64_t n = 0; n < chunks_.count(); ++n) {
          store(to + chunks_[n].first_slot, chunks_[n].compress(load(from + chunks_[n].start)));
        }
        if (chunks_.count() > 0) continue;
        for (int64_t slot = 0; slot < live; ++slot) to[slot] = read(from + mode_.slice[slot] * matrix_.stride[1]);
      }
    });
    for (int64_t b = samples.begin; b < samples.end; ++b) {
      T* row = data_ + b * pitch_;
      store(row + live, permute<T>(load(row), wrapped));
    }
  }

 private:
  const View& matrix_;
  const Mode& mode_;
  Chunks<T> chunks_;
  int64_t pitch_;
  T* data_;
};

struct GradientRoles {
  int outer, row, column;  // a mode's number each
};

inline GradientRoles gradient_roles(const Modes& modes) {
  constexpr int64_t kFewRows = 48;  // with fewer, making a panel takes a good part of the time
  if (modes[kJ].size == 1 && modes[kK].size == 1) return {kJ, kK, kI};
  if (modes[kJ].size == 1) return {kJ, kI, kK};
  if (modes[kK].live < min(kFewRows, modes[kI].live)) return {kK, kI, kJ};
  return {kI, kK, kJ};
}

// The threads share out the outer slices, or the rows where those are too few.
template <typename Math>
class CoreGrad {
 public:
  using T = typename Math::Real;
  static constexpr int L = kLanes<T>;
  static constexpr int W = kPanelWidth<T>;

  CoreGrad(const Product& p, const Modes& modes, int threads, Arena& arena)
      : p_(p),
        roles_(gradient_roles(modes)),
        threads_(threads),
        outer_{modes[roles_.outer], p.dcore.stride[roles_.outer]},
        row_{modes[roles_.row], p.dcore.stride[roles_.row]},
        column_(modes[roles_.column]),
        chunks_(column_, 1, arena),
        batch_({p.batch}, arena),
        samples_({0, p.batch}, kMostDepth * Math::kPerWord, Math::kPerWord),
        x_outer_(p.inputs[roles_.outer], p.batch, outer_.mode, arena),
        x_column_(p.inputs[roles_.column], p.batch, column_, arena),
        packer_(p.inputs[roles_.row], {row_.mode, p.inputs[roles_.row].stride[1]},
                {batch_, p.inputs[roles_.row].stride[0]}, row_.mode.live, samples_.largest(), arena),
        x_row_(arena.take<T>(samples_.count() * packer_.size())),
        group_(min(group_size<T>(column_.live), outer_.mode.live)),
        sums_pitch_(row_pitch<T>(group_ * column_.live + L)),
        sums_size_(min(row_.mode.live, kGroupRows) * sums_pitch_),
        panel_size_(words_for<Math>(samples_.largest()) * W),
        scratch_(arena.take<T>(threads * (panel_size_ + sums_size_))) {}

  void run() const {
#pragma omp parallel num_threads(threads_)
    {
      const Team team = Team::everyone();
      x_outer_.pack(team.share(p_.batch));
      x_column_.pack(team.share(p_.batch));
      const Range pieces = team.share(samples_.count());
      for (int64_t n = pieces.begin; n < pieces.end; ++n) {
        packer_.pack(0, row_.mode.slots(), samples_[n], x_row_ + n * packer_.size());
      }
      team.wait();  // the inputs are packed
      const bool shares_rows = outer_.mode.live < 8 * team.size && outer_.mode.live < row_.mode.live;
      const Range outers = shares_rows ? outer_.mode.slots() : team.share(outer_.mode.live);
      const Pieces rows(shares_rows ? team.share(row_.mode.live) : row_.mode.slots(), kGroupRows);
      T* panel = scratch_ + team.rank * (panel_size_ + sums_size_);
      T* sums = panel + panel_size_;
      for (int64_t n = 0; n < rows.count(); ++n) {
        for (int64_t first = outers.begin; first < outers.end; first += group_) {
          const Range group{first, min(first + group_, outers.end)};
          sum_group(group, rows[n], panel, sums);
          with_elements<T>(p_.dcore, [&](auto* dcore) { spread(sums, group, rows[n], dcore); });
        }
      }
    }
  }

 private:
  void sum_group(Range group, Range rows, T* panel, T* sums) const {
    const int64_t lanes = group.size() * column_.live;
    const int64_t tiles = samples_.count() * ceil_div(lanes, W) * count_tiles<T>(rows.size(), lanes);
    const int64_t bytes = p_.dcore.dtype == DType::kBFloat16 ? sizeof(BFloat16) : sizeof(T);
    AddToSums<T> add{sums, sums_pitch_};
    if (chunks_.count() > 0) {
      add.prefetch = {p_.dcore.data, steps_over(outer_.mode, group, outer_.stride * bytes),
                      steps_over(row_.mode, rows, row_.stride * bytes), column_.size * bytes, tiles};
    }
    for (int64_t n = 0; n < samples_.count(); ++n) {
      Scalars<T> scalars = packer_.packed(rows, samples_[n], x_row_ + n * packer_.size());
      scalars.data += rows.begin * scalars.row_stride;
      add.first = n == 0;
      for (int64_t lane = 0; lane < lanes; lane += W) {
        for (int64_t offset = 0; offset < min(W, lanes - lane); offset += L) {
          make_pairs(group.begin * column_.live + lane + offset, samples_[n], panel + offset);
        }
        add.sums = sums + lane;
        multiply<Math>(scalars, panel, lanes - lane, add);
      }
    }
  }

  // One vector of each row of a panel: x[b, outer] x[b, column], for the live pairs from number `first` on.
  void make_pairs(int64_t first, Range samples, T* panel) const {
    const int64_t first_column = first % column_.live;
    Vector<Integer<T>> outer_of_lane;
    for (int64_t lane = 0, column = first_column, outer = 0; lane < L; ++lane) {
      outer_of_lane[lane] = outer;
      if (++column < column_.live) continue;
      column = 0;
      ++outer;
    }
    const T* outers = x_outer_.at(samples.begin, first / column_.live);
    const T* columns = x_column_.at(samples.begin, first_column);
    const int64_t outer_pitch = x_outer_.pitch();
    const int64_t column_pitch = x_column_.pitch();
    for (int64_t b = 0; b < samples.size(); b += Math::kPerWord, panel += W) {
      Vector<T> products[Math::kPerWord] = {};
      for (int n = 0; n < Math::kPerWord; ++n) {
        if (n > 0 && b + n == samples.size()) break;
        const Vector<T> weights = permute<T>(load(outers + (b + n) * outer_pitch), outer_of_lane);
        products[n] = weights * load(columns + (b + n) * column_pitch);
      }
      store(panel, Math::to_words(products));
    }
  }

  // Writes whole rows of dcore, with 0 in their dead columns.
  template <typename Element>
  void spread(const T* sums, Range group, Range rows, Element* dcore) const {
    const Mode columns = column_;
    const auto* const first_chunk = &chunks_[0];
    const auto* const end_chunk = &chunks_[chunks_.count()];
    for (int64_t outer = group.begin; outer < group.end; ++outer, sums += columns.live) {
      Element* slice = dcore + outer_.offset(outer);
      const T* from = sums;
      for (int64_t row = rows.begin; row < rows.end; ++row, from += sums_pitch_) {
        Element* to = slice + row_.offset(row);
        for (const auto* chunk = first_chunk; chunk != end_chunk; ++chunk) {
          store(to + chunk->start, chunk->expand(load(from + chunk->first_slot)));
        }
        if (first_chunk != end_chunk) continue;
        for (int64_t n = 0; n < columns.size; ++n) write(to + n, columns.is_live(n) ? from[columns.live_before[n]] : 0);
      }
    }
  }

  const Product& p_;
  GradientRoles roles_;
  int threads_;
  Axis outer_, row_;  // of dcore
  const Mode& column_;
  Chunks<T> chunks_;
  Mode batch_;
  Pieces samples_;
  LiveColumns<T> x_outer_, x_column_;
  ScalarPacker<Math> packer_;
  T* x_row_;  // a packed block for each piece of the samples
  int64_t group_;
  int64_t sums_pitch_, sums_size_, panel_size_;
  T* scratch_;  // a panel and the sums of a group, for each thread
};

// Writes the rows of dcore that hold live entries.
template <typename Math>
void core_grad(const Product& p, const Modes& modes, int threads, Arena& arena) {
  const CoreGrad<Math> work(p, modes, threads, arena);
  if (arena.fits()) work.run();
}

}  // namespace
}  // namespace reid_sparse::cpu
