"""Train a model, score it, and write a report. With no arguments: a demo on generated pedestrians."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.cli import options
from reid_sparse.errors import InputError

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


def _plan(args: argparse.Namespace, on_gpu: bool) -> tuple[Path, "Recipe", dict[str, Any]]:
    """The run's folder, its recipe, and where its data is."""
    from reid_sparse.model import read_model
    from reid_sparse.training import folder

    out, source, settings = args.out, options.data_source(args), None
    if args.resume:
        out = out or folder.latest_folder(_RUNS, args.recipe)
        if stored := folder.read_config(out):
            source, settings = (
                {key: given or stored["source"].get(key, given) for key, given in source.items()},
                stored["recipe"],
            )
        elif out.exists() or any((args.data, args.recipe, args.config, args.set, args.epochs)):
            log.info("%s holds no run yet: starting from the beginning.", out)
        else:
            raise InputError(f"there is no run to resume in {out}")
    if args.finetune and settings is None:  # with the recipe that made the model
        _, header = read_model(args.finetune)
        settings = {"name": header.get("recipe", {}).get("name", "default"), "architecture": header["architecture"]}
    recipe = options.make_recipe(args, source["path"] is None, on_gpu, settings)
    out = out or folder.next_folder(_RUNS, recipe.name)
    folder.check_free(out, args.overwrite or args.resume)
    return out, recipe, source


def _report(result: "Run", dataset: "Dataset", out: Path) -> None:
    from reid_sparse.files import write_atomically
    from reid_sparse.report import ranked_lists, render_report, summary, worst_to_best
    from reid_sparse.training import folder

    print(summary(result.metrics))
    scored = result.evaluation
    embeddings, chosen = (scored.query.two_part, scored.gallery.two_part), worst_to_best(scored.two_part, 12)
    lists = ranked_lists(chosen, scored.two_part, dataset.splits[1:], embeddings, scored.protocol[2:])
    write_atomically(out / folder.REPORT, render_report(result.metrics, result.config, lists))
    print(f"Wrote {folder.MODEL}, {folder.METRICS}, {folder.CONFIG} and {folder.REPORT} to {out}")


def run(args: argparse.Namespace) -> None:
    import torch

    from reid_sparse.devices import pick_device
    from reid_sparse.training import folder, train
    from reid_sparse.training.world import joined

    torch.backends.cudnn.benchmark = True  # every step has the same shapes
    device = pick_device(args.device)
    with joined(device) as world:
        out, recipe, source = world.by_leader(lambda: _plan(args, device.type == "cuda"))
        dataset = (world.together if source["path"] else world.by_leader)(lambda: options.open_data(source, out))
        try:
            result = train(dataset, recipe, out, args.device, args.resume, args.overwrite, source)
        except KeyboardInterrupt:
            if (out / folder.CHECKPOINT).exists():
                log.info("To go on from the last checkpoint: reid-sparse train --resume --out %s", out)
            raise
    if world.leads:
        _report(result, dataset, out)
