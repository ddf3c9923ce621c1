"""Learning with no labels: each epoch clusters the crops, and then trains against a memory of the groups."""

from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from reid_sparse.data.augment import DRAWS
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.data.sampler import IdentitySampler, batches_per_epoch
from reid_sparse.data.unlabelled import Unlabelled
from reid_sparse.embedding import Features, embed_rows
from reid_sparse.errors import TrainingError
from reid_sparse.model import TwoStreamModel
from reid_sparse.precision import MixedPrecision
from reid_sparse.processes import World
from reid_sparse.retrieval import Clusters, TwoPart, cluster, means_by
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.tasks.base import Batch, Task
from reid_sparse.tucker import CoreAdam

_SAMPLING_SEED = 0  # each use of random numbers has its own
_AUGMENTATION_SEED = 1
_MAX_LINKS = 6  # of a group; its surest links are kept
_MEMORY_MOMENTUM = 0.5  # the share of a group's embedding that stays when a batch shows the group
_NO_GROUP = -1


def _partner_table(clusters: Clusters) -> Tensor:
    """Returns each group's linked groups: [groups, _MAX_LINKS], filled up with _NO_GROUP."""
    table = np.full((len(clusters.cameras), _MAX_LINKS), _NO_GROUP)
    counts = np.zeros(len(table), int)
    for pair in clusters.links.tolist():
        if counts[pair].max() < _MAX_LINKS:
            table[pair, counts[pair]] = pair[::-1]
            counts[pair] += 1
    return torch.from_numpy(table)


def _cross_entropy_against(logits: Tensor, positives: Tensor, is_negative: Tensor) -> Tensor:
    """Returns the cross-entropy of each row's `positives` [n, k] against its negatives alone: [n, k]."""
    negatives = logits.where(is_negative, -1e4).logsumexp(1, keepdim=True)
    return functional.softplus(negatives - logits.gather(1, positives))


def embed_crops(
    model: TwoStreamModel, recipe: Recipe, world: World, images: ImageStore, rows: range | np.ndarray
) -> Features:
    """Embeds in the precision of training. The features have their streams, and keep their dead channels."""
    dtype = MixedPrecision(model.device, wanted=recipe.bfloat16).dtype
    features = embed_rows(model.for_inference(compact=False), images, rows, world, with_streams=True, dtype=dtype)
    if not all(tensor.isfinite().all() for tensor in features.tensors()):
        raise TrainingError("the model's embeddings are not finite")
    return features


class ClusterTask(Task):
    """A crop must find its own group among those of its camera, and each linked group among all groups.

    A third term holds the attributes to `start_probabilities`, which the model gave each crop at the start. Only the
    crops in `rows` are trained on. What is known of crops and groups is made anew in each epoch and never saved, so
    a checkpoint holds nobody's embedding.
    """

    resumes_within_an_epoch = False

    _groups: Tensor  # of each of the rows
    _cameras: Tensor  # of each group
    _partners: Tensor
    _memory: TwoPart

    def __init__(
        self,
        model: TwoStreamModel,
        recipe: Recipe,
        world: World,
        crops: Unlabelled,
        images: ImageStore,
        rows: np.ndarray,
        start_probabilities: Tensor,
    ) -> None:
        super().__init__(model, recipe, world)
        self._images = images
        self._rows = rows
        self.crop_cameras = crops.cameras[rows].unique(return_inverse=True)[1]
        self._tracks = crops.tracks[rows].unique(return_inverse=True)[1]
        self._start_probabilities = start_probabilities[rows]
        self._last_batch: tuple[Tensor, ...] = ()  # the last batch's groups, u and v
        self.check_batch_size(recipe.batch_size)
        self.steps_per_epoch = batches_per_epoch(len(crops), recipe.batch_size)

    def make_optimizers(self, total_steps: int) -> list[Optimizer]:
        """Returns the usual optimizers but the core's, which this loss does not reach."""
        return [optimizer for optimizer in super().make_optimizers(total_steps) if not isinstance(optimizer, CoreAdam)]

    def clustered(self) -> tuple[Clusters, Features]:
        """Embeds the rows with the model as it is now, and clusters them."""
        features = embed_crops(self.model, self.recipe, self.world, self._images, self._rows)
        streams = [stream.cpu() for stream in features.streams]
        clusters = self.world.on_main(lambda: cluster(streams, self.crop_cameras, self._tracks))
        return clusters, features

    def start_epoch(self, epoch: int) -> None:
        clusters, features = self.clustered()
        device = self.model.device
        self._groups = clusters.groups.to(device)
        self._cameras = clusters.cameras.to(device)
        self._partners = _partner_table(clusters).to(device)
        means = (means_by(part, self._groups) for part in features.two_part)
        self._memory = TwoPart(*map(functional.normalize, means))

    def batches(self, epoch: int, first: int) -> Iterator[Batch]:
        sampler = IdentitySampler(self._groups.cpu().numpy(), self.recipe.batch_identities, self.recipe.batch_images)
        rng = self.rng(_SAMPLING_SEED, epoch)
        endless = chain.from_iterable(map(sampler.epoch, repeat(rng)))  # held-out crops do not shorten an epoch
        for step, positions in islice(enumerate(endless, epoch * self.steps_per_epoch), first, self.steps_per_epoch):
            local_rows = self.world.share(len(positions))
            draws = torch.from_numpy(self.rng(_AUGMENTATION_SEED, step).random((len(positions), DRAWS), np.float32))
            pixels = self._images[self._rows[positions[local_rows]]]
            yield {"pixels": pixels, "draws": draws[local_rows], "positions": torch.from_numpy(positions)}

    def forward(self, pixels: Tensor, draws: Tensor, positions: Tensor) -> dict[str, Tensor]:
        """Returns the loss's terms. `pixels` and `draws` are this process's share; `positions` is the whole batch's."""
        groups = self._groups[positions]
        images = to_model_input(self.recipe.augmentation(pixels, draws))
        with self.precision.autocast():
            out = self.model.from_pooled(self.pooled_streams_of_all(images, len(groups)))
        u = functional.normalize(out.u.float(), dim=1)
        v = functional.normalize(out.v.float(), dim=1)
        self._last_batch = groups, u.detach(), v.detach()
        cosines = (u @ self._memory.u.T) * (v @ self._memory.v.T)
        logits = cosines / self.recipe.objective.temperature

        targets = groups[:, None]
        is_linked = self._partners[groups] != _NO_GROUP
        partners = self._partners[groups].where(is_linked, targets)
        is_negative = torch.ones_like(logits, dtype=torch.bool).scatter_(1, torch.cat([targets, partners], 1), False)
        is_same_camera = self._cameras == self._cameras[targets]
        terms = {
            "groups": _cross_entropy_against(logits, targets, is_negative & is_same_camera).mean(),
            "links": (_cross_entropy_against(logits, partners, is_negative) * is_linked).sum()
            / is_linked.sum().clamp(min=1),
        }
        if out.attribute_logits:
            log_probabilities = torch.cat([scores.float().log_softmax(1) for scores in out.attribute_logits], dim=1)
            drift = functional.kl_div(log_probabilities, self._start_probabilities[positions], reduction="batchmean")
            terms["attributes"] = self.recipe.objective.attributes * drift / len(out.attribute_logits)
        return terms

    def after_step(self) -> None:
        """Moves each group in the batch towards its crops there. A group's crops lie side by side."""
        groups, *parts = self._last_batch
        batch_groups = groups[:: self.recipe.batch_images]
        for memory, part in zip(self._memory, parts, strict=True):
            means = part.view(len(batch_groups), self.recipe.batch_images, -1).mean(1)
            memory[batch_groups] = functional.normalize(means.lerp(memory[batch_groups], _MEMORY_MOMENTUM), dim=1)

    def end_epoch(self, epoch: int) -> dict[str, Any]:
        return {"groups": len(self._cameras), "links": int((self._partners != _NO_GROUP).sum()) // 2}
