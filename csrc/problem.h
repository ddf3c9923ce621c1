// All that C++ sees of a call. The Python launcher has checked every field and owns every allocation.
#pragma once

#include <cstdint>

namespace reid_sparse {

// Raise it with every change to this file or to bindings.cpp, and in reid_sparse/ops/native.py too.
constexpr int kInterfaceVersion = 1;

// A strided tensor of up to three dimensions. Strides count elements, and may be 0.
struct View {
  void* data = nullptr;
  int64_t stride[3] = {0, 0, 0};
};

// z[b,k] = sum_ij u[b,i] core[i,k,j] v[b,j], over the live i, k and j.
struct Problem {
  int64_t batch = 0;
  int64_t rank[3] = {0, 0, 0};
  const uint8_t* live[3] = {nullptr, nullptr, nullptr};  // a byte a slice; null: all live
  View u, core, v, dz;
  // Outputs are contiguous and are written in full. Null: not wanted. `du` and `dv` go together.
  void *z = nullptr, *du = nullptr, *dv = nullptr, *dcore = nullptr;
  bool is_double = false;
  int threads = 1;
};

}  // namespace reid_sparse
