"""nn.Bilinear on our kernels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.ops import core_product
from reid_sparse.ops.autocast import is_autocast, without_autocast
from reid_sparse.ops.broadcast import check_broadcast
from reid_sparse.ops.checks import DTYPES, check_features
from reid_sparse.ops.dispatch.watchers import sizes_of
from reid_sparse.ops.reference import scriptable_product


@torch.fx.wrap
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Does what `torch.nn.functional.bilinear` does, and also broadcasts the inputs' leading dimensions."""
    if weight.dtype not in DTYPES:
        return functional.bilinear(input1, input2, weight, bias)
    _, in1_features, in2_features = sizes_of(weight)
    check_features("input1", input1, in1_features)
    check_features("input2", input2, in2_features)
    check_broadcast(input1, input2, ("input1", "input2"))
    kind = weight.device.type
    if is_autocast(kind):  # nn.Bilinear then returns the widest dtype, and on a GPU computes in it
        dtype = torch.promote_types(torch.promote_types(input1.dtype, input2.dtype), weight.dtype)
        input1, input2, weight = (tensor.to(dtype) for tensor in (input1, input2, weight))
    _check_like_weight("input1", input1, weight)
    _check_like_weight("input2", input2, weight)
    with without_autocast(kind):
        output = core_product(input1, weight.transpose(0, 1), input2)
    return output if bias is None else output + bias


def _check_like_weight(name: str, tensor: Tensor, weight: Tensor) -> None:
    if tensor.dtype != weight.dtype:
        raise TypeError(f"{name} has dtype {tensor.dtype}, but the weight has {weight.dtype}")
    if tensor.device != weight.device:
        raise ValueError(f"{name} is on {tensor.device}, but the weight is on {weight.device}")


class Bilinear(nn.Bilinear):
    """output[..., k] = sum_ij input1[..., i] weight[k, i, j] input2[..., j] + bias[k].

    It has nn.Bilinear's arguments, initial values, outputs and `state_dict`. The leading dimensions of the inputs may
    also broadcast, and a side that is shared is contracted once.
    """

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            output = scriptable_product(input1, self.weight.transpose(0, 1), input2)
            return output if self.bias is None else output + self.bias
        else:  # TorchScript leaves out only a branch
            return bilinear(input1, input2, self.weight, self.bias)
