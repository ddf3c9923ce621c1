"""The optimizers of a run, and the course of their learning rates."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from reid_sparse.model import TwoStreamModel
from reid_sparse.precision import MixedPrecision, parameters_of
from reid_sparse.training.engine.muon import Muon, matrices_in
from reid_sparse.training.recipe.recipes import Recipe

_MUON_RATE_SHARE = 0.5  # of the rate: Adam moves a weight by much less than its rate, and Muon by all of it


def _stream_rates(model: TwoStreamModel, recipe: Recipe) -> dict[nn.Parameter, float]:
    """Returns each parameter's rate. A stream's last layer has the recipe's, and each `layer_decay` of the next's."""
    rates: dict[nn.Parameter, float] = {}
    for stream in model.streams:
        layers = model.backbone.layers(model.stages_of(stream))
        for depth, layer in enumerate(reversed(layers)):
            rates |= dict.fromkeys(layer, recipe.learning_rate * recipe.layer_decay**depth)
    return rates


def _parameter_groups(settings: dict[nn.Parameter, tuple[float, float]]) -> list[dict[str, Any]]:
    """Takes each parameter's rate and weight decay. Returns them as an optimizer's groups."""
    by_settings = defaultdict(list)
    for parameter, rate_and_decay in settings.items():
        by_settings[rate_and_decay].append(parameter)
    return [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in by_settings.items()]


def make_optimizers(trained: nn.Module, model: TwoStreamModel, recipe: Recipe, total_steps: int) -> list[Optimizer]:
    """Returns the optimizers of `trained`, which holds the model. The last are those that the head has of its own."""
    head_optimizers = model.fusion.make_optimizers(recipe.core_training, total_steps)
    head_parameters = {parameter for optimizer in head_optimizers for parameter in parameters_of(optimizer)}
    matrices = matrices_in(model.stages) if recipe.optimizer == "muon" else set()
    undecayed = set(model.fusion.undecayed_parameters())
    if recipe.optimizer != "adam":  # as is usual with AdamW: biases and the scales of norms
        undecayed |= {parameter for parameter in trained.parameters() if parameter.dim() <= 1}
    rates = _stream_rates(model, recipe)
    for_adam = {}
    for_muon = {}
    for parameter in trained.parameters():
        rate = rates.get(parameter, recipe.learning_rate * recipe.head_rate)
        decay = 0 if parameter in undecayed else recipe.weight_decay
        if parameter in matrices:
            for_muon[parameter] = rate * _MUON_RATE_SHARE, decay
        elif parameter not in head_parameters:
            for_adam[parameter] = rate, decay
    adam_class = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    optimizers: list[Optimizer] = [adam_class(_parameter_groups(for_adam), betas=recipe.betas, fused=True)]
    if for_muon:
        optimizers.append(Muon(_parameter_groups(for_muon), MixedPrecision(model.device, recipe.bfloat16).dtype))
    return optimizers + head_optimizers


class WarmupCosineSchedule:
    """A linear warm-up over a share of the run, and then a cosine down to 0, or the peak throughout."""

    def __init__(self, optimizers: list[Optimizer], total_steps: int, warmup: float, cosine: bool) -> None:
        self._peaks = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
        self._total_steps = total_steps
        self._warmup_steps = int(warmup * total_steps)
        self._cosine = cosine

    def set(self, step: int) -> None:
        """Gives every group its rate for this step, counted from 0."""
        factor = min(1, (step + 1) / (self._warmup_steps + 1))
        if self._cosine and step > self._warmup_steps:
            angle = math.pi * (step - self._warmup_steps) / (self._total_steps - self._warmup_steps)
            factor = (1 + math.cos(angle)) / 2
        for group, peak in self._peaks:
            group["lr"] = peak * factor
