cmake_minimum_required(VERSION 3.24)
project(reid_sparse LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(csrc)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# Linked dynamically: torch has already loaded a libgomp of the same name, so both share one thread pool.
find_package(OpenMP REQUIRED COMPONENTS CXX)

pybind11_add_module(_reid_sparse_C NO_EXTRAS csrc/bindings.cpp)

# REID_SPARSE_CUDA: 0 leaves the CUDA kernels out, 1 demands them, and otherwise they are built where they can be.
if(NOT "$ENV{REID_SPARSE_CUDA}" STREQUAL "0")
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
  endif()
  if(CMAKE_CUDA_COMPILER AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
    add_library(cuda_kernels OBJECT csrc/cuda/kernels.cu)
    set_target_properties(cuda_kernels PROPERTIES CUDA_STANDARD 17 CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden)
    # One PTX, assembled for sm_80 and sm_90 and kept for newer GPUs: half the build time of one PTX each.
    target_compile_options(cuda_kernels PRIVATE "--generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80]")
    target_link_libraries(_reid_sparse_C PRIVATE cuda_kernels)
    set_target_properties(_reid_sparse_C PROPERTIES CUDA_RUNTIME_LIBRARY Static)
    target_compile_definitions(_reid_sparse_C PRIVATE REID_SPARSE_CUDA)
  elseif("$ENV{REID_SPARSE_CUDA}" STREQUAL "1")
    message(FATAL_ERROR "REID_SPARSE_CUDA=1, but no working nvcc of CUDA 12 or newer was found; set CUDACXX to one")
  else()
    message(WARNING "No working nvcc of CUDA 12 or newer: building the CPU kernels only. A GPU will use Triton.")
  endif()
endif()

# The same source, once for each instruction set; csrc/bindings.cpp offers those that the processor runs.
function(add_cpu_kernels isa)
  add_library(cpu_${isa} OBJECT csrc/cpu/kernels.cpp)
  target_compile_definitions(cpu_${isa} PRIVATE REID_SPARSE_ISA=${isa})
  # The last two let loops with a root or a choice be vectorised. They change no value, and NaN stays NaN.
  target_compile_options(cpu_${isa} PRIVATE -Wall ${ARGN} -ffp-contract=fast -fno-math-errno -fno-trapping-math)
  target_link_libraries(cpu_${isa} PUBLIC OpenMP::OpenMP_CXX)
  target_link_libraries(_reid_sparse_C PRIVATE cpu_${isa})
endfunction()

add_cpu_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_cpu_kernels(avx2 -mavx2 -mfma)
  add_cpu_kernels(avx512 -mavx512f -mfma)
  add_cpu_kernels(avx512bf16 -mavx512f -mavx512bw -mavx512bf16 -mfma)
  target_compile_definitions(_reid_sparse_C PRIVATE REID_SPARSE_X86)
endif()
