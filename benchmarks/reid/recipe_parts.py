"""Measures what Muon, the stripes and the losses each give a recipe, by changing one of them at a time.

python -m benchmarks.reid.recipe_parts --data Market-1501-v15.09.15 --validate --recipe default --epochs 1
"""

from pathlib import Path
from typing import Any

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, percentages
from benchmarks.reid.figure_rows import report_rows
from reid_sparse.cli import options, recipe_options
from reid_sparse.cli.data_options import DataSource, add_data
from reid_sparse.errors import InputError
from reid_sparse.studies import Lab
from reid_sparse.training import Recipe

_ADAM_RATE = 3.5e-4  # with the decay below, what is usual for a ResNet-50 in re-ID
_ADAM_DECAY = 5e-4
_HEAD_RATE_GAIN = 3  # for one stripe, which gives the head fewer inputs


def variants(recipe: Recipe) -> dict[str, dict[str, Any]]:
    """Returns each variant's settings. With Adam, the head and the core keep their rates."""
    rate_ratio = recipe.learning_rate / _ADAM_RATE
    adam = {
        "optimizer": "adam",
        "learning_rate": _ADAM_RATE,
        "weight_decay": _ADAM_DECAY,
        "head_rate": recipe.head_rate * rate_ratio,
        "core_rate": recipe.core_rate * rate_ratio,
    }
    return {
        "the whole recipe": {},
        "Adam in place of Muon": adam,
        "no agreement loss": {"agreement": 0},
        "no stripes": {"stripes": 1, "head_rate": recipe.head_rate * _HEAD_RATE_GAIN},
        "with the triplet loss": {"triplet": 1},
    }


def score_variant(lab: Lab, settings: dict[str, Any]) -> FigureRow:
    return percentages(lab.trial(settings).figures(), "rank1", "mAP", "flat_mAP")


def main() -> None:
    parser = make_parser(__doc__)
    add_data(parser)
    parser.add_argument("--out", type=options.user_path, default=Path("runs/parts"), help="runs here are reused")
    recipe_options.add_recipe(parser)
    args = parser.parse_args()
    options.log_to_console()
    try:
        recipe = recipe_options.make_recipe(args, args.data is None, args.device.type == "cuda")
        lab = Lab(DataSource.of(args).open(args.out), recipe, args.out, str(args.device))
        scores = {name: score_variant(lab, settings) for name, settings in variants(recipe).items()}
    except InputError as error:
        parser.error(str(error))
    labels = {"recipe": recipe.name, "data": lab.dataset.name}
    report_rows(args, [labels | {"variant": name} | figures for name, figures in scores.items()])


if __name__ == "__main__":
    main()
