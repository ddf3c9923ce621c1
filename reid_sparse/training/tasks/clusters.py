"""Learning with no labels: each epoch clusters the crops, and then trains against a memory of the groups."""

from collections.abc import Iterator
from itertools import islice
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
from reid_sparse.embedding.loop import Features, embed_rows
from reid_sparse.model import TwoStreamModel
from reid_sparse.processes import World
from reid_sparse.retrieval.clustering import Clusters, means_by
from reid_sparse.retrieval.metric import cluster
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.tasks.base import Batch, Task
from reid_sparse.tucker import CoreAdam

_SAMPLING = 0  # the purposes of random numbers
_AUGMENTING = 1
_MOST_PARTNERS = 6  # of a group; its surest links are kept
_MEMORY_KEPT = 0.5  # the share of a group's embedding that stays when a batch shows the group
_NONE = -1


def _partner_table(clusters: Clusters, rows: int) -> Tensor:
    """Returns each group's linked groups: [rows, _MOST_PARTNERS], filled up with _NONE."""
    table = np.full((rows, _MOST_PARTNERS), _NONE)
    counts = np.zeros(rows, int)
    for pair in clusters.links.tolist():
        if counts[pair].max() < _MOST_PARTNERS:
            table[pair, counts[pair]] = pair[::-1]
            counts[pair] += 1
    return torch.from_numpy(table)


def _against(logits: Tensor, positives: Tensor, is_rival: Tensor) -> Tensor:
    """Returns the cross-entropy of each row's `positives` [n, k] against its rivals alone: [n, k]."""
    rivals = logits.where(is_rival, -1e4).logsumexp(1, keepdim=True)
    return functional.softplus(rivals - logits.gather(1, positives))


class ClusterTask(Task):
    """A crop must find its own group among those of its camera, and each linked group among all groups.

    A third term holds the attributes to what the model said of each crop at the start. The tables of groups have a row
    for each crop, since a checkpoint needs fixed shapes. Rows past the last group have the camera _NONE.
    """

    groups: Tensor  # of each crop
    cameras: Tensor  # of each group
    partners: Tensor
    memory_u: Tensor
    memory_v: Tensor
    start_probabilities: Tensor  # of each crop's attributes

    def __init__(
        self, model: TwoStreamModel, recipe: Recipe, world: World, crops: Unlabelled, images: ImageStore
    ) -> None:
        super().__init__(model, recipe, world)
        self._crops = crops
        self._images = images
        self._seen: tuple[Tensor, ...] = ()  # the last batch's groups, u and v
        batch_size = recipe.batch_identities * recipe.batch_images
        self.check_batch_size(batch_size)
        self.steps_per_epoch = batches_per_epoch(len(crops), batch_size)
        with torch.no_grad():
            out = model.eval()(torch.zeros(1, 3, *recipe.architecture.image_size, device=model.device))
        self.register_buffer("groups", torch.zeros(len(crops), dtype=torch.long))
        self.register_buffer("cameras", torch.full((len(crops),), _NONE))
        self.register_buffer("partners", torch.full((len(crops), _MOST_PARTNERS), _NONE))
        self.register_buffer("memory_u", torch.zeros(len(crops), out.u.shape[1]))
        self.register_buffer("memory_v", torch.zeros(len(crops), out.v.shape[1]))
        self.register_buffer("start_probabilities", torch.zeros(len(crops), sum(model.attribute_sizes)))
        self.to(model.device)

    def make_optimizers(self, total_steps: int) -> list[Optimizer]:
        """The core's is left out, since this loss does not reach it."""
        return [optimizer for optimizer in super().make_optimizers(total_steps) if not isinstance(optimizer, CoreAdam)]

    def clustered(self) -> tuple[Clusters, Features]:
        """Embeds all crops with the model as it is now, and clusters them. The features keep their dead channels."""
        model = self.model.for_inference(compact=False)
        rows = range(len(self._crops))
        features = embed_rows(model, self._images, rows, self.world, with_streams=True, dtype=self.precision.dtype)
        streams = [own.cpu() for own in features.streams]
        clusters = self.world.by_leader(lambda: cluster(streams, self._crops.cameras, self._crops.tracks))
        return clusters, features

    def start_epoch(self, epoch: int) -> None:
        clusters, features = self.clustered()
        if epoch == 0:
            self.start_probabilities.copy_(features.probabilities)
        count = len(clusters.cameras)
        self.groups.copy_(clusters.groups)
        self.cameras.fill_(_NONE)[:count] = clusters.cameras
        self.partners.copy_(_partner_table(clusters, len(self.partners)))
        for memory, part in zip((self.memory_u, self.memory_v), features.two_part, strict=True):
            memory.zero_()[:count] = functional.normalize(means_by(part, self.groups), dim=1)

    def batches(self, epoch: int, first: int) -> Iterator[Batch]:
        groups = self.groups.cpu().numpy()
        cameras = self.cameras[: groups.max() + 1].cpu()
        sampler = IdentitySampler(groups, self.recipe.batch_identities, self.recipe.batch_images)
        numbered = enumerate(sampler.epoch(self.random(_SAMPLING, epoch)), epoch * self.steps_per_epoch)
        for step, rows in islice(numbered, first, self.steps_per_epoch):
            mine = self.world.share(len(rows))
            draws = torch.from_numpy(self.random(_AUGMENTING, step).random((len(rows), DRAWS), np.float32))
            pixels = self._images[rows[mine]]
            yield {"pixels": pixels, "draws": draws[mine], "rows": torch.from_numpy(rows), "cameras": cameras}

    def forward(self, pixels: Tensor, draws: Tensor, rows: Tensor, cameras: Tensor) -> dict[str, Tensor]:
        """`pixels` and the `draws` that augment them are this process's share. `rows` is of the whole batch.

        `cameras` has an entry for each of this epoch's groups.
        """
        groups = self.groups[rows]
        images = to_model_input(self.recipe.augmentation(pixels, draws))
        with self.precision.autocast():
            out = self.model.from_pooled(self.pooled_streams_of_all(images, len(groups)))
        u = functional.normalize(out.u.float(), dim=1)
        v = functional.normalize(out.v.float(), dim=1)
        self._seen = groups, u.detach(), v.detach()
        cosines = (u @ self.memory_u[: len(cameras)].T) * (v @ self.memory_v[: len(cameras)].T)
        logits = cosines / self.recipe.objective.temperature

        own = groups[:, None]
        is_linked = self.partners[groups] != _NONE
        partners = self.partners[groups].where(is_linked, own)
        is_rival = torch.ones_like(logits, dtype=torch.bool).scatter_(1, torch.cat([own, partners], 1), False)
        is_same_camera = cameras == cameras[own]
        terms = {
            "groups": _against(logits, own, is_rival & is_same_camera).mean(),
            "links": (_against(logits, partners, is_rival) * is_linked).sum() / is_linked.sum().clamp(min=1),
        }
        if out.attribute_logits:
            chances = torch.cat([own.float().log_softmax(1) for own in out.attribute_logits], dim=1)
            drift = functional.kl_div(chances, self.start_probabilities[rows], reduction="batchmean")
            terms["attributes"] = self.recipe.objective.attributes * drift / len(out.attribute_logits)
        return terms

    def after_step(self) -> None:
        """Moves each group in the batch towards its crops there. A group's crops lie side by side."""
        groups, *parts = self._seen
        shown = groups[:: self.recipe.batch_images]
        for memory, part in zip((self.memory_u, self.memory_v), parts, strict=True):
            means = part.view(len(shown), self.recipe.batch_images, -1).mean(1)
            memory[shown] = functional.normalize(means.lerp(memory[shown], _MEMORY_KEPT), dim=1)

    def end_epoch(self, epoch: int) -> dict[str, Any]:
        return {"groups": int((self.cameras != _NONE).sum()), "links": int((self.partners != _NONE).sum()) // 2}
