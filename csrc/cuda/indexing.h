// From live numbers to addresses. The host never learns how many slices are live: grids cover the full sizes, and
// each block reads the counts on the device.
#pragma once

#include "cuda/device.h"

namespace reid_sparse::cuda {

REID_SPARSE_BOTH constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
REID_SPARSE_BOTH constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
REID_SPARSE_BOTH constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

template <typename T, int N>
struct alignas(sizeof(T) * N) Vector {
  T at[N];
};

// The slices of one mode, live ones first.
struct Order {
  int size = 1;
  const uint8_t* mask = nullptr;  // null: all are live, in their own order
  int* table = nullptr;           // the live count, then the slices

  REID_SPARSE_DEVICE int live() const { return mask ? table[0] : size; }
  REID_SPARSE_DEVICE int operator[](int n) const { return mask ? table[1 + n] : n; }
  REID_SPARSE_DEVICE bool is_live(int slice) const { return !mask || mask[slice]; }
};

// One index of a tensor, or two that run as one.
struct Axis {
  Order inner;
  int64_t inner_stride = 0;
  Order outer = {};
  int64_t outer_stride = 0;

  REID_SPARSE_BOTH int size() const { return outer.size * inner.size; }
  REID_SPARSE_DEVICE int live() const { return outer.live() * inner.live(); }
  // Of the live entry number n.
  REID_SPARSE_DEVICE int64_t offset(int n) const {
    if (outer.size == 1) return inner[n] * inner_stride;
    const int across = inner.live();
    return outer[n / across] * outer_stride + inner[n % across] * inner_stride;
  }
};

struct Buffer {
  void* data = nullptr;
  DType dtype = DType::kFloat32;

  REID_SPARSE_DEVICE float read(int64_t offset) const {
    if (dtype == DType::kFloat32) return static_cast<const float*>(data)[offset];
    const uint16_t bits = static_cast<const uint16_t*>(data)[offset];
    return dtype == DType::kFloat16 ? Float16::widen(bits) : BFloat16::widen(bits);
  }
  REID_SPARSE_DEVICE uint32_t narrow(float low, float high) const {
    return dtype == DType::kFloat16 ? Float16::pair(low, high) : BFloat16::pair(low, high);
  }
  REID_SPARSE_DEVICE void write(int64_t offset, float value) const {
    if (dtype == DType::kFloat32) {
      static_cast<float*>(data)[offset] = value;
    } else {
      static_cast<uint16_t*>(data)[offset] = static_cast<uint16_t>(narrow(value, value));
    }
  }
  // `offset` is even.
  REID_SPARSE_DEVICE void write_two(int64_t offset, float first, float second) const {
    if (dtype == DType::kFloat32) {
      static_cast<Vector<float, 2>*>(data)[offset / 2] = {{first, second}};
    } else {
      static_cast<uint32_t*>(data)[offset / 2] = narrow(first, second);
    }
  }
};

struct Matrix {
  Buffer buffer;
  Axis rows, columns;
};

// A range of live numbers.
struct Span {
  int first, count;
};

// Share `part` of `parts` equal ones.
REID_SPARSE_DEVICE Span share(int count, int part, int parts) {
  const int first = int64_t{count} * part / parts;
  return {first, int(int64_t{count} * (part + 1) / parts - first)};
}

}  // namespace reid_sparse::cuda
