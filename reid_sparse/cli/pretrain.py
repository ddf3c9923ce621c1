"""Make an attribute stream for data without attribute labels: moco, pick, fill in the CSV, finetune.

Then train with it: reid-sparse train --attribute-weights FILE.
"""

import argparse
import csv
import io
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.cli import options
from reid_sparse.errors import InputError

if TYPE_CHECKING:
    import torch

    from reid_sparse.model import TwoStreamModel
    from reid_sparse.training import Recipe

_COLUMNS = ["gender", "upper_length", "shoes", "boots", "hat", "backpack", "bag", "handbag", "upper", "lower"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    moco, pick, finetune = steps = options.add_steps(parser, {"moco": _moco, "pick": _pick, "finetune": _finetune})
    for step in (moco, pick):
        source = step.add_mutually_exclusive_group(required=True).add_argument
        source("--data", type=options.user_path, metavar="PATH", help="a dataset; only its training split is used")
        source("--crops", type=options.user_path, metavar="FOLDER", help="or every image in a folder, at any depth")
    moco.add_argument("--epochs", dest="passes", type=options.positive, default=20, metavar="N", help="default: 20")
    moco.add_argument("--batch", type=options.positive, default=128, metavar="N", help="default: 128")
    moco.add_argument("--queue", type=options.positive, default=16384, metavar="N", help="default: 16384")
    pick.add_argument("--count", type=options.positive, default=250, metavar="N", help="default: 250")
    pick.add_argument(
        "--columns", nargs="+", default=_COLUMNS, metavar="NAME", help="the attributes (default: DukeMTMC-reID's)"
    )
    finetune.add_argument("labels", type=options.user_path, metavar="CSV", help="path, and one column an attribute")
    finetune.add_argument("--epochs", dest="passes", type=options.positive, default=20, metavar="N", help="default: 20")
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


def _setup(args: argparse.Namespace) -> tuple["Recipe", "torch.device"]:
    from reid_sparse.devices import pick_device
    from reid_sparse.files import check_output

    check_output(args.out, args.overwrite)
    device = pick_device(args.device)
    return options.make_recipe(args, False, device.type == "cuda"), device


def _crops(args: argparse.Namespace) -> list[Path]:
    from reid_sparse.data import load_dataset
    from reid_sparse.data.listing import images_under

    if args.data:
        paths = [sample.path for sample in load_dataset(args.data, attributes=False).train]
    else:
        paths = images_under(args.crops.absolute())
    if not paths:
        raise InputError(f"there are no images to train on in {args.data or args.crops}")
    return paths


def _moco(args: argparse.Namespace) -> None:
    """Train the stream on unlabelled crops with MoCo v2. The file is written after each epoch."""
    from reid_sparse.model import save_model
    from reid_sparse.training.pretrain import Moco, pretrain_stream

    recipe, device = _setup(args)
    settings, losses = Moco(args.passes, args.batch, args.queue), []

    def save(model: "TwoStreamModel", loss: float) -> None:
        losses.append(loss)
        save_model(model, args.out, recipe=asdict(recipe), moco=asdict(settings) | {"losses": losses})

    pretrain_stream(_crops(args), recipe, settings, device, save)
    print(f"Wrote {args.out}. The loss went from {losses[0]:.2f} in the first epoch to {losses[-1]:.2f} in the last.")


def _as_text(cell: str) -> str:
    """A spreadsheet would take these for formulas."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _pick(args: argparse.Namespace) -> None:
    """Choose varied images to label, and write the CSV to fill in."""
    from reid_sparse.files import write_atomically
    from reid_sparse.model import load_model
    from reid_sparse.training.pretrain import attribute_model, pick_images

    recipe, device = _setup(args)
    paths, start = _crops(args), args.stream and load_model(args.stream)
    picked = pick_images(paths, attribute_model(recipe, device, {}, start), args.count, recipe.seed)
    rows = [
        [f"./{Path(os.path.relpath(path, args.out.parent)).as_posix()}", *[""] * len(args.columns)] for path in picked
    ]
    csv.writer(text := io.StringIO()).writerows([["path", *map(_as_text, args.columns)], *rows])
    write_atomically(args.out, text.getvalue().encode("utf-8-sig"))
    print(f"Wrote {len(picked)} images to {args.out}. Fill in yes, no or a value such as red; a blank is unknown.")


def _finetune(args: argparse.Namespace) -> None:
    """Teach the stream the attributes in a filled-in CSV."""
    from reid_sparse.data.csv_dataset import load_labels
    from reid_sparse.model import load_model, save_model
    from reid_sparse.training.pretrain import finetune_stream

    recipe, device = _setup(args)
    labelled = load_labels(args.labels)
    model = finetune_stream(labelled, recipe, device, args.passes, args.stream and load_model(args.stream))
    save_model(model, args.out, recipe=asdict(recipe), labelled_images=len(labelled.train))
    print(f"Wrote {args.out}: {', '.join(model.attributes)}, from {len(labelled.train)} images.")
    print(f"Train with it: reid-sparse train --data PATH --recipe {recipe.name} --attribute-weights {args.out}")


def run(args: argparse.Namespace) -> None:
    args.step(args)
