"""MoCo v2 (Chen et al. 2020): an image's two views must find each other among a queue of other images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.data.views import VIEW_DRAWS, random_view
from reid_sparse.errors import InputError
from reid_sparse.model import TwoStreamModel
from reid_sparse.processes import World
from reid_sparse.training.engine.optimizers import make_optimizers
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.tasks.base import Batch, Task

MOCO_RATE_SHARE = 0.3  # of a named recipe's learning rate, which is set for labelled data: what suits MoCo
MAX_QUEUE = 1 << 20

_DIMENSIONS = 128
_TEMPERATURE = 0.2
_GROUPS = 4  # parts of a batch, each with batch-norm statistics of its own
_MIN_BATCH_SIZE = 4  # of a batch
_SHUFFLING_SEED = 0  # each use of random numbers has its own
_VIEW_SEED = 1


@dataclass(frozen=True)
class MocoSettings:
    batch: int = 128
    queue: int = 16384

    def __post_init__(self) -> None:
        if self.queue > MAX_QUEUE:
            raise InputError(f"the queue must hold at most {MAX_QUEUE:,} keys; got {self.queue:,}")


class _Encoder(nn.Module):
    def __init__(self, model: TwoStreamModel, projector: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.projector = projector

    def forward(self, views: Tensor, groups: int) -> Tensor:
        features = torch.cat([self.model(group).g for group in views.tensor_split(groups)])
        return functional.normalize(self.projector(features).float(), dim=1)


class MocoTask(Task):
    """The model and a projector encode the queries. A moving average of both encodes the keys."""

    keys: Tensor
    owners: Tensor  # the image of each key
    is_filled: Tensor

    def __init__(
        self, model: TwoStreamModel, recipe: Recipe, world: World, images: ImageStore, moco: MocoSettings
    ) -> None:
        super().__init__(model, recipe, world)
        self._images = images
        self._batch_size = min(moco.batch, len(images))
        if self._batch_size < _MIN_BATCH_SIZE:
            raise InputError(f"MoCo needs batches of at least {_MIN_BATCH_SIZE} images; got {self._batch_size}")
        self.check_batch_size(self._batch_size, min_per_process=2)
        self.steps_per_epoch = len(images) // self._batch_size
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            width = model.width
            self.projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _DIMENSIONS))
        queue = max(moco.queue, self._batch_size)
        self.register_buffer("keys", torch.zeros(queue, _DIMENSIONS))
        self.register_buffer("owners", torch.zeros(queue, dtype=torch.long))
        self.register_buffer("is_filled", torch.zeros(queue, dtype=torch.bool))
        self.to(model.device)

        # MoCo's 0.999 is for long runs. In a short one the keys would never leave their start.
        momentum = min(0.999, max(0.9, 1 - 20 / (recipe.epochs * self.steps_per_epoch)))
        self.key_encoder = AveragedModel(self._query_encoder(), multi_avg_fn=get_ema_multi_avg_fn(momentum))
        self.key_encoder.requires_grad_(False)
        self.key_encoder.update_parameters(self._query_encoder())  # the first call only copies
        self.key_encoder.to(model.device)

    def _query_encoder(self) -> _Encoder:
        return _Encoder(self.model, self.projector)

    def make_optimizers(self, total_steps: int) -> list[Optimizer]:
        return make_optimizers(self, self.model, replace(self.recipe, head_rate=1), total_steps)

    def batches(self, epoch: int, first: int) -> Iterator[Batch]:
        order = self.rng(_SHUFFLING_SEED, epoch).permutation(len(self._images))
        local_rows = self.world.share(self._batch_size)
        for number in range(first, self.steps_per_epoch):
            rows = order[number * self._batch_size : (number + 1) * self._batch_size]
            rng = self.rng(_VIEW_SEED, epoch * self.steps_per_epoch + number)
            key_order = rng.permutation(self._batch_size)
            draws = rng.random((2, self._batch_size, VIEW_DRAWS), np.float32)
            yield {
                "query_pixels": self._images[rows[local_rows]],
                "key_pixels": self._images[rows[key_order][local_rows]],
                "draws": torch.from_numpy(draws[:, local_rows]),
                "rows": torch.from_numpy(rows),
                "key_order": torch.from_numpy(key_order),
            }

    def _encode_all(self, encoder: nn.Module, local_pixels: Tensor, draws: Tensor) -> Tensor:
        views = random_view(to_model_input(local_pixels), draws)
        groups = min(math.ceil(_GROUPS / self.world.size), self._batch_size // self.world.size // 2)
        with self.precision.autocast():
            local_features = encoder(views, groups)
        return self.world.gather(local_features, self.world.share(self._batch_size).start, self._batch_size)

    def forward(
        self, query_pixels: Tensor, key_pixels: Tensor, draws: Tensor, rows: Tensor, key_order: Tensor
    ) -> dict[str, Tensor]:
        """Returns the InfoNCE loss, and adds the batch's keys to the queue. The keys' images come in another order.

        Batch norm would otherwise give a query and its key the same statistics, by which they could find each other.
        """
        queries = self._encode_all(self._query_encoder(), query_pixels, draws[0])
        with torch.no_grad():
            keys = self._encode_all(self.key_encoder, key_pixels, draws[1])[key_order.argsort()]
        queue = len(self.keys)
        self.keys = torch.cat([keys, self.keys])[:queue]
        self.owners = torch.cat([rows, self.owners])[:queue]
        self.is_filled = torch.cat([torch.ones_like(rows, dtype=torch.bool), self.is_filled])[:queue]

        # A set smaller than the queue has older keys of the same image there, which are no negatives.
        is_left_out = ((self.owners == rows[:, None]) | ~self.is_filled).fill_diagonal_(False)
        logits = (queries @ self.keys.T / _TEMPERATURE).masked_fill(is_left_out, -torch.inf)
        return {"moco": functional.cross_entropy(logits, torch.arange(len(rows), device=logits.device))}

    def after_step(self) -> None:
        self.key_encoder.update_parameters(self._query_encoder())
