"""Train a model, score it, and write a report. With no arguments: a demo on generated pedestrians."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.errors import InputError

if TYPE_CHECKING:
    from reid_sparse.data import Dataset
    from reid_sparse.training import Recipe

log = logging.getLogger(__name__)

_RUNS = Path("runs")
_VALIDATION_SHARE = 0.1


def _shares(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.22, or three; got {text!r}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="PATH", help="a Market-1501 folder (default: generated pedestrians)")
    add(
        "--recipe",
        metavar="NAME",
        help="default, paper, cpu or demo (default: demo with no --data; else `default` on a GPU and `cpu` without)",
    )
    add("--epochs", type=int, metavar="N", help="length of the run (default: the recipe's)")
    add(
        "--sparsity",
        type=_shares,
        nargs="+",
        metavar="S",
        help="share of dead slices to steer to: one for all modes, or three (default: the recipe's, 0.22)",
    )
    add("--seed", type=int, metavar="N", help="of the starting weights, batches and augmentation (default: 0)")
    add(
        "--weights",
        metavar="W",
        help="the streams' start: imagenet, none, or a safetensors file in torchvision's names",
    )
    add("--no-attributes", action="store_true", help="use no attribute labels; the attribute stream stays frozen")
    add(
        "--validate", action="store_true", help="score on a held-out tenth of the training identities, not the test set"
    )
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: a new one, runs/RECIPE[-N])")
    again = parser.add_mutually_exclusive_group().add_argument
    again("--resume", action="store_true", help="go on with the run in --out (default: the latest) and its settings")
    again("--overwrite", action="store_true", help="replace the run in --out")


def _recipe(args: argparse.Namespace, stored: dict[str, Any] | None, on_gpu: bool) -> "Recipe":
    from reid_sparse.training import RECIPES, Recipe

    if args.recipe is not None and args.recipe not in RECIPES:
        raise InputError(f"there is no recipe {args.recipe!r}; choose from {', '.join(RECIPES)}")
    try:
        recipe = Recipe.from_dict(stored["recipe"]) if stored is not None else None
    except (KeyError, TypeError) as error:
        raise InputError(f"the run's config is damaged ({type(error).__name__}: {error})") from error
    if recipe is None or args.recipe not in (None, recipe.name):
        recipe = RECIPES[args.recipe or ("demo" if args.data is None else "default" if on_gpu else "cpu")]
    sparsity = args.sparsity and tuple(share for group in args.sparsity for share in group)
    flags = {"epochs": args.epochs, "sparsity": sparsity, "seed": args.seed, "weights": args.weights}
    return replace(recipe, **{name: value for name, value in flags.items() if value is not None})


def _dataset(source: dict[str, Any], out: Path) -> "Dataset":
    from reid_sparse.data import load_dataset
    from reid_sparse.data.demo import generate_demo

    if source["path"] is not None:
        dataset = load_dataset(source["path"], attributes=not source["no_attributes"])
    else:
        log.info("No --data: generating synthetic pedestrians.")
        dataset = generate_demo(out / "demo-data", attributes=not source["no_attributes"])
    return dataset.holdout(_VALIDATION_SHARE) if source["validate"] else dataset


def run(args: argparse.Namespace) -> None:
    from reid_sparse.files import write_atomically
    from reid_sparse.report import ranked_lists, render_report, summary
    from reid_sparse.training import folder, train
    from reid_sparse.training.run import pick_device

    out, stored = args.out, None
    if args.resume:
        out = out or folder.latest_folder(_RUNS, args.recipe)
        stored = folder.read_config(out)
    recipe = _recipe(args, stored, on_gpu=pick_device(args.device).type == "cuda")
    out = out or folder.next_folder(_RUNS, recipe.name)
    folder.check_free(out, overwrite=args.overwrite or args.resume)
    before = (stored or {}).get("source", {})
    source = {
        "path": str(args.data.expanduser().resolve()) if args.data else before.get("path"),
        "no_attributes": args.no_attributes or before.get("no_attributes", False),
        "validate": args.validate or before.get("validate", False),
    }
    dataset = _dataset(source, out)
    try:
        result = train(dataset, recipe, out, args.device, args.resume, args.overwrite, source)
    except KeyboardInterrupt:
        if (out / folder.CHECKPOINT).exists():
            log.info("To go on from the last finished epoch: reid-sparse train --resume --out %s", out)
        raise
    print(summary(result.metrics))
    scored = result.evaluation
    lists = ranked_lists(
        scored.two_part, dataset.query, dataset.gallery, scored.query.two_part, scored.gallery.two_part
    )
    write_atomically(out / folder.REPORT, render_report(result.metrics, result.config, lists))
    print(f"Wrote {folder.MODEL}, {folder.METRICS}, {folder.CONFIG} and {folder.REPORT} to {out}")
