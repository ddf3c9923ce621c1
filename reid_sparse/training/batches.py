"""The batches of a run. Each depends on the seed and its step alone, so a run can go on from any step."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reid_sparse.data import Dataset
from reid_sparse.data.augment import DRAWS
from reid_sparse.data.checks import label_matrix
from reid_sparse.data.sampler import IdentitySampler
from reid_sparse.data.store import ImageStore
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.world import World


@dataclass(frozen=True)
class TrainingSet:
    images: ImageStore  # the training images come first
    identities: np.ndarray  # [n], numbered from 0
    labels: np.ndarray  # [n, attributes]

    @classmethod
    def of(cls, dataset: Dataset, images: ImageStore) -> "TrainingSet":
        numbers = {identity: n for n, identity in enumerate(dataset.train_identities)}
        labels = label_matrix(dataset.train)[:, : None if dataset.taught else 0]
        return cls(images, np.array([numbers[sample.identity] for sample in dataset.train]), labels)


class Batch(NamedTuple):
    pixels: Tensor  # this process's share, not yet augmented
    draws: Tensor  # for their augmentation
    identities: Tensor  # of the whole batch
    labels: Tensor


class Batches:
    def __init__(self, data: TrainingSet, recipe: Recipe, world: World, device: torch.device) -> None:
        self._data, self._recipe, self._world, self._device = data, recipe, world, device
        self._sampler = IdentitySampler(data.identities, recipe.batch_identities, recipe.batch_images)
        self.per_epoch = len(self._sampler)

    def _indices(self, first: int) -> Iterator[np.ndarray]:
        for epoch in range(first // self.per_epoch, self._recipe.epochs):
            batches = self._sampler.epoch(np.random.default_rng([self._recipe.seed, 0, epoch]))
            yield from islice(batches, max(0, first - epoch * self.per_epoch), None)

    def _fetch(self, step: int, indices: np.ndarray) -> list[Tensor]:
        mine = self._world.share(len(indices))
        draws = np.random.default_rng([self._recipe.seed, 1, step]).random((len(indices), DRAWS), np.float32)
        arrays = draws[mine], self._data.identities[indices], self._data.labels[indices].astype(np.int64)
        tensors = [self._data.images[indices[mine]], *map(torch.from_numpy, arrays)]
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                tensors = [tensor.pin_memory() for tensor in tensors]
        return tensors

    def starting_at(self, first: int) -> Iterator[Batch]:
        """To the end of the run. A thread fetches each batch while the one before is trained on."""
        with ThreadPoolExecutor(1) as thread:
            jobs = (thread.submit(self._fetch, *pair) for pair in enumerate(self._indices(first), first))
            for job, _ in pairwise(chain(jobs, [None])):
                assert job is not None
                yield Batch(*(tensor.to(self._device, non_blocking=True) for tensor in job.result()))
