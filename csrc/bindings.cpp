#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "cpu/dispatch.h"
#include "problem.h"

namespace py = pybind11;
using namespace reid_sparse;

namespace {

using Address = uintptr_t;
using Strided = std::pair<Address, std::vector<int64_t>>;

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

View view(const Strided& tensor) {
  View out;
  out.data = pointer(tensor.first);
  std::copy_n(tensor.second.begin(), std::min<size_t>(tensor.second.size(), 3), out.stride);
  return out;
}

Problem make_problem(int64_t batch, std::array<int64_t, 3> ranks, std::array<Address, 3> live,
                     const Strided& u, const Strided& core, const Strided& v, const Strided& dz, Address z,
                     Address du, Address dv, Address dcore, bool is_double, int threads) {
  Problem p;
  p.batch = batch;
  for (int mode = 0; mode < 3; ++mode) {
    p.rank[mode] = ranks[mode];
    p.live[mode] = static_cast<const uint8_t*>(pointer(live[mode]));
  }
  p.u = view(u), p.core = view(core), p.v = view(v), p.dz = view(dz);
  p.z = pointer(z), p.du = pointer(du), p.dv = pointer(dv), p.dcore = pointer(dcore);
  p.is_double = is_double;
  p.threads = threads;
  return p;
}

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (auto* set = cpu::instruction_sets(); set->name; ++set) {
    if (set->supported) names.push_back(set->name);
  }
  return names;
}

int64_t cpu_run(const std::string& isa, const Problem& problem, Address workspace) {
  for (auto* set = cpu::instruction_sets(); set->name; ++set) {
    if (set->supported && isa == set->name) return set->run(problem, pointer(workspace));
  }
  throw py::value_error("this processor does not run the instruction set " + isa);
}

}  // namespace

PYBIND11_MODULE(_reid_sparse_C, m) {
  using namespace py::literals;
  m.doc() = "Private: these functions trust their pointers. Call reid_sparse.core_product.";
  m.attr("INTERFACE_VERSION") = kInterfaceVersion;
  py::class_<Problem>(m, "Problem")
      .def(py::init(&make_problem), "batch"_a, "ranks"_a, "live"_a, "u"_a, "core"_a, "v"_a, "dz"_a, "z"_a,
           "du"_a, "dv"_a, "dcore"_a, "is_double"_a, "threads"_a);
  m.def("cpu_instruction_sets", &cpu_instruction_sets);
  m.def("cpu_run", &cpu_run, py::call_guard<py::gil_scoped_release>());
}
