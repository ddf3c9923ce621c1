"""Run experiments of the paper. Each writes JSON and a section of one report; finished runs are reused."""

import argparse
from pathlib import Path

from reid_sparse.cli import options, recipe_options
from reid_sparse.cli.data_options import DataSource, add_data
from reid_sparse.tables import format_table, printable

NAMES = {
    "lambdas": "the weights of the loss",
    "attributes": "accuracy by attribute",
    "ablation": "the model without each part",
    "roc": "ROC curves",
    "cam": "class activation maps",
    "sparsity": "accuracy and work against sparsity",
    "confidence": "scores of true pairs",
    "ranking": "ranked lists by each kind of feature",
    "few-labels": "MoCo and 250 labels, or a model's labels",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    listed = "; ".join(f"{name}: {what}" for name, what in NAMES.items())
    add("names", nargs="+", choices=[*NAMES, "all"], metavar="NAME", help=f"{listed}; or all")
    add_data(parser)
    add(
        "--out",
        type=options.user_path,
        default=Path("runs/studies"),
        metavar="DIR",
        help="the folder of the studies (default: runs/studies)",
    )
    add("--seeds", type=options.positive, default=1, metavar="N", help="runs of each model in a table (default: 1)")
    add("--labels", type=options.user_path, metavar="CSV", help="for few-labels, in place of the dataset's own")
    add("--model-labels", type=options.user_path, metavar="CSV", help="for few-labels: a table from `pretrain label`")
    options.add_device(parser)
    recipe_options.add_recipe(parser)


def run(args: argparse.Namespace) -> None:
    from reid_sparse.devices import pick_device
    from reid_sparse.report import data_name
    from reid_sparse.studies import Lab, run_studies

    recipe = recipe_options.make_recipe(
        args, generated=args.data is None, on_gpu=pick_device(args.device).type == "cuda"
    )
    dataset = DataSource.of(args).open(args.out)
    lab = Lab(dataset, recipe, args.out.absolute(), args.device, args.seeds, args.labels, args.model_labels)
    for section in run_studies(list(NAMES) if "all" in args.names else args.names, lab):
        print(f"\n{section.title}, on {printable(data_name(dataset.name, dataset.synthetic, dataset.labelled_by))}")
        print(*map(format_table, section.tables), sep="\n\n", flush=True)
    print(f"\nWrote each study's JSON and report.html to {args.out}")
