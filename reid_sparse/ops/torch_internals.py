"""Every private name of torch that the package uses. Check them against each new version of torch."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.modules._functions import SyncBatchNorm as SyncBatchNormFunction

__all__ = ["SyncBatchNormFunction"]

Function = TypeVar("Function", bound=Callable)

is_subclass_like = torch._C._dispatch_isTensorSubclassLike  # also a wrapper; or any tensor, under a dispatch mode
is_jit_tracing = torch._C._is_tracing
is_function_mode_active = torch._C._is_torch_function_mode_enabled
is_zero_tensor = Tensor._is_zerotensor  # one that has no memory
int8_matrix_product = torch._weight_int8pack_mm
lerp_each = torch._foreach_lerp
lerp_each_in_place = torch._foreach_lerp_


def constant_when_compiled(function: Function) -> Function:
    """Does what `torch.compiler.assume_constant_result` does, without loading the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiled
def is_exporting() -> bool:
    """Returns whether torch.export is tracing. Torch 2.11's public call says so under torch.compile too."""
    return torch.compiler._is_exporting_flag


def is_transforming() -> bool:
    """Returns whether a transform of torch.func, or forward-mode differentiation, is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def untraced_shape(tensor: Tensor) -> torch.Size:
    """Returns the tensor's shape, read so that a running torch.jit.trace does not record it."""
    tracing = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    shape = tensor.shape
    torch._C._set_tracing_state(tracing)  # type: ignore[attr-defined]
    return shape


def backward_pass_needs(node: Any) -> bool:
    """Returns whether the running backward pass uses the gradient that goes to this node of the graph."""
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # torch refuses to say so of a leaf whose gradient `autograd.grad` is to return
        return True


def storage_use_count(storage: torch.UntypedStorage) -> int:
    """Returns the number of references to the storage in C++."""
    return torch._C._storage_Use_Count(storage._cdata)


def raw_stream(device: torch.device) -> int:
    """Returns the handle of a GPU's current stream. `torch.cuda.current_stream` would take as long as a launch."""
    return torch._C._cuda_getCurrentRawStream(device.index)


def keep_gpu_busy(cycles: int) -> None:
    """Queues a kernel that does nothing for so many cycles."""
    torch.cuda._sleep(cycles)


def has_avx512_bfloat16() -> bool:
    """Returns whether the processor has vector instructions that multiply bfloat16."""
    return torch.cpu._is_avx512_bf16_supported()


@constant_when_compiled
def has_amx_for(dtype: torch.dtype) -> bool:
    """Returns whether the processor has matrix units (AMX) for the dtype."""
    if dtype == torch.bfloat16:
        return torch.cpu._is_amx_tile_supported()
    return dtype == torch.float16 and torch.cpu._is_amx_fp16_supported()
