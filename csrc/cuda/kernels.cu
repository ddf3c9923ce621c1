// Puts the kernels of each call together. The forward pass is two launches, and the backward pass three.
#include <type_traits>

#include "backend.h"
#include "cuda/call.h"
#include "cuda/contraction.h"
#include "cuda/core_grad.h"
#include "cuda/forward.h"
#include "cuda/input_grads.h"

namespace reid_sparse::cuda {
namespace {

// The core's gradient multiplies two inputs before it sums. For float16 that needs TF32's range; their digits are
// equal.
template <typename Math>
using CoreGradMath = std::conditional_t<std::is_same_v<Math, Float16Math>, Tf32Math, Math>;

template <typename Math>
class ProductCall {
 public:
  ProductCall(const Product& p, const Launch& launch)
      : p_(p),
        call_(launch),
        samples_{narrow(p.batch)},
        modes_{call_.order(p.modes[kI]), call_.order(p.modes[kK]), call_.order(p.modes[kJ])} {}

  int64_t forward() {
    const ForwardKernel<Math> kernel{slab_product(/*slab_mode=*/kK, /*depth_mode=*/kI), output(kK, /*parts=*/1)};
    call_.start_packing();
    call_.start(kernel, kernel.blocks());
    return call_.bytes();
  }

  int64_t backward() {
    const bool for_inputs = p_.outputs[kI].data;
    const bool for_core = p_.dcore.data;
    const auto inputs = for_inputs ? input_grads() : InputGradsKernel<Math>{};
    const auto core = for_core ? core_grad() : CoreGradKernel<CoreGradMath<Math>>{};
    call_.start_packing();
    if (for_inputs) call_.start(inputs, inputs.blocks());
    if (for_core) {
      call_.start(core, core.blocks());
    } else {
      call_.start(call_.reductions(), call_.reductions().blocks());
    }
    return call_.bytes();
  }

 private:
  // The input of a mode, with the samples as its lines; and with them as its depth.
  Operand by_sample(int mode) const {
    const View& input = p_.inputs[mode];
    return {input, {samples_, input.stride[0]}, {modes_[mode], input.stride[1]}};
  }
  Operand by_slice(int mode) const { return {p_.inputs[mode], by_sample(mode).depths, by_sample(mode).lines}; }

  Axis core_axis(int mode) const { return {modes_[mode], p_.core.stride[mode]}; }

  Output output(int mode, int parts) {
    const View& matrix = p_.outputs[mode];
    return call_.output(matrix, {samples_, matrix.stride[0]}, {modes_[mode], matrix.stride[1]}, parts);
  }

  SlabProduct<Math> slab_product(int slab_mode, int depth_mode) {
    const Operand core{p_.core, core_axis(kJ), core_axis(depth_mode), core_axis(slab_mode)};
    return {samples_.size,
            modes_[slab_mode],
            modes_[depth_mode],
            modes_[kJ],
            call_.pack_left(by_sample(depth_mode), Math::kEncoding),
            call_.pack_right(core, Math::kEncoding),
            call_.pack_like_sums(by_sample(kJ))};
  }

  InputGradsKernel<Math> input_grads() {
    const int column_tiles = ceil_div(modes_[kJ].size, kTileColumns);
    const int64_t blocks_per_share = ceil_div(p_.batch, kBlockSamples) * column_tiles;
    const int shares = call_.shares(blocks_per_share, ceil_div(modes_[kI].size, kBlockSlabs));
    const View& u = p_.inputs[kI];
    return {slab_product(/*slab_mode=*/kI, /*depth_mode=*/kK),
            buffer(u),
            u.stride[0],
            u.stride[1],
            output(kI, column_tiles),
            output(kJ, shares)};
  }

  // After `input_grads`, whose sums it finishes.
  CoreGradKernel<CoreGradMath<Math>> core_grad() {
    constexpr Encoding kEncoding = CoreGradMath<Math>::kEncoding;
    const auto [outer, middle, inner] = p_.dcore_order;  // the kernel's i, k and j
    return {call_.reductions(),
            samples_.size,
            modes_[outer],
            modes_[middle],
            modes_[inner],
            call_.pack_left(by_slice(outer), kEncoding),
            call_.pack_right(by_slice(inner), kEncoding),
            call_.pack_right(by_slice(middle), kEncoding),
            buffer(p_.dcore)};
  }

  const Product& p_;
  Call call_;
  SliceOrder samples_;
  SliceOrder modes_[3];
};

template <typename Math>
int64_t run(const Product& p, const Launch& launch) {
  ProductCall<Math> call(p, launch);
  return p.outputs[kK].data ? call.forward() : call.backward();
}

template <typename Math>
int64_t run(const Contraction& p, const Launch& launch) {
  Call call(launch);
  SliceOrder orders[5];
  for (int index = 0; index < 5; ++index) orders[index] = call.order(p.extent[index]);
  const auto axis = [&](const View& tensor, int index) { return Axis{orders[index], tensor.stride[index]}; };
  const bool has_d0 = orders[p.kD0].size > 1 || orders[p.kD0].mask;
  const Operand a{p.a, axis(p.a, p.kM), axis(p.a, p.kD1), axis(p.a, p.kD0)};
  const Operand b{p.b, axis(p.b, p.kN1), axis(p.b, p.kD1), axis(p.b, has_d0 ? p.kD0 : p.kN0)};
  const Packed packed_a = call.pack_left(a, Math::kEncoding);
  const Packed packed_b = call.pack_right(b, Math::kEncoding);
  const int shares = call.shares(ceil_div(int64_t{packed_a.tiles} * packed_b.tiles, kWarps), orders[p.kD0].size);
  const Output c = call.output(p.c, axis(p.c, p.kM), axis(p.c, p.kN1), shares);
  const ContractionKernel<Math> kernel{orders[p.kD0], orders[p.kD1], packed_a, packed_b, axis(p.c, p.kN0), c};
  call.start_packing();
  call.start(kernel, ceil_div(narrow(kernel.warps()), kWarps));
  call.start(call.reductions(), call.reductions().blocks());
  return call.bytes();
}

template <typename Problem>
int64_t in_arithmetic_of(DType dtype, const Problem& p, const Launch& launch) {
  if (dtype == DType::kFloat16) return run<Float16Math>(p, launch);
  if (dtype == DType::kBFloat16) return run<BFloat16Math>(p, launch);
  return launch.tf32 ? run<Tf32Math>(p, launch) : run<ExactMath>(p, launch);
}

int64_t product(const Product& p, const Launch& launch) { return in_arithmetic_of(p.inputs[kI].dtype, p, launch); }
int64_t contraction(const Contraction& p, const Launch& launch) { return in_arithmetic_of(p.c.dtype, p, launch); }

}  // namespace

const Backend kBackend{product, contraction, nullptr, nullptr};

}  // namespace reid_sparse::cuda
