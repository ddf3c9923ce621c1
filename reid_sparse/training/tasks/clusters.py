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
from reid_sparse.data.images import to_model_input
from reid_sparse.data.sampler import IdentitySampler, batches_per_epoch
from reid_sparse.data.store import ImageStore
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

_SAMPLING = 0  # the purposes of random numbers
_AUGMENTING = 1
_MOST_PARTNERS = 6  # of a group; its surest links are kept
_MEMORY_KEPT = 0.5  # the share of a group's embedding that stays when a batch shows the group
_NONE = -1


def _partner_table(clusters: Clusters) -> Tensor:
    """Returns each group's linked groups: [groups, _MOST_PARTNERS], filled up with _NONE."""
    table = np.full((len(clusters.cameras), _MOST_PARTNERS), _NONE)
    counts = np.zeros(len(table), int)
    for pair in clusters.links.tolist():
        if counts[pair].max() < _MOST_PARTNERS:
            table[pair, counts[pair]] = pair[::-1]
            counts[pair] += 1
    return torch.from_numpy(table)


def _against(logits: Tensor, positives: Tensor, is_rival: Tensor) -> Tensor:
    """Returns the cross-entropy of each row's `positives` [n, k] against its rivals alone: [n, k]."""
    rivals = logits.where(is_rival, -1e4).logsumexp(1, keepdim=True)
    return functional.softplus(rivals - logits.gather(1, positives))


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
        self._seen: tuple[Tensor, ...] = ()  # the last batch's groups, u and v
        batch_size = recipe.batch_identities * recipe.batch_images
        self.check_batch_size(batch_size)
        self.steps_per_epoch = batches_per_epoch(len(crops), batch_size)

    def make_optimizers(self, total_steps: int) -> list[Optimizer]:
        """The core's is left out, since this loss does not reach it."""
        return [optimizer for optimizer in super().make_optimizers(total_steps) if not isinstance(optimizer, CoreAdam)]

    def clustered(self) -> tuple[Clusters, Features]:
        """Embeds the rows with the model as it is now, and clusters them."""
        features = embed_crops(self.model, self.recipe, self.world, self._images, self._rows)
        streams = [stream.cpu() for stream in features.streams]
        clusters = self.world.by_leader(lambda: cluster(streams, self.crop_cameras, self._tracks))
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
        rng = self.random(_SAMPLING, epoch)
        endless = chain.from_iterable(map(sampler.epoch, repeat(rng)))  # held-out crops do not shorten an epoch
        for step, picks in islice(enumerate(endless, epoch * self.steps_per_epoch), first, self.steps_per_epoch):
            mine = self.world.share(len(picks))
            draws = torch.from_numpy(self.random(_AUGMENTING, step).random((len(picks), DRAWS), np.float32))
            pixels = self._images[self._rows[picks[mine]]]
            yield {"pixels": pixels, "draws": draws[mine], "picks": torch.from_numpy(picks)}

    def forward(self, pixels: Tensor, draws: Tensor, picks: Tensor) -> dict[str, Tensor]:
        """`pixels` and the `draws` that augment them are this process's share. `picks` is of the whole batch."""
        groups = self._groups[picks]
        images = to_model_input(self.recipe.augmentation(pixels, draws))
        with self.precision.autocast():
            out = self.model.from_pooled(self.pooled_streams_of_all(images, len(groups)))
        u = functional.normalize(out.u.float(), dim=1)
        v = functional.normalize(out.v.float(), dim=1)
        self._seen = groups, u.detach(), v.detach()
        cosines = (u @ self._memory.u.T) * (v @ self._memory.v.T)
        logits = cosines / self.recipe.objective.temperature

        targets = groups[:, None]
        is_linked = self._partners[groups] != _NONE
        partners = self._partners[groups].where(is_linked, targets)
        is_rival = torch.ones_like(logits, dtype=torch.bool).scatter_(1, torch.cat([targets, partners], 1), False)
        is_same_camera = self._cameras == self._cameras[targets]
        terms = {
            "groups": _against(logits, targets, is_rival & is_same_camera).mean(),
            "links": (_against(logits, partners, is_rival) * is_linked).sum() / is_linked.sum().clamp(min=1),
        }
        if out.attribute_logits:
            chances = torch.cat([scores.float().log_softmax(1) for scores in out.attribute_logits], dim=1)
            drift = functional.kl_div(chances, self._start_probabilities[picks], reduction="batchmean")
            terms["attributes"] = self.recipe.objective.attributes * drift / len(out.attribute_logits)
        return terms

    def after_step(self) -> None:
        """Moves each group in the batch towards its crops there. A group's crops lie side by side."""
        groups, *parts = self._seen
        shown = groups[:: self.recipe.batch_images]
        for memory, part in zip(self._memory, parts, strict=True):
            means = part.view(len(shown), self.recipe.batch_images, -1).mean(1)
            memory[shown] = functional.normalize(means.lerp(memory[shown], _MEMORY_KEPT), dim=1)

    def end_epoch(self, epoch: int) -> dict[str, Any]:
        return {"groups": len(self._cameras), "links": int((self._partners != _NONE).sum()) // 2}
