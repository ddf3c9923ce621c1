// Puts a poisoned gap after each piece of the workspace. It must be included before problem.h.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace reid_sparse::cuda::emulator {

constexpr uint8_t kPoison = 0xff;  // NaN in every dtype, and -1 in a table

struct Gap {
  const uint8_t *begin, *end;
};

inline std::vector<Gap> gaps;

inline void guard_piece(void* piece, int64_t bytes, uintptr_t end, bool is_first) {
  if (is_first) gaps.clear();
  auto* begin = static_cast<uint8_t*>(piece);
  std::fill(begin, reinterpret_cast<uint8_t*>(end), kPoison);
  gaps.push_back({begin + bytes, reinterpret_cast<const uint8_t*>(end)});
}

inline void check_gaps() {
  for (const Gap& gap : gaps) {
    if (std::count(gap.begin, gap.end, kPoison) != gap.end - gap.begin) {
      throw std::runtime_error("a kernel wrote past a piece of the workspace");
    }
  }
}

}  // namespace reid_sparse::cuda::emulator

#define REID_SPARSE_GUARD_PIECE ::reid_sparse::cuda::emulator::guard_piece
