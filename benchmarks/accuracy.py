"""What the fusion gains over its rivals, and what the flat embedding and sparsity cost. Five runs for each seed."""

import statistics
from pathlib import Path
from typing import Any

from command_line import make_parser, print_table, write_json

from reid_sparse.cli import options
from reid_sparse.cli.data_options import DataSource, add_data
from reid_sparse.errors import InputError
from reid_sparse.report.summary import data_name
from reid_sparse.studies import Lab
from reid_sparse.studies.lab import IDENTITY, best_concatenation, percent

# What is compared, with what, and the least difference in mAP that we aim for.
TARGETS = (
    ("whole model", "identity stream, trained alone", 1.5),
    ("whole model", "its streams concatenated", 0),
    ("whole model", "concatenation, trained as one", 0),
    ("its flat embedding", "whole model", -2),
    ("whole model", "nothing dead", -0.3),
    ("50% dead", "nothing dead", -1),
)


def measure(lab: Lab) -> dict[str, list[dict[str, Any]]]:
    """Each model's scores, by seed. A concatenation gets its best weight on the set that it is scored on."""
    whole = lab.trials()
    found = {
        "whole model": [trial.metrics for trial in whole],
        "its flat embedding": [trial.metrics["flat"] for trial in whole],
        "its streams concatenated": best_concatenation(whole)[1],
        "nothing dead": [trial.metrics for trial in lab.trials({"sparsity": 0})],
        "50% dead": [trial.metrics for trial in lab.trials({"sparsity": 0.5})],
        "identity stream, trained alone": [trial.metrics for trial in lab.trials(IDENTITY)],
        "concatenation, trained as one": best_concatenation(lab.trials({"fusion": "concat"}))[1],
    }
    return {name: [{key: run[key] for key in ("rank1", "mAP")} for run in runs] for name, runs in found.items()}


def main() -> None:
    parser = make_parser(__doc__)
    add_data(parser)
    parser.add_argument("--out", type=options.user_path, default=Path("runs/accuracy"), help="runs here are reused")
    parser.add_argument("--seeds", type=options.positive, default=1, metavar="N", help="default: 1")
    options.add_recipe(parser)
    args = parser.parse_args()
    options.log_to_console()
    try:
        recipe = options.make_recipe(args, args.data is None, args.device.type == "cuda")
        dataset = DataSource.of(args).open(args.out)
        scores = measure(Lab(dataset, recipe, args.out, str(args.device), args.seeds))
    except InputError as error:
        parser.error(str(error))

    rows = ([name, *(percent(run[key] for run in runs) for key in ("rank1", "mAP"))] for name, runs in scores.items())
    title = f"{data_name(dataset.name, dataset.synthetic)}; recipe {recipe.name}; {args.seeds} seed(s)"
    print_table(title, [["model", "rank-1", "mAP"], *rows])
    margins = []
    table = [["difference in mAP", "by seed", "mean", "target", ""]]
    for ours, theirs, target in TARGETS:
        gaps = [100 * (a["mAP"] - b["mAP"]) for a, b in zip(scores[ours], scores[theirs], strict=True)]
        mean = statistics.mean(gaps)
        met = mean >= target
        margins.append({"of": ours, "against": theirs, "mAP": mean, "target": target, "met": met})
        cells = " ".join(f"{gap:+.2f}" for gap in gaps), f"{mean:+.2f}", f"{target:+.1f}"
        table.append([f"{ours} - {theirs}", *cells, "met" if met else "missed"])
    print_table("", table)
    write_json(args, recipe=recipe.name, dataset=dataset.name, scores=scores, margins=margins)


if __name__ == "__main__":
    main()
