"""List every setting that --set takes, with what it does and its value in a recipe."""

import argparse
import textwrap
from dataclasses import asdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recipe",
        default="default",
        metavar="NAME",
        help="whose values to show: default, paper, cpu, long, small or demo",
    )


def run(args: argparse.Namespace) -> None:
    from reid_sparse.setting import as_typed
    from reid_sparse.training.recipe.overrides import flat_settings
    from reid_sparse.training.recipe.recipes import SETTINGS, named_recipe
    from reid_sparse.training.recipe.scope import explanation

    values = flat_settings(asdict(named_recipe(args.recipe)))
    for name in SETTINGS:
        print(f"{name}={as_typed(values[name])}")
        print(textwrap.fill(explanation(name), width=100, initial_indent="    ", subsequent_indent="    "))
