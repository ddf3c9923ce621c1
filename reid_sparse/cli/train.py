"""Train a model, score it, and write a report. With no arguments: a demo on generated pedestrians."""

import argparse
import logging
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.cli import options
from reid_sparse.cli.data_options import DataSource, add_training_data
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.data import Dataset
    from reid_sparse.training import Recipe, Run

log = logging.getLogger(__name__)

_RUNS = Path("runs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_training_data(parser)
    add("--out", type=options.user_path, metavar="DIR", help="the run's folder (default: a new one, runs/RECIPE[-N])")
    again = parser.add_mutually_exclusive_group().add_argument
    again("--resume", action="store_true", help="go on with the run in --out (default: the latest) and its settings")
    again("--overwrite", action="store_true", help="replace the run in --out")
    add("--finetune", metavar="MODEL", help="start from this model.safetensors, on the same or on new identities")
    add("--attribute-weights", metavar="MODEL", help="start the attribute stream from `reid-sparse pretrain`'s file")
    options.add_device(parser)
    options.add_recipe(parser)


@dataclass(frozen=True)
class _Request:
    out: Path | None  # None until a new run has a folder
    recipe: "Recipe"
    source: DataSource
    stored: dict[str, Any] | None  # the config of the run that is resumed


def _stored_run(args: argparse.Namespace) -> tuple[Path, dict[str, Any] | None]:
    """Returns the folder of the run to resume, and its config if it has begun."""
    from reid_sparse.training import run_files
    from reid_sparse.training.resuming import stored_config

    out = args.out or run_files.latest_folder(_RUNS, args.recipe)
    stored = stored_config(run_files.last_started(out))
    describes_a_run = any((args.data, args.recipe, args.config, args.set, args.epochs))
    if not (stored or out.exists() or describes_a_run):
        raise InputError(f"there is no run to resume in {out}")
    if not stored:
        log.info("%s holds no run yet: starting from the beginning.", out)
    return out, stored


def _read_request(args: argparse.Namespace, on_gpu: bool) -> _Request:
    from reid_sparse.training import run_files
    from reid_sparse.training.recipe.overrides import settings_to_finetune

    out, stored = _stored_run(args) if args.resume else (args.out, None)
    source = DataSource.of(args)
    settings = None
    if stored:
        source = source.completed_by(stored["source"])
        settings = stored["recipe"]
    elif start := options.asked_settings(args).get("finetune"):  # with the recipe that made the model
        settings = settings_to_finetune(str(start))
    recipe = options.make_recipe(args, generated=source.path is None, on_gpu=on_gpu, stored=settings)
    if out:
        run_files.check_free(out, may_hold_a_run=args.overwrite or args.resume)
    return _Request(out, recipe, source, stored)


def _open_data(request: _Request) -> "Dataset":
    """Returns the first dataset. A run that is resumed reads it as it did at its start."""
    from reid_sparse.training.resuming import read_data_for

    source = request.source
    dataset = None
    if request.stored and source.path:
        dataset = read_data_for(request.stored, Path(source.path), not source.no_attributes, source.validate)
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
    from reid_sparse.processes import joined
    from reid_sparse.training import run_files, train

    torch.backends.cudnn.benchmark = True  # every step has the same shapes
    device = pick_device(args.device)
    with joined(device) as world, ExitStack() as stack:
        request = world.by_leader(lambda: _read_request(args, on_gpu=device.type == "cuda"))
        source = request.source
        out = request.out or world.by_leader(
            lambda: stack.enter_context(run_files.new_folder(_RUNS, request.recipe.name))
        )
        if source.path is None:
            first = world.by_leader(lambda: source.open(out))
        else:
            first = world.together(lambda: _open_data(request))
        dataset, tests = world.together(lambda: source.with_the_others(first))
        try:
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
        except KeyboardInterrupt:
            if (run_files.last_started(out) / run_files.CHECKPOINT).exists():
                log.info("To go on from the last checkpoint: reid-sparse train --resume --out %s", out)
            raise
    if world.leads:
        _report(result, request.recipe, out)
