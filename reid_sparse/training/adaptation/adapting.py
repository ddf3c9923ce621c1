"""One run that adapts a model to new cameras, from unlabelled crops to a saved model."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data.dataset import joined_labellers
from reid_sparse.data.image_store import ImageStore, check_files
from reid_sparse.data.unlabelled import Unlabelled
from reid_sparse.devices import pick_device
from reid_sparse.embedding import Features
from reid_sparse.errors import InputError, TrainingError
from reid_sparse.evaluation import read_images
from reid_sparse.model import TwoStreamModel, find_head, load_model, weights_hash
from reid_sparse.processes import World
from reid_sparse.retrieval import person_metric
from reid_sparse.setting import Command
from reid_sparse.training.adaptation.attribute_fit import fit_attributes
from reid_sparse.training.adaptation.gain import HeldOutPeople
from reid_sparse.training.engine.memory import check_batch_fits, explaining_lack_of_memory
from reid_sparse.training.finish import erase_classifiers
from reid_sparse.training.initialization import new_model
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.refit import end_refit
from reid_sparse.training.run_folder import ActiveRun
from reid_sparse.training.tasks.clusters import ClusterTask, embed_crops

log = logging.getLogger(__name__)

# On the training people of CUHK01 and CUHK03, 100 crops gain nothing, and a refit on a few hundred does harm.
MIN_CROPS = 150
MIN_TRACKS = 20
MIN_REFIT_CROPS = 1000
_MAX_REFIT_CROPS = 4096


@dataclass(frozen=True)
class Adapted:
    """What `adapt` returns: the new model, and what metrics.json holds."""

    model: TwoStreamModel
    metrics: dict[str, Any]


def _check_crops(crops: Unlabelled) -> None:
    tracks = len(crops.tracks.unique())
    if len(crops) < MIN_CROPS:
        raise InputError(f"adapting needs at least {MIN_CROPS} crops, and {crops.name} has {len(crops)}")
    if tracks < MIN_TRACKS:
        raise InputError(f"adapting needs crops of at least {MIN_TRACKS} tracks, and {crops.name} has {tracks}")
    check_files(crops.files)


def _start_model(recipe: Recipe, crops: Unlabelled) -> TwoStreamModel:
    if recipe.finetune:
        model = load_model(recipe.finetune)
    else:
        model = new_model(recipe, find_head(recipe.architecture).min_classes(recipe.architecture), {})
    if not model.has_identity_stream:
        raise InputError(f"fusion {model.architecture.fusion!r} has no identity stream to adapt")
    if crops.model_labels:
        if not model.has_attribute_stream:
            raise InputError(f"fusion {model.architecture.fusion!r} has no attribute stream to learn the labels with")
        model.add_attributes(crops.model_labels.attributes)
        labelled_by = joined_labellers(model.provenance.labelled_by, crops.model_labels.labelled_by)
        model.provenance = replace(model.provenance, labelled_by=labelled_by)
    model.freeze(recipe.frozen_stages)
    return model


@contextmanager
def _discarding_if_failed(run: ActiveRun) -> Iterator[None]:
    """Deletes a run that has diverged or gained nothing. It would only do so again if it were resumed."""
    try:
        yield
    except TrainingError:
        run.discard()
        raise


@torch.no_grad()
def _embed_and_fit(
    model: TwoStreamModel, recipe: Recipe, world: World, crops: Unlabelled, images: ImageStore
) -> Features:
    """Embeds all crops. If they are model-labelled, it fits the attributes' classifiers to the model as it is now."""
    features = embed_crops(model, recipe, world, images, range(len(crops)))
    if not crops.model_labels:
        return features
    g = features.streams[-1]
    fit_attributes(model, g, crops.model_labels)
    for parameter in (model.attribute_weight, model.attribute_bias):
        world.broadcast(parameter)
    probabilities = torch.cat([logits.softmax(1) for logits in model.attribute_logits(g)], dim=1)
    return replace(features, probabilities=probabilities)


def _hold_out(
    model: TwoStreamModel, recipe: Recipe, world: World, crops: Unlabelled, images: ImageStore
) -> tuple[HeldOutPeople, ClusterTask]:
    """Returns the people who measure the gain, and the task of training on the others. `model` is at its start."""
    features = _embed_and_fit(model, recipe, world, crops, images)
    streams = [stream.cpu() for stream in features.streams]
    held_out = world.on_main(lambda: HeldOutPeople(crops, streams, features.two_part, recipe.seed))
    return held_out, ClusterTask(model, recipe, world, crops, images, held_out.training_rows, features.probabilities)


def _refit(task: ClusterTask) -> None:
    """Makes u blind to what differs between the crops of one person, and between cameras."""
    model = task.model
    clusters, features = task.clustered()
    f = features.streams[0].cpu()
    sample = [stream[:: math.ceil(len(f) / _MAX_REFIT_CROPS)] for stream in features.streams]
    model.fusion.refit_with_metric(
        sample, lambda size: person_metric(f, clusters, task.crop_cameras, size).to(model.device)
    )
    end_refit(model, task.world)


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
    source: dict[str, Any] | None = None,
) -> Adapted:
    """Trains a model on unlabelled crops, and writes the config, checkpoints, the model and the metrics to `out`.

    `recipe` is from `recipe_for_adapting`. `resume`, `overwrite` and `source` are as in `train`. The new model has no
    calibration, since its cosines are not the old one's. If it is no better than the start on held-out crops, this
    raises TrainingError and writes no model.
    """
    run = ActiveRun(Command.ADAPT, recipe, out, resume, overwrite, source)
    world = run.world
    torch_device = pick_device(device)
    world.on_all(lambda: _check_crops(crops))
    model = world.on_all(lambda: _start_model(recipe, crops))
    data = crops.describe()
    config = run.make_config(recipe, data, start_model=weights_hash(model))
    run.check_unchanged(config)
    if run.is_finished:
        return Adapted(load_model(run.folder.model_file), run.stored_metrics())
    model.to(torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    world.on_all(lambda: check_batch_fits(model, recipe, world))
    _log_start(crops, data, run.folder.path)

    images = read_images(crops.pictures, model.architecture.image_size, world)
    held_out, task = _hold_out(model, recipe, world, crops, images)
    with run.training(task, config), _discarding_if_failed(run):
        with explaining_lack_of_memory(recipe):
            run.fit()
        if model.fusion.can_refit and len(crops) >= MIN_REFIT_CROPS:
            _refit(task)
        embeddings = _embed_and_fit(model, recipe, world, crops, images).two_part
        scores = world.on_main(lambda: held_out.scores(embeddings))
        scores.require_gain()
        model.provenance = model.provenance.with_pictures(images.picture_keys())  # only now, so no checkpoint has them
        erase_classifiers(model)  # those of the model that it started from
        records = {"data": data, "adapted_from_model": bool(recipe.finetune)}
        metrics = run.finish(
            {"data": data, "held_out": asdict(scores), "labelled_by": model.provenance.labelled_by}, records
        )
    return Adapted(model, metrics)
