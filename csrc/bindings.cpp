#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <vector>

#include "backend.h"

namespace py = pybind11;
using namespace reid_sparse;

namespace {

// Python passes plain tuples, which cost least.
using Address = uintptr_t;
using PyView = std::optional<std::tuple<Address, int, std::vector<int64_t>>>;  // data, dtype, strides
using PyExtent = std::pair<int64_t, Address>;                                  // size, mask

View view(const PyView& tensor) {
  View out;
  if (!tensor) return out;
  const auto& [address, dtype, strides] = *tensor;
  out.data = reinterpret_cast<void*>(address);
  out.dtype = static_cast<DType>(dtype);
  std::copy_n(strides.begin(), std::min(strides.size(), std::size(out.stride)), out.stride);
  return out;
}

Extent extent(const PyExtent& index) { return {index.first, reinterpret_cast<const uint8_t*>(index.second)}; }

Product make_product(int64_t batch, const std::array<PyExtent, 3>& modes, const PyView& u, const PyView& core,
                     const PyView& v, const PyView& dz, const PyView& z, const PyView& du, const PyView& dv,
                     const PyView& dcore) {
  return {batch,   extent(modes[0]), extent(modes[1]), extent(modes[2]), view(u),  view(core),
          view(v), view(dz),         view(z),          view(du),         view(dv), view(dcore)};
}

Contraction make_contraction(const std::array<PyExtent, 5>& indices, const PyView& a, const PyView& b,
                             const PyView& c) {
  Contraction problem{{}, view(a), view(b), view(c)};
  std::transform(indices.begin(), indices.end(), problem.extent, extent);
  return problem;
}

Update make_update(const std::array<PyExtent, 3>& modes, const PyView& core, const PyView& grad, const PyView& mean,
                   const PyView& square, const std::array<PyView, 3>& scales, const PyView& squared_norms, double beta1,
                   double beta2, float step_size, float root_scale, float eps) {
  return {extent(modes[0]),
          extent(modes[1]),
          extent(modes[2]),
          view(core),
          view(grad),
          view(mean),
          view(square),
          {view(scales[0]), view(scales[1]), view(scales[2])},
          view(squared_norms),
          beta1,
          beta2,
          step_size,
          root_scale,
          eps};
}

// Binds one entry point as an overload of Backend.run.
template <typename Problem>
void bind_run(py::class_<Backend>& backend, int64_t (*Backend::*entry)(const Problem&, const Launch&)) {
  backend.def(
      "run",
      [entry](const Backend& self, const Problem& problem, Address workspace, int workers, Address stream, int device,
              bool tf32) {
        if (!(self.*entry)) throw py::type_error("this backend has no such kernel");
        return (self.*entry)(
            problem, {reinterpret_cast<void*>(workspace), workers, reinterpret_cast<void*>(stream), device, tf32});
      },
      py::call_guard<py::gil_scoped_release>());
}

}  // namespace

PYBIND11_MODULE(_reid_sparse_C, m) {
  using namespace py::literals;
  m.doc() = "Private: these functions trust their pointers. Call reid_sparse.core_product.";
  m.attr("INTERFACE_VERSION") = kInterfaceVersion;
  py::class_<Product>(m, "Product")
      .def(py::init(&make_product), "batch"_a, "modes"_a, "u"_a, "core"_a, "v"_a, "dz"_a = py::none(),
           "z"_a = py::none(), "du"_a = py::none(), "dv"_a = py::none(), "dcore"_a = py::none());
  py::class_<Contraction>(m, "Contraction").def(py::init(&make_contraction));
  py::class_<Update>(m, "Update").def(py::init(&make_update));
  py::class_<Backend> backend(m, "Backend");
  bind_run(backend, &Backend::product), bind_run(backend, &Backend::contraction);
  bind_run(backend, &Backend::update);

  py::dict cpu_backends;  // those that this processor runs, fastest first
#if defined(REID_SPARSE_X86)
  if (__builtin_cpu_supports("avx512f")) cpu_backends["avx512"] = cpu::avx512::kBackend;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) cpu_backends["avx2"] = cpu::avx2::kBackend;
#endif
  cpu_backends["baseline"] = cpu::baseline::kBackend;
  m.attr("cpu") = cpu_backends;
#if defined(REID_SPARSE_CUDA)
  m.attr("cuda") = cuda::kBackend;
#else
  m.attr("cuda") = py::none();
#endif
}
