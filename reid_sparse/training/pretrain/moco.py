"""MoCo v2 (Chen et al. 2020): an image's two views must find each other among a queue of other images."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.data.images import to_model_input
from reid_sparse.data.store import ImageStore
from reid_sparse.data.views import VIEW_DRAWS, random_view
from reid_sparse.errors import InputError, TrainingError
from reid_sparse.model import TwoStreamModel
from reid_sparse.precision import MixedPrecision
from reid_sparse.training.optimizers import RateSchedule
from reid_sparse.training.pretrain.stream import attribute_model
from reid_sparse.training.progress import progress_bar
from reid_sparse.training.recipes import Recipe

RATE_SHARE = 0.3  # of a named recipe's learning rate, which is set for labelled data: what suits MoCo
MAX_QUEUE = 1 << 20

_DIMENSIONS = 128
_TEMPERATURE = 0.2
_GROUPS = 4  # parts of a batch, each with batch-norm statistics of its own


@dataclass(frozen=True)
class Moco:
    epochs: int = 20
    batch: int = 128
    queue: int = 16384

    def __post_init__(self) -> None:
        if self.queue > MAX_QUEUE:
            raise InputError(f"the queue must hold at most {MAX_QUEUE:,} keys; got {self.queue:,}")


class Contrast(nn.Module):
    """The encoder with its MLP, the momentum copy of both, and the queue of that copy's keys."""

    keys: Tensor
    owners: Tensor

    def __init__(self, model: TwoStreamModel, queue: int, momentum: float) -> None:
        super().__init__()
        width, self.momentum = model.widths[1], momentum
        self.model, self.head = model, nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _DIMENSIONS))
        self.key_model = copy.deepcopy(model).requires_grad_(False)
        self.key_head = copy.deepcopy(self.head).requires_grad_(False)
        self.register_buffer("keys", torch.zeros(queue, _DIMENSIONS))
        self.register_buffer("owners", torch.full((queue,), -1))  # the image of each key; -1: none yet

    @staticmethod
    def _encode(model: TwoStreamModel, head: nn.Module, views: Tensor) -> Tensor:
        groups = views.tensor_split(min(_GROUPS, len(views) // 2))
        return functional.normalize(head(torch.cat([model(group).g for group in groups])).float(), dim=1)

    def forward(self, first: Tensor, second: Tensor, images: Tensor, order: Tensor) -> Tensor:
        """The loss of two views of `images`. `order` shuffles the keys' groups.

        Batch norm would otherwise give a query and its key the same statistics, by which they could find each other.
        """
        queries = self._encode(self.model, self.head, first)
        with torch.no_grad():
            pairs = (self.key_model, self.model), (self.key_head, self.head)
            for slow, fast in pairs:
                torch._foreach_lerp_(list(slow.parameters()), list(fast.parameters()), 1 - self.momentum)
            keys = self._encode(self.key_model, self.key_head, second[order])[order.argsort()]
        with torch.autocast(first.device.type, enabled=False):
            # The batch's own keys join the queue first. A set smaller than the queue has older keys of the same image.
            self.keys = torch.cat([keys, self.keys])[: max(len(self.keys), len(keys))]
            self.owners = torch.cat([images, self.owners])[: len(self.keys)]
            void = ((self.owners == images[:, None]) | (self.owners < 0)).fill_diagonal_(False)
            logits = (queries @ self.keys.T / _TEMPERATURE).masked_fill(void, -torch.inf)
            return functional.cross_entropy(logits, torch.arange(len(keys), device=logits.device))


def pretrain_stream(
    paths: Sequence[Path],
    recipe: Recipe,
    settings: Moco,
    device: torch.device,
    after_epoch: Callable[[TwoStreamModel, float], None] = lambda model, loss: None,
) -> TwoStreamModel:
    """Trains the recipe's attribute stream on unlabelled crops, by Adam with the recipe's settings."""
    batch = min(settings.batch, len(paths))
    if batch < 4:
        raise InputError(f"MoCo needs batches of at least 4 images; got {batch}")
    model = attribute_model(recipe, device, {})
    images, per_epoch = ImageStore(paths, recipe.architecture.image_size), len(paths) // batch
    model.provenance = model.provenance.with_pictures(images.picture_keys())
    steps, generator = settings.epochs * per_epoch, torch.Generator().manual_seed(recipe.seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        # MoCo's 0.999 is for long runs. In a short one the keys would never leave their start.
        contrast = Contrast(model, settings.queue, momentum=min(0.999, max(0.9, 1 - 20 / steps))).to(device).train()
    trained = [parameter for parameter in contrast.parameters() if parameter.requires_grad]
    betas = (0.9, recipe.beta2)
    optimizer = torch.optim.Adam(trained, recipe.learning_rate, betas, weight_decay=recipe.weight_decay, fused=True)
    rates = RateSchedule([optimizer], steps, recipe.warmup, recipe.cosine)
    precision = MixedPrecision(device, recipe.bfloat16)
    with progress_bar(steps) as progress:
        for epoch in range(settings.epochs):
            progress.set_description(f"MoCo epoch {epoch + 1}/{settings.epochs}", refresh=False)
            order, total = torch.randperm(len(paths), generator=generator), torch.zeros((), device=device)
            for step, chosen in enumerate(order.split(batch)[:per_epoch], epoch * per_epoch):
                pixels = to_model_input(images[chosen.numpy()].to(device))
                views = [
                    random_view(pixels, draws)
                    for draws in torch.rand(2, batch, VIEW_DRAWS, generator=generator).to(device)
                ]
                with precision.autocast():
                    loss = contrast(*views, chosen.to(device), torch.randperm(batch, generator=generator).to(device))
                rates.set(step)
                optimizer.zero_grad()
                precision.descend(loss, [optimizer])
                total += loss.detach()
                progress.update()
            if not math.isfinite(mean := float(total) / per_epoch):
                raise TrainingError(f"the MoCo loss is not finite in epoch {epoch + 1}")
            progress.set_postfix_str(f"loss {mean:.2f}", refresh=False)
            after_epoch(model, mean)
    return model.eval()
