"""What the benchmarks' command lines share."""

import argparse
from collections.abc import Sequence


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number; got {text!r}")
    return int(text)


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}" if title else "")
    for name, *cells in rows:
        print("  " + "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]), flush=True)
