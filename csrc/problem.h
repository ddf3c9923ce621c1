// All that C++ sees of a call. The Python launcher has checked every field and owns every allocation.
//
// The core's three modes are i, k and j, in that order, and b is a sample of the batch.
#pragma once

#include <cstdint>

namespace reid_sparse {

// Raise it with every change to this file or to bindings.cpp, and in reid_sparse/ops/backends/native.py too.
constexpr int kInterfaceVersion = 5;

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64 };
enum ModeNumber { kI, kK, kJ };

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

// z[b,k] = sum_ij u[b,i] core[i,k,j] v[b,j], over the live i, k and j; or its gradients. No size is 0.
struct Product {
  int64_t batch = 0;
  Extent modes[3];
  View core;
  View inputs[3];   // by mode: u, dz and v
  View outputs[3];  // by mode: du, z and dv. Contiguous, and written in full. On a GPU du and dv go together.
  View dcore;       // contiguous once its modes are put in the order below
  int dcore_order[3] = {kI, kK, kJ};
};

// Within each group g, every row p of u meets every row q of v. u is contracted first, and once:
//
//     half[g,p,k,j] = sum_i u[g,p,i] core[i,k,j]        z[g,p,q,k] = sum_j half[g,p,k,j] v[g,q,j]
//
// The forward pass writes `half` and z. The backward pass reads `half`, has dz in z's place, and writes the gradients
// that are wanted. `half` holds only its live entries, from its start on. Results are dense, and are written in full.
struct Pairs {
  enum Tensor { kU, kCore, kV, kZ, kHalf, kDU, kDV, kDCore, kTensors };
  int64_t groups = 0;
  int64_t u_rows = 0;
  int64_t v_rows = 0;
  Extent modes[3];
  View tensors[kTensors];
  int dcore_order[3] = {kI, kK, kJ};  // as in `Product`; `half` has k and j in this order too
  bool is_backward = false;
};

// c[m,n0,n1] = sum_{d0,d1} a[m,d0,d1] b[n0,n1,d0,d1], over live indices: mode_product or one of its gradients.
// Each view has a stride for all five indices, in this order. n0 or d0 has size 1. c holds zeros at first.
struct Contraction {
  enum Index { kM, kN0, kN1, kD0, kD1 };
  Extent extent[5];
  View a, b, c;
};

// One step of Adam on the live entries of a contiguous float32 core, which are then multiplied by
// scale[0][i] scale[1][k] scale[2][j]. Where that is 0, the moments become 0 too.
struct Update {
  Extent modes[3];
  View core, grad, mean, square;
  View scale[3];
  View squared_norms;  // out: of the new core's slices, [r1 + r2 + r3]
  double beta1, beta2;
  float step_size, root_scale, eps;  // core -= step_size mean / (sqrt(square) root_scale + eps)
};

// Where and how a problem runs. Every entry point returns the bytes of workspace that it needs, and computes nothing
// if it was given fewer.
struct Launch {
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
  int workers = 1;  // threads, or multiprocessors
  void* stream = nullptr;
  int device = 0;
  bool tf32 = false;
};

// Hands out pieces of the workspace. A piece may be used only while `fits` is true.
// (Unnamed: it is compiled for several instruction sets, whose copies the linker must not merge.)
namespace {
class Arena {
 public:
  explicit Arena(const Launch& launch)
      : base_(reinterpret_cast<uintptr_t>(launch.workspace)), capacity_(launch.workspace_bytes) {}

  bool fits() const { return used_ <= capacity_; }
  int64_t bytes() const { return used_; }

  // A copy in which nothing fits, to learn how many bytes some work would take.
  Arena for_counting() const {
    Arena copy = *this;
    copy.capacity_ = -1;
    return copy;
  }

  template <typename T>
  T* take(int64_t count) {
    const int64_t bytes = count * sizeof(T);
    T* piece = reinterpret_cast<T*>(base_ + used_);
    used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
#if defined(REID_SPARSE_GUARD_PIECE)  // tests put a guarded gap after each piece
    used_ += kAlignment;
    if (fits()) REID_SPARSE_GUARD_PIECE(piece, bytes, base_ + used_, /*is_first=*/uintptr_t(piece) == base_);
#endif
    return piece;
  }

 private:
  static constexpr int64_t kAlignment = 64;

  uintptr_t base_;
  int64_t capacity_;
  int64_t used_ = 0;
};
}  // namespace

}  // namespace reid_sparse
