"""Learning attributes from a few labelled images."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from reid_sparse.data.augment import DRAWS
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.model import TwoStreamModel, attribute_loss
from reid_sparse.processes import World
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.tasks.base import Batch, Task

_MAX_IMAGES = 32  # of a batch
_SHUFFLING_SEED = 0  # each use of random numbers has its own
_AUGMENTATION_SEED = 1


class AttributeTask(Task):
    """`labels` is [images, attributes]; negative is unknown. An epoch shows each image once."""

    def __init__(
        self, model: TwoStreamModel, recipe: Recipe, world: World, images: ImageStore, labels: np.ndarray
    ) -> None:
        super().__init__(model, recipe, world)
        self._images = images
        self._labels = labels
        self.steps_per_epoch = math.ceil(len(images) / _MAX_IMAGES)
        self.check_batch_size(len(images) // self.steps_per_epoch)

    def batches(self, epoch: int, first: int) -> Iterator[Batch]:
        order = self.rng(_SHUFFLING_SEED, epoch).permutation(len(self._images))
        first_step = epoch * self.steps_per_epoch + first
        for step, rows in enumerate(np.array_split(order, self.steps_per_epoch)[first:], first_step):
            local_rows = self.world.share(len(rows))
            draws = self.rng(_AUGMENTATION_SEED, step).random((len(rows), DRAWS), np.float32)
            yield {
                "pixels": self._images[rows[local_rows]],
                "draws": torch.from_numpy(draws[local_rows]),
                "labels": torch.from_numpy(self._labels[rows]).long(),
            }

    def forward(self, pixels: Tensor, draws: Tensor, labels: Tensor) -> dict[str, Tensor]:
        images = to_model_input(self.recipe.augmentation(pixels, draws))
        with self.precision.autocast():
            out = self.model.from_pooled(self.pooled_streams_of_all(images, len(labels)))
        return {"attributes": attribute_loss(out.attribute_logits, labels)}
