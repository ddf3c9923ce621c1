"""Several runs in one table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reid_sparse.errors import InputError
from reid_sparse.report.summary import data_name, is_scored
from reid_sparse.setting import as_typed
from reid_sparse.tables import Table

_SCORE_COLUMNS = {
    "rank-1": lambda metrics: metrics["rank1"],
    "mAP": lambda metrics: metrics["mAP"],
    "flat mAP": lambda metrics: metrics["flat"]["mAP"],
}


@dataclass(frozen=True)
class RunScores:
    """One run's row of scores for each of its test sets."""

    name: str
    rows: list[list[str]]  # the test set, the scores, and the minutes
    settings: Mapping[str, Any]  # empty if they are not known


def _score_row(metrics: dict[str, Any], minutes: str) -> list[str]:
    test_set = data_name(metrics["dataset"], metrics["synthetic"])
    if not is_scored(metrics):
        return [f"{test_set}, not scored", *["-"] * len(_SCORE_COLUMNS), minutes]
    scores = [f"{score(metrics):.1%}" for score in _SCORE_COLUMNS.values()]
    return [f"{test_set}, {metrics['queries']} x {metrics['gallery']}", *scores, minutes]


def read_scores(name: str, path: Path, settings: Mapping[str, Any]) -> RunScores:
    """Reads a run's metrics.json, or what `evaluate --json` wrote."""
    if not path.is_file():
        raise InputError(f"there is no {path}; name the folder of a finished run, or a file of `evaluate --json`")
    try:
        metrics = json.loads(path.read_bytes())
        minutes = f"{metrics['seconds'] / 60:.1f}" if "seconds" in metrics else "-"
        rows = [_score_row(set_metrics, minutes) for set_metrics in (metrics, *metrics.get("other_sets", ()))]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold the scores of a run ({type(error).__name__}: {error})") from error
    return RunScores(name, rows, settings)


def comparison_table(runs: Sequence[RunScores]) -> Table:
    """Returns a row for each run and test set, grouped by test set, with the settings in which the runs differ."""
    all_settings = [run.settings for run in runs if run.settings]
    reference = all_settings[0] if all_settings else {}
    differing = [name for name, value in reference.items() if any(other.get(name) != value for other in all_settings)]
    by_test_set: dict[str, list[list[str]]] = {}
    for run in runs:
        settings = " ".join(f"{name}={as_typed(run.settings.get(name))}" for name in differing if run.settings)
        for test_set, *cells in run.rows:
            by_test_set.setdefault(test_set, []).append([run.name, test_set, *cells, settings])
    header = ["run", "test set, queries x gallery", *_SCORE_COLUMNS, "minutes", "settings that differ"]
    return [header, *(row for rows in by_test_set.values() for row in rows)]
