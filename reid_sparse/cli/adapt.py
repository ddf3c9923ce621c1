"""Adapt a model to your cameras, from crops with no labels."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.cli import options, recipe_options, resume_options
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.data.unlabelled import Unlabelled
    from reid_sparse.training import Recipe
    from reid_sparse.training.config import Config
    from reid_sparse.training.run_folder import RunFolder

log = logging.getLogger(__name__)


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
        metavar="PATH",
        help="a folder of crops; a CSV with the column path, and perhaps camera and track; an index; or a CSV "
        "from `pretrain label`, whose attributes the model then learns. Only --resume does without it",
    )
    add("--out", type=options.user_path, required=True, metavar="DIR", help="the run's folder")
    resume_options.add_resume(parser)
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


def _start_file(args: argparse.Namespace, data: Path) -> Path | None:
    """Returns the model that a new run starts from, or None for the backbone's pretrained weights."""
    from reid_sparse.embedding import is_untrained
    from reid_sparse.files import is_onnx
    from reid_sparse.model import load_model
    from reid_sparse.search import is_index, model_copy_in

    if args.model or args.weights or not is_index(data):
        return args.model
    model = model_copy_in(data)
    if is_onnx(model):
        raise InputError(f"the model of {data} is ONNX, which cannot be trained; name a MODEL, or --weights imagenet")
    return None if is_untrained(load_model(model)) else model


def _base_recipe(args: argparse.Namespace, data: Path, stored: "Config | None", on_gpu: bool) -> "Recipe":
    """Returns the recipe of the stored run, or of a new one, before the options change it."""
    from reid_sparse.training import RECIPES, Recipe, override, recipe_for_adapting

    if stored is None:
        return recipe_for_adapting(RECIPES["default" if on_gpu else "small"], _start_file(args, data))
    return override(Recipe(), stored["recipe"], {"finetune": str(args.model)} if args.model else {})


def _read_request(args: argparse.Namespace, folder: "RunFolder", on_gpu: bool) -> tuple[Path, "Recipe"]:
    """Returns the crops' path and the recipe. A stored run fills in what the options leave open."""
    from reid_sparse.training import override
    from reid_sparse.training.recipe.scope import backbone_conditions, warn_of_ignored

    stored = resume_options.config_to_resume(folder, describes_a_run=bool(args.data)) if args.resume else None
    data = resume_options.input_path(args.data, stored, "data")
    if data is None:
        raise resume_options.missing_input("--data", stored)
    base = _base_recipe(args, data, stored, on_gpu)
    recipe_options.refuse_unused(args, folder.command, has_start_model=bool(base.finetune))
    recipe = recipe_options.with_absolute_files(override(base, recipe_options.asked_settings(args)))
    warn_of_ignored(recipe_options.asked_names(args), folder.command, backbone_conditions(recipe.architecture))
    log.info("Starting from %s.", recipe.finetune or f"the weights {recipe.weights} of {recipe.architecture.backbone}")
    return data, recipe


def run(args: argparse.Namespace) -> None:
    from reid_sparse.data.dataset import model_labelled_note
    from reid_sparse.devices import pick_device
    from reid_sparse.processes import process_group
    from reid_sparse.search import is_index
    from reid_sparse.setting import Command
    from reid_sparse.training import adapt
    from reid_sparse.training.run_folder import RunFolder

    if is_index(args.out):
        raise InputError(f"{args.out} is an index; name another --out")
    device = pick_device(args.device)
    folder = RunFolder(Command.ADAPT, args.out)
    with process_group(device) as world, resume_options.telling_how_to_resume(folder):
        data, recipe = world.on_main(lambda: _read_request(args, folder, on_gpu=device.type == "cuda"))
        crops = world.on_all(lambda: _read_crops(data))
        result = adapt(crops, recipe, args.out, args.device, args.resume, args.overwrite, source={"data": str(data)})
    if world.is_main:
        last = result.metrics["history"][-1]
        print(f"The last epoch found {last['groups']} groups of crops, and {last['links']} links between them.")
        if scores := result.metrics.get("held_out"):
            print("The separation of {people} held-out people went from {before:.2f} to {after:.2f}.".format(**scores))
        if labelled_by := result.metrics.get("labelled_by"):
            print(printable(model_labelled_note(labelled_by)))
        print(printable(f"Wrote {folder.model_file}. It has no calibration, and needs a new index."))
