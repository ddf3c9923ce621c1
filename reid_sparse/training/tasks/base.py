"""What the loop asks of a way of training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from reid_sparse.errors import InputError
from reid_sparse.model import TwoStreamModel
from reid_sparse.precision import MixedPrecision
from reid_sparse.processes import World
from reid_sparse.training.engine.optimizers import make_optimizers
from reid_sparse.training.recipe.recipes import Recipe

Batch = dict[str, Tensor]  # the arguments of `Task.forward`


class Task(nn.Module, ABC):
    """Holds the model, and all else that training changes. A checkpoint keeps its `state_dict`.

    Under torchrun each process runs the streams on its share of a batch, and the rest, which is cheap, on all of it.
    So the mining of pairs sees the whole batch, and every process gets the same loss.
    """

    steps_per_epoch: int  # fixed, since the schedules need the total
    resumes_within_an_epoch = True  # if not, checkpoints are written at the end of each epoch, and only there

    def __init__(self, model: TwoStreamModel, recipe: Recipe, world: World) -> None:
        super().__init__()
        self.model = model
        self.recipe = recipe
        self.world = world
        self.precision = MixedPrecision(model.device, wanted=recipe.bfloat16)
        self.run_streams: Callable[..., Tensor] = model.pooled_streams

    @cached_property
    def _frozen_trunk(self) -> list[nn.Module]:
        """Fast copies of the frozen stages. They are made at the first step, when a checkpoint's weights are in."""
        return self.model.frozen_trunk()

    @abstractmethod
    def batches(self, epoch: int, first: int) -> Iterator[Batch]:
        """Yields an epoch's batches on the CPU, from its number `first` on. A thread of its own runs this.

        A batch must depend only on the seed, its step and the saved state, so that a run can go on from any step.
        """

    @abstractmethod
    def forward(self, *args: Any, **batch: Any) -> dict[str, Tensor]:
        """Takes a batch on the model's device. Returns the weighted terms of the loss."""

    def make_optimizers(self, total_steps: int) -> list[Optimizer]:
        """Returns the optimizers. Each group's `lr` is the peak of its rate."""
        return make_optimizers(self, self.model, self.recipe, total_steps)

    def start_epoch(self, epoch: int) -> None:
        """Is called before an epoch's first step, but not again when a run resumes within it."""

    def after_step(self) -> None:
        """Is called after the optimizers' step."""

    def end_epoch(self, epoch: int) -> dict[str, Any]:
        """Is called after an epoch's last step. Returns entries for that point of the history."""
        return {}

    def rng(self, purpose_seed: int, number: int) -> np.random.Generator:
        """Returns a generator that depends only on the seed and these two, such as an epoch's or a step's number."""
        return np.random.default_rng([self.recipe.seed, purpose_seed, number])

    def check_batch_size(self, images: int, min_per_process: int = 1) -> None:
        """Refuses a batch that has too few images for all processes."""
        if images < min_per_process * self.world.size:
            raise InputError(f"a batch of {images} images cannot be shared by {self.world.size} processes")

    def pooled_streams_of_all(self, local_images: Tensor, batch_size: int) -> Tensor:
        """Takes this process's share of a batch. Returns the model's `pooled_streams` of the whole batch."""
        with self.world.shared_batch_norm(batch_size):
            local_features = self.run_streams(local_images, self._frozen_trunk).float()
        return self.world.gather(local_features, self.world.share(batch_size).start, batch_size)
