"""Get attributes for data without attribute labels.

Either `label` has a vision-language model label the crops. Or make an attribute stream from a few labels of your own:
moco, pick, fill in the CSV, finetune, and then reid-sparse train --attribute-weights FILE.
"""

import argparse
import csv
import io
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.cli import label, options, recipe_options, resume_options
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.setting import Command
    from reid_sparse.training import Recipe
    from reid_sparse.training.config import Config
    from reid_sparse.training.run_folder import RunFolder

log = logging.getLogger(__name__)

_EPOCHS = 20
_COLUMNS = ["gender", "upper_length", "shoes", "boots", "hat", "backpack", "bag", "handbag", "upper", "lower"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    label_step, *steps = options.add_steps(
        parser, {"label": label.run, "moco": _moco, "pick": _pick, "finetune": _finetune}
    )
    label.add_arguments(label_step)
    moco, pick, finetune = steps
    for step in (moco, pick):
        source = step.add_mutually_exclusive_group(required=step is pick).add_argument
        source("--data", type=options.user_path, metavar="PATH", help="a dataset; only its training split is used")
        source("--crops", type=options.user_path, metavar="FOLDER", help="or every image in a folder, at any depth")
    moco.add_argument("--batch", type=options.positive, metavar="N", help="images a step (default: 128)")
    moco.add_argument("--queue", type=options.positive, metavar="N", help="keys kept (default: 16384)")
    pick.add_argument("--count", type=options.positive, default=250, metavar="N", help="images to pick (default: 250)")
    pick.add_argument(
        "--columns", nargs="+", action="extend", metavar="NAME", help="the attributes (default: DukeMTMC-reID's)"
    )
    finetune.add_argument(
        "labels", type=options.user_path, nargs="?", metavar="CSV", help="path, and one column an attribute"
    )
    for step in (moco, finetune):
        step.add_argument("--epochs", type=options.positive, metavar="N", help="length of the run (default: 20)")
        resume_options.add_resume(step)
    options.add_overwrite(pick)
    for step in (pick, finetune):
        step.add_argument(
            "--stream",
            type=options.user_path,
            metavar="FILE",
            help="from `moco` (default: the recipe's starting weights)",
        )
    for step in steps:
        kind = "a CSV" if step is pick else "a .safetensors file; with --resume, also its folder FILE.run"
        step.add_argument("--out", type=options.user_path, required=True, metavar="FILE", help=kind)
        options.add_device(step)
        recipe_options.add_recipe(step, trains_fusion=False)


def _open_folder(args: argparse.Namespace, command: "Command", has_data: bool) -> tuple["RunFolder", "Config | None"]:
    """Returns the run's folder, and with --resume its config. Refuses an output that cannot or must not be written."""
    from reid_sparse.files import check_output
    from reid_sparse.training.run_folder import FOLDER_SUFFIX, RunFolder

    names_the_folder = args.resume and args.out.suffix == FOLDER_SUFFIX and args.out.is_dir()
    folder = RunFolder(command, args.out.with_suffix("") if names_the_folder else args.out)
    inputs = [getattr(args, name, None) for name in ("stream", "labels", "data")]
    check_output(folder.model_file, overwrite=args.overwrite or args.resume, inputs=inputs)
    return folder, resume_options.config_to_resume(folder, has_data) if args.resume else None


def _make_recipe(
    args: argparse.Namespace, command: "Command", stored: "Config | None", has_stream: bool, on_gpu: bool
) -> "Recipe":
    """Returns a step's recipe. A setting that it does not use is refused as an option, and named if in a file."""
    from reid_sparse.setting import Command
    from reid_sparse.training.recipe.overrides import changed_settings
    from reid_sparse.training.recipe.scope import backbone_conditions, warn_of_ignored
    from reid_sparse.training.tasks.moco import MOCO_RATE_SHARE

    recipe = recipe_options.make_recipe(args, generated=False, on_gpu=on_gpu, base=stored and stored["recipe"])
    recipe_options.refuse_unused(args, command, has_stream)
    changed = [name for name in changed_settings(recipe) if name != "enough_steps"]  # setting `epochs` changes it
    rate_share = MOCO_RATE_SHARE if command == Command.MOCO else 1
    defaults: dict[str, Any] = {"epochs": _EPOCHS, "learning_rate": rate_share * recipe.learning_rate}
    if stored:
        defaults = {name: stored["recipe"][name] for name in defaults}
    else:
        warn_of_ignored(changed, command, backbone_conditions(recipe.architecture), has_stream)
    asked = {*recipe_options.asked_names(args), *changed}
    return replace(recipe, **{name: value for name, value in defaults.items() if name not in asked})


def _crops_source(args: argparse.Namespace, stored: "Config | None") -> dict[str, str]:
    """Returns {"data": path} or {"crops": path}: from the options, or else from the stored run."""
    given = {option: str(path.absolute()) for option in ("data", "crops") if (path := getattr(args, option))}
    if given:
        return given
    if not stored or not stored["source"]:
        raise resume_options.missing_input("--data or --crops", stored)
    for path in stored["source"].values():
        resume_options.check_not_moved(path)
    return stored["source"]


def _list_crops(source: dict[str, str]) -> list[Path]:
    from reid_sparse.data import load_dataset
    from reid_sparse.search import image_files

    if "crops" in source:
        return image_files(Path(source["crops"]))
    dataset = load_dataset(source["data"], attributes=False)
    for note in dataset.notes:
        log.info(note)
    if not dataset.train:
        raise InputError(f"there are no images to train on in {source['data']}")
    return [sample.path for sample in dataset.train]


def _moco(args: argparse.Namespace) -> None:
    """Train the stream on unlabelled crops with MoCo v2. The file is written after each epoch."""
    from reid_sparse.devices import pick_device
    from reid_sparse.model import read_model
    from reid_sparse.processes import process_group
    from reid_sparse.setting import Command
    from reid_sparse.training.pretraining import pretrain_stream
    from reid_sparse.training.run_folder import ActiveRun
    from reid_sparse.training.tasks.moco import MocoSettings

    device = pick_device(args.device)
    with process_group(device) as world:
        folder, stored = world.on_main(lambda: _open_folder(args, Command.MOCO, bool(args.data or args.crops)))
        source = _crops_source(args, stored)
        recipe = _make_recipe(args, Command.MOCO, stored, has_stream=False, on_gpu=device.type == "cuda")
        base = MocoSettings(**stored["moco"]) if stored else MocoSettings()
        moco = MocoSettings(args.batch or base.batch, args.queue or base.queue)
        run = ActiveRun(Command.MOCO, recipe, folder.out, args.resume, args.overwrite, source)
        log.info("MoCo for %d epochs, at a learning rate of %g.", recipe.epochs, recipe.learning_rate)
        paths = world.on_all(lambda: _list_crops(source))
        with resume_options.telling_how_to_resume(folder):
            pretrain_stream(paths, recipe, moco, device, run)
    if world.is_main:
        _, header = read_model(folder.model_file)
        losses = header["moco"]["losses"]
        course = f"from {losses[0]:.2f} in the first epoch to {losses[-1]:.2f} in the last"
        print(printable(f"Wrote {folder.model_file}. The loss went {course}."))


def _header_cell(name: str) -> str:
    """Returns a column's name as a cell that a spreadsheet takes for text, and not for a formula or several cells."""
    from reid_sparse.data.csv_table import SEPARATORS

    if not name.isprintable() or set(name) & set(f'{SEPARATORS}"'):
        raise InputError(f"a column's name cannot hold a separator, a quotation mark or a line break; got {name!r}")
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _pick(args: argparse.Namespace) -> None:
    """Choose varied images to label, and write the CSV to fill in."""
    from reid_sparse.data.csv_table import path_cell
    from reid_sparse.devices import pick_device
    from reid_sparse.files import check_output, write_atomically
    from reid_sparse.model import load_model
    from reid_sparse.setting import Command
    from reid_sparse.training.pretraining import attribute_model, pick_images

    check_output(args.out, args.overwrite, inputs=(args.stream, args.data))
    device = pick_device(args.device)
    recipe = _make_recipe(args, Command.PICK, None, has_stream=bool(args.stream), on_gpu=device.type == "cuda")
    columns = [_header_cell(name) for name in args.columns or _COLUMNS]
    paths = _list_crops(_crops_source(args, None))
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
    from reid_sparse.devices import pick_device
    from reid_sparse.model import load_model
    from reid_sparse.processes import process_group
    from reid_sparse.setting import Command
    from reid_sparse.training.pretraining import finetune_stream
    from reid_sparse.training.run_folder import ActiveRun

    device = pick_device(args.device)
    with process_group(device) as world:
        folder, stored = world.on_main(lambda: _open_folder(args, Command.FINETUNE, bool(args.labels)))
        labels = resume_options.input_path(args.labels, stored, "labels")
        stream = resume_options.input_path(args.stream, stored, "stream")
        if labels is None:
            raise resume_options.missing_input("the CSV of labels", stored)
        recipe = _make_recipe(args, Command.FINETUNE, stored, has_stream=bool(stream), on_gpu=device.type == "cuda")
        source = {"labels": str(labels), "stream": str(stream) if stream else None}
        run = ActiveRun(Command.FINETUNE, recipe, folder.out, args.resume, args.overwrite, source)
        labelled = load_labels(labels)
        for note in labelled.notes:
            log.info(note)
        with resume_options.telling_how_to_resume(folder):
            model = finetune_stream(labelled, recipe, device, run, load_model(stream) if stream else None)
    if world.is_main:
        out = folder.model_file
        print(printable(f"Wrote {out}: {', '.join(model.attributes)}, from {len(labelled.train)} images."))
        print(
            printable(f"Train with it: reid-sparse train --data PATH --recipe {recipe.name} --attribute-weights {out}")
        )


def run(args: argparse.Namespace) -> None:
    args.step(args)
