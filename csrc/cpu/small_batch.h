// The kernels for a few samples, as a tracker sends them. Samples cannot fill a vector, so the lanes run along the
// core's contiguous rows instead. Nothing is packed: each live row is read once, whole, and its dead lanes are cleared.
//
// The contiguous mode is the inner one, and the others are outer and middle. x is the input of a mode (u, dz or v),
// and y its output (du, z or dv).
#pragma once

#include "cpu/core_blocks.h"

namespace reid_sparse::cpu {
namespace {

constexpr int kMaxSmallBatch = 8;
// Rows that are read side by side. Each is a stream for the hardware prefetcher, and one stream does not keep enough
// loads in flight to reach the memory's bandwidth.
constexpr int kRowsAtOnce = 4;
// How many live rows ahead to prefetch. The hardware cannot foresee the jumps over dead ones.
constexpr int kRowsAhead = 4;
constexpr int kBytesAhead = 1536;

struct SmallBatchRoles {
  int outer, middle, inner;  // a mode's number each
  bool is_suitable;          // whether these kernels suit the problem at all
};

template <typename T>
SmallBatchRoles small_batch_roles(const Product& p) {
  constexpr int64_t kShortModeSize = 8;  // the work for each outer slice is shared by its rows, so there must be some
  if (p.batch > min(kMaxSmallBatch, kLanes<T> / 2)) return {};
  for (int inner = kJ; inner >= kI; --inner) {
    if (p.core.stride[inner] != 1 || p.modes[inner].size < min(kLanes<T>, 2 * p.batch + 1)) continue;
    const int first = (inner + 1) % 3;
    const int second = (inner + 2) % 3;
    const bool has_short = min(p.modes[first].size, p.modes[second].size) < kShortModeSize;
    bool first_is_outer =
        has_short ? p.modes[first].size < p.modes[second].size : p.core.stride[first] > p.core.stride[second];
    // The middle mode is summed over first, so it must have no output of its own. Then one pass gives all that is
    // wanted.
    if (p.outputs[inner].data && (p.outputs[first].data || p.outputs[second].data))
      first_is_outer = p.outputs[first].data;
    return {first_is_outer ? first : second, first_is_outer ? second : first, inner, true};
  }
  return {};
}

template <typename T>
void set_entry(const View& matrix, int64_t sample, int64_t column, T value) {
  with_elements<T>(matrix, [&](auto* data) { write(data + sample * matrix.stride[0] + column, value); });
}

// What the two kernels share: the roles, and the inputs in the arithmetic's own type. They have room for `samples`, and
// hold zeros past the batch.
template <typename T>
struct SmallBatchProblem {
  static constexpr int L = kLanes<T>;

  SmallBatchProblem(const Product& p, const Modes& modes, SmallBatchRoles roles, int64_t samples, Arena& arena)
      : p(p),
        roles(roles),
        samples(samples),
        outer{modes[roles.outer], p.core.stride[roles.outer]},
        middle{modes[roles.middle], p.core.stride[roles.middle]},
        chunks(modes[roles.inner], 1, arena),
        chunk_entries(chunks.length()),
        x_outer(arena.take<T>(outer.mode.live * samples)),
        x_middle(arena.take<T>(middle.mode.live * samples)),
        x_inner(arena.take<T>(chunks.count() * samples * L)) {}

  // Fills those of the three whose mode has an input.
  void gather() const {
    gather_live(p.inputs[roles.outer], outer.mode, x_outer);
    gather_live(p.inputs[roles.middle], middle.mode, x_middle);
    const View& matrix = p.inputs[roles.inner];
    if (!matrix.data) return;
    fill_zero(x_inner, chunks.count() * samples * L);
    with_elements<T>(matrix, [&](const auto* data) {
      for (int64_t c = 0; c < chunks.count(); ++c) {
        for (int64_t b = 0; b < p.batch; ++b) {
          const auto* from = data + b * matrix.stride[0] + chunks[c].start * matrix.stride[1];
          T* to = x_inner + (c * samples + b) * L;
          for (int lane = 0; lane < chunk_entries; ++lane) to[lane] = read(from + lane * matrix.stride[1]);
          store(to, chunks[c].unique_live(load(to)));
        }
      }
    });
  }

  // A thread's share of the core: of the outer slices, or of the rows where those are few.
  Range thread_outers(Team team) const { return shares_rows(team) ? outer.mode.slots() : team.share(outer.mode.live); }
  Range thread_rows(Team team) const { return shares_rows(team) ? team.share(middle.mode.live) : middle.mode.slots(); }

  const Product& p;
  SmallBatchRoles roles;
  int64_t samples;
  Axis outer, middle;
  Chunks<T> chunks;
  int chunk_entries;  // a whole vector, unless the rows are shorter
  T* x_outer;         // [slot][sample]
  T* x_middle;        // [slot][sample]
  T* x_inner;         // [chunk][sample][lane], with 0 in the lanes that are dead or that the chunk before has too

 private:
  bool shares_rows(Team team) const { return outer.mode.live < kRowsAtOnce * team.size; }

  void gather_live(const View& matrix, const Mode& mode, T* to) const {
    if (!matrix.data) return;
    fill_zero(to, mode.live * samples);
    with_elements<T>(matrix, [&](const auto* data) {
      for (int64_t b = 0; b < p.batch; ++b) {
        const auto* row = data + b * matrix.stride[0];
        for (int64_t slot = 0; slot < mode.live; ++slot)
          to[slot * samples + b] = read(row + mode.slice[slot] * matrix.stride[1]);
      }
    });
  }
};

// The sums of one thread that takes the dot product of each row of the core with x[b, inner].
template <typename T>
struct DotSums {
  T* middle;  // [row][b][lane], or null
  T* outer;   // [slice][b][lane], or null
};

// For `Slices` slices from `first` on: p[b, outer, middle] = sum x[b, inner] core[outer, middle, inner], still spread
// over the lanes, is weighted and added to the sums.
template <int Samples, int Slices, typename T, typename Element>
void add_dot_products(const SmallBatchProblem<T>& problem, const Element* core, int64_t first, Range rows,
                      DotSums<T> sums) {
  constexpr int L = kLanes<T>;
  const Element* slices[Slices];
  for (int s = 0; s < Slices; ++s) slices[s] = core + problem.outer.offset(first + s);
  const auto* const end_chunk = &problem.chunks[problem.chunks.count()];
  for (int64_t slot = rows.begin; slot < rows.end; ++slot) {
    const int64_t row = problem.middle.offset(slot);
    const int64_t ahead = problem.middle.offset(min(slot + kRowsAhead, rows.end - 1));
    Vector<T> products[Slices][Samples] = {};
    const T* x = problem.x_inner;
    for (const auto* chunk = &problem.chunks[0]; chunk != end_chunk; ++chunk, x += Samples * L) {
      REID_SPARSE_UNROLL
      for (int s = 0; s < Slices; ++s) {
        __builtin_prefetch(slices[s] + chunk->start + ahead);
        const Vector<T> entries = chunk->unique_live(load_first(slices[s] + chunk->start + row, problem.chunk_entries));
        REID_SPARSE_UNROLL
        for (int b = 0; b < Samples; ++b) products[s][b] += entries * load(x + b * L);
      }
    }
    REID_SPARSE_UNROLL
    for (int b = 0; b < Samples; ++b) {
      if (!sums.middle) break;
      T* to = sums.middle + (slot * Samples + b) * L;
      Vector<T> total = load(to);
      REID_SPARSE_UNROLL
      for (int s = 0; s < Slices; ++s) total += products[s][b] * problem.x_outer[(first + s) * Samples + b];
      store(to, total);
    }
    REID_SPARSE_UNROLL
    for (int b = 0; b < Samples; ++b) {
      if (!sums.outer) break;
      REID_SPARSE_UNROLL
      for (int s = 0; s < Slices; ++s) {
        T* to = sums.outer + ((first + s) * Samples + b) * L;
        store(to, load(to) + products[s][b] * problem.x_middle[slot * Samples + b]);
      }
    }
  }
}

// Gives y[b, middle] and y[b, outer], as far as they are wanted, where the inner mode has an input.
template <typename T, int Samples = kMaxSmallBatch>
void small_batch_by_dot_products(const Product& p, const Modes& modes, SmallBatchRoles roles, int threads,
                                 Arena& arena) {
  if constexpr (Samples > 1) {
    if (p.batch <= Samples / 2) return small_batch_by_dot_products<T, Samples / 2>(p, modes, roles, threads, arena);
  }
  constexpr int L = kLanes<T>;
  constexpr int kSlicesAtOnce =
      max(1, min(kRowsAtOnce, 4 * kPanelVectors / Samples));  // whose sums fit in the registers
  const SmallBatchProblem<T> problem(p, modes, roles, Samples, arena);
  const int64_t middle_size = p.outputs[roles.middle].data ? problem.middle.mode.live * Samples * L : 0;
  const int64_t outer_size = p.outputs[roles.outer].data ? problem.outer.mode.live * Samples * L : 0;
  const int64_t pitch = middle_size + outer_size;
  T* all_sums = arena.take<T>(threads * pitch);
  if (!arena.fits()) return;
  problem.gather();

  const auto write_output = [&](const View& output, const Mode& mode, const T* sums, Team team) {
    const Range columns = team.share(output.data ? mode.size : 0);
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      for (int64_t b = 0; b < p.batch; ++b) {
        Vector<T> sum = {};
        for (int thread = 0; thread < team.size && mode.is_live(column); ++thread) {
          sum += load(sums + thread * pitch + (mode.live_before[column] * Samples + b) * L);
        }
        set_entry(output, b, column, sum_of_lanes<T>(sum));
      }
    }
  };
  with_team(threads, [&](Team team) {
    T* thread_sums = all_sums + team.rank * pitch;
    fill_zero(thread_sums, pitch);
    const DotSums<T> sums{middle_size ? thread_sums : nullptr, outer_size ? thread_sums + middle_size : nullptr};
    const Range outers = problem.thread_outers(team);
    const Range rows = problem.thread_rows(team);
    with_elements<T>(p.core, [&](const auto* core) {
      int64_t first = outers.begin;
      for (; first + kSlicesAtOnce <= outers.end; first += kSlicesAtOnce)
        add_dot_products<Samples, kSlicesAtOnce>(problem, core, first, rows, sums);
      for (; first < outers.end; ++first) add_dot_products<Samples, 1>(problem, core, first, rows, sums);
    });
    team.wait();  // every thread's sums are whole
    write_output(p.outputs[roles.middle], problem.middle.mode, all_sums, team);
    write_output(p.outputs[roles.outer], problem.outer.mode, all_sums + middle_size, team);
  });
}

// t[slice][chunk][b][lane] += the sum, over `Rows` rows that lie `spacing` slots apart, of x[b, row] * the slice's row.
// It does so for each of the `firsts`.
template <int Rows, typename T, typename Element>
void add_rows(const SmallBatchProblem<T>& problem, const Element* core, Range slices, Range firsts, int64_t spacing,
              T* t) {
  const auto* const end_chunk = &problem.chunks[problem.chunks.count()];
  const int64_t batch = problem.p.batch;
  const T* const x = problem.x_middle;
  // The rows of several slices make one long run. With little arithmetic, it is best fetched only a short way ahead.
  const bool follows_run = slices.size() > 1 && batch <= 2;
  const int rows_ahead = slices.size() > 1 ? 1 : kRowsAhead;
  for (int64_t first = firsts.begin; first < firsts.end; ++first) {
    const Element* rows[Rows];
    const Element* ahead[Rows];
    REID_SPARSE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      rows[r] = core + problem.middle.offset(first + r * spacing);
      const int64_t row_ahead = min(first + r * spacing + rows_ahead, problem.middle.mode.live - 1);
      ahead[r] = follows_run ? rows[r] + kBytesAhead / sizeof(Element) : core + problem.middle.offset(row_ahead);
    }
    T* sum = t;
    for (int64_t slice = slices.begin; slice < slices.end; ++slice) {
      const int64_t slice_offset = problem.outer.offset(slice);
      for (const auto* chunk = &problem.chunks[0]; chunk != end_chunk; ++chunk) {
        const int64_t start = slice_offset + chunk->start;
        Vector<T> entries[Rows];
        REID_SPARSE_UNROLL
        for (int r = 0; r < Rows; ++r) {
          __builtin_prefetch(ahead[r] + start, 0, 2);
          entries[r] = load_first(rows[r] + start, problem.chunk_entries);
        }
        for (int64_t b = 0; b < batch; ++b, sum += kLanes<T>) {
          Vector<T> total = entries[0] * x[first * batch + b];
          REID_SPARSE_UNROLL
          for (int r = 1; r < Rows; ++r) total += entries[r] * x[(first + r * spacing) * batch + b];
          store(sum, load(sum) + total);
        }
      }
    }
  }
}

// t[b, inner] = sum x[b, middle] core[outer, middle, inner] is made for a few outer slices at a time. It gives a term
// of y[b, inner], and y[b, outer] if that is wanted.
template <typename T>
void small_batch_by_row_sums(const Product& p, const Modes& modes, SmallBatchRoles roles, int threads, Arena& arena) {
  constexpr int L = kLanes<T>;
  constexpr int64_t kSumsBytes = 32 << 10;
  const SmallBatchProblem<T> problem(p, modes, roles, p.batch, arena);
  const Mode& outer = problem.outer.mode;
  const Chunks<T>& chunks = problem.chunks;
  const View& y_outer = p.outputs[roles.outer];
  const View& y_inner = p.outputs[roles.inner];
  const int64_t size = chunks.count() * p.batch * L;
  // Where the slices are closer in memory than their rows, it takes several of them to read a long run.
  const int64_t group =
      problem.outer.stride < problem.middle.stride ? min(outer.live, ceil_div(kSumsBytes, size * sizeof(T))) : 1;
  const int64_t pitch = row_pitch<T>(size + outer.live * p.batch);
  T* scratch = arena.take<T>(threads * pitch);  // for each thread: its sums for the inner and the outer mode
  T* all_t = arena.take<T>(threads * group * size);
  if (!arena.fits()) return;
  problem.gather();

  with_team(threads, [&](Team team) {
    T* inner_sums = scratch + team.rank * pitch;
    T* outer_sums = inner_sums + size;
    fill_zero(inner_sums, pitch);
    const Range outers = problem.thread_outers(team);
    const Range rows = problem.thread_rows(team);
    const int64_t spacing = rows.size() / kRowsAtOnce;
    for (int64_t first = outers.begin; first < outers.end; first += group) {
      const Range slices{first, min(first + group, outers.end)};
      T* t = all_t + team.rank * group * size;
      fill_zero(t, slices.size() * size);
      with_elements<T>(p.core, [&](const auto* core) {
        add_rows<kRowsAtOnce>(problem, core, slices, {rows.begin, rows.begin + spacing}, spacing, t);
        add_rows<1>(problem, core, slices, {rows.begin + spacing * kRowsAtOnce, rows.end}, 0, t);
      });
      for (int64_t slot = slices.begin; slot < slices.end; ++slot, t += size) {
        for (int64_t b = 0; b < p.batch; ++b) {
          Vector<T> sum = {};
          for (int64_t c = 0; c < chunks.count(); ++c) {
            const int64_t at = (c * p.batch + b) * L;
            if (y_outer.data) sum += chunks[c].unique_live(load(t + at) * load(problem.x_inner + at));
            store(inner_sums + at, load(inner_sums + at) + problem.x_outer[slot * p.batch + b] * load(t + at));
          }
          outer_sums[slot * p.batch + b] = sum_of_lanes<T>(sum);
        }
      }
    }
    team.wait();  // every thread's sums are whole
    const Range samples = team.share(p.batch);
    for (int64_t b = samples.begin; b < samples.end; ++b) {
      for (int64_t column = 0; column < outer.size && y_outer.data; ++column) {
        T sum = 0;
        for (int thread = 0; thread < team.size && outer.is_live(column); ++thread) {
          sum += scratch[thread * pitch + size + outer.live_before[column] * p.batch + b];
        }
        set_entry(y_outer, b, column, sum);
      }
      for (int64_t c = 0; c < chunks.count(); ++c) {
        Vector<T> sum = {};
        for (int thread = 0; thread < team.size; ++thread)
          sum += load(scratch + thread * pitch + (c * p.batch + b) * L);
        with_elements<T>(y_inner, [&](auto* y) {
          store_first(y + b * y_inner.stride[0] + chunks[c].start, chunks[c].live(sum), problem.chunk_entries);
        });
      }
    }
  });
}

}  // namespace
}  // namespace reid_sparse::cpu
