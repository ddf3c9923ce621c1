"""Adapt a model to your cameras, from crops with no labels."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.cli import options
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.data.unlabelled import Unlabelled
    from reid_sparse.training import Recipe

log = logging.getLogger(__name__)

# The settings that it uses.
_OF_A_NEW_MODEL = (
    "weights",
    "backbone",
    "image_size",
    "last_stage",
    "last_stride",
    "shared_stages",
    "stripes",
    "ranks",
)
_OF_THE_RATE = ("epochs", "learning_rate", "head_rate", "layer_decay", "warmup", "cosine")
_OF_THE_OPTIMIZER = ("optimizer", "beta2", "weight_decay", "clip_gradients", "frozen_stages", "bfloat16")
_OF_A_BATCH = ("seed", "batch_identities", "batch_images", "temperature", "flip", "shift", "erase", "attributes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        type=options.user_path,
        nargs="?",
        metavar="MODEL",
        help="a run's model.safetensors (default: the index's own model, if it is trained; or else ImageNet weights)",
    )
    add(
        "--data",
        type=options.user_path,
        required=True,
        metavar="PATH",
        help="a folder of crops; a CSV with the column path, and perhaps camera and track; or an index",
    )
    add("--out", type=options.user_path, required=True, metavar="DIR", help="the run's folder")
    again = parser.add_mutually_exclusive_group().add_argument
    again("--resume", action="store_true", help="go on with a stopped run of the same options")
    again("--overwrite", action="store_true", help="replace the run in --out")
    add("--epochs", type=options.positive, metavar="N", help="how often the crops are clustered and learned from")
    add("--seed", type=int, metavar="N", help="of the batches and augmentation (default: 0)")
    add("--weights", metavar="W", help="with no MODEL: imagenet (the default), none, or a safetensors file")
    add(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="settings of the optimizer and the batches; with no MODEL, of the architecture too",
    )
    options.add_device(parser)


def _read_crops(path: Path) -> "Unlabelled":
    from reid_sparse.data.unlabelled import Unlabelled, load_unlabelled
    from reid_sparse.search import crops_in, is_index

    return Unlabelled.of(path.name, crops_in(path)) if is_index(path) else load_unlabelled(path)


def _start_file(args: argparse.Namespace) -> Path | None:
    """Returns None for a start from the backbone's pretrained weights."""
    from reid_sparse.embedding import is_untrained
    from reid_sparse.model import load_model
    from reid_sparse.search import MODEL, is_index

    if args.model or args.weights or not is_index(args.data):
        return args.model
    return None if is_untrained(load_model(args.data / MODEL)) else args.data / MODEL


def _make_recipe(args: argparse.Namespace, on_gpu: bool) -> "Recipe":
    from reid_sparse.training import RECIPES, override, recipe_for_adapting

    start = _start_file(args)
    used = (*_OF_THE_RATE, *_OF_THE_OPTIMIZER, *_OF_A_BATCH, *(() if start else _OF_A_NEW_MODEL))
    options.refuse_unused(args, used, "adapt")
    base = RECIPES["default" if on_gpu else "small"]
    recipe = override(recipe_for_adapting(base, start), options.asked_settings(args))
    log.info("Starting from %s.", start or f"the weights {recipe.weights} of {recipe.architecture.backbone}")
    return recipe


def run(args: argparse.Namespace) -> None:
    from reid_sparse.devices import pick_device
    from reid_sparse.processes import joined
    from reid_sparse.search import is_index
    from reid_sparse.training import adapt, run_files

    if is_index(args.out):
        raise InputError(f"{args.out} is an index; name another --out")
    device = pick_device(args.device)
    with joined(device) as world:
        recipe = world.together(lambda: _make_recipe(args, on_gpu=device.type == "cuda"))
        crops = world.together(lambda: _read_crops(args.data))
        try:
            result = adapt(crops, recipe, args.out, args.device, resume=args.resume, overwrite=args.overwrite)
        except KeyboardInterrupt:
            if (run_files.last_started(args.out) / run_files.CHECKPOINT).exists():
                log.info("To go on from the last checkpoint, give the same command with --resume.")
            raise
    if world.leads:
        last = result.metrics["history"][-1]
        print(f"The last epoch found {last['groups']} groups of crops, and {last['links']} links between them.")
        if scores := result.metrics.get("held_out"):
            print("The separation of {people} held-out people went from {before:.2f} to {after:.2f}.".format(**scores))
        print(printable(f"Wrote {args.out / run_files.MODEL}. It has no calibration, and needs a new index."))
