"""Tells which of torch's tools are watching a call.

Kernels cannot be looked into. torch.compile steps around them, as operators. Every other tool that traces or transforms
a model is given the product in plain PyTorch, so that it works as it does on torch's own layers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

_is_special = torch._C._dispatch_isTensorSubclassLike  # a subclass or a wrapper; or any tensor, under a dispatch mode
_TYPICAL_SIZE = 32


def needs_plain_pytorch(tensors: Sequence[Tensor]) -> bool:
    """Whether a tool must see the arithmetic: torch.func, an exporter, a tracer, a dispatch mode or a subclass."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return torch._C._is_tracing() or any(map(_is_special, tensors))


def is_watched(tensors: Sequence[Tensor]) -> bool:
    """Whether any tool traces or transforms the call, torch.compile included."""
    return torch.compiler.is_compiling() or needs_plain_pytorch(tensors)


def are_plain(operands: Sequence[Tensor], masks: Sequence[Tensor]) -> bool:
    """Whether an operator would only pass these tensors on: nothing traces, transforms or watches the call."""
    if torch.compiler.is_compiling() or torch._C._is_tracing() or torch._C._is_torch_function_mode_enabled():
        return False
    for tensor in operands:
        if _is_special(tensor) or tensor.is_neg() or tensor._is_zerotensor():
            return False
    return not any(map(_is_special, masks))


def sizes_of(tensor: Tensor) -> Sequence[int]:
    """The tensor's shape, read so that torch.jit.trace does not record it, nor warn of the checks that follow."""
    if torch.compiler.is_compiling() or not torch._C._is_tracing():
        return tensor.shape
    tracing = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    shape = tensor.shape
    torch._C._set_tracing_state(tracing)  # type: ignore[attr-defined]
    return shape


def typical_size(size: int) -> int:
    """The size itself, or a guess for a dynamic one. A choice that rests on it puts no limit on a traced model."""
    if not torch.compiler.is_compiling() and isinstance(size, int):
        return size
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return int(size) if has_static_value(size) else _TYPICAL_SIZE
