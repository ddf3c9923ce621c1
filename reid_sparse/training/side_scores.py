"""What a run scores beside its result on its own test set."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from reid_sparse.data import Dataset, holdout
from reid_sparse.data.checks import can_be_scored
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.splits import VALIDATION_SUFFIX
from reid_sparse.data.unseen import Unseen, without_seen_people
from reid_sparse.evaluation import Evaluation, describe, read_test_images, unseen_test_set
from reid_sparse.model import Provenance, TwoStreamModel
from reid_sparse.processes import World
from reid_sparse.training.start import RunStart

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OtherSet:
    """The test set of another dataset, decoded before training so that a broken image costs no run."""

    unseen: Unseen
    images: ImageStore
    model: TwoStreamModel
    world: World

    @classmethod
    def read(cls, dataset: Dataset, model: TwoStreamModel, provenance: Provenance, world: World) -> "OtherSet":
        """`provenance` is what the model's will be after training."""
        unseen = unseen_test_set(dataset, provenance)
        if unseen.left_out:
            log.warning("%s: %s", dataset.name, unseen.explain())
        return cls(unseen, read_test_images(unseen.dataset, model, world), model, world)

    def metrics(self) -> dict[str, Any]:
        """Scores the model as it is now."""
        dataset = self.unseen.dataset
        if dataset.test:
            metrics = Evaluation(self.model, dataset, self.images, self.world).metrics()
        else:
            metrics = describe(self.model, dataset)
        return metrics | {"left_out_people": self.unseen.left_out}


def validation_set(
    start: RunStart, test_images: ImageStore, provenance: Provenance, world: World
) -> tuple[Dataset, ImageStore] | None:
    """Returns the people to score while training, if some are set aside for that. A test set never is.

    `provenance` is what the model's will be after training.
    """
    if VALIDATION_SUFFIX in start.dataset.name:
        return (start.dataset, test_images) if start.dataset.test else None
    if not start.dataset.validation:
        return None
    split = replace(holdout(start.dataset), train=())
    split = without_seen_people(split, provenance.pictures, redraw=False).dataset
    return (split, read_test_images(split, start.model, world)) if can_be_scored(split) else None


def start_scores(start: RunStart, test_images: ImageStore, world: World) -> dict[str, Any]:
    """Returns what the result is set beside: the model that is fine-tuned; or on generated data, the untrained one."""
    if not start.dataset.test:
        return {}
    if start.parent and start.recipe.finetune:
        parent = start.parent.model.to(start.model.device)
        if parent.architecture.image_size != start.model.architecture.image_size:
            test_images = read_test_images(start.dataset, parent, world)
        return {"before": Evaluation(parent, start.dataset, test_images, world).metrics()}
    if start.dataset.synthetic:
        return {"untrained_mAP": Evaluation(start.model, start.dataset, test_images, world).two_part.mAP}
    return {}
