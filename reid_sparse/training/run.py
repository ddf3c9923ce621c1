"""One run, from a dataset and a recipe to a saved and scored model."""

import json
import logging
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data import Dataset
from reid_sparse.data.images import read_images
from reid_sparse.errors import InputError
from reid_sparse.files import write_atomically
from reid_sparse.model import TwoStreamModel, save_model
from reid_sparse.model.streams import imagenet_file, load_stage_weights
from reid_sparse.ops import describe_choice
from reid_sparse.retrieval import Scores
from reid_sparse.training import folder
from reid_sparse.training.checkpoint import CHECKPOINT_FORMAT, restore_checkpoint, save_checkpoint
from reid_sparse.training.loop import Trainer, TrainingSet
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.scoring import Evaluation, score
from reid_sparse.tucker import prune_weak_slices

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    model: TwoStreamModel
    evaluation: Evaluation
    metrics: dict[str, Any]  # as in metrics.json
    config: dict[str, Any]  # as in config.json


def pick_device(name: str | None) -> torch.device:
    """The named device, or a GPU if there is one."""
    kind, colon, number = (name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not (kind == "cuda" and number.isdecimal())):
        raise InputError(f"device must be cpu, cuda or cuda:N; got {name!r}")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name} is not here: torch finds {torch.cuda.device_count()} GPU(s)")
    return torch.device(kind, int(number)) if number else torch.device(kind)


def _fit_to_data(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Adapts the recipe where the data demands it, and says so."""
    if (people := len(dataset.train_identities)) < recipe.batch_identities:
        log.info("Batches hold %d identities, not %d: the data has no more.", people, recipe.batch_identities)
        recipe = replace(recipe, batch_identities=people)
    if not dataset.attributes:
        log.info("No attribute labels: the attribute stream stays frozen at its starting weights (%s).", recipe.weights)
        shared = min(recipe.architecture.shared_stages, recipe.frozen_stages)  # it cannot share what is trained
        recipe = replace(recipe, architecture=replace(recipe.architecture, shared_stages=shared))
    return recipe


def _build_model(recipe: Recipe, dataset: Dataset, device: torch.device, load_weights: bool) -> TwoStreamModel:
    attributes = {attribute.name: attribute.values for attribute in dataset.attributes}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        model = TwoStreamModel(recipe.architecture, len(dataset.train_identities), attributes)
    if load_weights and recipe.weights != "none":
        from_hub = recipe.weights == "imagenet"
        load_stage_weights(
            model.stages, imagenet_file(recipe.architecture.backbone) if from_hub else Path(recipe.weights)
        )
    model.freeze(recipe.frozen_stages)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _stored_state(out: Path, config: dict[str, Any]) -> tuple[dict, dict] | None:
    """The checkpoint of the run in `out`, or None if it stopped in its first epoch. Refuses another run's."""
    path = out / folder.CHECKPOINT
    state = CHECKPOINT_FORMAT.read(path) if path.exists() else None
    stored = state[1]["config"] if state else folder.read_config(out)
    if changes := [line for key in ("recipe", "data") for line in folder.differences(stored.get(key), config[key])]:
        raise InputError(f"cannot resume {out} with other data or settings: {'; '.join(changes)}")
    if state is None and (out / folder.MODEL).exists():
        raise InputError(
            f"the run in {out} is finished, and its {folder.CHECKPOINT} is gone; there is nothing to resume"
        )
    return state


def _retrieval_metrics(scores: Scores) -> dict[str, float]:
    ranks = {f"rank{k}": scores.rank(k) for k in (1, 5, 10)}
    return ranks | {"mAP": scores.mAP, "mINP": scores.mINP}


def _metrics(trainer: Trainer, dataset: Dataset, evaluation: Evaluation) -> dict[str, Any]:
    fusion = trainer.model.fusion
    return _retrieval_metrics(evaluation.two_part) | {
        "flat": _retrieval_metrics(evaluation.flat),
        "attributes": asdict(evaluation.attributes) if evaluation.attributes else None,
        "sparsity": list(fusion.live.sparsity),
        "sparsity_source": "steered" if trainer.schedule else "learned",
        "ranks": list(fusion.ranks),
        "live_ranks": list(fusion.live.counts),
        "dataset": dataset.name,
        "synthetic": dataset.synthetic,
        "queries": len(dataset.query),
        "skipped_queries": evaluation.two_part.skipped_queries,
        "gallery": len(dataset.gallery),
        "recipe": trainer.recipe.name,
        "device": str(trainer.device),
        "backend": describe_choice(fusion.backend, trainer.device),
    }


def train(
    dataset: Dataset,
    recipe: Recipe,
    out: str | Path,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    source: dict[str, Any] | None = None,
) -> Run:
    """Trains, scores, and writes the config, a checkpoint each epoch, the model and the metrics to `out`.

    Every check, the reading of every image included, comes before anything in `out` is touched. `source` is kept
    in the config as a record of where the dataset came from.
    """
    started, out, where = time.monotonic(), Path(out), pick_device(device)
    dataset.check()
    recipe = _fit_to_data(recipe, dataset)
    data = {"name": dataset.name, "fingerprint": dataset.fingerprint()}
    config = json.loads(json.dumps({"recipe": asdict(recipe), "data": data, "source": source or {}}))
    state = _stored_state(out, config) if resume else None
    if not resume:
        folder.check_free(out, overwrite)
    model = _build_model(recipe, dataset, where, load_weights=state is None)
    log.info(
        "%s: %d training images of %d people, %d queries, %d gallery images, %d attributes.",
        *(dataset.name, len(dataset.train), model.classes, len(dataset.query), len(dataset.gallery)),
        len(dataset.attributes),
    )
    size = recipe.architecture.image_size
    pixels, *test_pixels = (read_images([sample.path for sample in split], size) for split in dataset.splits)
    numbers = {identity: n for n, identity in enumerate(dataset.train_identities)}
    identities = torch.tensor([numbers[sample.identity] for sample in dataset.train])
    labels = torch.tensor([sample.labels for sample in dataset.train], dtype=torch.long)
    model.start_attributes_at_prior(labels)
    trainer = Trainer(model, TrainingSet(pixels, identities, labels), recipe)

    # On generated data a score means little by itself, so the untrained model's goes beside it.
    extra = {"untrained_mAP": score(model, dataset, *test_pixels).two_part.mAP} if dataset.synthetic else {}
    if state:
        restore_checkpoint(out / folder.CHECKPOINT, trainer, *state)
        started -= state[1]["seconds"]
        log.info("Resuming after epoch %d.", trainer.epoch)
        del state
    elif not resume:
        folder.start(out, config, overwrite)
    backend = describe_choice(model.fusion.backend, where)
    log.info("Recipe %s on %s. Fusion backend: %s. Writing to %s.", recipe.name, where, backend, out)
    trainer.fit(lambda: save_checkpoint(out / folder.CHECKPOINT, trainer, config, time.monotonic() - started))
    if trainer.schedule is None:
        prune_weak_slices(model.fusion, recipe.threshold)
    save_model(model.eval(), out / folder.MODEL, {"recipe": config["recipe"], "data": data})

    log.info("Scoring.")
    evaluation = score(model, dataset, *test_pixels)
    metrics = _metrics(trainer, dataset, evaluation) | extra
    metrics |= {"seconds": time.monotonic() - started, "history": trainer.history}
    write_atomically(out / folder.METRICS, json.dumps(metrics, indent=2) + "\n")
    return Run(model, evaluation, metrics, config)
