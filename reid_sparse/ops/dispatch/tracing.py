"""Tells which of torch's tools are tracing or transforming a call.

Kernels cannot be looked into. torch.compile steps around them, as operators. Every other tool that traces or transforms
a model is given the product in plain PyTorch, so that it works as it does on torch's own layers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reid_sparse.ops.torch_internals import (
    is_exporting,
    is_function_mode_active,
    is_jit_tracing,
    is_subclass_like,
    is_transforming,
    is_zero_tensor,
    untraced_shape,
)

_DYNAMIC_SIZE_HINT = 32


def needs_plain_pytorch(tensors: Sequence[Tensor]) -> bool:
    """Returns whether torch.func, an exporter, a tracer, a dispatch mode or a subclass must see the arithmetic."""
    if is_transforming():
        return True
    if torch.compiler.is_compiling():
        return is_exporting()
    return is_jit_tracing() or any(map(is_subclass_like, tensors))


def is_traced(tensors: Sequence[Tensor]) -> bool:
    """Returns whether any tool traces or transforms the call, torch.compile included."""
    return torch.compiler.is_compiling() or needs_plain_pytorch(tensors)


def can_bypass_dispatcher(operands: Sequence[Tensor], masks: Sequence[Tensor]) -> bool:
    """Returns whether an operator would only pass these tensors on, since nothing traces or transforms the call."""
    if torch.compiler.is_compiling() or is_jit_tracing() or is_function_mode_active():
        return False
    for tensor in operands:
        if is_subclass_like(tensor) or tensor.is_neg() or is_zero_tensor(tensor):
            return False
    return not masks or not any(map(is_subclass_like, masks))


def sizes_of(tensor: Tensor) -> Sequence[int]:
    """Returns the tensor's shape, so that torch.jit.trace neither records it nor warns of the checks that follow."""
    if torch.compiler.is_compiling() or not is_jit_tracing():
        return tensor.shape
    return untraced_shape(tensor)


def size_hint(size: int) -> int:
    """Returns the size itself, or a guess for a dynamic one. A choice that rests on it adds no guard to a trace."""
    if not torch.compiler.is_compiling() and isinstance(size, int):
        return size
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return int(size) if has_static_value(size) else _DYNAMIC_SIZE_HINT
