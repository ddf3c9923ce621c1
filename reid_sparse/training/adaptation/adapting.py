"""One run that adapts a model to new cameras, from unlabelled crops to a saved model."""

import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data.store import ImageStore, check_files
from reid_sparse.data.unlabelled import Unlabelled
from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError, TrainingError
from reid_sparse.evaluation import read_images
from reid_sparse.files import locked, partial_file, write_json
from reid_sparse.migrations import remove_crops
from reid_sparse.model import HEADS, TwoStreamModel, load_model, read_model, save_model, weights_hash
from reid_sparse.processes import World
from reid_sparse.retrieval import person_metric
from reid_sparse.training import run_files
from reid_sparse.training.adaptation.gain import HeldOutPeople
from reid_sparse.training.config import Config, completed_recipe, differences, make_config
from reid_sparse.training.engine.checkpoint import CHECKPOINT_FORMAT, Checkpoint
from reid_sparse.training.engine.memory import check_batch_fits, explaining_lack_of_memory
from reid_sparse.training.finish import erase_classifiers
from reid_sparse.training.fitting import Fitting
from reid_sparse.training.initialization import new_model
from reid_sparse.training.recipe.overrides import flat_settings, override
from reid_sparse.training.recipe.recipes import RECIPES, Recipe
from reid_sparse.training.resuming import stored_config
from reid_sparse.training.tasks.clusters import ClusterTask, embed_crops

log = logging.getLogger(__name__)

# On the training people of CUHK01 and CUHK03, 100 crops gain nothing, and a refit on a few hundred does harm.
LEAST_CROPS = 150
LEAST_TRACKS = 20
LEAST_FOR_THE_REFIT = 1000  # crops

# What suits a model's backbone and image size is kept from the run that made it.
_KEPT_SETTINGS = ("frozen_stages", "layer_decay", "clip_gradients", "beta2", "weight_decay", "flip", "shift")
_SETTINGS = {
    "epochs": 12,
    "batch_identities": 32,
    "batch_images": 2,
    "head_rate": 1,
    "temperature": 0.07,
    "erase": 0.5,
    "optimizer": "muon",
}
_EPOCHS_FROM_A_MODEL = 8
_MOST_FOR_THE_REFIT = 4096  # crops
_RATE_SHARE = 0.4  # of the rate at which a model was trained


@dataclass(frozen=True)
class Adapted:
    """What `adapt` returns: the new model, and what metrics.json holds."""

    model: TwoStreamModel
    metrics: dict[str, Any]


def recipe_for_adapting(base: Recipe, model: str | Path | None = None) -> Recipe:
    """Returns the settings of `adapt`: for a model file, or else for `base`'s architecture and starting weights."""
    if model is None:
        return override(base, _SETTINGS)
    start, header = read_model(model)
    stored = flat_settings(completed_recipe(header.get("recipe", {})))
    named = RECIPES.get(stored.get("name", ""), base)
    kept = {name: stored[name] for name in _KEPT_SETTINGS if name in stored}
    rate = stored.get("learning_rate", named.learning_rate)
    if not header.get("adapted_from_model"):  # such a run has lowered the rate already
        rate *= _RATE_SHARE
    file = str(Path(model).expanduser().absolute())
    recipe = replace(named, architecture=start.architecture, frozen_stages=0, finetune=file, attribute_weights="")
    return override(recipe, kept, _SETTINGS, {"learning_rate": rate, "epochs": _EPOCHS_FROM_A_MODEL})


def _check_crops(crops: Unlabelled) -> None:
    tracks = len(crops.tracks.unique())
    if len(crops) < LEAST_CROPS:
        raise InputError(f"adapting needs at least {LEAST_CROPS} crops, and {crops.name} has {len(crops)}")
    if tracks < LEAST_TRACKS:
        raise InputError(f"adapting needs crops of at least {LEAST_TRACKS} tracks, and {crops.name} has {tracks}")
    check_files(crops.files)


def _start_model(recipe: Recipe) -> TwoStreamModel:
    if recipe.finetune:
        model = load_model(recipe.finetune)
    else:
        model = new_model(recipe, HEADS[recipe.architecture.fusion].least_classes(recipe.architecture), {})
    if not model.has_identity_stream:
        raise InputError(f"fusion {model.architecture.fusion!r} has no identity stream to adapt")
    model.freeze(recipe.frozen_stages)
    return model


def _refuse_changes(out: Path, stored: Config, config: Config) -> None:
    """The starting model may have moved, since its hash is compared."""
    if "adapted" not in stored["source"]:
        raise InputError(f"the run in {out} is not one of `adapt`; name another --out")
    stored_recipe = stored["recipe"] | {"finetune": config["recipe"]["finetune"]}
    data = config["data"] | {"name": stored["data"]["name"]}
    changes = differences(stored_recipe, config["recipe"]) + differences(stored["source"], config["source"])
    changes += differences({name: stored["data"][name] for name in data}, data)
    if changes:
        raise InputError(
            f"cannot resume {out} with another model, other data or settings: {'; '.join(changes)}. "
            "Use --overwrite to start again"
        )


def _clear_leftovers(out: Path) -> None:
    """Deletes the checkpoint of a finished run of `adapt`. That of a stopped one is left with nothing of any crop."""
    checkpoint = out / run_files.CHECKPOINT
    if not (checkpoint.exists() or partial_file(checkpoint).exists()):
        return
    with suppress(InputError), locked(out):  # the checks that follow name a damaged run, or one that is running
        stored = stored_config(out)
        if not stored or "adapted" not in stored["source"]:
            return
        if (out / run_files.MODEL).exists() or not checkpoint.exists():
            run_files.remove_checkpoint(out)
        else:
            remove_crops(checkpoint, CHECKPOINT_FORMAT)


@contextmanager
def _removing_a_failed_run(work: Path, world: World) -> Iterator[None]:
    """A run that has diverged or gained nothing would only do so again if it were resumed."""
    try:
        yield
    except TrainingError:
        if world.leads:
            run_files.remove_run(work)
        raise


def _hold_out(
    model: TwoStreamModel, recipe: Recipe, world: World, crops: Unlabelled, images: ImageStore
) -> tuple[HeldOutPeople, ClusterTask]:
    """Returns the people who measure the gain, and the task of training on the others. `model` is at its start."""
    features = embed_crops(model, recipe, world, images, range(len(crops)))
    streams = [stream.cpu() for stream in features.streams]
    held_out = world.by_leader(lambda: HeldOutPeople(crops, streams, features.two_part, recipe.seed))
    return held_out, ClusterTask(model, recipe, world, crops, images, held_out.training_rows, features.probabilities)


def _refit(task: ClusterTask) -> None:
    """Makes u blind to what differs between the crops of one person, and between cameras."""
    model = task.model
    clusters, features = task.clustered()
    f = features.streams[0].cpu()
    sample = [stream[:: math.ceil(len(f) / _MOST_FOR_THE_REFIT)] for stream in features.streams]
    model.fusion.refit_to(sample, lambda size: person_metric(f, clusters, task.crop_cameras, size).to(model.device))
    model.provenance = replace(model.provenance, whitened=True)
    for tensor in model.fusion.state_dict().values():
        if tensor.is_floating_point():
            task.world.follow_leader(tensor)


def _log_start(crops: Unlabelled, data: dict[str, Any], out: Path) -> None:
    tracks = f" in {data['tracks']} tracks" if data["tracks"] < len(crops) else ""
    log.info("%s: %d crops%s, from %d camera(s). Writing to %s.", crops.name, len(crops), tracks, data["cameras"], out)
    if data["cameras"] == 1:
        log.warning(
            "If the crops come from several cameras, name them in a CSV or by folders, for a larger gain. "
            "If they come from one, the model is measured there alone, and may get worse on all other cameras."
        )


def adapt(
    crops: Unlabelled,
    recipe: Recipe,
    out: str | Path,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Adapted:
    """Trains a model on unlabelled crops, and writes the config, checkpoints, the model and the metrics to `out`.

    `recipe` is from `recipe_for_adapting`. `resume` and `overwrite` are as in `train`. The new model has no
    calibration, since its cosines are not the old one's. If it is no better than the start on held-out crops, this
    raises TrainingError and writes no model.
    """
    if resume and overwrite:
        raise InputError("resume goes on with a run, and overwrite replaces it; choose one")
    started = time.monotonic()
    out = Path(out)
    world = World.current()
    target_device = pick_device(device)
    last = world.by_leader(lambda: run_files.last_started(out))
    world.by_leader(lambda: _clear_leftovers(out))
    if Path(recipe.finetune or recipe.weights).resolve() == (out / run_files.MODEL).resolve():
        raise InputError(
            f"{out / run_files.MODEL} is this run's start, so it cannot be its result too; name another --out"
        )
    world.by_leader(lambda: run_files.check_free(out, may_hold_a_run=overwrite or resume))
    world.together(lambda: _check_crops(crops))
    model = world.together(lambda: _start_model(recipe))
    data = crops.describe()
    config = make_config(recipe, data, source={"adapted": weights_hash(model)})
    checkpoint = None
    if resume and (stored := world.by_leader(lambda: stored_config(last))):
        _refuse_changes(out, stored, config)
        if (last / run_files.MODEL).exists():
            log.info("The run in %s is finished, and stays as it is.", out)
            return Adapted(load_model(out / run_files.MODEL), json.loads((out / run_files.METRICS).read_bytes()))
        if (last / run_files.CHECKPOINT).exists():
            checkpoint = Checkpoint.read(last / run_files.CHECKPOINT)
    model.to(target_device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    world.together(lambda: check_batch_fits(model, recipe, world))
    _log_start(crops, data, out)

    images = read_images(crops.pictures, model.architecture.image_size, world)
    held_out, task = _hold_out(model, recipe, world, crops, images)
    fitting = Fitting(task, config, started, checkpoint)
    with run_files.claimed(out, config, world, resume, overwrite) as work, _removing_a_failed_run(work, world):
        with explaining_lack_of_memory(recipe):
            fitting.run(work)
        if model.fusion.can_refit and len(crops) >= LEAST_FOR_THE_REFIT:
            _refit(task)
        embeddings = embed_crops(model, recipe, world, images, range(len(crops))).two_part
        scores = world.by_leader(lambda: held_out.scores(embeddings))
        scores.require_gain()
        model.provenance = model.provenance.with_pictures(images.picture_keys())  # only now, so no checkpoint has them
        history = fitting.trainer.history
        metrics = {"data": data, "held_out": asdict(scores), "seconds": fitting.seconds, "history": history}

        erase_classifiers(model)  # those of the model that it started from

        def save() -> None:
            write_json(work / run_files.METRICS, metrics)
            records: dict[str, Any] = {
                "recipe": recipe.shareable(),
                "data": data,
                "adapted_from_model": bool(recipe.finetune),
            }
            save_model(model, work / run_files.MODEL, **records)
            run_files.remove_checkpoint(work)

        world.by_leader(save)
    return Adapted(model, metrics)
