"""Muon (Jordan et al. 2024): a step along the momentum, with all of its singular values made nearly equal.

torch's own Muon takes no convolutions, and multiplies in bfloat16 even where the processor cannot.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from reid_sparse.ops.torch_internals import lerp_each, lerp_each_in_place

_MOMENTUM = 0.9
_ITERATIONS = 3  # each makes the small singular values about three times as large
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # the factors of X, (X X^T) X and (X X^T)^2 X
_EPS = 1e-12


def matrices_in(modules: Iterable[nn.Module]) -> set[Tensor]:
    """Returns the weights that Muon is for: those of linear layers, and of convolutions that mix all channels."""
    layers = [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    return {layer.weight for layer in layers if getattr(layer, "groups", 1) == 1}


def newton_schulz(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Nearly orthogonalises each matrix in [n, rows, columns], and scales it to a mean square of 1."""
    _, rows, columns = matrices.shape
    if rows > columns:
        return newton_schulz(matrices.mT, dtype).mT
    linear, cubic, quintic = _POLYNOMIAL
    orthogonal = (matrices / _norms(matrices)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = torch.bmm(orthogonal, orthogonal.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        orthogonal = torch.baddbmm(orthogonal, polynomial, orthogonal, beta=linear)
    orthogonal = orthogonal.to(matrices.dtype)
    return orthogonal.mul_(math.sqrt(rows * columns) / _norms(orthogonal))


def _norms(matrices: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(matrices, keepdim=True) + _EPS


def _stack(tensors: list[Tensor]) -> Tensor:
    """Does what `torch.stack` does, with no copy of a lone tensor."""
    return torch.stack(tensors) if len(tensors) > 1 else tensors[0].unsqueeze(0)


class _WeightState(NamedTuple):
    """What a step needs of one weight."""

    weight: Tensor
    grad: Tensor
    momentum: Tensor
    rate: float
    decay: float


class Muon(Optimizer):
    """A step moves a weight's entries by `lr`, as a root mean square. The weight decay is apart, as in AdamW."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, defaults={"weight_decay": 0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for batch in self._batches():
            self._update(batch)

    def _batches(self) -> list[list[_WeightState]]:
        """Returns the weights that have gradients, with those of one shape together, whatever their groups.

        That saves a GPU most of its launches. On the CPU each weight goes alone, since a batch outgrows the cache.
        """
        batches = defaultdict(list)
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    state = _WeightState(
                        weight, weight.grad, self._momentum(weight), group["lr"], group["weight_decay"]
                    )
                    batches[id(weight) if weight.is_cpu else weight.shape].append(state)
        return list(batches.values())

    def _momentum(self, weight: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            state["exp_avg"] = torch.zeros_like(weight)
        return state["exp_avg"]

    def _update(self, batch: list[_WeightState]) -> None:
        grads = [state.grad for state in batch]
        momenta = [state.momentum for state in batch]
        lerp_each_in_place(momenta, grads, 1 - _MOMENTUM)
        nesterov = lerp_each(grads, momenta, _MOMENTUM)
        stacked = _stack([update.movedim(1, -1) for update in nesterov])  # channels are last in memory
        orthogonal = newton_schulz(stacked.flatten(2), self._dtype)
        steps = orthogonal.reshape(stacked.shape).movedim(-1, 2)
        for state, step in zip(batch, steps, strict=True):
            if state.decay:
                state.weight.mul_(1 - state.rate * state.decay)
            state.weight.sub_(step, alpha=state.rate)
