"""Runs a command of docs/results.md, and stores its figures in benchmarks/results/measurements.

    python -m benchmarks.measure python -m benchmarks.reid.scoring
    python -m benchmarks.measure reid-sparse train --data Market-1501-v15.09.15 --recipe cpu

The new rows take the place of stored ones with the same labels. `python -m benchmarks.publish` then makes the page.
"""

import argparse
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.harness.command_line import program_name
from benchmarks.harness.timing import describe
from benchmarks.publishing.measurements import MEASUREMENTS_FOLDER, CommandRun, store_run
from benchmarks.publishing.readers import option_value, reader_of


def _label(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not (key and value):
        raise argparse.ArgumentTypeError(f"expected KEY=TEXT; got {text!r}")
    return key, value


def _processor(command: Sequence[str]) -> str:
    """Returns the name of the processor, with that of the GPU if the command takes one."""
    name, _, _ = describe(torch.device("cpu")).rpartition(", ")  # "NAME, 2 threads"
    if torch.cuda.is_available() and option_value(command, "--device") != "cpu":
        return f"{name}, with {describe(torch.device('cuda'))}"
    return name


def _commit() -> str | None:
    """Returns the commit that is checked out, or None where git does not know it."""
    try:
        return subprocess.check_output(
            ["git", "rev-parse", "--short", "HEAD"], cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def main() -> None:
    parser = argparse.ArgumentParser(prog=program_name(), description=__doc__)
    add = parser.add_argument
    add("--label", type=_label, action="append", default=[], metavar="KEY=TEXT", help="set this label on all rows")
    add("--processor", help="what the page calls this machine (default: the system's name for its processor)")
    add("command", nargs=argparse.REMAINDER, help="the command, with its options")
    args = parser.parse_args()
    reader = reader_of(args.command)
    if reader is None:
        parser.error("give a command of docs/results.md; the layer's benchmarks are stored by benchmarks.record")
    labels = dict(args.label)
    if missing := [key for key in reader.required_labels if key not in labels]:
        parser.error(f"this command needs --label {missing[0]}=TEXT")
    commit = _commit()
    run = CommandRun(
        command=shlex.join(args.command),
        processor=args.processor or _processor(args.command),
        cores=min(len(os.sched_getaffinity(0)), torch.get_num_threads()),
        commit=commit,
        origin="written by benchmarks.measure",
        rows=[row | labels for row in reader.run(args.command)],
    )
    if not run.rows:
        raise SystemExit("error: the command gave no figures; nothing is stored")
    path = MEASUREMENTS_FOLDER / f"{reader.measurement}.json"
    store_run(path, run, replaces_command=not labels)
    print(f"\nStored {len(run.rows)} row(s) in {path}")


if __name__ == "__main__":
    main()
