"""nn.Bilinear on our kernels."""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.ops import core_product
from reid_sparse.ops.argument_checks import DTYPES, check_dense, check_features
from reid_sparse.ops.autocast import is_autocast
from reid_sparse.ops.broadcast import check_broadcast
from reid_sparse.ops.dispatch.tracing import sizes_of
from reid_sparse.ops.reference import scriptable_product


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Does what `torch.nn.functional.bilinear` does, and also broadcasts the inputs' leading dimensions.

    `weight` is [out_features, in1_features, in2_features], with any strides. Under autocast it multiplies in
    autocast's dtype, and returns the widest dtype of its arguments.
    """
    if torch.jit.is_scripting():
        output = scriptable_product(input1, weight.transpose(0, 1), input2)
        return output if bias is None else output + bias
    else:  # TorchScript leaves out only a branch
        return _bilinear(input1, input2, weight, bias)


@torch.fx.wrap
def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    check_dense("weight", weight)
    if weight.dtype not in DTYPES:
        return functional.bilinear(input1, input2, weight, bias)
    may_mix = is_autocast("cpu" if weight.is_cpu else weight.device.type)
    if weight.dim() != 3:
        raise ValueError(f"weight must have shape [out_features, in1_features, in2_features], not {list(weight.shape)}")
    _check_inputs(input1, input2, weight, may_mix)
    if bias is not None:
        _check_bias(bias, weight, may_mix)
    if may_mix:
        dtypes = [tensor.dtype for tensor in (input1, input2, weight, bias) if tensor is not None]
        output = _under_autocast(input1, input2, weight, reduce(torch.promote_types, dtypes))
    else:
        output = core_product(input1, weight.transpose(0, 1), input2)
    return output if bias is None else output + bias


def _under_autocast(input1: Tensor, input2: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.float64:  # which autocast leaves alone
        input1, input2, weight = (tensor.double() for tensor in (input1, input2, weight))
    return core_product(input1, weight.transpose(0, 1), input2).to(dtype)


def _check_inputs(input1: Tensor, input2: Tensor, weight: Tensor, may_mix: bool) -> None:
    _, in1_features, in2_features = sizes_of(weight)
    check_features("input1", input1, in1_features)
    check_features("input2", input2, in2_features)
    check_broadcast(input1, input2, ("input1", "input2"))
    _check_like_weight("input1", input1, weight, may_mix)
    _check_like_weight("input2", input2, weight, may_mix)


def _check_bias(bias: Tensor, weight: Tensor, may_mix: bool) -> None:
    check_dense("bias", bias)
    out_features = sizes_of(weight)[0]
    if tuple(sizes_of(bias)) != (out_features,):
        raise ValueError(f"bias must have shape [{out_features}], not {list(bias.shape)}")
    _check_like_weight("bias", bias, weight, may_mix)


def _check_like_weight(name: str, tensor: Tensor, weight: Tensor, may_mix: bool) -> None:
    if tensor.dtype != weight.dtype and not (may_mix and tensor.dtype in DTYPES):
        raise TypeError(f"{name} has dtype {tensor.dtype}, but the weight has {weight.dtype}")
    if tensor.device != weight.device:
        raise ValueError(f"{name} is on {tensor.device}, but the weight is on {weight.device}")


class Bilinear(nn.Bilinear):
    """output[..., k] = sum_ij input1[..., i] weight[k, i, j] input2[..., j] + bias[k].

    It has nn.Bilinear's arguments, initial values, outputs and `state_dict`. The leading dimensions of the inputs may
    also broadcast, and a side that is shared is contracted once.
    """

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)
