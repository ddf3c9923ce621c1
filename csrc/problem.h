// All that C++ sees of a call. The Python launcher has checked every field and owns every allocation.
#pragma once

#include <cstdint>

namespace reid_sparse {

// Raise it with every change to this file or to bindings.cpp, and in reid_sparse/ops/native.py too.
constexpr int kInterfaceVersion = 2;

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64 };

// A strided tensor. Strides count elements, and may be 0.
struct View {
  void* data = nullptr;  // of an output: null if it is not wanted
  DType dtype = DType::kFloat32;
  int64_t stride[5] = {0, 0, 0, 0, 0};
};

// One index of a product.
struct Extent {
  int64_t size = 1;
  const uint8_t* live = nullptr;  // a byte a slice; null: all live
};

// z[b,k] = sum_ij u[b,i] core[i,k,j] v[b,j], over the live i, k and j; or its gradients.
struct Product {
  int64_t batch = 0;
  Extent i, k, j;
  View u, core, v, dz;
  View z, du, dv, dcore;  // contiguous, and written in full; du and dv go together
};

// c[m,n0,n1] = sum_{d0,d1} a[m,d0,d1] b[n0,n1,d0,d1], over live indices: mode_product or one of its gradients.
// Each view has a stride for all five indices, in this order. Only the live entries of c are written.
struct Contraction {
  enum Index { kM, kN0, kN1, kD0, kD1 };
  Extent extent[5];
  View a, b, c;
};

// One step of Adam on the live entries of a contiguous float32 core, which are then multiplied by
// scale[0][i] scale[1][k] scale[2][j]. Where that is 0, the moments become 0 too.
struct Update {
  Extent i, k, j;
  View core, grad, mean, square;
  View scale[3];
  View squared_norms;  // out: of the new core's slices, [r1 + r2 + r3]
  double beta1, beta2;
  float step_size, root_scale, eps;  // core -= step_size mean / (sqrt(square) root_scale + eps)
};

// Where and how a problem runs. With a null workspace nothing is computed; either way, every entry point
// returns the bytes of workspace that it needs.
struct Launch {
  void* workspace = nullptr;
  int workers = 1;  // threads, or multiprocessors
  void* stream = nullptr;
  int device = 0;
  bool tf32 = false;
};

// Hands out pieces of the workspace. Without a workspace it only counts, and must not be written through.
// (Unnamed: it is compiled for several instruction sets, whose copies the linker must not merge.)
namespace {
class Arena {
 public:
  explicit Arena(void* base) : base_(reinterpret_cast<uintptr_t>(base)) {}
  bool counting() const { return base_ == 0; }
  int64_t bytes() const { return used_; }

  template <typename T>
  T* take(int64_t count) {
    T* piece = reinterpret_cast<T*>(base_ + used_);
    used_ += (count * sizeof(T) + 63) / 64 * 64;
    return piece;
  }

 private:
  uintptr_t base_;
  int64_t used_ = 0;
};
}  // namespace

}  // namespace reid_sparse
