"""How these benchmarks report: as the flat rows of labels and figures that `benchmarks.measure` stores."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from benchmarks.harness.command_line import print_table, write_json
from benchmarks.harness.timing import describe
from benchmarks.publishing.measurements import FigureRow


def report_rows(args: argparse.Namespace, rows: Sequence[FigureRow], digits: int = 4, **details: Any) -> None:
    """Prints a table for each kind of row, and writes the rows and the details if --json was given."""
    lines_by_header = defaultdict(list)
    for row in rows:
        cells = [f"{value:.{digits}g}" if isinstance(value, float) else str(value) for value in row.values()]
        lines_by_header[tuple(row)].append(cells)
    print(describe(args.device))
    for header, lines in lines_by_header.items():
        print_table("", [header, *lines])
    write_json(args, rows=rows, **details)
