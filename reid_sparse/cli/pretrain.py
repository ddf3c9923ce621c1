"""Make an attribute stream for data without attribute labels: moco, pick, fill in the CSV, finetune.

Then train with it: reid-sparse train --attribute-weights FILE.
"""

import argparse
import csv
import io
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.cli import options
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    import torch

    from reid_sparse.training import Recipe

log = logging.getLogger(__name__)

_EPOCHS = 20
# The settings that the steps use.
_OF_A_STREAM = ("backbone", "image_size", "last_stage", "last_stride", "stripes", "normalize", "drop_path", "weights")
_OF_THE_RATE = ("epochs", "learning_rate", "layer_decay", "warmup", "cosine")
_OF_TRAINING = (*_OF_THE_RATE, "optimizer", "beta2", "weight_decay", "clip_gradients", "frozen_stages", "bfloat16")
_OF_LABELLED_TRAINING = ("head_rate", "flip", "shift", "erase")
_COLUMNS = ["gender", "upper_length", "shoes", "boots", "hat", "backpack", "bag", "handbag", "upper", "lower"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    moco, pick, finetune = steps = options.add_steps(parser, {"moco": _moco, "pick": _pick, "finetune": _finetune})
    for step in (moco, pick):
        source = step.add_mutually_exclusive_group(required=True).add_argument
        source("--data", type=options.user_path, metavar="PATH", help="a dataset; only its training split is used")
        source("--crops", type=options.user_path, metavar="FOLDER", help="or every image in a folder, at any depth")
    moco.add_argument("--batch", type=options.positive, default=128, metavar="N", help="images a step (default: 128)")
    moco.add_argument("--queue", type=options.positive, default=16384, metavar="N", help="keys kept (default: 16384)")
    pick.add_argument("--count", type=options.positive, default=250, metavar="N", help="images to pick (default: 250)")
    pick.add_argument(
        "--columns", nargs="+", action="extend", metavar="NAME", help="the attributes (default: DukeMTMC-reID's)"
    )
    finetune.add_argument("labels", type=options.user_path, metavar="CSV", help="path, and one column an attribute")
    for step in (moco, finetune):
        step.add_argument("--epochs", type=options.positive, metavar="N", help="length of the run (default: 20)")
        step.add_argument("--resume", action="store_true", help="go on with a stopped run of the same options")
    for step in (pick, finetune):
        step.add_argument(
            "--stream",
            type=options.user_path,
            metavar="FILE",
            help="from `moco` (default: the recipe's starting weights)",
        )
    for step in steps:
        kind = "a CSV" if step is pick else "a .safetensors file"
        step.add_argument("--out", type=options.user_path, required=True, metavar="FILE", help=kind)
        options.add_overwrite(step)
        options.add_device(step)
        options.add_recipe(step, trains_fusion=False)


def _setup(args: argparse.Namespace, name: str, used: tuple[str, ...]) -> tuple["Recipe", "torch.device"]:
    """A setting that the step has no use for is refused on the command line, and is named if it is from a file."""
    from reid_sparse.devices import pick_device
    from reid_sparse.files import check_output
    from reid_sparse.training.recipe.overrides import changed_settings
    from reid_sparse.training.tasks.moco import RATE_SHARE

    stream = getattr(args, "stream", None)
    resume = getattr(args, "resume", False)
    if resume and args.overwrite:
        raise InputError("--resume goes on with a run, and --overwrite replaces it; choose one")
    inputs = stream, getattr(args, "labels", None), getattr(args, "data", None)
    check_output(args.out, overwrite=args.overwrite or resume, inputs=inputs)
    device = pick_device(args.device)
    recipe = options.make_recipe(args, generated=False, on_gpu=device.type == "cuda")
    used = ("seed", *(() if stream else _OF_A_STREAM), *used)
    options.refuse_unused(args, used, f"pretrain {name}")
    changed = changed_settings(recipe)
    if unused := [setting for setting in changed if setting not in used]:
        log.warning("Left out, since pretrain %s has no use for them: %s.", name, ", ".join(unused))
    asked = {key.rpartition(".")[2] for key in options.asked_settings(args)}.union(changed)
    if "epochs" not in asked:
        recipe = replace(recipe, epochs=_EPOCHS)
    if name == "moco" and "learning_rate" not in asked:
        recipe = replace(recipe, learning_rate=RATE_SHARE * recipe.learning_rate)
    return recipe, device


def _crops(args: argparse.Namespace) -> list[Path]:
    from reid_sparse.data import load_dataset
    from reid_sparse.search import image_files

    if args.crops:
        return image_files(args.crops)
    dataset = load_dataset(args.data, attributes=False)
    for note in dataset.notes:
        log.info(note)
    if not dataset.train:
        raise InputError(f"there are no images to train on in {args.data}")
    return [sample.path for sample in dataset.train]


def _moco(args: argparse.Namespace) -> None:
    """Train the stream on unlabelled crops with MoCo v2. The file is written after each epoch."""
    from reid_sparse.model import read_model
    from reid_sparse.processes import joined
    from reid_sparse.training.pretraining import pretrain_stream
    from reid_sparse.training.stream_file import StreamFile
    from reid_sparse.training.tasks.moco import Moco

    recipe, device = _setup(args, "moco", _OF_TRAINING)
    moco = Moco(args.batch, args.queue)
    with joined(device) as world:
        log.info("MoCo for %d epochs, at a learning rate of %g.", recipe.epochs, recipe.learning_rate)
        paths = world.together(lambda: _crops(args))
        pretrain_stream(paths, recipe, moco, device, StreamFile(args.out, args.resume, args.overwrite))
    if world.leads:
        _, header = read_model(args.out)
        losses = header["moco"]["losses"]
        print(
            f"Wrote {args.out}. The loss went from {losses[0]:.2f} in the first epoch to {losses[-1]:.2f} in the last."
        )


def _header_cell(name: str) -> str:
    """A spreadsheet would take some names for formulas, or for several cells."""
    from reid_sparse.data.table import SEPARATORS

    if not name.isprintable() or set(name) & set(f'{SEPARATORS}"'):
        raise InputError(f"a column's name cannot hold a separator, a quotation mark or a line break; got {name!r}")
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _pick(args: argparse.Namespace) -> None:
    """Choose varied images to label, and write the CSV to fill in."""
    from reid_sparse.data.table import path_cell
    from reid_sparse.files import write_atomically
    from reid_sparse.model import load_model
    from reid_sparse.training.pretraining import attribute_model, pick_images

    recipe, device = _setup(args, "pick", ())
    columns = [_header_cell(name) for name in args.columns or _COLUMNS]
    paths = _crops(args)
    model = attribute_model(recipe, device, {}, args.stream and load_model(args.stream))
    picked = pick_images(paths, model, args.count, recipe.seed)
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["path", *columns])
    table.writerows([path_cell(path, args.out.parent), *[""] * len(columns)] for path in picked)
    write_atomically(args.out, text.getvalue().encode("utf-8-sig"), overwrite=args.overwrite)
    print(f"Wrote {len(picked)} images to {args.out}. Fill in yes, no or a value such as red; a blank is unknown.")


def _finetune(args: argparse.Namespace) -> None:
    """Teach the stream the attributes in a filled-in CSV."""
    from reid_sparse.data.csv_dataset import load_labels
    from reid_sparse.model import load_model
    from reid_sparse.processes import joined
    from reid_sparse.training.pretraining import finetune_stream
    from reid_sparse.training.stream_file import StreamFile

    recipe, device = _setup(args, "finetune", (*_OF_TRAINING, *_OF_LABELLED_TRAINING))
    labelled = load_labels(args.labels)
    start = load_model(args.stream) if args.stream else None
    with joined(device) as world:
        for note in labelled.notes:
            log.info(note)
        model = finetune_stream(labelled, recipe, device, StreamFile(args.out, args.resume, args.overwrite), start)
    if world.leads:
        print(printable(f"Wrote {args.out}: {', '.join(model.attributes)}, from {len(labelled.train)} images."))
        print(f"Train with it: reid-sparse train --data PATH --recipe {recipe.name} --attribute-weights {args.out}")


def run(args: argparse.Namespace) -> None:
    args.step(args)
