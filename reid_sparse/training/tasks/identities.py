"""Learning to tell labelled people apart, and their attributes."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reid_sparse.data import Dataset
from reid_sparse.data.augment import DRAWS
from reid_sparse.data.checks import label_matrix
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.data.sampler import IdentitySampler
from reid_sparse.errors import InputError
from reid_sparse.evaluation import Evaluation
from reid_sparse.model import Outputs, TwoStreamModel, loss_terms
from reid_sparse.processes import World
from reid_sparse.training.engine.compiling import CompiledStreams, should_compile
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.tasks.base import Batch, Task

# Takes the model's outputs, and each image's person as a number from 0. Returns a weighted term of the loss.
Loss = Callable[[Outputs, Tensor], Tensor]

_SAMPLING_SEED = 0  # each use of random numbers has its own
_AUGMENTATION_SEED = 1
_MAX_VALIDATIONS = 10  # in a run


@dataclass(frozen=True)
class TrainingSet:
    images: ImageStore
    identities: np.ndarray  # [n], numbered from 0
    labels: np.ndarray | None  # [n, attributes]

    @classmethod
    def of(cls, dataset: Dataset, images: ImageStore) -> "TrainingSet":
        numbers = {identity: number for number, identity in enumerate(dataset.train_identities)}
        identities = np.array([numbers[sample.identity] for sample in dataset.train])
        return cls(images, identities, label_matrix(dataset.train) if dataset.has_attribute_labels else None)


class IdentityTask(Task):
    """`losses` are the user's own. One that is a module is trained too. `validation` is scored as training goes on."""

    def __init__(
        self,
        model: TwoStreamModel,
        recipe: Recipe,
        world: World,
        data: TrainingSet,
        losses: Mapping[str, Loss] | None = None,
        validation: tuple[Dataset, ImageStore] | None = None,
    ) -> None:
        super().__init__(model, recipe, world)
        self.data = data
        self._validation = validation
        self._losses = dict(losses or {})
        self.losses = nn.ModuleList(loss for loss in self._losses.values() if isinstance(loss, nn.Module))
        self.losses.to(model.device)
        self._sampler = IdentitySampler(data.identities, recipe.batch_identities, recipe.batch_images)
        self.steps_per_epoch = len(self._sampler)
        batch_size = self._sampler.identities * self._sampler.images
        if should_compile(recipe, self.steps_per_epoch, batch_size, model.device, world):
            self.run_streams = CompiledStreams(model)

    def batches(self, epoch: int, first: int) -> Iterator[Batch]:
        numbered = enumerate(self._sampler.epoch(self.rng(_SAMPLING_SEED, epoch)), epoch * self.steps_per_epoch)
        for step, rows in islice(numbered, first, None):
            yield self.make_batch(step, rows)

    def make_batch(self, step: int, rows: np.ndarray) -> Batch:
        """Returns the batch of these rows of the training set."""
        local_rows = self.world.share(len(rows))
        draws = self.augmentation_draws(step, len(rows))
        return {"pixels": self.data.images[rows[local_rows]], "draws": draws[local_rows], **self.labels_of(rows)}

    def augmentation_draws(self, step: int, count: int) -> Tensor:
        return torch.from_numpy(self.rng(_AUGMENTATION_SEED, step).random((count, DRAWS), np.float32))

    def labels_of(self, rows: np.ndarray) -> Batch:
        batch = {"identities": torch.from_numpy(self.data.identities[rows])}
        if self.data.labels is not None:
            batch["labels"] = torch.from_numpy(self.data.labels[rows]).long()
        return batch

    def forward(
        self, pixels: Tensor, draws: Tensor, identities: Tensor, labels: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Returns the loss's terms. `pixels` and `draws` are this process's share; the labels are the whole batch's."""
        images = to_model_input(self.recipe.augmentation(pixels, draws))
        with self.precision.autocast():
            out = self.model.from_pooled(self.pooled_streams_of_all(images, len(identities)))
        return self.with_labelled_terms({}, out, identities, labels)

    def with_labelled_terms(
        self, terms: dict[str, Tensor], out: Outputs, identities: Tensor, labels: Tensor | None
    ) -> dict[str, Tensor]:
        """Returns `terms`, the recipe's terms on the labelled images, and the user's."""
        terms = terms | loss_terms(self.recipe.objective, self.model, out, identities, labels)
        for name, loss in self._losses.items():
            if name in terms:
                raise InputError(f"the recipe has a loss named {name!r} already; give yours another name")
            terms[name] = _checked_term(name, loss(out.in_float32(), identities))
        return terms

    def end_epoch(self, epoch: int) -> dict[str, Any]:
        epochs_left = self.recipe.epochs - 1 - epoch
        if self._validation is None or epochs_left % math.ceil(self.recipe.epochs / _MAX_VALIDATIONS):
            return {}
        scores = Evaluation(self.model, *self._validation, self.world).two_part
        return {"validation": {"rank1": scores.rank1, "mAP": scores.mAP}}


def _checked_term(name: str, term: object) -> Tensor:
    if not isinstance(term, Tensor) or term.dim() != 0:
        found = f"one of shape {list(term.shape)}" if isinstance(term, Tensor) else f"a {type(term).__name__}"
        raise InputError(f"the loss {name!r} must return a tensor of one number, but returned {found}")
    return term
