"""Train a model, score it, and write a report. With no arguments: a demo on generated pedestrians."""

import argparse
import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.cli import options
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.data import Dataset
    from reid_sparse.training import Recipe, Run

log = logging.getLogger(__name__)

_RUNS = Path("runs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_data(parser)
    add("--out", type=options.user_path, metavar="DIR", help="the run's folder (default: a new one, runs/RECIPE[-N])")
    again = parser.add_mutually_exclusive_group().add_argument
    again("--resume", action="store_true", help="go on with the run in --out (default: the latest) and its settings")
    again("--overwrite", action="store_true", help="replace the run in --out")
    add("--finetune", metavar="MODEL", help="start from this model.safetensors, on the same or on new identities")
    add("--attribute-weights", metavar="MODEL", help="start the attribute stream from `reid-sparse pretrain`'s file")
    options.add_device(parser)
    options.add_recipe(parser)


def _plan(args: argparse.Namespace, on_gpu: bool) -> tuple[Path | None, "Recipe", dict[str, Any], bool]:
    """The run's folder if it has one yet, its recipe, where its data is, and whether an older release read that."""
    from reid_sparse.model import read_model
    from reid_sparse.training import folder
    from reid_sparse.training.resuming import stored_config

    out = args.out
    source = options.data_source(args)
    stored = None
    if args.resume:
        out = out or folder.latest_folder(_RUNS, args.recipe)
        stored = stored_config(out)
        if not (stored or out.exists() or any((args.data, args.recipe, args.config, args.set, args.epochs))):
            raise InputError(f"there is no run to resume in {out}")
        if not stored:
            log.info("%s holds no run yet: starting from the beginning.", out)
    settings = None
    if stored:
        source = {key: given or stored["source"].get(key, given) for key, given in source.items()}
        settings = stored["recipe"]
    elif start := options.asked_settings(args).get("finetune"):  # with the recipe that made the model
        settings = {"name": read_model(str(start))[1].get("recipe", {}).get("name", "default")}
    recipe = options.make_recipe(args, source["path"] is None, on_gpu, settings)
    if out:
        folder.check_free(out, args.overwrite or args.resume)
    return out, recipe, source, stored is not None and stored["data"]["reading"] == folder.EARLIER_READING


def _open_as_before(source: dict[str, Any]) -> "Dataset":
    """Today's reading may refuse data that a stopped run of an older release was trained on."""
    from reid_sparse.data.earlier import read_as_before
    from reid_sparse.data.layouts import origin_of
    from reid_sparse.data.splits import VALIDATION_SHARE

    origin = origin_of(source["path"], attributes=not source["no_attributes"])
    return read_as_before(replace(origin, holdouts=(VALIDATION_SHARE,) if source["validate"] else ()))


def _write_report(result: "Run", recipe: "Recipe", path: Path) -> None:
    from reid_sparse.files import write_atomically
    from reid_sparse.report import ranked_lists, render_report, worst_to_best
    from reid_sparse.training import override

    lists = []
    if scored := result.evaluation:
        embeddings = scored.query.two_part, scored.gallery.two_part
        chosen = worst_to_best(scored.two_part, 12)
        lists = ranked_lists(chosen, scored.two_part, scored.dataset.splits[1:], embeddings, scored.protocol[2:])
    as_run = override(recipe, result.config["recipe"])
    write_atomically(path, render_report(result.metrics, as_run.shareable(), lists))


def run(args: argparse.Namespace) -> None:
    import torch

    from reid_sparse.devices import pick_device
    from reid_sparse.report import summary
    from reid_sparse.training import folder, train
    from reid_sparse.training.world import joined

    torch.backends.cudnn.benchmark = True  # every step has the same shapes
    device = pick_device(args.device)
    with joined(device) as world, ExitStack() as stack:
        named, recipe, source, is_earlier = world.by_leader(lambda: _plan(args, device.type == "cuda"))
        out = named or world.by_leader(lambda: stack.enter_context(folder.new_folder(_RUNS, recipe.name)))
        if source["path"] is None:
            dataset = world.by_leader(lambda: options.open_data(source, out))
        else:
            dataset = world.together(lambda: _open_as_before(source) if is_earlier else options.open_data(source))
        try:
            result = train(dataset, recipe, out, args.device, args.resume, args.overwrite, source)
        except KeyboardInterrupt:
            if (out / folder.CHECKPOINT).exists():
                log.info("To go on from the last checkpoint: reid-sparse train --resume --out %s", out)
            raise
    if world.leads:
        print(summary(result.metrics))
        if not (out / folder.REPORT).exists():
            _write_report(result, recipe, out / folder.REPORT)
        print(f"{folder.MODEL}, {folder.METRICS}, {folder.CONFIG} and {folder.REPORT} are in {printable(str(out))}")
