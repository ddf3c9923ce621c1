"""List every setting that --set takes, with what it does and its value in a recipe."""

import argparse
import textwrap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recipe",
        default="default",
        metavar="NAME",
        help="whose values to show: default, paper, cpu, long, small or demo",
    )


def run(args: argparse.Namespace) -> None:
    from reid_sparse.setting import as_typed
    from reid_sparse.training.recipe.overrides import explained_settings
    from reid_sparse.training.recipe.recipes import named_recipe

    for _, name, value, explanation in explained_settings(named_recipe(args.recipe)):
        print(f"{name}={as_typed(value)}")
        print(textwrap.fill(explanation, width=100, initial_indent="    ", subsequent_indent="    "))
