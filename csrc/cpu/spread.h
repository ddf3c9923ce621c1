// Moves finished sums of the core's gradient to their places in dcore.
#pragma once

#include "cpu/scalars.h"

namespace reid_sparse::cpu {
namespace {

// Writes whole rows of dcore, with 0 in their dead columns. It is paced to write a few rows after each tile of the next
// group, so that the stores wait for memory while the processor multiplies.
template <typename T>
class Spreader {
 public:
  Spreader(const View& dcore, Axis outer, Axis row, const Mode& column, const Chunks<T>& chunks, int64_t sums_pitch)
      : dcore_(dcore), outer_(outer), row_(row), column_(column), chunks_(chunks), sums_pitch_(sums_pitch) {}

  // Takes sums[row][outer, column], of live slots. The last ones must have been finished.
  void take(const T* sums, Range outers, Range rows) {
    sums_ = sums;
    outers_ = outers;
    rows_ = rows;
    next_row_ = rows.begin;
  }

  // Shares what is left among so many calls of `write_some`.
  void pace(int64_t calls) { rows_a_call_ = ceil_div(outers_.size() * rows_.size(), calls); }

  void write_some() { write_rows(rows_a_call_); }
  void finish() { write_rows(outers_.size() * rows_.size()); }

 private:
  __attribute__((noinline)) void write_rows(int64_t count) {
    while (count > 0 && outers_.size() > 0) {
      const Range rows{next_row_, min(next_row_ + count, rows_.end)};
      with_elements<T>(dcore_, [&](auto* dcore) { write_rows_of(dcore + outer_.offset(outers_.begin), rows); });
      count -= rows.size();
      next_row_ = rows.end;
      if (next_row_ < rows_.end) continue;
      next_row_ = rows_.begin;
      ++outers_.begin;
      sums_ += column_.live;
    }
  }

  template <typename Element>
  void write_rows_of(Element* slice, Range rows) const {
    const Mode columns = column_;
    const auto* const first_chunk = &chunks_[0];
    const auto* const end_chunk = &chunks_[chunks_.count()];
    const T* from = sums_ + (rows.begin - rows_.begin) * sums_pitch_;
    for (int64_t row = rows.begin; row < rows.end; ++row, from += sums_pitch_) {
      Element* to = slice + row_.offset(row);
      for (const auto* chunk = first_chunk; chunk != end_chunk; ++chunk) {
        store(to + chunk->start, chunk->expand(load(from + chunk->first_slot)));
      }
      if (first_chunk != end_chunk) continue;
      for (int64_t n = 0; n < columns.size; ++n) write(to + n, columns.is_live(n) ? from[columns.live_before[n]] : 0);
    }
  }

  const View& dcore_;
  Axis outer_, row_;
  const Mode& column_;
  const Chunks<T>& chunks_;
  int64_t sums_pitch_;
  const T* sums_ = nullptr;  // of the first outer slice that is left
  Range outers_ = {};
  Range rows_ = {};
  int64_t next_row_ = 0;
  int64_t rows_a_call_ = 0;
};

}  // namespace
}  // namespace reid_sparse::cpu
