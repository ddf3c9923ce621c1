// A stack of matrix products:
//
//     c[matrix, row, column] = sum_depth a[matrix, row, depth] b[matrix, column, depth]
//
// Each of the four is a joint index, of which only the live slots are multiplied. `Panels` gives the blocks of b, as
// `PanelSource` does. A block of b stays in the L2 cache, and a few rows of a at a time in the L1 cache.
#pragma once

#include "cpu/scatter.h"
#include "cpu/sources.h"

namespace reid_sparse::cpu {
namespace {

// A band is the rows that are multiplied, and then written, at a time. This many are whole tiles of any width, and
// whole squares.
constexpr int64_t kBandRows = 48;

// A task is one block of c, or a share of that block's depth. Its order of sums is fixed, so results repeat.
template <typename Math, typename Panels>
class MatrixProducts {
 public:
  using T = typename Math::Real;
  static constexpr int L = kLanes<T>;
  static constexpr int W = kPanelWidth<T>;

  MatrixProducts(const Operand& a, const typename Panels::Input& b, const ResultMatrix& c, int max_threads,
                 Arena& arena)
      : a_(a),
        b_(b),
        c_(c),
        threads_(threads_for(work(), max_threads)),
        b_in_place_(c.rows.live() <= kMaxRowsOfThinProduct && Panels::can_read_in_place(b)),
        depths_({0, a.depth.live()}, max_depths(), Math::kPerWord),
        columns_({0, c.columns.live()}, max_columns(), W),
        rows_({0, c.rows.live()}, max_rows(), kBandRows / 2) {
    give_every_thread_work();
    is_direct_ =
        depths_.count() == 1 && holds_words<PlainMath<T>>(c.view) && c.columns.is_contiguous() && !c.is_transposed();
    // Long rows that lie far apart share a few sets of the cache, which holds only so many of them.
    band_rows_ = c.is_transposed() || columns_.largest() < 2 * W ? kBandRows : tile_rows(kPanelVectors);
    fetches_b_ = rows_.largest() < columns_.largest() && Panels::is_worth_fetching(b);
    pitch_ = row_pitch<T>(columns_.largest() + L);
    sums_size_ = is_direct_ ? 0 : pitch_ * (depths_.count() == 1 ? min(band_rows_, rows_.largest()) : rows_.largest());
    sums_ = arena.take<T>((shares_ > 1 ? blocks() * shares_ : threads_) * sums_size_);
    sums_rows_ = multiples_of(pitch_, min(kBandRows, rows_.largest()), arena);
    Arena counting = Arena(Launch{}).for_counting();
    Worker(*this, counting);
    worker_bytes_ = counting.bytes();
    worker_memory_ = arena.take<char>(threads_ * worker_bytes_);
  }

  void run() const {
    const int64_t count = blocks() * shares_;
    // Long work is handed out as threads come free. Short work gains more from staying in one thread's cache.
    const Partition batches =
        Partition::counted({0, count}, work() > kLongWorkMultiplyAdds ? 32 * threads_ : threads_, 1);
    Tasks tasks;
    with_team(threads_, [&](Team team) {
      Arena arena(Launch{worker_memory_ + team.rank * worker_bytes_, worker_bytes_});
      Worker worker(*this, arena);
      tasks.run(batches.count(), team, [&](int64_t n) { run_tasks(batches[n], team, worker); });
      finish_streaming();
      if (shares_ == 1) return;
      team.wait();  // every share is summed
      for (int64_t n = 0; n < blocks(); ++n) join_shares(block(n), sums_ + n * shares_ * sums_size_, team, worker);
    });
  }

 private:
  static constexpr int64_t kMaxRowsOfThinProduct = 24;  // for so few, a copy of b takes as long as the product
  static constexpr int64_t kPrefetcherStreams = 16;     // that the hardware prefetcher follows at a time
  static constexpr int64_t kMaxColumns = 4096;
  static constexpr int64_t kMaxRows = 1536;
  static constexpr size_t kStreamedBytes = 32 << 20;  // a larger result would not be in a cache when it is next read
  static constexpr double kLongWorkMultiplyAdds = 1 << 27;

  struct Block {
    int64_t matrix;
    Range rows, columns;
  };

  // What one thread has to itself.
  struct Worker {
    Worker(const MatrixProducts& job, Arena& arena)
        : a(job.a_, job.rows_.largest(), job.depths_.largest(), arena),
          b(job.b_, job.b_in_place_, job.columns_.largest(), job.depths_.largest(), arena),
          c(job.c_, min(kBandRows, job.rows_.largest()), job.columns_.largest(), arena),
          c_rows(job.c_.rows, job.rows_.largest(), arena) {}

    ScalarSource<Math> a;
    Panels b;
    Scatter<T> c;
    OffsetTable c_rows;
  };

  // In multiply-adds. Moving an entry takes as long as several, and a small matrix as long as a few tiles.
  double work() const {
    const double rows = c_.rows.live();
    const double columns = round_up(c_.columns.live(), L);
    const double depth = a_.depth.live();
    return c_.matrices.live() * (rows * columns * depth + 8 * (rows * depth + columns * (depth + rows)) + 4096);
  }

  int64_t max_depths() const {
    if (b_in_place_ && c_.columns.live() > 4 * W && a_.depth.live() * c_.columns.live() > l2_entries<T>(4)) {
      return kPrefetcherStreams;
    }
    // A thin product is like a dot product, which plain PyTorch sums in many short pieces. To round as little, so does
    // this.
    if (min(c_.rows.live(), c_.columns.live()) < 16) return kMaxDepth / 2 * Math::kPerWord;
    // A sum that is taken in one piece can go straight to c.
    return (words_for<Math>(a_.depth.live()) <= 2 * kMaxDepth ? 2 * kMaxDepth : kMaxDepth) * Math::kPerWord;
  }

  int64_t max_columns() const {
    const int64_t entries = l2_entries<T>(depths_.count() > 1 ? 2 : 3);  // with one piece, c streams through it too
    return min(kMaxColumns, max(W, entries / words_for<Math>(depths_.largest()) / W * W));
  }

  // The sums of a block, and a copy of a, must stay near the L2 cache.
  int64_t max_rows() const {
    const int64_t in_sums = depths_.count() > 1 ? columns_.largest() : 0;
    const int64_t in_a = ScalarSource<Math>::reads_in_place(a_) ? 0 : words_for<Math>(depths_.largest());
    return min(kMaxRows, max(kBandRows, 2 * l2_entries<T>(1) / max(1, in_sums + 2 * in_a)));
  }

  int64_t blocks() const { return c_.matrices.live() * rows_.count() * columns_.count(); }

  Block block(int64_t n) const {
    if (rows_.count() * columns_.count() == 1) return {n, rows_[0], columns_[0]};
    const int64_t strip = n / rows_.count();
    return {strip / columns_.count(), rows_[n % rows_.count()], columns_[strip % columns_.count()]};
  }

  // With few blocks, shares out the depth if it is the longest side, and otherwise cuts the longer of the others finer.
  void give_every_thread_work() {
    if (threads_ == 1 || blocks() >= 16 * threads_) return;
    const int64_t rows = c_.rows.live();
    const int64_t columns = c_.columns.live();
    if (depths_.count() >= 4 * threads_ && a_.depth.live() > 2 * max(rows, columns) && blocks() < 2 * threads_) {
      shares_ = min(threads_, ceil_div(2 * threads_, blocks()));
    } else if (c_.matrices.live() % threads_ == 0) {
      return;
    } else if (rows > columns || (columns < 8 * W * threads_ && rows >= 2 * kBandRows * threads_)) {
      rows_ = finer(rows, rows_, L / 2);
    } else {
      columns_ = finer(columns, columns_, L);
    }
  }

  Partition finer(int64_t slots, const Partition& pieces, int64_t step) const {
    return Partition::counted({0, slots}, round_up(pieces.count(), threads_), step);
  }

  void run_tasks(Range tasks, Team team, Worker& worker) const {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      if (shares_ == 1) {
        sum_block(task, {0, depths_.count()}, sums_ + team.rank * sums_size_, worker);
      } else {
        const Range pieces = Team{int(task % shares_), shares_}.share(depths_.count());
        sum_block(task / shares_, pieces, sums_ + task * sums_size_, worker);
      }
    }
  }

  void sum_block(int64_t number, Range pieces, T* sums, Worker& worker) const {
    const Block block = this->block(number);
    const int64_t rows = block.rows.size();
    for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      const Scalars<T> scalars = worker.a.scalars({block.matrix, block.rows, depths_[piece]});
      const BlockPanels<T> panels = worker.b.panels({block.matrix, block.columns, depths_[piece]});
      const bool scatters = !is_direct_ && shares_ == 1 && piece + 1 == pieces.end;
      for (int64_t first = 0; first < rows; first += band_rows_) {
        const Range band{first, min(first + band_rows_, rows)};
        T* band_sums = sums + (depths_.count() > 1 ? first * pitch_ : 0);
        StoreTiles<T> finish{band_sums, sums_rows_, pitch_, /*adds=*/piece > pieces.begin};
        if (is_direct_) finish = store_in_c(block, band, worker);
        if (scatters) {
          const Range c_rows{block.rows.begin + band.begin, block.rows.begin + band.end};
          worker.c.start(block.matrix, c_rows, block.columns, band_sums, pitch_);
          if (band_rows_ != kBandRows) finish.scatter = &worker.c;
        }
        Prefetcher prefetch = prefetcher_of_b(number, piece, block, scalars, band, worker);
        if (prefetch.is_idle()) prefetch = prefetcher_of_next_band(block, scalars, band, finish.scatter, worker);
        multiply<Math>(scalars.only(band), panels.in_place, prefetch, finish);
        multiply<Math>(scalars.only(band), panels.packed, prefetch, finish);
        if (scatters) worker.c.finish();
      }
    }
  }

  // With few rows, reading b is most of the time. So each band fetches its share of the block of b that follows.
  Prefetcher prefetcher_of_b(int64_t number, int64_t piece, const Block& block, const Scalars<T>& scalars, Range band,
                             const Worker& worker) const {
    if (!fetches_b_) return {};
    const bool is_last_piece = piece + 1 == depths_.count();
    const Block next = is_last_piece ? this->block(min(number + 1, blocks() - 1)) : block;
    const OperandBlock next_b{next.matrix, next.columns, depths_[is_last_piece ? 0 : piece + 1]};
    const Team bands{int(band.begin / band_rows_), int(ceil_div(block.rows.size(), band_rows_))};
    return worker.b.prefetcher(next_b, bands, count_steps(scalars.only(band), block.columns.size()));
  }

  // Of the rows of c that the next band will scatter, or else of its rows of a.
  Prefetcher prefetcher_of_next_band(const Block& block, const Scalars<T>& scalars, Range band, bool scatters,
                                     Worker& worker) const {
    const Range next{band.end, min(band.end + band_rows_, block.rows.size())};
    if (next.size() == 0) return {};
    const int64_t steps = count_steps(scalars.only(band), block.columns.size());
    if (!scatters || c_.live_entries() <= l2_entries<T>(1)) return worker.a.prefetcher(scalars.only(next), steps);
    return worker.c.prefetcher({worker.c_rows.of(block.rows).data + next.begin, next.size()}, steps);
  }

  StoreTiles<T> store_in_c(const Block& block, Range band, Worker& worker) const {
    T* start = static_cast<T*>(c_.view.data) + c_.matrices.offset(block.matrix) + block.columns.begin;
    const bool streams = c_.live_entries() * sizeof(T) > kStreamedBytes;
    return {start, worker.c_rows.of(block.rows).data + band.begin, block.columns.size(), /*adds=*/false, streams};
  }

  // Adds up the shares of a block, and writes it. The team shares out the rows.
  void join_shares(const Block& block, T* sums, Team team, Worker& worker) const {
    const Range thread_range = team.share(block.rows.size());
    for (int64_t row = thread_range.begin; row < thread_range.end; ++row) {
      for (int share = 1; share < shares_; ++share) {
        T* to = sums + row * pitch_;
        const T* from = to + share * sums_size_;
        for (int64_t n = 0; n < block.columns.size(); n += L) store(to + n, load(to + n) + load(from + n));
      }
    }
    for (int64_t first = thread_range.begin; first < thread_range.end; first += kBandRows) {
      const Range rows{block.rows.begin + first, block.rows.begin + min(first + kBandRows, thread_range.end)};
      worker.c.start(block.matrix, rows, block.columns, sums + first * pitch_, pitch_);
      worker.c.finish();
    }
  }

  const Operand& a_;
  const typename Panels::Input& b_;
  const ResultMatrix& c_;
  int threads_;
  bool b_in_place_;
  Partition depths_, columns_, rows_;
  int shares_ = 1;
  bool is_direct_;  // tiles go straight to c
  bool fetches_b_;
  int64_t band_rows_, pitch_, sums_size_;
  T* sums_;
  const int64_t* sums_rows_;
  int64_t worker_bytes_;
  char* worker_memory_;
};

}  // namespace
}  // namespace reid_sparse::cpu
