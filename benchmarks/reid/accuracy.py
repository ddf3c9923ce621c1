"""Measures what the fusion gains over linear heads that get the same work, on its own cameras and on others.

python -m benchmarks.reid.accuracy --data Market-1501-v15.09.15 --recipe cpu --test cuhk01.csv cuhk03.csv
"""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness.command_line import make_parser, print_table
from benchmarks.publishing.measurements import FigureRow, file_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.linear_heads import register_linear_heads
from benchmarks.reid.model_and_data import load_test_set
from reid_sparse.cli import options, recipe_options
from reid_sparse.cli.data_options import DataSource, add_data
from reid_sparse.data import Dataset
from reid_sparse.errors import InputError
from reid_sparse.processes import World
from reid_sparse.studies import Lab
from reid_sparse.studies.lab import Trial
from reid_sparse.training import Recipe, override
from reid_sparse.training.initialization import new_model
from reid_sparse.training.side_scores import OtherSet
from reid_sparse.training.start import fit_to_data

WHOLE_MODEL = "the whole model"
RIVALS = {"both streams, linear": "linear", "identity stream, linear": "linear_identity"}
SPARSITIES = {"nothing dead": 0, "50% dead": 0.5}


class LeadTarget(NamedTuple):
    model: str
    rival: str
    least_lead: float  # in points of mAP


class SeedScores(NamedTuple):
    """The scores of one run, from 0 to 1."""

    epochs: float
    minutes: float
    rank1: float
    flat_map: float
    map_by_set: list[float]  # on the run's own test set, and then on the others


ScoresByModel = dict[str, list[SeedScores]]  # a run for each seed

LEAD_TARGETS = (
    *(LeadTarget(WHOLE_MODEL, rival, 2) for rival in RIVALS),
    LeadTarget(WHOLE_MODEL, "nothing dead", -0.3),
    LeadTarget("50% dead", "nothing dead", -1),
)


def stream_flops(recipe: Recipe) -> int:
    """Counts the operations of the streams' forward and backward pass on a pair of images."""
    model = new_model(recipe, classes=2, attributes={}, with_weights=False)
    model.freeze(recipe.frozen_stages)
    with FlopCounterMode(display=False) as counter:
        model.pooled_streams(torch.zeros(2, 3, *recipe.architecture.image_size)).sum().backward()
    return counter.get_total_flops()


def rival_settings(recipe: Recipe, fusion: str) -> dict[str, Any]:
    """Returns the settings of a rival, which loses no slices and gets at least as much work as the recipe."""
    settings = {"fusion": fusion, "sparsity": 0}
    epochs = recipe.epochs * stream_flops(recipe) / stream_flops(override(recipe, settings))
    return settings | {"epochs": math.ceil(epochs)}


def score_run(trial: Trial, other_sets: Sequence[Dataset], device: torch.device) -> SeedScores:
    model = trial.model().to(device)
    other_maps = [OtherSet.read(dataset, model, model.provenance, World()).metrics()["mAP"] for dataset in other_sets]
    return SeedScores(
        epochs=trial.metrics["history"][-1]["epoch"],
        minutes=trial.metrics["seconds"] / 60,
        rank1=trial.metrics["rank1"],
        flat_map=trial.metrics["flat"]["mAP"],
        map_by_set=[trial.metrics["mAP"], *other_maps],
    )


def train_and_score(lab: Lab, other_sets: Sequence[Dataset], with_sparsities: bool) -> ScoresByModel:
    as_run = fit_to_data(lab.recipe, lab.dataset)
    settings: dict[str, dict[str, Any]] = {WHOLE_MODEL: {}}
    settings |= {name: rival_settings(as_run, fusion) for name, fusion in RIVALS.items()}
    if with_sparsities:
        settings |= {name: {"sparsity": share} for name, share in SPARSITIES.items()}
    return {
        name: [score_run(trial, other_sets, lab.device) for trial in lab.trials(changes)]
        for name, changes in settings.items()
    }


def rows_of_model(model: str, runs: Sequence[SeedScores], set_names: Sequence[str]) -> list[FigureRow]:
    """Returns the means over the seeds, in a row for each test set. The first set is the runs' own."""
    rows: list[FigureRow] = []
    for name, maps in zip(set_names, zip(*(run.map_by_set for run in runs), strict=True), strict=True):
        rows.append({"model": model, "epochs": f"{runs[0].epochs:g}", "data": name, "mAP": 100 * statistics.mean(maps)})
        if len(maps) > 1:
            rows[-1]["mAP_std"] = 100 * statistics.stdev(maps)
    rows[0]["rank1"] = 100 * statistics.mean(run.rank1 for run in runs)
    rows[0]["flat_mAP"] = 100 * statistics.mean(run.flat_map for run in runs)
    rows[0]["minutes"] = statistics.mean(run.minutes for run in runs)
    return rows


def mean_leads(runs: Sequence[SeedScores], rival_runs: Sequence[SeedScores]) -> list[float]:
    """Returns the difference in mAP on each set, in points."""
    gaps = torch.tensor([run.map_by_set for run in runs]) - torch.tensor([run.map_by_set for run in rival_runs])
    return (100 * gaps.mean(0)).tolist()


def judge_leads(scores: ScoresByModel) -> list[dict[str, Any]]:
    """Returns each target with its leads. A rival may be beaten on any set; sparsity is judged on the run's own."""
    margins = []
    for target in LEAD_TARGETS:
        if target.rival in scores:
            leads = mean_leads(scores[target.model], scores[target.rival])
            lead = max(leads) if target.rival in RIVALS else leads[0]
            margins.append(target._asdict() | {"leads": leads, "met": lead >= target.least_lead})
    return margins


def main() -> None:
    parser = make_parser(__doc__)
    add_data(parser)
    add = parser.add_argument
    add("--test", type=options.user_path, nargs="+", default=[], metavar="PATH", help="other sets to score on")
    add("--out", type=options.user_path, default=Path("runs/accuracy"), help="runs here are reused")
    add("--seeds", type=options.positive, default=1, metavar="N", help="default: 1")
    add("--sparsities", action="store_true", help="also train with nothing dead, and with 50%% dead")
    recipe_options.add_recipe(parser)
    args = parser.parse_args()
    register_linear_heads()
    options.log_to_console()
    try:
        recipe = recipe_options.make_recipe(args, args.data is None, args.device.type == "cuda")
        dataset = DataSource.of(args).open(args.out)
        other_sets = [load_test_set(path) for path in args.test]
        lab = Lab(dataset, recipe, args.out, str(args.device), args.seeds)
        scores = train_and_score(lab, other_sets, args.sparsities)
    except InputError as error:
        parser.error(str(error))

    labels = {"recipe": recipe.name, "split": "validation" if args.validate else "test", "seeds": str(args.seeds)}
    set_names = [file_label(args.data) if args.data else dataset.name, *map(file_label, args.test)]
    rows = [labels | row for model, runs in scores.items() for row in rows_of_model(model, runs, set_names)]
    margins = judge_leads(scores)
    report_rows(args, rows, margins=margins)
    table = [["difference in mAP", "on each set", "target", ""]]
    for margin in margins:
        leads = " ".join(f"{lead:+.1f}" for lead in margin["leads"])
        outcome = "met" if margin["met"] else "missed"
        table.append([f"{margin['model']} - {margin['rival']}", leads, f"{margin['least_lead']:+.1f}", outcome])
    print_table("", table)


if __name__ == "__main__":
    main()
