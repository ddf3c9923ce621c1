"""The same model in a plain PyTorch loop: a DataLoader, per-image transforms, einsum and torch's Adam."""

import copy
import os
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

from reid_sparse.data import Dataset
from reid_sparse.data.sampler import IdentitySampler
from reid_sparse.model import TwoStreamModel, loss_terms
from reid_sparse.precision import MixedPrecision
from reid_sparse.training import Recipe


class TransformedCrops(torch.utils.data.Dataset):
    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        size = recipe.architecture.image_size
        augmentation = recipe.augmentation
        numbers = {identity: number for number, identity in enumerate(dataset.train_identities)}
        self.samples = dataset.train
        self.identities = [numbers[sample.identity] for sample in dataset.train]
        self.transform = v2.Compose(
            [
                v2.Resize(size),
                v2.RandomHorizontalFlip(augmentation.flip),
                v2.RandomCrop(size, augmentation.shift),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.RandomErasing(augmentation.erase),
            ]
        )

    def __getitem__(self, row: int) -> tuple[Tensor, int, Tensor]:
        image = Image.open(self.samples[row].path).convert("RGB")
        return self.transform(image), self.identities[row], torch.tensor(self.samples[row].labels)


class PlainLoop:
    """Trains a copy of the model. With `tuned`, it does so with autocast, channels-last and fused Adam."""

    def __init__(self, model: TwoStreamModel, dataset: Dataset, recipe: Recipe, tuned: bool) -> None:
        self._recipe = recipe
        self._precision = MixedPrecision(model.device, wanted=tuned)
        self._layout = torch.channels_last if tuned else torch.contiguous_format
        self._model = copy.deepcopy(model).to(memory_format=self._layout).train()
        fusion: Any = self._model.fusion
        fusion.fuse = lambda u, v: torch.einsum("bi,ikj,bj->bk", u, fusion.core, v)
        self._optimizer = torch.optim.Adam(self._model.parameters(), 1e-4, fused=tuned)
        crops = TransformedCrops(dataset, recipe)
        sampler = IdentitySampler(crops.identities, recipe.batch_identities, recipe.batch_images)
        batches = (batch.tolist() for epoch in count() for batch in sampler.epoch(np.random.default_rng(epoch)))
        workers = min(8, os.cpu_count() or 1)
        pinned = model.device.type == "cuda"
        self._batches: Iterator = iter(
            torch.utils.data.DataLoader(crops, batch_sampler=batches, num_workers=workers, pin_memory=pinned)
        )

    def step(self) -> None:
        device = self._model.device
        images, identities, labels = (tensor.to(device, non_blocking=True) for tensor in next(self._batches))
        with self._precision.autocast():
            outputs = self._model(images.contiguous(memory_format=self._layout))
        self._optimizer.zero_grad()
        terms = loss_terms(self._recipe.objective, self._model, outputs, identities, labels)
        self._precision.backward_and_step(torch.stack(list(terms.values())).sum(), [self._optimizer])
