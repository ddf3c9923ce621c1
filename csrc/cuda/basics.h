// Where a thread is, and how it reads and writes a tensor of any dtype.
#pragma once

#include "cuda/device.h"

namespace reid_sparse::cuda {

constexpr int kLanes = 32;
constexpr int kWarps = kThreads / kLanes;

REID_SPARSE_DEVICE int lane_index() { return thread_index() % kLanes; }
REID_SPARSE_DEVICE int warp_index() { return thread_index() / kLanes; }

template <typename T>
REID_SPARSE_HOST_DEVICE constexpr T ceil_div(T count, int step) {
  return (count + step - 1) / step;
}

REID_SPARSE_HOST_DEVICE constexpr int min_int(int a, int b) { return a < b ? a : b; }

// Takes a number apart, from its fastest digit on.
class MixedRadix {
 public:
  REID_SPARSE_DEVICE explicit MixedRadix(int number) : rest_(number) {}

  REID_SPARSE_DEVICE int next(int base) {
    const int digit = rest_ % base;
    rest_ /= base;
    return digit;
  }
  REID_SPARSE_DEVICE int rest() const { return rest_; }

 private:
  int rest_;
};

// How the elements of each dtype are stored.
struct StoredFloat {
  using Bits = float;
  static REID_SPARSE_DEVICE float widen(float bits) { return bits; }
  static REID_SPARSE_DEVICE float narrow(float value) { return value; }
};

template <typename Half>
struct StoredHalf {
  using Bits = uint16_t;
  static REID_SPARSE_DEVICE float widen(uint16_t bits) { return Half::widen(bits); }
  static REID_SPARSE_DEVICE uint16_t narrow(float value) { return uint16_t(Half::pair(value, 0)); }
};

template <typename Stored>
struct Elements {
  REID_SPARSE_DEVICE float read(int64_t offset) const { return Stored::widen(load(data + offset)); }
  REID_SPARSE_DEVICE void write(int64_t offset, float value) const { data[offset] = Stored::narrow(value); }

  typename Stored::Bits* data;
};

// A tensor's memory.
struct Buffer {
  // Calls use(elements), so that a loop inside `use` has no branch on the dtype.
  template <typename Use>
  REID_SPARSE_DEVICE void with_elements(const Use& use) const {
    if (dtype == DType::kFloat32) {
      use(Elements<StoredFloat>{static_cast<float*>(data)});
    } else if (dtype == DType::kBFloat16) {
      use(Elements<StoredHalf<BFloat16>>{static_cast<uint16_t*>(data)});
    } else {
      use(Elements<StoredHalf<Float16>>{static_cast<uint16_t*>(data)});
    }
  }

  REID_SPARSE_DEVICE float read(int64_t offset) const {
    float value;
    with_elements([&](auto elements) { value = elements.read(offset); });
    return value;
  }

  REID_SPARSE_DEVICE void write(int64_t offset, float value) const {
    with_elements([&](auto elements) { elements.write(offset, value); });
  }

  void* data;
  DType dtype;
};

}  // namespace reid_sparse::cuda
