"""The stored form of a measurement: benchmarks/results/measurements/NAME.json holds a list of runs of a command.

A run has rows, and a row is a flat dictionary. Its texts are labels, which say what was measured, and its other values
are the figures. Scores and shares are in percent.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from reid_sparse.files import write_json

MEASUREMENTS_FOLDER = Path(__file__).parents[1] / "results" / "measurements"

FigureRow = dict[str, Any]


@dataclass(frozen=True)
class CommandRun:
    """One run of a command, and its figures."""

    command: str | None  # None if it was not recorded
    processor: str
    cores: int | None  # None if they were not recorded
    commit: str | None  # None outside a checkout
    origin: str  # how the figures came into the file
    rows: list[FigureRow]


Measurements = dict[str, list[CommandRun]]  # by the file's name


def model_label(path: Path) -> str:
    """Returns the name of a model's run, such as `cpu` for runs/cpu/model.safetensors, or else of its file."""
    return path.absolute().parent.name if path.stem == "model" else path.name


def file_label(path: Path) -> str:
    return path.absolute().name


def percentages(shares: Mapping[str, Any], *keys: str) -> FigureRow:
    """Returns these entries, each times 100."""
    return {key: 100 * shares[key] for key in keys}


def labels_of(row: FigureRow) -> dict[str, str]:
    return {key: value for key, value in row.items() if isinstance(value, str)}


def read_runs(path: Path) -> list[CommandRun]:
    return [CommandRun(**run) for run in json.loads(path.read_bytes())]


def load_measurements(folder: Path) -> Measurements:
    return {path.stem: read_runs(path) for path in sorted(folder.glob("*.json"))}


def _without_rows(run: CommandRun, rows: Sequence[FigureRow]) -> CommandRun:
    """Returns the run without those of its rows that have the labels of one of `rows`."""
    labels = [labels_of(row) for row in rows]
    return replace(run, rows=[row for row in run.rows if labels_of(row) not in labels])


def store_run(path: Path, new_run: CommandRun, replaces_command: bool) -> None:
    """Adds a run to a measurement's file. Its rows take the place of earlier ones that have the same labels.

    With `replaces_command`, it takes the place of all rows that the same command gave. It stands where the first run
    stood that it replaces whole, so that the tables keep their order.
    """
    runs = []
    for earlier in read_runs(path) if path.exists() else []:
        remainder = _without_rows(earlier, new_run.rows)
        is_replaced = not remainder.rows or (replaces_command and earlier.command == new_run.command)
        if not is_replaced:
            runs.append(remainder)
        elif new_run not in runs:
            runs.append(new_run)
    if new_run not in runs:
        runs.append(new_run)
    write_json(path, [asdict(run) for run in runs])
