"""The optimizers of a run, and the course of their learning rates."""

import math

import torch
from torch.optim import Optimizer

from reid_sparse.model import TwoStreamModel
from reid_sparse.training.recipes import Recipe
from reid_sparse.tucker import CoreAdam, SparsitySchedule


def make_optimizers(model: TwoStreamModel, recipe: Recipe, schedule: SparsitySchedule | None) -> list[Optimizer]:
    """One for all but the core, then one for the core. Each group's `lr` is the peak of its rate."""
    fusion, rate, betas = model.fusion, recipe.learning_rate, (0.9, recipe.beta2)
    streams = [parameter for stage in model.stages for parameter in stage.parameters()]
    undecayed = [fusion.factor_out] if fusion and fusion.factor_out is not None else []
    placed = {*streams, *undecayed, fusion and fusion.core}
    groups: list[dict] = [
        {"params": streams, "lr": rate},
        {"params": [parameter for parameter in model.parameters() if parameter not in placed]},
        {"params": undecayed, "weight_decay": 0},
    ]
    adam = torch.optim.Adam(groups, rate * recipe.head_rate, betas, weight_decay=recipe.weight_decay, fused=True)
    return [adam, CoreAdam(fusion, rate * recipe.core_rate, betas, schedule=schedule)] if fusion else [adam]


class RateSchedule:
    """A linear warm-up over a share of the run, and then a cosine down to 0, or the peak throughout."""

    def __init__(self, optimizers: list[Optimizer], steps: int, warmup: float, cosine: bool = True) -> None:
        self._peaks = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
        self._steps, self._warmup, self._cosine = steps, int(warmup * steps), cosine

    def set(self, step: int) -> None:
        factor = min(1, (step + 1) / (self._warmup + 1))
        if self._cosine and step > self._warmup:
            factor = (1 + math.cos(math.pi * (step - self._warmup) / (self._steps - self._warmup))) / 2
        for group, peak in self._peaks:
            group["lr"] = peak * factor
