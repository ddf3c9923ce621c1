"""The core's update as one pass over its live entries."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reid_sparse.ops import reference
from reid_sparse.ops.backends import candidates, launcher
from reid_sparse.ops.checks import check_core, check_tensor
from reid_sparse.ops.live import LiveSlices
from reid_sparse.ops.problems import AdamStep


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
    """One step of Adam, after which each slice is multiplied by its entry of `scales`. In place.

    A scale of 0 clears the slice's moments too. Dead entries of the core and the moments must be 0, and stay 0.
    Returns the norms of the new slices, [r1 + r2 + r3]. On a GPU the kernel is Triton's, for "cuda" too.
    """
    check_core(core, live.masks)
    named = {"grad": (grad, core.shape), "moments[0]": (moments[0], core.shape), "moments[1]": (moments[1], core.shape)}
    named |= {f"scales[{n}]": (scale, core.shape[n : n + 1]) for n, scale in zip(range(3), scales, strict=True)}
    for name, (tensor, shape) in named.items():
        check_tensor(name, tensor, len(shape), (core.dtype,))
        if tensor.shape != shape or tensor.device != core.device:
            raise ValueError(
                f"{name} must be {list(shape)} on {core.device}, not {list(tensor.shape)} on {tensor.device}"
            )

    names = candidates("auto" if backend == "cuda" else backend, core.device, core.dtype)
    kernel = next((name for name in names if name in ("cpu", "triton")), None)
    written, tensors = (core, *moments), (core, grad.resolve_neg().contiguous(), *moments)
    if not (kernel and core.numel() and core.dtype == torch.float32 and all(x.is_contiguous() for x in written)):
        return reference.update(tensors, live.masks, scales, step).sqrt()
    masks, scales = [mask.contiguous() for mask in live.masks], [scale.contiguous() for scale in scales]
    squared_norms = launcher(kernel).update(tensors, masks, scales, step)
    torch.autograd.graph.increment_version(written)
    return squared_norms.sqrt()
