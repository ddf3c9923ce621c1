"""Muon (Jordan et al. 2024): a step along the momentum, with all of its singular values made nearly equal.

torch's own Muon takes no convolutions, and multiplies in bfloat16 even where the processor cannot.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

_MOMENTUM = 0.9
_ITERATIONS = 3  # each makes the small singular values about three times as large
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # the factors of X, (X X^T) X and (X X^T)^2 X
_EPS = 1e-12


def matrices_in(modules: Iterable[nn.Module]) -> set[Tensor]:
    """Returns the weights that Muon is for: those of linear layers, and of convolutions that mix all channels."""
    layers = [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    return {layer.weight for layer in layers if getattr(layer, "groups", 1) == 1}


def evened(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns the matrix with its singular values drawn together, and entries whose mean square is 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return evened(matrix.T, dtype).T
    linear, cubic, quintic = _POLYNOMIAL
    even = (matrix / (matrix.norm() + _EPS)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = even @ even.T
        even = torch.addmm(even, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), even, beta=linear)
    even = even.to(matrix.dtype)
    return even.mul_(math.sqrt(even.numel()) / (even.norm() + _EPS))


class Muon(Optimizer):
    """A step moves a weight's entries by `lr`, as a root mean square. The weight decay is apart, as in AdamW."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, defaults={"weight_decay": 0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group["lr"], group["weight_decay"])

    def _update(self, weight: Tensor, grad: Tensor, rate: float, decay: float) -> None:
        state = self.state[weight]
        if not state:
            state["exp_avg"] = torch.zeros_like(weight)
        state["exp_avg"].lerp_(grad, 1 - _MOMENTUM)
        ahead = grad.lerp(state["exp_avg"], _MOMENTUM).movedim(1, -1)  # Nesterov's; channels are last in memory
        step = evened(ahead.flatten(1), self._dtype).reshape(ahead.shape).movedim(-1, 1)
        if decay:
            weight.mul_(1 - rate * decay)
        weight.sub_(step, alpha=rate)
