cmake_minimum_required(VERSION 3.24)
project(reid_sparse LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# Linked dynamically: torch has already loaded a libgomp of the same name, so both share one thread pool.
find_package(OpenMP REQUIRED COMPONENTS CXX)

pybind11_add_module(_reid_sparse_C NO_EXTRAS csrc/bindings.cpp csrc/cpu/dispatch.cpp)
target_include_directories(_reid_sparse_C PRIVATE csrc)

# The same source, once for each instruction set; csrc/cpu/dispatch.cpp picks one at run time.
function(add_cpu_kernels isa)
  add_library(cpu_${isa} OBJECT csrc/cpu/kernels.cpp)
  target_include_directories(cpu_${isa} PRIVATE csrc)
  target_compile_definitions(cpu_${isa} PRIVATE REID_SPARSE_ISA=${isa})
  target_compile_options(cpu_${isa} PRIVATE -Wall -Wextra -ffp-contract=fast ${ARGN})
  target_link_libraries(cpu_${isa} PUBLIC OpenMP::OpenMP_CXX)
  target_link_libraries(_reid_sparse_C PRIVATE cpu_${isa})
endfunction()

add_cpu_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_cpu_kernels(avx2 -mavx2 -mfma)
  add_cpu_kernels(avx512 -mavx512f -mfma)
endif()
