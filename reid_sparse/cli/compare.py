"""Set the scores of several runs side by side, with the settings in which they differ."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.cli import options
from reid_sparse.tables import format_table

if TYPE_CHECKING:
    from reid_sparse.report import RunScores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=options.user_path, nargs="+", metavar="RUN", help="a run's folder, or a file of `evaluate --json`"
    )


def _read_run(path: Path) -> "RunScores":
    from reid_sparse.report import read_scores
    from reid_sparse.training import run_files
    from reid_sparse.training.config import read_config
    from reid_sparse.training.recipe.overrides import flat_settings

    if not path.is_dir():
        return read_scores(str(path), path, settings={})
    config = read_config(path / run_files.CONFIG)
    return read_scores(str(path), path / run_files.METRICS, flat_settings(config["recipe"]) if config else {})


def run(args: argparse.Namespace) -> None:
    from reid_sparse.report import comparison_table

    table = comparison_table([_read_run(path) for path in args.runs])
    print(format_table(table, left=(0, 1, len(table[0]) - 1)))
