// dcore[i,k,j] = sum_b u[b,i] dz[b,k] v[b,j]. The mode that is contiguous in dcore gives the columns, and the other two
// are the row and the outer one. With x the input of each mode, a tile is
//
//     sums[row][outer, column] = sum_b x[b, row] (x[b, outer] x[b, column])
//
// The lanes are the live pairs (outer, column) of a group of outer slices, side by side, so an odd count of live
// columns wastes nothing. The bracket is made one panel at a time. Finished sums are spread to their places in dcore.
#pragma once

#include "cpu/spread.h"

namespace reid_sparse::cpu {
namespace {

// Lanes and rows of a group, at most: its sums must stay in the L2 cache until they are spread.
constexpr int64_t kGroupLanes = 320;
constexpr int64_t kGroupRows = 256;
// Words of samples in a panel, at most: it must stay in the L1 cache from when it is made.
constexpr int64_t kPanelDepth = 64;
// With fewer samples there is too little arithmetic to spread sums behind, and it is quicker to do so at once.
constexpr int64_t kSamplesThatHideStores = 64;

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
    if (spreader) spreader->write_some();
  }

  T* sums;
  int64_t pitch;
  bool first;
  Spreader<T>* spreader;  // or null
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

// A task is some rows of one group. No sum crosses tasks, so threads take them as they come, and results still repeat.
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
        samples_({0, p.batch}, kPanelDepth * Math::kPerWord, Math::kPerWord),
        x_outer_(p.inputs[roles_.outer], p.batch, outer_.mode, arena),
        x_column_(p.inputs[roles_.column], p.batch, column_, arena),
        packer_(p.inputs[roles_.row], {row_.mode, p.inputs[roles_.row].stride[1]},
                {batch_, p.inputs[roles_.row].stride[0]}, row_.mode.live, samples_.largest(), arena),
        x_row_(arena.take<T>(samples_.count() * packer_.size())),
        group_(min(group_size<T>(column_.live), outer_.mode.live)),
        sums_pitch_(row_pitch<T>(group_ * column_.live + L)),
        sums_size_(min(row_.mode.live, kGroupRows) * sums_pitch_),
        panel_size_(words_for<Math>(samples_.largest()) * W),
        scratch_(arena.take<T>(threads * (panel_size_ + 2 * sums_size_))) {}

  void run() const {
    Tasks tasks;
    with_team(threads_, [&](Team team) {
      x_outer_.pack(team.share(p_.batch));
      x_column_.pack(team.share(p_.batch));
      const Range pieces = team.share(samples_.count());
      for (int64_t n = pieces.begin; n < pieces.end; ++n) {
        packer_.pack(0, row_.mode.slots(), samples_[n], x_row_ + n * packer_.size());
      }
      team.wait();  // the inputs are packed
      T* panel = scratch_ + team.rank * (panel_size_ + 2 * sums_size_);
      Spreader<T> spreader(p_.dcore, outer_, row_, column_, chunks_, sums_pitch_);
      const Pieces groups(outer_.mode.slots(), group_, group_);
      const bool has_few_groups = groups.count() < 8 * team.size;
      const Pieces rows(row_.mode.slots(), min(kGroupRows, ceil_div(row_.mode.live, has_few_groups ? team.size : 1)));
      int turn = 0;
      for (int64_t task = tasks.next(); task < rows.count() * groups.count(); task = tasks.next()) {
        const Range group = groups[task % groups.count()];
        const Range own_rows = rows[task / groups.count()];
        T* sums = panel + panel_size_ + turn * sums_size_;
        sum_group(group, own_rows, panel, sums, spreader);
        spreader.finish();
        spreader.take(sums, group, own_rows);
        if (p_.batch < kSamplesThatHideStores) spreader.finish();
        turn = 1 - turn;
      }
      spreader.finish();
    });
  }

 private:
  void sum_group(Range group, Range rows, T* panel, T* sums, Spreader<T>& spreader) const {
    const int64_t lanes = group.size() * column_.live;
    spreader.pace(samples_.count() * ceil_div(lanes, W) * count_tiles<T>(rows.size(), lanes));
    AddToSums<T> add{sums, sums_pitch_, /*first=*/true, &spreader};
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
  T* scratch_;  // a panel and the sums of two groups, for each thread
};

// Writes the rows of dcore that hold live entries.
template <typename Math>
void core_grad(const Product& p, const Modes& modes, int threads, Arena& arena) {
  const CoreGrad<Math> work(p, modes, threads, arena);
  if (arena.fits()) work.run();
}

}  // namespace
}  // namespace reid_sparse::cpu
