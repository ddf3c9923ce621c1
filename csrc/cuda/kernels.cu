// Lays out the workspace, chooses the grids and launches. No size here is 0: Python answers those calls itself.
#include <algorithm>
#include <stdexcept>

#include "backend.h"
#include "cuda/backward.h"
#include "cuda/contraction.h"
#include "cuda/forward.h"

namespace reid_sparse::cuda {
namespace {

// Sizes, and counts of pairs of indices, are 32-bit in the kernels, with room for rounding up. Offsets are 64-bit.
int narrow(int64_t count) {
  if (count > int64_t{1} << 30) throw std::length_error("the cuda backend takes sizes and grids of at most 2^30");
  return count;
}

Buffer buffer(const View& view) { return {view.data, view.dtype}; }

// Collects one call's preparations, which run as one launch of each kind before its first main kernel.
template <typename Math>
class Plan {
 public:
  using Element = typename Math::Element;

  Plan(const Launch& launch, DType dtype) : launch_(launch), dtype_(dtype), arena_(launch.workspace) {}

  Order order(const Extent& extent) {
    if (!extent.live) return {narrow(extent.size)};
    return orders_.orders[masked_++] = {narrow(extent.size), extent.live, arena_.take<int>(1 + extent.size)};
  }

  Packed<Element> pack(const Matrix& from) {
    const int64_t rows = round_up(from.rows.size(), 16), columns = round_up(from.columns.size(), kDepth);
    Element* to = arena_.take<Element>(rows * columns);
    packs_.add({from, {to, dtype_}, rows, columns, kDepth, false});
    return {to, rows};
  }

  Transposed transpose(const Matrix& from, bool in_place = false) {
    const int64_t rows = round_up(from.rows.size(), kWarpRows), columns = from.columns.size();
    float* to = arena_.take<float>(rows * columns);
    packs_.add({from, {to, DType::kFloat32}, rows, columns, 1, in_place});
    return {to, rows};
  }

  // Partial results that end up summed in `to`.
  Partials partials(int parts, const Matrix& to, bool clear_dead) {
    const int64_t rows = round_up(to.rows.size(), 8), columns = to.columns.size();
    const Partials from{arena_.take<float>(parts * columns * rows), parts, int(columns), rows};
    reductions_.add({from, to, clear_dead});
    return from;
  }

  // The depth is split, into at most `most_splits`, until there is a block for each multiprocessor.
  Grid grid(int64_t rows, int64_t columns, int64_t most_splits) const {
    Grid grid{narrow(ceil_div(rows, kTileRows)), narrow(ceil_div(columns, kTileColumns)), 1};
    grid.splits = std::clamp<int64_t>(launch_.workers / grid.blocks(), 1, most_splits);
    return grid;
  }

  void prepare() { start(orders_, masked_), start(packs_, packs_.blocks()); }

  template <typename Kernel>
  void start(const Kernel& kernel, int64_t blocks) const {
    if (narrow(blocks) > 0 && !arena_.counting()) launch_blocks(kernel, blocks, launch_);
  }

  int64_t finish() const {
    start(reductions_, reductions_.blocks());
    return arena_.bytes();
  }

 private:
  const Launch& launch_;
  DType dtype_;
  Arena arena_;
  OrderKernel orders_;
  int masked_ = 0;
  PackKernel packs_;
  ReduceKernel reductions_;
};

template <typename Math>
int64_t run(const Product& p, const Launch& launch) {
  Plan<Math> plan(launch, p.u.dtype);
  const int batch = narrow(p.batch);
  const Order samples{batch}, i = plan.order(p.i), k = plan.order(p.k), j = plan.order(p.j);
  const auto by_sample = [&](const View& x, const Order& columns) {
    return Matrix{buffer(x), {samples, x.stride[0]}, {columns, x.stride[1]}};
  };
  const Axis core_i{i, p.core.stride[0]}, core_k{k, p.core.stride[1]}, core_j{j, p.core.stride[2]};
  const Transposed u = plan.transpose(by_sample(p.u, i));

  if (p.z.data) {
    const Grid grid = plan.grid(batch, k.size, i.size);
    const ForwardKernel<Math> forward{grid,
                                      batch,
                                      core_i,
                                      {buffer(p.core), core_k, core_j},
                                      u,
                                      plan.pack(by_sample(p.v, j)),
                                      plan.partials(grid.splits, by_sample(p.z, k), true)};
    plan.prepare(), plan.start(forward, grid.blocks());
    return plan.finish();
  }

  const Matrix dz = by_sample(p.dz, k);
  InputGradsKernel<Math> inputs{};
  CoreGradKernel<Math> core{};
  if (p.du.data) {
    const Grid grid = plan.grid(batch, j.size, i.size);
    inputs = {grid,
              batch,
              core_i,
              {buffer(p.core), core_j, core_k},
              u,
              plan.transpose(by_sample(p.v, j)),
              plan.pack(dz),
              plan.partials(2 * grid.column_tiles, by_sample(p.du, i), true),
              plan.partials(grid.splits, by_sample(p.dv, j), true)};
  }
  if (p.dcore.data) {
    core = {plan.grid(k.size, narrow(p.i.size * p.j.size), 1),
            batch,
            i,
            k,
            j,
            u,
            plan.transpose(by_sample(p.v, j), /*in_place=*/true),
            plan.pack({dz.buffer, dz.columns, dz.rows}),
            buffer(p.dcore)};
  }
  plan.prepare(), plan.start(inputs, inputs.grid.blocks()), plan.start(core, core.grid.blocks());
  return plan.finish();
}

template <typename Math>
int64_t run(const Contraction& p, const Launch& launch) {
  Plan<Math> plan(launch, p.c.dtype);
  Order orders[5];
  for (int index = 0; index < 5; ++index) orders[index] = plan.order(p.extent[index]);
  const auto single = [&](const View& x) { return Axis{orders[p.kM], x.stride[p.kM]}; };
  const auto pair = [&](const View& x, int outer) {
    narrow(p.extent[outer].size * p.extent[outer + 1].size);
    return Axis{orders[outer + 1], x.stride[outer + 1], orders[outer], x.stride[outer]};
  };
  const Matrix a{buffer(p.a), single(p.a), pair(p.a, p.kD0)}, b{buffer(p.b), pair(p.b, p.kN0), pair(p.b, p.kD0)};
  const Matrix c{buffer(p.c), single(p.c), pair(p.c, p.kN0)};
  const Grid grid = plan.grid(c.rows.size(), c.columns.size(), ceil_div(b.columns.size(), kStages * kDepth));
  const ContractionKernel<Math> kernel{grid, plan.pack(a),
                                       b,    b.columns.inner_stride < b.rows.inner_stride,
                                       c,    grid.splits > 1 ? plan.partials(grid.splits, c, false) : Partials{}};
  plan.prepare(), plan.start(kernel, grid.blocks());
  return plan.finish();
}

template <typename Problem>
int64_t in_arithmetic_of(DType dtype, const Problem& p, const Launch& launch) {
  if (dtype == DType::kFloat16) return run<HalfMath<Float16>>(p, launch);
  if (dtype == DType::kBFloat16) return run<HalfMath<BFloat16>>(p, launch);
  return launch.tf32 ? run<Tf32Math>(p, launch) : run<ExactMath>(p, launch);
}

int64_t product(const Product& p, const Launch& launch) { return in_arithmetic_of(p.u.dtype, p, launch); }
int64_t contraction(const Contraction& p, const Launch& launch) { return in_arithmetic_of(p.c.dtype, p, launch); }

}  // namespace

const Backend kBackend{product, contraction, nullptr};

}  // namespace reid_sparse::cuda
