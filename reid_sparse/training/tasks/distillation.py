"""Learning from a teacher's embeddings and attributes, beside the labels."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from reid_sparse.data import Dataset
from reid_sparse.data.composites import COMPOSITE_DRAWS, make_composites
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.embedding import BATCH_SIZE, Features, embed_rows
from reid_sparse.model import Outputs, TwoStreamModel, batch_cosines
from reid_sparse.processes import World
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.tasks.base import Batch
from reid_sparse.training.tasks.identities import IdentityTask, Loss, TrainingSet
from reid_sparse.training.teacher import Teacher

_POOL_SEED = 2  # each use of random numbers has its own; `IdentityTask` has 0 and 1
_ORDER_SEED = 3
_POOL_STEPS = 128  # a pool has the composites of so many steps, or of an epoch if that is shorter
_POOL_PASSES = 4  # how often a pool is shown. The teacher costs more than the student, so each embedding is reused.
_COSINES_SHARE = 3.0  # the weight of the pairs' cosines, beside 1 for each projection


class _Pool(NamedTuple):
    """Composites that the teacher embeds together. Each is given by two rows of the training set, and its draws."""

    tops: np.ndarray
    bottoms: np.ndarray
    draws: Tensor

    def pixels(self, images: ImageStore, places: np.ndarray) -> Tensor:
        if not len(places):
            return images[places]
        return make_composites(images[self.tops[places]], images[self.bottoms[places]], self.draws[places])


class DistillationTask(IdentityTask):
    """A batch has labelled images and composites. The teacher's losses see both, and the other losses the first.

    `teacher_images` are the training images at the teacher's size. What the teacher gives is made again when a run is
    resumed, so a checkpoint holds nobody's embedding.
    """

    def __init__(
        self,
        model: TwoStreamModel,
        recipe: Recipe,
        world: World,
        data: TrainingSet,
        teacher: Teacher,
        teacher_images: ImageStore,
        losses: Mapping[str, Loss] | None = None,
        validation: tuple[Dataset, ImageStore] | None = None,
    ) -> None:
        super().__init__(model, recipe, world, data, losses, validation)
        self._teacher = teacher
        self._teacher_images = teacher_images
        self._teacher_columns = teacher.columns_of(model.attributes)
        self._steps_per_pass = min(_POOL_STEPS, self.steps_per_epoch)
        self._pool_features: dict[int, Features] = {}  # of the latest pool alone, by its number

        # Composites are spread among the images, so that each process's share has both.
        image_count = recipe.batch_size
        places = [np.linspace(0, 1, count, endpoint=False) for count in (image_count, recipe.composites)]
        self._spread = np.argsort(np.concatenate(places), kind="stable")
        self._unspread = torch.from_numpy(np.argsort(self._spread)).to(model.device)

        u = embed_rows(model.for_inference(compact=False), data.images, range(1), World()).two_part.u
        teacher_u = teacher.embed([teacher_images[range(1)]]).two_part.u
        widths = [u.shape[1], model.width] if model.has_identity_stream else [u.shape[1]]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            self.projections = nn.ModuleList(nn.Linear(width, teacher_u.shape[1], bias=False) for width in widths)
        self.projections.to(model.device)

    def _ask_teacher(self, count: int, pixels_at: Callable[[np.ndarray], Tensor]) -> Features:
        """Embeds `count` pictures. Each process takes a share, and all get the result."""
        share = self.world.share(count)
        batches = np.split(np.arange(share.start, share.stop), range(BATCH_SIZE, len(share), BATCH_SIZE))
        progress = tqdm(batches, "teacher", leave=False, unit="batch", disable=not self.world.is_main or None)
        tensors = self._teacher.embed(map(pixels_at, progress)).tensors()
        return Features.from_tensors(self.world.gather(tensor, share.start, count) for tensor in tensors)

    @cached_property
    def _image_features(self) -> Features:
        return self._ask_teacher(len(self._teacher_images), self._teacher_images.__getitem__)

    @cached_property
    def _teacher_mean(self) -> Tensor:
        """Other toolkits' embeddings often have no negative entries, so that strangers too have a high cosine."""
        return self._image_features.two_part.u.mean(0)

    def _pool(self, number: int) -> _Pool:
        rng = self.rng(_POOL_SEED, number)
        size = self._steps_per_pass * self.recipe.composites
        tops, bottoms = rng.integers(len(self._teacher_images), size=(2, size))
        return _Pool(tops, bottoms, torch.from_numpy(rng.random((size, COMPOSITE_DRAWS), np.float32)))

    def _composites_of(self, step: int) -> tuple[int, np.ndarray]:
        """Returns the number of a step's pool, and the places of the step's composites in that."""
        pass_number, step_in_pass = divmod(step, self._steps_per_pass)
        order = self.rng(_ORDER_SEED, pass_number).permutation(self._steps_per_pass * self.recipe.composites)
        return pass_number // _POOL_PASSES, np.split(order, self._steps_per_pass)[step_in_pass]

    def make_batch(self, step: int, rows: np.ndarray) -> Batch:
        pool_number, places = self._composites_of(step)
        pixels = torch.cat([self.data.images[rows], self._pool(pool_number).pixels(self.data.images, places)])
        draws = self.augmentation_draws(step, len(pixels))
        local = self._spread[self.world.share(len(pixels))]
        return {
            "pixels": pixels[local],
            "draws": draws[local],
            **self.labels_of(rows),
            "rows": torch.from_numpy(rows),
            "pool_number": torch.tensor(pool_number),
            "places": torch.from_numpy(places),
        }

    def _targets(self, rows: Tensor, pool_number: int, places: Tensor) -> Features:
        """Returns what the teacher gives for a batch's images, and then for its composites."""
        if pool_number not in self._pool_features:
            pool = self._pool(pool_number)
            features = self._ask_teacher(len(pool.draws), partial(pool.pixels, self._teacher_images))
            self._pool_features = {pool_number: features}
        pairs = zip(self._image_features.tensors(), self._pool_features[pool_number].tensors(), strict=True)
        return Features.from_tensors(torch.cat([images[rows], composites[places]]) for images, composites in pairs)

    def forward(  # type: ignore[override]
        self,
        pixels: Tensor,
        draws: Tensor,
        identities: Tensor,
        rows: Tensor,
        pool_number: Tensor,
        places: Tensor,
        labels: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Returns the loss's terms. `pixels` and `draws` are this process's share; the rest is the whole batch's."""
        targets = self._targets(rows, int(pool_number), places)
        images = to_model_input(self.recipe.augmentation(pixels, draws))
        with self.precision.autocast():
            pooled = self.pooled_streams_of_all(images, len(self._spread))
            out = self.model.from_pooled(pooled[self._unspread])
        terms = self._teacher_terms(out.in_float32(), targets)
        return self.with_labelled_terms(terms, out.first(len(identities)), identities, labels)

    def _teacher_terms(self, out: Outputs, targets: Features) -> dict[str, Tensor]:
        objective = self.recipe.objective
        teacher_u = targets.two_part.u - self._teacher_mean
        pairs = zip(self.projections, (out.u, out.f), strict=False)  # the model may have no f
        distances = [1 - functional.cosine_similarity(project(own), teacher_u) for project, own in pairs]
        teacher_cosines = batch_cosines(teacher_u, targets.two_part.v)
        gaps = [cosines - teacher_cosines for cosines in (batch_cosines(out.z), batch_cosines(out.u, out.v))]
        terms = {
            "teacher_features": objective.distillation * torch.stack(distances).mean(1).sum(),
            "teacher_cosines": objective.distillation * _COSINES_SHARE * torch.stack(gaps).square().mean((1, 2)).sum(),
        }
        logits = dict(zip(self.model.attributes, out.attribute_logits, strict=True))
        divergences = [
            functional.kl_div(logits[name].log_softmax(1), targets.probabilities[:, columns], reduction="batchmean")
            for name, columns in self._teacher_columns.items()
        ]
        if divergences:
            terms["teacher_attributes"] = objective.attributes * torch.stack(divergences).mean()
        return terms
