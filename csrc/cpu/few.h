// The path for a few samples, as a tracker sends them. Samples cannot fill a vector, so the lanes run along the core's
// contiguous rows instead. Nothing is packed: each live row is read once, whole, and its dead lanes are cleared.
// The threads share out the slices i.
#pragma once

#include "cpu/modes.h"

namespace reid_sparse::cpu {
namespace {

constexpr int kFewSamples = 8;
// Rows that are read side by side. Each is a stream for the hardware prefetcher, and one stream does not keep enough
// loads in flight to reach the memory's bandwidth.
constexpr int kStreams = 4;
// How many live rows ahead to prefetch. The hardware cannot foresee the jumps over dead ones.
constexpr int kRowsAhead = 4;

template <typename T>
bool has_few_samples(const Product& p) {
  return p.batch <= min(kFewSamples, kLanes<T> / 2) && p.core.stride[kJ] == 1 && p.modes[kJ].size >= kLanes<T>;
}

template <typename T>
T entry(const View& matrix, int64_t sample, int64_t column) {
  T value;
  with_elements<T>(matrix,
                   [&](auto* data) { value = read(data + sample * matrix.stride[0] + column * matrix.stride[1]); });
  return value;
}

template <typename T>
void set_entry(const View& matrix, int64_t sample, int64_t column, T value) {
  with_elements<T>(matrix, [&](auto* data) { write(data + sample * matrix.stride[0] + column, value); });
}

// to[chunk][sample][lane] = v, with 0 in each lane that is dead or is not the chunk's own.
template <typename T>
void gather_v(const Product& p, const Chunks<T>& chunks, T* to) {
  for (int64_t c = 0; c < chunks.count(); ++c) {
    for (int64_t b = 0; b < p.batch; ++b, to += kLanes<T>) {
      for (int lane = 0; lane < kLanes<T>; ++lane) to[lane] = entry<T>(p.inputs[kJ], b, chunks[c].start + lane);
      store(to, chunks[c].own_live(load(to)));
    }
  }
}

// sums[k][b][lane] += the sum, over `Slices` slices and over the chunks, of core * weights[slice][chunk][b][lane].
template <int Samples, int Slices, typename T, typename Element>
void add_slices(const Element* const* slices, const Mode& k, int64_t row_stride, const Chunks<T>& chunks,
                const T* weights, T* sums) {
  constexpr int L = kLanes<T>;
  constexpr int kChains = Samples == 1 ? Slices : 1;  // one sample alone would wait for its own sum
  const int64_t count = chunks.count();
  for (int64_t slot = 0; slot < k.live; ++slot, sums += Samples * L) {
    const int64_t row = k.slice[slot] * row_stride;
    const int64_t ahead = k.slice[min(slot + kRowsAhead, k.live - 1)] * row_stride;
    Vector<T> sum[Samples][kChains] = {};
    for (int64_t c = 0; c < count; ++c) {
      const auto& chunk = chunks[c];
      REID_SPARSE_UNROLL
      for (int s = 0; s < Slices; ++s) {
        __builtin_prefetch(slices[s] + chunk.start + ahead);
        const Vector<T> entries = chunk.own_live(load(slices[s] + chunk.start + row));
        REID_SPARSE_UNROLL
        for (int b = 0; b < Samples; ++b)
          sum[b][s % kChains] += entries * load(weights + ((s * count + c) * Samples + b) * L);
      }
    }
    REID_SPARSE_UNROLL
    for (int b = 0; b < Samples; ++b) {
      Vector<T> total = load(sums + b * L);
      for (int chain = 0; chain < kChains; ++chain) total += sum[b][chain];
      store(sums + b * L, total);
    }
  }
}

template <typename T, int Samples = kFewSamples>
void forward_few(const Product& p, const Modes& modes, int threads, Arena& arena) {
  if constexpr (Samples > 1) {
    if (p.batch <= Samples / 2) return forward_few<T, Samples / 2>(p, modes, threads, arena);
  }
  constexpr int L = kLanes<T>;
  const Mode& i = modes[kI];
  const Mode& k = modes[kK];
  const Chunks<T> chunks(modes[kJ], 1, arena);
  const int64_t sums_size = k.live * Samples * L;
  const int64_t weights_size = kStreams * chunks.count() * Samples * L;
  T* v = arena.take<T>(chunks.count() * p.batch * L);
  T* all_weights = arena.take<T>(threads * weights_size);
  T* all_sums = arena.take<T>(threads * sums_size);
  if (!arena.fits()) return;
  gather_v(p, chunks, v);

#pragma omp parallel num_threads(threads)
  {
    const Team team = Team::everyone();
    T* weights = all_weights + team.rank * weights_size;
    T* sums = all_sums + team.rank * sums_size;
    fill_zero(weights, weights_size);
    fill_zero(sums, sums_size);
    const Range mine = team.share(i.live);
    for (int64_t first = mine.begin; first < mine.end;) {
      const int count = first + kStreams <= mine.end ? kStreams : 1;
      for (int s = 0; s < count; ++s) {
        for (int64_t b = 0; b < p.batch; ++b) {
          const T u = entry<T>(p.inputs[kI], b, i.slice[first + s]);
          for (int64_t c = 0; c < chunks.count(); ++c) {
            const Vector<T> weight = chunks[c].own_live(u * load(v + (c * p.batch + b) * L));
            store(weights + ((s * chunks.count() + c) * Samples + b) * L, weight);
          }
        }
      }
      with_elements<T>(p.core, [&](const auto* core) {
        decltype(core) slices[kStreams];
        for (int s = 0; s < count; ++s) slices[s] = core + i.slice[first + s] * p.core.stride[kI];
        if (count == 1) return add_slices<Samples, 1>(slices, k, p.core.stride[kK], chunks, weights, sums);
        add_slices<Samples, kStreams>(slices, k, p.core.stride[kK], chunks, weights, sums);
      });
      first += count;
    }
    team.wait();  // every thread's sums are whole
    const Range columns = team.share(k.size);
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      for (int64_t b = 0; b < p.batch; ++b) {
        Vector<T> sum = {};
        for (int thread = 0; thread < team.size && k.is_live(column); ++thread) {
          sum += load(all_sums + thread * sums_size + (k.live_before[column] * Samples + b) * L);
        }
        set_entry(p.outputs[kK], b, column, sum_of_lanes<T>(sum));
      }
    }
  }
}

// t[chunk][b][lane] += the sum, over `Rows` rows that lie `apart` slots apart, of dz[slot][b] * the slice's row.
// It does so for each of the `firsts`.
template <int Rows, typename T, typename Element>
void add_rows(const Element* slice, const Mode& k, int64_t row_stride, Range firsts, int64_t apart,
              const Chunks<T>& chunks, const T* dz, int64_t batch, T* t) {
  const int64_t count = chunks.count();
  for (int64_t first = firsts.begin; first < firsts.end; ++first) {
    const Element* rows[Rows];
    const Element* ahead[Rows];
    REID_SPARSE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      rows[r] = slice + k.slice[first + r * apart] * row_stride;
      ahead[r] = slice + k.slice[min(first + r * apart + kRowsAhead, k.live - 1)] * row_stride;
    }
    T* sum = t;
    for (int64_t c = 0; c < count; ++c) {
      Vector<T> entries[Rows];
      REID_SPARSE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        __builtin_prefetch(ahead[r] + chunks[c].start);
        entries[r] = load(rows[r] + chunks[c].start);
      }
      for (int64_t b = 0; b < batch; ++b, sum += kLanes<T>) {
        Vector<T> total = entries[0] * dz[first * batch + b];
        REID_SPARSE_UNROLL
        for (int r = 1; r < Rows; ++r) total += entries[r] * dz[(first + r * apart) * batch + b];
        store(sum, load(sum) + total);
      }
    }
  }
}

// t[b,j] = sum_k dz[b,k] core[i,k,j] is made for one slice i at a time, and gives du[b,i] and a term of dv[b,j].
template <typename T>
void input_grads_few(const Product& p, const Modes& modes, int threads, Arena& arena) {
  constexpr int L = kLanes<T>;
  const Mode& i = modes[kI];
  const Mode& k = modes[kK];
  const Chunks<T> chunks(modes[kJ], 1, arena);
  const int64_t size = chunks.count() * p.batch * L;
  const int64_t pitch = row_pitch<T>(2 * size);
  T* v = arena.take<T>(size);
  T* dz = arena.take<T>(k.live * p.batch);
  T* scratch = arena.take<T>(threads * pitch);  // dv and t, for each thread
  if (!arena.fits()) return;
  gather_v(p, chunks, v);
  for (int64_t b = 0; b < p.batch; ++b) {
    for (int64_t slot = 0; slot < k.live; ++slot) dz[slot * p.batch + b] = entry<T>(p.inputs[kK], b, k.slice[slot]);
    for (int64_t column = 0; column < i.size; ++column) set_entry(p.outputs[kI], b, column, T{0});
  }

#pragma omp parallel num_threads(threads)
  {
    const Team team = Team::everyone();
    T* dv = scratch + team.rank * pitch;
    T* t = dv + size;
    fill_zero(dv, 2 * size);
    const Range mine = team.share(i.live);
    for (int64_t slot = mine.begin; slot < mine.end; ++slot) {
      with_elements<T>(p.core, [&](const auto* core) {
        const auto* slice = core + i.slice[slot] * p.core.stride[kI];
        const int64_t apart = k.live / kStreams;
        add_rows<kStreams>(slice, k, p.core.stride[kK], {0, apart}, apart, chunks, dz, p.batch, t);
        add_rows<1>(slice, k, p.core.stride[kK], {apart * kStreams, k.live}, 0, chunks, dz, p.batch, t);
      });
      for (int64_t b = 0; b < p.batch; ++b) {
        const T u = entry<T>(p.inputs[kI], b, i.slice[slot]);
        Vector<T> du = {};
        for (int64_t c = 0; c < chunks.count(); ++c) {
          const int64_t at = (c * p.batch + b) * L;
          du += chunks[c].own_live(load(t + at)) * load(v + at);
          store(dv + at, load(dv + at) + u * load(t + at));
          store(t + at, Vector<T>{});
        }
        set_entry(p.outputs[kI], b, i.slice[slot], sum_of_lanes<T>(du));
      }
    }
    team.wait();  // every thread's dv is whole
    const Range samples = team.share(p.batch);
    for (int64_t b = samples.begin; b < samples.end; ++b) {
      for (int64_t c = 0; c < chunks.count(); ++c) {
        Vector<T> sum = {};
        for (int thread = 0; thread < team.size; ++thread)
          sum += load(scratch + thread * pitch + (c * p.batch + b) * L);
        with_elements<T>(p.outputs[kJ], [&](auto* out) {
          store(out + b * modes[kJ].size + chunks[c].start, keep<T>(sum, load(chunks[c].live_mask)));
        });
      }
    }
  }
}

}  // namespace
}  // namespace reid_sparse::cpu
