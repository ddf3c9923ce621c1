"""What the fusion gains over linear heads that get the same time, at home and on other cameras."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.reid import linear_heads  # noqa: F401
from reid_sparse.cli import options
from reid_sparse.cli.data_options import DataSource, add_data
from reid_sparse.data import Dataset, load_dataset
from reid_sparse.data.checks import check
from reid_sparse.errors import InputError
from reid_sparse.processes import World
from reid_sparse.report.summary import data_name
from reid_sparse.studies import Lab
from reid_sparse.studies.lab import Trial, percent
from reid_sparse.training import Recipe, override
from reid_sparse.training.initialization import adapt_recipe, new_model
from reid_sparse.training.side_scores import OtherSet

WHOLE = "the whole model"
RIVALS = {"both streams, linear": "linear", "identity stream, linear": "linear_identity"}
SPARSITIES = {"nothing dead": 0, "50% dead": 0.5}


class Target(NamedTuple):
    ours: str
    theirs: str
    least_lead: float  # in mAP


TARGETS = (
    *(Target(WHOLE, rival, 2) for rival in RIVALS),
    Target(WHOLE, "nothing dead", -0.3),
    Target("50% dead", "nothing dead", -1),
)


def work_of_streams(recipe: Recipe) -> int:
    """Counts the operations of the streams' forward and backward pass on a pair of images."""
    model = new_model(recipe, classes=2, attributes={}, with_weights=False)
    model.freeze(recipe.frozen_stages)
    with FlopCounterMode(display=False) as counter:
        model.pooled_streams(torch.zeros(2, 3, *recipe.architecture.image_size)).sum().backward()
    return counter.get_total_flops()


def rival_settings(recipe: Recipe, fusion: str) -> dict[str, Any]:
    """A rival loses no slices, and gets at least as much work as the recipe."""
    settings = {"fusion": fusion, "sparsity": 0}
    epochs = recipe.epochs * work_of_streams(recipe) / work_of_streams(override(recipe, settings))
    return settings | {"epochs": math.ceil(epochs)}


def figures(trial: Trial, others: Sequence[Dataset], device: torch.device) -> dict[str, Any]:
    """Returns a run's scores. Each is a list: on the run's own test set, and then on the others."""
    model = trial.model().to(device)
    metrics = [trial.metrics, *(OtherSet.read(own, model, model.provenance, World()).metrics() for own in others)]
    return {
        "rank1": [own["rank1"] for own in metrics],
        "mAP": [own["mAP"] for own in metrics],
        "flat_mAP": [own["flat"]["mAP"] for own in metrics],
        "epochs": trial.metrics["history"][-1]["epoch"],
        "minutes": trial.metrics["seconds"] / 60,
    }


def measure(lab: Lab, others: Sequence[Dataset], with_sparsities: bool) -> dict[str, list[dict[str, Any]]]:
    """Returns each model's figures, by seed."""
    models: dict[str, dict[str, Any]] = {WHOLE: {}}
    as_run = adapt_recipe(lab.recipe, lab.dataset)
    models |= {name: rival_settings(as_run, fusion) for name, fusion in RIVALS.items()}
    if with_sparsities:
        models |= {name: {"sparsity": share} for name, share in SPARSITIES.items()}
    return {name: [figures(trial, others, lab.device) for trial in lab.trials(own)] for name, own in models.items()}


def score_table(scores: dict[str, list[dict[str, Any]]], others: Sequence[str]) -> list[list[str]]:
    table = [["model", "epochs", "minutes", "rank-1", "flat mAP", "mAP", *(f"mAP on {name}" for name in others)]]
    for name, runs in scores.items():
        minutes = statistics.mean(run["minutes"] for run in runs)
        at_home = [percent(run[key][0] for run in runs) for key in ("rank1", "flat_mAP")]
        by_set = [percent(by_seed) for by_seed in zip(*(run["mAP"] for run in runs), strict=True)]
        table.append([name, f"{runs[0]['epochs']:g}", f"{minutes:.1f}", *at_home, *by_set])
    return table


def mean_leads(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> list[float]:
    """Returns the difference in mAP on each set, in points."""
    gaps = torch.tensor([run["mAP"] for run in ours]) - torch.tensor([run["mAP"] for run in theirs])
    return (100 * gaps.mean(0)).tolist()


def margins(scores: dict[str, list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """A rival counts as beaten if it is so on any set. What sparsity costs is judged at home."""
    found = []
    for target in TARGETS:
        if target.theirs in scores:
            leads = mean_leads(scores[target.ours], scores[target.theirs])
            lead = max(leads) if target.theirs in RIVALS else leads[0]
            found.append(target._asdict() | {"leads": leads, "met": lead >= target.least_lead})
    return found


def main() -> None:
    parser = make_parser(__doc__)
    add_data(parser)
    add = parser.add_argument
    add("--test", type=options.user_path, nargs="+", default=[], metavar="PATH", help="other sets to score on")
    add("--out", type=options.user_path, default=Path("runs/accuracy"), help="runs here are reused")
    add("--seeds", type=options.positive, default=1, metavar="N", help="default: 1")
    add("--sparsities", action="store_true", help="also train with nothing dead, and with 50%% dead")
    options.add_recipe(parser)
    args = parser.parse_args()
    options.log_to_console()
    try:
        recipe = options.make_recipe(args, args.data is None, args.device.type == "cuda")
        dataset = DataSource.of(args).open(args.out)
        others = [load_dataset(path, attributes=False) for path in args.test]
        for other in others:
            check(other, training=False)
        scores = measure(Lab(dataset, recipe, args.out, str(args.device), args.seeds), others, args.sparsities)
    except InputError as error:
        parser.error(str(error))

    title = f"{data_name(dataset.name, dataset.synthetic)}; recipe {recipe.name}; {args.seeds} seed(s)"
    print_table(title, score_table(scores, list(map(str, args.test))))
    found = margins(scores)
    table = [["difference in mAP", "on each set", "target", ""]]
    for margin in found:
        leads = " ".join(f"{lead:+.1f}" for lead in margin["leads"])
        verdict = "met" if margin["met"] else "missed"
        table.append([f"{margin['ours']} - {margin['theirs']}", leads, f"{margin['least_lead']:+.1f}", verdict])
    print_table("", table)
    write_json(args, recipe=recipe.name, dataset=dataset.name, scores=scores, margins=found)


if __name__ == "__main__":
    main()
