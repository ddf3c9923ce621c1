"""The files benchmarks/results/NAME.json, which `record.py` writes: one for a processor, with a part for a script."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from benchmarks.op.plots import Row
from benchmarks.publishing.markdown import commands_block, hardware
from benchmarks.record import PARTS

RESULTS_FOLDER = Path(__file__).parents[1] / "results"
MAIN_PROCESSOR = "epyc-zen5"  # of the tables that show only one

ProcessorResults = dict[str, dict]  # by the file's name

_SCRIPTS = PARTS | {"peers": ["op.peers"], "tucker_epoch": ["op.tucker_epoch", "UMLS"]}


def load_results(folder: Path = RESULTS_FOLDER) -> ProcessorResults:
    paths = sorted(folder.glob("*.json"), key=lambda path: path.stem)
    return {path.stem: json.loads(path.read_text()) for path in paths}


def source_of(part: str, files: Iterable[dict]) -> str:
    """Returns the command that measures a part, and the hardware of the files that have it."""
    titles = defaultdict(list)  # by the number of cores
    for stored in files:
        if part in stored:
            *_, threads, _ = stored[part]["device"].split()  # "NAME, 2 threads"
            titles[int(threads)].append(stored["title"])
    command = f"python -m benchmarks.{' '.join(_SCRIPTS[part])}"
    machines = [hardware("each processor below" if rest else title, cores) for cores, (title, *rest) in titles.items()]
    return commands_block({machine: [command] for machine in machines})


def rows_with(part: dict, /, **wanted: str) -> list[Row]:
    return [row for row in part["rows"] if all(row[key] == value for key, value in wanted.items())]


def format_speedup(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def speedup_range(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{ratio:.1f}x" for ratio in (min(ratios), max(ratios))))


def part_by_processor(results: ProcessorResults, part: str) -> dict[str, dict]:
    """Returns this part of each file that has it, by the processor's title."""
    return {stored["title"]: stored[part] for stored in results.values() if part in stored}
