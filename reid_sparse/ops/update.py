"""The core's update as one pass over its live entries."""

from collections.abc import Callable, Sequence
from importlib import import_module

import torch
from torch import Tensor

from reid_sparse.ops import reference
from reid_sparse.ops.argument_checks import check_core, check_shape
from reid_sparse.ops.backends import cpu, registry
from reid_sparse.ops.dispatch.kernel_check import Deviation, first_fault
from reid_sparse.ops.jobs import AdamStep, Tensors
from reid_sparse.ops.live import LiveSlices

Update = Callable[[Tensors, Tensors, Tensors, AdamStep], Tensor]  # as `reference.update`

_TOLERANCE = 1e-4  # of the relative error

_checked: set[tuple[torch.device, torch.Size]] = set()


def _triton_update(tensors: Tensors, masks: Tensors, scales: Tensors, step: AdamStep) -> Tensor:
    with torch.cuda.device_of(tensors[0]):
        return import_module("reid_sparse.ops.backends.triton.update").update(tensors, masks, scales, step)


def update_fault(update: Update, tensors: Tensors, masks: Tensors, scales: Tensors, step: AdamStep) -> str | None:
    """Tries `update` on copies of the tensors. Says what is wrong with it, if anything is."""

    def results(update: Update) -> list[Tensor]:
        core, grad, mean, square = (tensor.nan_to_num(nan=0, posinf=0, neginf=0) for tensor in tensors)
        squared_norms = update((core, grad, mean, square), masks, scales, step)
        return [core, mean, square, squared_norms]

    expected = results(reference.update)
    limits = [_TOLERANCE * float(exact.norm()) for exact in expected]
    if not all(limit < torch.inf for limit in limits):  # a run that has diverged proves nothing
        return None

    def measure() -> list[Deviation]:
        compared = zip(results(update), expected, limits, strict=True)
        return [Deviation(exact.shape, float((result - exact).norm()), limit) for result, exact, limit in compared]

    return first_fault(measure)


def _choose_kernel(backend: str, tensors: Tensors, masks: Tensors, scales: Tensors, step: AdamStep) -> Update | None:
    core = tensors[0]
    names = registry.candidates(backend, core.device, core.dtype)
    if not (core.numel() and core.dtype == torch.float32 and all(tensor.is_contiguous() for tensor in tensors)):
        return None
    if "cpu" in names:
        return cpu.LAUNCHER.update
    if "triton" not in names:
        return None
    if core.is_cuda and (core.device, core.shape) not in _checked:
        if fault := update_fault(_triton_update, tensors, masks, scales, step):
            registry.disable("triton", core.device, core.dtype, fault)
            return None
        _checked.add((core.device, core.shape))
    return _triton_update


@torch.no_grad()
def update_core(
    core: Tensor,
    grad: Tensor,
    moments: tuple[Tensor, Tensor],
    live: LiveSlices,
    scales: Sequence[Tensor],
    step: AdamStep,
    backend: str = "auto",
) -> Tensor:
    """Takes one step of Adam, and then multiplies each slice by its entry of `scales`. In place.

    A scale of 0 clears the slice's moments too. Dead entries of the core and the moments must be 0, and stay 0.
    Returns the norms of the new slices, [r1 + r2 + r3]. The backends "cpu" and "triton" have a kernel for it.
    """
    check_core(core, live.masks)
    named = {"grad": (grad, core.shape), "moments[0]": (moments[0], core.shape), "moments[1]": (moments[1], core.shape)}
    named |= {f"scales[{n}]": (scale, core.shape[n : n + 1]) for n, scale in zip(range(3), scales, strict=True)}
    for name, (tensor, shape) in named.items():
        check_shape(name, tensor, shape, like=core)

    tensors = (core, grad.resolve_neg().contiguous(), *moments)
    masks = [mask.contiguous() for mask in live.masks]
    scales = [scale.contiguous() for scale in scales]
    kernel = _choose_kernel(backend, tensors, masks, scales, step)
    if kernel is None:
        return reference.update(tensors, masks, scales, step).sqrt()
    squared_norms = kernel(tensors, masks, scales, step)
    torch.autograd.graph.increment_version((core, *moments))
    return squared_norms.sqrt()
