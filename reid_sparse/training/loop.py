"""The training loop."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer
from tqdm import tqdm

from reid_sparse.data.images import to_model_input
from reid_sparse.data.sampler import IdentitySampler
from reid_sparse.errors import TrainingError
from reid_sparse.model import TwoStreamModel
from reid_sparse.training.recipes import Recipe
from reid_sparse.tucker import CoreAdam, SparsitySchedule

_LOG_POINTS = 200  # in a run's history, about; the device is waited for only at these


@dataclass(frozen=True)
class TrainingSet:
    pixels: Tensor  # uint8 [n, height, width, 3]
    identities: Tensor  # [n], numbered from 0
    labels: Tensor  # [n, attributes]


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware multiplies it, and float32 elsewhere."""
    if device.type == "cuda":
        enabled = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        enabled = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def _optimizers(model: TwoStreamModel, recipe: Recipe, schedule: SparsitySchedule | None) -> list[Optimizer]:
    """One for the core, and one for the rest. Each group's `lr` is the peak of its rate."""
    core, output_factor = model.fusion.core, model.fusion.factor_out
    streams = [parameter for stage in model.stages for parameter in stage.parameters()]
    placed = {*streams, core, output_factor}
    rate, head_rate, betas = recipe.learning_rate, recipe.learning_rate * recipe.head_rate, (0.9, recipe.beta2)
    groups: list[dict] = [
        {"params": streams, "lr": rate},
        {"params": [parameter for parameter in model.parameters() if parameter not in placed]},
        {"params": [output_factor], "weight_decay": 0},
    ]
    return [
        CoreAdam(model.fusion, rate * recipe.core_rate, betas, schedule=schedule),
        torch.optim.Adam(groups, head_rate, betas, weight_decay=recipe.weight_decay, fused=True),
    ]


class Trainer:
    """Holds all that changes in training. An epoch's randomness depends on the seed and its number alone."""

    def __init__(self, model: TwoStreamModel, data: TrainingSet, recipe: Recipe) -> None:
        self.model, self.data, self.recipe = model, data, recipe
        self.device = model.fusion.core.device
        self.sampler = IdentitySampler(data.identities.tolist(), recipe.batch_identities, recipe.batch_images)
        self.total_steps = recipe.epochs * len(self.sampler)
        self.schedule = None
        if recipe.sparsity is not None:
            self.schedule = SparsitySchedule(model.fusion, recipe.sparsity, self.total_steps, recipe.shrink)
        self.optimizers = _optimizers(model, recipe, self.schedule)
        self._peak_rates = [(group, group["lr"]) for optimizer in self.optimizers for group in optimizer.param_groups]
        self.epoch = 0  # finished ones
        self.history: list[dict] = []

    def fit(self, after_epoch: Callable[[], None]) -> None:
        self.model.train()
        with tqdm(
            total=self.total_steps,
            initial=self.epoch * len(self.sampler),
            unit="step",
            smoothing=0.02,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
        ) as progress:
            while self.epoch < self.recipe.epochs:
                progress.set_description(f"epoch {self.epoch + 1}/{self.recipe.epochs}", refresh=False)
                self._run_epoch(progress)
                self.epoch += 1
                after_epoch()

    def _run_epoch(self, progress: tqdm) -> None:
        rng = np.random.default_rng([self.recipe.seed, self.epoch])
        generator = torch.Generator().manual_seed(int(rng.integers(2**32)))
        interval, first = math.ceil(self.total_steps / _LOG_POINTS), self.epoch * len(self.sampler)
        recent = []
        for step, batch in enumerate(self.sampler.epoch(rng), first):
            self._set_learning_rate(step)
            recent.append(self._step(torch.from_numpy(batch), generator))
            if len(recent) == interval or step + 1 == first + len(self.sampler):
                point = self._record(step + 1, recent)
                sparsity = "/".join(f"{share:.0%}" for share in point["sparsity"])
                progress.set_postfix_str(f"loss {sum(point['losses'].values()):.2f}, dead {sparsity}", refresh=False)
                recent = []
            progress.update()

    def _set_learning_rate(self, step: int) -> None:
        warmup = int(self.recipe.warmup * self.total_steps)
        factor = min(1, (step + 1) / (warmup + 1))
        if self.recipe.cosine and step > warmup:
            factor = (1 + math.cos(math.pi * (step - warmup) / (self.total_steps - warmup))) / 2
        for group, peak in self._peak_rates:
            group["lr"] = peak * factor

    def _step(self, batch: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
        pixels, identities, labels = (
            tensor[batch].to(self.device, non_blocking=True)
            for tensor in (self.data.pixels, self.data.identities, self.data.labels)
        )
        with mixed_precision(self.device):
            outputs = self.model(to_model_input(self.recipe.augmentation(pixels, generator)))
        terms = self.recipe.objective.terms(self.model, outputs, identities, labels)
        self.model.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        for optimizer in self.optimizers:
            optimizer.step()
        return {name: term.detach() for name, term in terms.items()}

    def _record(self, step: int, recent: list[dict[str, Tensor]]) -> dict:
        losses = {name: torch.stack([terms[name] for terms in recent]).mean().item() for name in recent[0]}
        if broken := [name for name, loss in losses.items() if not math.isfinite(loss)]:
            raise TrainingError(f"the {broken[0]} loss is not finite by step {step}; the last checkpoint is kept")
        sparsity = list(self.model.fusion.live.sparsity)
        self.history.append({"epoch": step / len(self.sampler), "losses": losses, "sparsity": sparsity})
        return self.history[-1]
