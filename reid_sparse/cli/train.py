"""Train a model, score it, and write a report. With no arguments: a demo on generated pedestrians."""

import argparse
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.cli import options, recipe_options, resume_options
from reid_sparse.cli.data_options import DataSource, add_training_data
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.data import Dataset
    from reid_sparse.training import Recipe, Run

_RUNS = Path("runs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_training_data(parser)
    add(
        "--out",
        type=options.user_path,
        metavar="DIR",
        help="the run's folder (default: a new one, runs/RECIPE[-N]; with --resume, the latest)",
    )
    resume_options.add_resume(parser)
    add("--finetune", metavar="MODEL", help="start from this model.safetensors, on the same or on new identities")
    add("--attribute-weights", metavar="MODEL", help="start the attribute stream from `reid-sparse pretrain`'s file")
    add("--teacher", metavar="MODEL", help="also learn from this model's embeddings and attributes; it may be .onnx")
    options.add_device(parser)
    recipe_options.add_recipe(parser)


@dataclass(frozen=True)
class _Request:
    out: Path | None  # None until a new run has a folder
    recipe: "Recipe"
    source: DataSource
    stored: dict[str, Any] | None  # the config of the run that is resumed


def _read_request(args: argparse.Namespace, on_gpu: bool) -> _Request:
    """Returns what the options ask for. A stored run, or else a model to fine-tune, fills in what they leave open."""
    from reid_sparse.model import read_model
    from reid_sparse.setting import Command
    from reid_sparse.training.recipe.inheritance import inherited_settings
    from reid_sparse.training.run_files import latest_folder
    from reid_sparse.training.run_folder import RunFolder

    out = args.out
    stored = None
    if args.resume:
        out = out or latest_folder(_RUNS, args.recipe)
        describes_a_run = out.exists() or any((args.data, args.recipe, args.config, args.set, args.epochs))
        stored = resume_options.config_to_resume(RunFolder(Command.TRAIN, out), describes_a_run)
    source = DataSource.of(args)
    base = None
    if stored:
        if source.path is None:
            resume_options.check_not_moved(stored["source"].get("path"))
        source = source.completed_by(stored["source"])
        base = stored["recipe"]
    elif parent := recipe_options.asked_settings(args).get("finetune"):
        _, header = read_model(str(parent))
        base = {"name": "default"} | inherited_settings(header)
    recipe = recipe_options.make_recipe(args, generated=source.path is None, on_gpu=on_gpu, base=base)
    if out:  # now, since pedestrians are generated into it
        RunFolder(Command.TRAIN, out).check_free(may_hold_a_run=args.overwrite or args.resume)
    return _Request(out, recipe, source, stored)


def _open_data(request: _Request) -> "Dataset":
    """Returns the first dataset. A run that is resumed reads it as it did at its start."""
    from reid_sparse.training.resuming import read_data_as_stored

    source = request.source
    dataset = None
    if request.stored and source.path:
        dataset = read_data_as_stored(request.stored, Path(source.path), not source.no_attributes, source.validate)
    return dataset or source.open()


def _report(result: "Run", recipe: "Recipe", out: Path) -> None:
    from reid_sparse.files import write_atomically
    from reid_sparse.report import render_report, summary
    from reid_sparse.training import override, run_files

    print(summary(result.metrics))
    if not (out / run_files.REPORT).exists():
        as_run = override(recipe, result.config["recipe"])
        write_atomically(out / run_files.REPORT, render_report(result.metrics, as_run.shareable(), result.evaluation))
    print(printable(f"{run_files.MODEL}, {run_files.METRICS}, {run_files.CONFIG} and {run_files.REPORT} are in {out}"))


def run(args: argparse.Namespace) -> None:
    import torch

    from reid_sparse.devices import pick_device
    from reid_sparse.processes import process_group
    from reid_sparse.setting import Command
    from reid_sparse.training import run_files, train
    from reid_sparse.training.run_folder import RunFolder

    torch.backends.cudnn.benchmark = True  # every step has the same shapes
    device = pick_device(args.device)
    with process_group(device) as world, ExitStack() as stack:
        request = world.on_main(lambda: _read_request(args, on_gpu=device.type == "cuda"))
        source = request.source
        out = request.out or world.on_main(
            lambda: stack.enter_context(run_files.new_folder(_RUNS, request.recipe.name))
        )
        if source.path is None:
            first = world.on_main(lambda: source.open(out))
        else:
            first = world.on_all(lambda: _open_data(request))
        dataset, tests = world.on_all(lambda: source.with_the_others(first))
        with resume_options.telling_how_to_resume(RunFolder(Command.TRAIN, out)):
            result = train(
                dataset,
                request.recipe,
                out,
                args.device,
                resume=args.resume,
                overwrite=args.overwrite,
                source=asdict(source),
                tests=tests,
            )
    if world.is_main:
        _report(result, request.recipe, out)
