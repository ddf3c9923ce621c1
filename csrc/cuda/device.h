// Everything that only a GPU can do. The other files of this folder are plain C++ on top of it, so the tests also
// build them against python_tests/ops/emulator/cuda/device.h and run every thread of every kernel on the host.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "problem.h"

#define REID_SPARSE_DEVICE __device__ __forceinline__
#define REID_SPARSE_HOST_DEVICE __host__ __device__ __forceinline__
#define REID_SPARSE_UNROLL _Pragma("unroll")
#define REID_SPARSE_DO_NOT_UNROLL _Pragma("unroll 1")

namespace reid_sparse::cuda {

constexpr int kThreads = 256;

REID_SPARSE_DEVICE int thread_index() { return threadIdx.x; }
REID_SPARSE_DEVICE int block_index() { return blockIdx.x; }
REID_SPARSE_DEVICE void sync_block() { __syncthreads(); }
REID_SPARSE_DEVICE void sync_warp() { __syncwarp(); }
REID_SPARSE_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
REID_SPARSE_DEVICE int popcount(uint32_t bits) { return __popc(bits); }
REID_SPARSE_DEVICE float fma_toward_zero(float x, float y, float z) { return __fmaf_rz(x, y, z); }

template <typename To, typename From>
REID_SPARSE_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// Reads global memory that this launch does not write, in one instruction.
template <typename T>
REID_SPARSE_DEVICE T load(const T* from) {
  if constexpr (sizeof(T) == 16) {
    return bit_cast<T>(__ldg(reinterpret_cast<const uint4*>(from)));
  } else if constexpr (sizeof(T) == 8) {
    return bit_cast<T>(__ldg(reinterpret_cast<const uint2*>(from)));
  } else {
    return __ldg(from);
  }
}

// The value that another lane of the warp gives. All lanes must call it.
template <typename T>
REID_SPARSE_DEVICE T shuffle(const T& value, int lane) {
  struct Words {
    uint32_t word[sizeof(T) / 4];
  };
  Words words = bit_cast<Words>(value);
  REID_SPARSE_UNROLL
  for (uint32_t& word : words.word) word = __shfl_sync(~0u, word, lane);
  return bit_cast<T>(words);
}

// One warp's c[16 x 8] += a b on the tensor cores, in the fragment layouts of the PTX manual.
#define REID_SPARSE_MMA(shape_and_types)                                                                          \
  static REID_SPARSE_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {           \
    asm volatile("mma.sync.aligned." shape_and_types ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                 \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                                 \
  }

// A `pair` is two 16-bit numbers in a word, the first in its low half.
struct Float16 {
  static REID_SPARSE_DEVICE float widen(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
  static REID_SPARSE_DEVICE uint32_t pair(float low, float high) {
    return bit_cast<uint32_t>(__floats2half2_rn(low, high));
  }
  REID_SPARSE_MMA("m16n8k16.row.col.f32.f16.f16")
};

struct BFloat16 {
  static REID_SPARSE_DEVICE float widen(uint16_t bits) { return __uint_as_float(uint32_t{bits} << 16); }
  static REID_SPARSE_DEVICE uint32_t pair(float low, float high) {
    return bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
  }
  static REID_SPARSE_DEVICE uint32_t multiply_pairs(uint32_t x, uint32_t y) {
    return bit_cast<uint32_t>(__hmul2(bit_cast<__nv_bfloat162>(x), bit_cast<__nv_bfloat162>(y)));
  }
  REID_SPARSE_MMA("m16n8k16.row.col.f32.bf16.bf16")
};

struct TensorFloat32 {
  static REID_SPARSE_DEVICE uint32_t round(float value) {
    uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
  }
  REID_SPARSE_MMA("m16n8k8.row.col.f32.tf32.tf32")
};

// A kernel is a struct of its arguments, with `Shared`, `kBlocksPerProcessor` and `void run(Shared&) const`.
template <typename Kernel>
__global__ void __launch_bounds__(kThreads, Kernel::kBlocksPerProcessor) entry(const __grid_constant__ Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  kernel.run(shared);
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

template <typename Kernel>
void launch_blocks(const Kernel& kernel, int blocks, const Launch& launch) {
  check(cudaSetDevice(launch.device));  // this runtime is linked statically, apart from torch's
  entry<<<blocks, kThreads, 0, static_cast<cudaStream_t>(launch.stream)>>>(kernel);
  check(cudaGetLastError());
}

}  // namespace reid_sparse::cuda
