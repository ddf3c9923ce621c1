"""The dtypes that the toolkit computes in."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from reid_sparse.ops.torch_internals import has_avx512_bfloat16


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Returns the half-precision dtype that the hardware multiplies, or float32 if there is none."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        if major >= 8:
            return torch.bfloat16
        return torch.float16 if major == 7 else torch.float32
    return torch.bfloat16 if device.type == "cpu" and has_avx512_bfloat16() else torch.float32


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _has_gradients(optimizer: Optimizer) -> bool:
    return any(parameter.grad is not None for parameter in parameters_of(optimizer))


class MixedPrecision:
    """Training in the fastest dtype, or in float32 if that is not `wanted`.

    Small gradients vanish in float16. There the loss is scaled up, and a step whose gradients overflow is skipped.
    """

    def __init__(self, device: torch.device, wanted: bool = True) -> None:
        self._device = device
        self.dtype = fastest_dtype(device) if wanted else torch.float32
        self.scaler = GradScaler(device.type, enabled=self.dtype == torch.float16)

    def autocast(self) -> AbstractContextManager:
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(self._device.type, self.dtype)

    def backward_and_step(self, loss: Tensor, optimizers: Sequence[Optimizer], clip: float = 0) -> None:
        """Computes the gradients of `loss`, and takes a step with each optimizer.

        If `clip` is not 0, the gradients are first scaled down together to at most that norm.
        """
        self.scaler.scale(loss).backward()
        optimizers = list(filter(_has_gradients, optimizers))  # the scaler refuses one whose weights are all frozen
        if clip:
            for optimizer in optimizers:
                self.scaler.unscale_(optimizer)
            parameters = [parameter for optimizer in optimizers for parameter in parameters_of(optimizer)]
            torch.nn.utils.clip_grad_norm_(parameters, clip)
        for optimizer in optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """Turns off autocast, and TF32, in which torch runs a GPU's float32 convolutions unless it is told not to."""
    switches = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    in_tf32 = [switch for switch in switches if device.type == "cuda" and switch.fp32_precision == "tf32"]
    try:
        for switch in in_tf32:
            switch.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for switch in in_tf32:
            switch.fp32_precision = "tf32"
