// A problem is described once, by its sizes, dtypes and strides. It is then run many times, on new addresses.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "backend.h"

namespace py = pybind11;
using namespace reid_sparse;

namespace {

using Address = uintptr_t;                            // 0 for a tensor that is not there
using Layout = std::pair<int, std::vector<int64_t>>;  // a dtype, and strides
using Target = std::tuple<int, int, bool>;            // workers, device, tf32
using Workspace = std::pair<Address, int64_t>;        // and its bytes
template <size_t Count>
using Addresses = std::array<Address, Count>;

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

View view(const Layout& layout) {
  const auto& [dtype, strides] = layout;
  View out;
  out.dtype = static_cast<DType>(dtype);
  std::copy_n(strides.begin(), std::min(strides.size(), std::size(out.stride)), out.stride);
  return out;
}

template <size_t Count>
void set_masks(Extent (&extents)[Count], const Addresses<Count>& masks) {
  for (size_t n = 0; n < Count; ++n) extents[n].live = static_cast<const uint8_t*>(pointer(masks[n]));
}

Product describe_product(int64_t batch, const std::array<int64_t, 3>& ranks, const Layout& core,
                         const std::array<Layout, 3>& inputs, const std::array<int, 3>& dcore_order) {
  Product problem;
  problem.batch = batch;
  problem.core = view(core);
  problem.dcore.dtype = problem.core.dtype;
  std::copy(dcore_order.begin(), dcore_order.end(), problem.dcore_order);
  for (int mode : {kI, kK, kJ}) {
    problem.modes[mode].size = ranks[mode];
    problem.inputs[mode] = view(inputs[mode]);
    problem.outputs[mode] = view({inputs[kI].first, {ranks[mode], 1}});
  }
  return problem;
}

Contraction describe_contraction(const std::array<int64_t, 5>& sizes, const std::array<Layout, 3>& tensors) {
  Contraction problem{{}, view(tensors[0]), view(tensors[1]), view(tensors[2])};
  for (size_t index = 0; index < sizes.size(); ++index) problem.extent[index].size = sizes[index];
  return problem;
}

// `rows` are the counts of groups, and of the rows of u and of v in each.
Pairs describe_pairs(const std::array<int64_t, 3>& rows, const std::array<int64_t, 3>& ranks,
                     const std::array<Layout, Pairs::kTensors>& tensors, const std::array<int, 3>& dcore_order) {
  Pairs problem{rows[0], rows[1], rows[2]};
  for (int mode : {kI, kK, kJ}) problem.modes[mode].size = ranks[mode];
  std::transform(tensors.begin(), tensors.end(), problem.tensors, view);
  std::copy(dcore_order.begin(), dcore_order.end(), problem.dcore_order);
  return problem;
}

template <typename Problem>
int64_t start(int64_t (*entry)(const Problem&, const Launch&), const Problem& problem, const Target& target,
              Address stream, const Workspace& workspace) {
  if (!entry) throw py::type_error("this backend has no such kernel");
  const auto [workers, device, tf32] = target;
  const py::gil_scoped_release unlocked;
  return entry(problem, {pointer(workspace.first), workspace.second, workers, pointer(stream), device, tf32});
}

bool wants_gradients(const Addresses<Pairs::kTensors>& tensors) {
  return tensors[Pairs::kDU] || tensors[Pairs::kDV] || tensors[Pairs::kDCore];
}

// `tensors` are in the order of `Pairs::Tensor`, with no `half`.
int64_t run_product(const Backend& backend, Product problem, const Addresses<3>& masks,
                    const Addresses<Pairs::kTensors>& tensors, const Target& target, Address stream,
                    const Workspace& workspace) {
  set_masks(problem.modes, masks);
  problem.core.data = pointer(tensors[Pairs::kCore]);
  problem.inputs[kI].data = pointer(tensors[Pairs::kU]);
  problem.inputs[kJ].data = pointer(tensors[Pairs::kV]);
  (wants_gradients(tensors) ? problem.inputs : problem.outputs)[kK].data = pointer(tensors[Pairs::kZ]);
  problem.outputs[kI].data = pointer(tensors[Pairs::kDU]);
  problem.outputs[kJ].data = pointer(tensors[Pairs::kDV]);
  problem.dcore.data = pointer(tensors[Pairs::kDCore]);
  return start(backend.product, problem, target, stream, workspace);
}

int64_t run_contraction(const Backend& backend, Contraction problem, const Addresses<5>& masks,
                        const Addresses<3>& tensors, const Target& target, Address stream, const Workspace& workspace) {
  set_masks(problem.extent, masks);
  problem.a.data = pointer(tensors[0]);
  problem.b.data = pointer(tensors[1]);
  problem.c.data = pointer(tensors[2]);
  return start(backend.contraction, problem, target, stream, workspace);
}

int64_t run_pairs(const Backend& backend, Pairs problem, const Addresses<3>& masks,
                  const Addresses<Pairs::kTensors>& tensors, const Target& target, Address stream,
                  const Workspace& workspace) {
  set_masks(problem.modes, masks);
  for (int n = 0; n < Pairs::kTensors; ++n) problem.tensors[n].data = pointer(tensors[n]);
  problem.is_backward = wants_gradients(tensors);
  return start(backend.pairs, problem, target, stream, workspace);
}

// `tensors` are the core, its gradient and its two moments. `step` holds the numbers of `Update`, in their order.
int64_t run_update(const Backend& backend, const std::array<int64_t, 3>& ranks, const Addresses<3>& masks,
                   const Addresses<4>& tensors, const Addresses<3>& scales, Address squared_norms,
                   const std::tuple<double, double, float, float, float>& step, const Target& target, Address stream,
                   const Workspace& workspace) {
  Update problem;
  set_masks(problem.modes, masks);
  for (int mode : {kI, kK, kJ}) {
    problem.modes[mode].size = ranks[mode];
    problem.scale[mode].data = pointer(scales[mode]);
  }
  problem.core.data = pointer(tensors[0]);
  problem.grad.data = pointer(tensors[1]);
  problem.mean.data = pointer(tensors[2]);
  problem.square.data = pointer(tensors[3]);
  problem.squared_norms.data = pointer(squared_norms);
  std::tie(problem.beta1, problem.beta2, problem.step_size, problem.root_scale, problem.eps) = step;
  return start(backend.update, problem, target, stream, workspace);
}

// The builds that this processor runs, fastest first.
py::dict cpu_backends() {
  py::dict backends;
#if defined(REID_SPARSE_X86)
  const bool has_avx512 = __builtin_cpu_supports("avx512f");
  const bool has_bf16 = has_avx512 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512bf16");
  // The bfloat16 dot product has twice the rate of float32 on AMD. On Intel it is reported to have half.
  const bool bf16_is_faster = __builtin_cpu_is("amd");
  if (has_bf16 && bf16_is_faster) backends["avx512bf16"] = cpu::avx512bf16::kBackend;
  if (has_avx512) backends["avx512"] = cpu::avx512::kBackend;
  if (has_bf16 && !bf16_is_faster) backends["avx512bf16"] = cpu::avx512bf16::kBackend;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) backends["avx2"] = cpu::avx2::kBackend;
#endif
  backends["baseline"] = cpu::baseline::kBackend;
  return backends;
}

}  // namespace

PYBIND11_MODULE(_reid_sparse_C, m) {
  m.doc() = "Private: these functions trust their pointers. Call reid_sparse.core_product.";
  m.attr("INTERFACE_VERSION") = kInterfaceVersion;
  py::class_<Product>(m, "Product").def(py::init(&describe_product));
  py::class_<Contraction>(m, "Contraction").def(py::init(&describe_contraction));
  py::class_<Pairs>(m, "Pairs").def(py::init(&describe_pairs));
  py::class_<Backend>(m, "Backend")
      .def("product", &run_product)
      .def("contraction", &run_contraction)
      .def("pairs", &run_pairs)
      .def("update", &run_update);
  m.attr("cpu") = cpu_backends();
#if defined(REID_SPARSE_CUDA)
  m.attr("cuda") = cuda::kBackend;
#else
  m.attr("cuda") = py::none();
#endif
}
