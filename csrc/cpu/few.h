// The kernels for a few samples, as a tracker sends them. Samples cannot fill a vector, so the lanes run along the
// core's contiguous rows instead. Nothing is packed: each live row is read once, whole, and its dead lanes are cleared.
//
// The contiguous mode is the inner one, and the others are outer and middle. x is the input of a mode (u, dz or v),
// and y its output (du, z or dv).
#pragma once

#include "cpu/scalars.h"

namespace reid_sparse::cpu {
namespace {

constexpr int kFewSamples = 8;
// Rows that are read side by side. Each is a stream for the hardware prefetcher, and one stream does not keep enough
// loads in flight to reach the memory's bandwidth.
constexpr int kStreams = 4;
// How many live rows ahead to prefetch. The hardware cannot foresee the jumps over dead ones.
constexpr int kRowsAhead = 4;

struct FewRoles {
  int outer, middle, inner;  // a mode's number each
  bool apply;                // whether these kernels suit the problem at all
};

// `tensor` is the core or its gradient.
template <typename T>
FewRoles few_roles(const Product& p, const View& tensor) {
  constexpr int64_t kShortMode = 8;  // the work for each outer slice is shared by its rows, so there must be some
  if (p.batch > min(kFewSamples, kLanes<T> / 2)) return {};
  for (int inner = kJ; inner >= kI; --inner) {
    if (tensor.stride[inner] != 1 || p.modes[inner].size < kLanes<T>) continue;
    const int first = (inner + 1) % 3;
    const int second = (inner + 2) % 3;
    const bool has_short = min(p.modes[first].size, p.modes[second].size) < kShortMode;
    const bool first_is_outer =
        has_short ? p.modes[first].size < p.modes[second].size : tensor.stride[first] > tensor.stride[second];
    return {first_is_outer ? first : second, first_is_outer ? second : first, inner, true};
  }
  return {};
}

template <typename T>
void set_entry(const View& matrix, int64_t sample, int64_t column, T value) {
  with_elements<T>(matrix, [&](auto* data) { write(data + sample * matrix.stride[0] + column, value); });
}

// What the three kernels share: the roles, and the inputs in the arithmetic's own type.
template <typename T>
struct FewProblem {
  static constexpr int L = kLanes<T>;

  FewProblem(const Product& p, const Modes& modes, FewRoles roles, const View& tensor, Arena& arena)
      : p(p),
        roles(roles),
        outer{modes[roles.outer], tensor.stride[roles.outer]},
        middle{modes[roles.middle], tensor.stride[roles.middle]},
        chunks(modes[roles.inner], 1, arena),
        x_outer(arena.take<T>(outer.mode.live * p.batch)),
        x_middle(arena.take<T>(middle.mode.live * p.batch)),
        x_inner(arena.take<T>(chunks.count() * p.batch * L)) {}

  // Fills those of the three whose mode has an input.
  void gather() const {
    gather_live(p.inputs[roles.outer], outer.mode, x_outer);
    gather_live(p.inputs[roles.middle], middle.mode, x_middle);
    const View& matrix = p.inputs[roles.inner];
    if (!matrix.data) return;
    with_elements<T>(matrix, [&](const auto* data) {
      T* to = x_inner;
      for (int64_t c = 0; c < chunks.count(); ++c) {
        for (int64_t b = 0; b < p.batch; ++b, to += L) {
          const auto* from = data + b * matrix.stride[0] + chunks[c].start * matrix.stride[1];
          for (int lane = 0; lane < L; ++lane) to[lane] = read(from + lane * matrix.stride[1]);
        }
      }
    });
  }

  // A thread's share of the core: of the outer slices, or of the rows where those are few.
  Range own_outers(Team team) const { return shares_rows(team) ? outer.mode.slots() : team.share(outer.mode.live); }
  Range own_rows(Team team) const { return shares_rows(team) ? team.share(middle.mode.live) : middle.mode.slots(); }

  const Product& p;
  FewRoles roles;
  Axis outer, middle;
  Chunks<T> chunks;
  T* x_outer;   // [slot][sample]
  T* x_middle;  // [slot][sample]
  T* x_inner;   // [chunk][sample][lane], dead lanes too

 private:
  bool shares_rows(Team team) const { return outer.mode.live < kStreams * team.size; }

  void gather_live(const View& matrix, const Mode& mode, T* to) const {
    if (!matrix.data) return;
    with_elements<T>(matrix, [&](const auto* data) {
      for (int64_t b = 0; b < p.batch; ++b) {
        const auto* row = data + b * matrix.stride[0];
        for (int64_t slot = 0; slot < mode.live; ++slot)
          to[slot * p.batch + b] = read(row + mode.slice[slot] * matrix.stride[1]);
      }
    });
  }
};

// sums[row][b][lane] += the sum, over `Slices` slices and over the chunks, of core * weights[slice][chunk][b][lane].
template <int Samples, int Slices, typename T, typename Element>
void add_slices(const Element* const* slices, Axis middle, Range rows, const Chunks<T>& chunks, const T* weights,
                T* sums) {
  constexpr int L = kLanes<T>;
  constexpr int kChains = Samples == 1 ? Slices : 1;  // one sample alone would wait for its own sum
  const int64_t count = chunks.count();
  for (int64_t slot = rows.begin; slot < rows.end; ++slot) {
    const int64_t row = middle.offset(slot);
    const int64_t ahead = middle.offset(min(slot + kRowsAhead, rows.end - 1));
    Vector<T> sum[Samples][kChains] = {};
    for (int64_t c = 0; c < count; ++c) {
      const auto& chunk = chunks[c];
      REID_SPARSE_UNROLL
      for (int s = 0; s < Slices; ++s) {
        __builtin_prefetch(slices[s] + chunk.start + ahead);
        const Vector<T> entries = chunk.own_live(load(slices[s] + chunk.start + row));
        REID_SPARSE_UNROLL
        for (int b = 0; b < Samples; ++b) {
          sum[b][s % kChains] += entries * load(weights + ((s * count + c) * Samples + b) * L);
        }
      }
    }
    REID_SPARSE_UNROLL
    for (int b = 0; b < Samples; ++b) {
      T* to = sums + (slot * Samples + b) * L;
      Vector<T> total = load(to);
      for (int chain = 0; chain < kChains; ++chain) total += sum[b][chain];
      store(to, total);
    }
  }
}

// y[b, middle] = sum x[b, outer] x[b, inner] core[outer, middle, inner].
template <typename T, int Samples = kFewSamples>
void few_for_middle(const Product& p, const Modes& modes, FewRoles roles, int threads, Arena& arena) {
  if constexpr (Samples > 1) {
    if (p.batch <= Samples / 2) return few_for_middle<T, Samples / 2>(p, modes, roles, threads, arena);
  }
  constexpr int L = kLanes<T>;
  const FewProblem<T> few(p, modes, roles, p.core, arena);
  const Mode& middle = few.middle.mode;
  const Chunks<T>& chunks = few.chunks;
  const int64_t sums_size = middle.live * Samples * L;
  const int64_t weights_size = kStreams * chunks.count() * Samples * L;
  T* all_weights = arena.take<T>(threads * weights_size);
  T* all_sums = arena.take<T>(threads * sums_size);
  if (!arena.fits()) return;
  few.gather();

  with_team(threads, [&](Team team) {
    T* weights = all_weights + team.rank * weights_size;
    T* sums = all_sums + team.rank * sums_size;
    fill_zero(weights, weights_size);
    fill_zero(sums, sums_size);
    const Range outers = few.own_outers(team);
    const Range rows = few.own_rows(team);
    for (int64_t first = outers.begin; first < outers.end;) {
      const int count = first + kStreams <= outers.end ? kStreams : 1;
      for (int s = 0; s < count; ++s) {
        for (int64_t b = 0; b < p.batch; ++b) {
          const T x_outer = few.x_outer[(first + s) * p.batch + b];
          for (int64_t c = 0; c < chunks.count(); ++c) {
            const Vector<T> weight = chunks[c].own_live(x_outer * load(few.x_inner + (c * p.batch + b) * L));
            store(weights + ((s * chunks.count() + c) * Samples + b) * L, weight);
          }
        }
      }
      with_elements<T>(p.core, [&](const auto* core) {
        decltype(core) slices[kStreams];
        for (int s = 0; s < count; ++s) slices[s] = core + few.outer.offset(first + s);
        if (count == 1) return add_slices<Samples, 1>(slices, few.middle, rows, chunks, weights, sums);
        add_slices<Samples, kStreams>(slices, few.middle, rows, chunks, weights, sums);
      });
      first += count;
    }
    team.wait();  // every thread's sums are whole
    const Range columns = team.share(middle.size);
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      for (int64_t b = 0; b < p.batch; ++b) {
        Vector<T> sum = {};
        for (int thread = 0; thread < team.size && middle.is_live(column); ++thread) {
          sum += load(all_sums + thread * sums_size + (middle.live_before[column] * Samples + b) * L);
        }
        set_entry(p.outputs[roles.middle], b, column, sum_of_lanes<T>(sum));
      }
    }
  });
}

// t[chunk][b][lane] += the sum, over `Rows` rows that lie `apart` slots apart, of x[b, row] * the slice's row.
// It does so for each of the `firsts`.
template <int Rows, typename T, typename Element>
void add_rows(const FewProblem<T>& few, const Element* slice, Range firsts, int64_t apart, T* t) {
  const Chunks<T>& chunks = few.chunks;
  const int64_t count = chunks.count();
  const int64_t batch = few.p.batch;
  const T* const x = few.x_middle;
  for (int64_t first = firsts.begin; first < firsts.end; ++first) {
    const Element* rows[Rows];
    const Element* ahead[Rows];
    REID_SPARSE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      rows[r] = slice + few.middle.offset(first + r * apart);
      ahead[r] = slice + few.middle.offset(min(first + r * apart + kRowsAhead, few.middle.mode.live - 1));
    }
    T* sum = t;
    for (const auto *chunk = &chunks[0], *end = &chunks[count]; chunk != end; ++chunk) {
      Vector<T> entries[Rows];
      REID_SPARSE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        __builtin_prefetch(ahead[r] + chunk->start);
        entries[r] = load(rows[r] + chunk->start);
      }
      for (int64_t b = 0; b < batch; ++b, sum += kLanes<T>) {
        Vector<T> total = entries[0] * x[first * batch + b];
        REID_SPARSE_UNROLL
        for (int r = 1; r < Rows; ++r) total += entries[r] * x[(first + r * apart) * batch + b];
        store(sum, load(sum) + total);
      }
    }
  }
}

// t[b, inner] = sum x[b, middle] core[outer, middle, inner] is made for one outer slice at a time. It gives
// y[b, outer] and a term of y[b, inner], as far as they are wanted.
template <typename T>
void few_for_outer_and_inner(const Product& p, const Modes& modes, FewRoles roles, int threads, Arena& arena) {
  constexpr int L = kLanes<T>;
  const FewProblem<T> few(p, modes, roles, p.core, arena);
  const Mode& outer = few.outer.mode;
  const Chunks<T>& chunks = few.chunks;
  const View& y_outer = p.outputs[roles.outer];
  const View& y_inner = p.outputs[roles.inner];
  const int64_t size = chunks.count() * p.batch * L;
  const int64_t pitch = row_pitch<T>(2 * size + outer.live * p.batch);
  T* scratch = arena.take<T>(threads * pitch);  // for each thread: t, and its sums for the inner and the outer mode
  if (!arena.fits()) return;
  few.gather();

  with_team(threads, [&](Team team) {
    T* t = scratch + team.rank * pitch;
    T* inner_sums = t + size;
    T* outer_sums = inner_sums + size;
    fill_zero(t, pitch);
    const Range outers = few.own_outers(team);
    const Range rows = few.own_rows(team);
    const int64_t apart = rows.size() / kStreams;
    for (int64_t slot = outers.begin; slot < outers.end; ++slot) {
      with_elements<T>(p.core, [&](const auto* core) {
        const auto* slice = core + few.outer.offset(slot);
        add_rows<kStreams>(few, slice, {rows.begin, rows.begin + apart}, apart, t);
        add_rows<1>(few, slice, {rows.begin + apart * kStreams, rows.end}, 0, t);
      });
      for (int64_t b = 0; b < p.batch; ++b) {
        Vector<T> sum = {};
        for (int64_t c = 0; c < chunks.count(); ++c) {
          const int64_t at = (c * p.batch + b) * L;
          if (y_outer.data) sum += chunks[c].own_live(load(t + at) * load(few.x_inner + at));
          if (y_inner.data)
            store(inner_sums + at, load(inner_sums + at) + few.x_outer[slot * p.batch + b] * load(t + at));
          store(t + at, Vector<T>{});
        }
        outer_sums[slot * p.batch + b] = sum_of_lanes<T>(sum);
      }
    }
    team.wait();  // every thread's sums are whole
    const Range samples = team.share(p.batch);
    for (int64_t b = samples.begin; b < samples.end; ++b) {
      for (int64_t column = 0; column < outer.size && y_outer.data; ++column) {
        T sum = 0;
        for (int thread = 0; thread < team.size && outer.is_live(column); ++thread) {
          sum += scratch[thread * pitch + 2 * size + outer.live_before[column] * p.batch + b];
        }
        set_entry(y_outer, b, column, sum);
      }
      for (int64_t c = 0; c < chunks.count() && y_inner.data; ++c) {
        Vector<T> sum = {};
        for (int thread = 0; thread < team.size; ++thread)
          sum += load(scratch + thread * pitch + size + (c * p.batch + b) * L);
        with_elements<T>(y_inner,
                         [&](auto* y) { store(y + b * y_inner.stride[0] + chunks[c].start, chunks[c].live(sum)); });
      }
    }
  });
}

// dcore[outer, middle, inner] = sum_b x[b, outer] x[b, middle] x[b, inner], in the rows that hold live entries.
template <typename T>
void few_core_grad(const Product& p, const Modes& modes, FewRoles roles, int threads, Arena& arena) {
  constexpr int L = kLanes<T>;
  const FewProblem<T> few(p, modes, roles, p.dcore, arena);
  if (!arena.fits()) return;
  few.gather();

  with_team(threads, [&](Team team) {
    const Range outers = few.own_outers(team);
    const Range rows = few.own_rows(team);
    const int64_t batch = p.batch;
    const auto* const first_chunk = &few.chunks[0];
    const auto* const end_chunk = &few.chunks[few.chunks.count()];
    with_elements<T>(p.dcore, [&](auto* dcore) {
      for (int64_t outer = outers.begin; outer < outers.end; ++outer) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          T weights[kFewSamples];
          for (int64_t b = 0; b < batch; ++b)
            weights[b] = few.x_outer[outer * batch + b] * few.x_middle[row * batch + b];
          auto* to = dcore + few.outer.offset(outer) + few.middle.offset(row);
          const T* x = few.x_inner;
          for (const auto* chunk = first_chunk; chunk != end_chunk; ++chunk) {
            Vector<T> sum = {};
            for (int64_t b = 0; b < batch; ++b, x += L) sum += weights[b] * load(x);
            store(to + chunk->start, chunk->live(sum));
          }
        }
      }
    });
  });
}

}  // namespace
}  // namespace reid_sparse::cpu
