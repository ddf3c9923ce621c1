"""One run, from a dataset and a recipe to a saved and scored model."""

import json
import logging
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data import Dataset
from reid_sparse.data.checks import check
from reid_sparse.data.store import check_files
from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError
from reid_sparse.files import write_json
from reid_sparse.model import TwoStreamModel, save_model
from reid_sparse.ops import describe_choice
from reid_sparse.retrieval import calibrate
from reid_sparse.training import folder
from reid_sparse.training.batches import TrainingSet
from reid_sparse.training.board import board
from reid_sparse.training.checkpoint import CHECKPOINT_FORMAT, restore_checkpoint, save_checkpoint
from reid_sparse.training.loop import Trainer
from reid_sparse.training.memory import check_batch_fits, explaining_lack_of_memory
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.refit import refit
from reid_sparse.training.scoring import Evaluation, read_images
from reid_sparse.training.start import start_model
from reid_sparse.training.world import World
from reid_sparse.tucker import prune_weak_slices

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    model: TwoStreamModel
    evaluation: Evaluation
    metrics: dict[str, Any]  # as in metrics.json
    config: dict[str, Any]  # as in config.json


def _stored_state(out: Path, config: dict[str, Any]) -> tuple[dict, dict] | None:
    """The checkpoint of the run in `out`, or None if it stopped before its first. Refuses another run's."""
    path = out / folder.CHECKPOINT
    state = CHECKPOINT_FORMAT.read(path) if path.exists() else None
    if state is None and (out / folder.MODEL).exists():
        raise InputError(
            f"the run in {out} is finished, and its {folder.CHECKPOINT} is gone; there is nothing to resume"
        )
    stored = state[1]["config"] if state else folder.read_config(out) or config
    if changes := [line for key in ("recipe", "data") for line in folder.differences(stored.get(key), config[key])]:
        raise InputError(f"cannot resume {out} with other data or settings: {'; '.join(changes)}")
    return state


def _prepare(
    dataset: Dataset, recipe: Recipe, out: Path, device: torch.device, world: World, resuming: bool
) -> tuple[Recipe, TwoStreamModel, dict[str, Any]]:
    """The checks that need no image to be decoded, and the model at its start."""
    check(dataset)
    check_files(dataset.paths)
    for name in filter(None, (recipe.finetune, recipe.attribute_weights)):
        if Path(name).resolve() == (out / folder.MODEL).resolve():
            raise InputError(f"{name} is this run's start, so it cannot be its result too; name another --out")
    counts = dict(zip(("training_images", "queries", "gallery_images"), map(len, dataset.splits), strict=True))
    data = {"name": dataset.name, **counts, "attributes": list(dataset.attribute_values)}
    data["fingerprint"] = fingerprint = dataset.fingerprint()
    recipe, model = start_model(recipe, dataset, fingerprint, resuming)
    if (batch := recipe.batch_identities * recipe.batch_images) < world.size:
        raise InputError(
            f"a batch of {batch} images cannot be shared by {world.size} processes; raise batch_identities"
        )
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    check_batch_fits(model, recipe, world)
    return recipe, model, data


def train(
    dataset: Dataset,
    recipe: Recipe,
    out: str | Path,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    source: dict[str, Any] | None = None,
    streams: bool = False,
) -> Run:
    """Trains, scores, and writes the config, checkpoints, the model and the metrics to `out`.

    Every check, the reading of every image included, comes before anything in `out` is touched. `source` is kept
    in the config as a record of where the dataset came from. With `streams`, f and g are scored too. Where a process
    group has been set up, all its processes call this together.
    """
    started, out, where, world = time.monotonic(), Path(out), pick_device(device), World.current()
    world.by_leader(lambda: folder.check_free(out, overwrite or resume))
    resuming = resume and world.by_leader((out / folder.CHECKPOINT).exists)
    recipe, model, data = world.together(lambda: _prepare(dataset, recipe, out, where, world, resuming))
    if world.by_leader(lambda: data) != data:
        raise InputError(f"process {world.rank} finds other data than the first process")
    config = json.loads(json.dumps({"recipe": asdict(recipe), "data": data, "source": source or {}}))
    state = world.by_leader(lambda: _stored_state(out, config)) if resume else None
    log.info(
        "%s: %d training images of %d people, %d queries, %d gallery images, %d attributes.",
        *(dataset.name, len(dataset.train), len(dataset.train_identities), len(dataset.query), len(dataset.gallery)),
        len(dataset.attributes),
    )
    images = read_images(dataset.paths, recipe.architecture.image_size, world)
    # On generated data a score means little by itself, so the untrained model's goes beside it.
    extra = {"untrained_mAP": Evaluation(model, dataset, images, world).two_part.mAP} if dataset.synthetic else {}
    training_set = TrainingSet.of(dataset, images)
    trainer = Trainer(model, training_set, recipe, world)
    if state:
        restore_checkpoint(out / folder.CHECKPOINT, trainer, *state)
        started -= state[1]["seconds"]
        log.info("Resuming after step %d of %d.", trainer.steps, trainer.total_steps)
        del state

    def save() -> None:
        world.by_leader(lambda: save_checkpoint(out / folder.CHECKPOINT, trainer, config, time.monotonic() - started))

    with ExitStack() as stack:
        world.by_leader(lambda: stack.enter_context(folder.claimed(out, config, resume, overwrite)))
        backend = describe_choice("auto", where) if model.fusion else "none"
        processes = f" in {world.size} processes" if world.size > 1 else ""
        log.info("Recipe %s on %s%s. Fusion backend: %s. Writing to %s.", recipe.name, where, processes, backend, out)
        with (
            explaining_lack_of_memory(recipe),
            board(out / folder.BOARD if world.leads else None, trainer.steps) as logged,
        ):
            trainer.fit(save, logged)
        if model.fusion and trainer.schedule is None:
            prune_weak_slices(model.fusion, recipe.threshold)
        model.eval().zero_grad()
        if recipe.refit:
            refit(model, training_set, world)

        log.info("Scoring.")
        evaluation = Evaluation(model, dataset, images, world, streams)
        strangers = f"held-out people of {dataset.name}"
        calibration = calibrate(
            strangers, evaluation.query.two_part, evaluation.gallery.two_part, *evaluation.protocol[:2]
        )
        records = {"recipe": config["recipe"], "data": data, "calibration": asdict(calibration)}
        world.by_leader(lambda: save_model(model, out / folder.MODEL, **records))
        metrics = evaluation.metrics() | extra | {"recipe": recipe.name, "backend": backend}
        metrics["sparsity_source"] = "steered" if trainer.schedule else "learned"
        metrics |= {"seconds": time.monotonic() - started, "history": trainer.history}
        world.by_leader(lambda: write_json(out / folder.METRICS, metrics))
    return Run(model, evaluation, metrics, config)
