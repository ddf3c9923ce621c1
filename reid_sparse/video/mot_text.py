"""MOTChallenge's text format. A row is: frame, track, left, top, width, height, score, and any further columns."""

import codecs
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reid_sparse.errors import InputError
from reid_sparse.tracking.boxes.table import Boxes

_LAYOUT = "frame, track, left, top, width, height, score"
_LEAST_COLUMNS = 6  # the score may be left out
_LARGEST = 1e15
# A word that titles use, and the column that it must head.
_TITLE_WORDS = {"frame": 0, "left": 2, "top": 3, "width": 4, "height": 5, "conf": 6, "score": 6}
_OTHER_BOXES = re.compile(r"x_?2|x_?max|right|cent(er|re)|^(cx|xc)$")


class Row(NamedTuple):
    frame: int
    track: int
    left: float
    top: float
    width: float
    height: float
    score: float


def _cells(line: str) -> list[str]:
    """Splits at commas, semicolons, tabs or spaces. With any but the first, a comma is a decimal point."""
    words = line.split()
    if ";" in line:
        cells = line.replace(",", ".").split(";")
    elif len(words) >= _LEAST_COLUMNS and not any(word.startswith(",") or word.endswith(",") for word in words):
        cells = line.replace(",", ".").split("\t" if line.count("\t") >= _LEAST_COLUMNS - 1 else None)
    else:
        cells = line.split(",")
    cells = [cell.strip().strip("\"'") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_title(cells: list[str]) -> bool:
    return not any(re.fullmatch(r"[-+.\d]+(e[-+]?\d+)?", cell, re.IGNORECASE) for cell in cells)


def _check_title(cells: list[str]) -> None:
    for place, cell in enumerate(cell.lower() for cell in cells[: len(Row._fields)]):
        is_misplaced = any(word in cell and place != column for word, column in _TITLE_WORDS.items())
        if is_misplaced or _OTHER_BOXES.search(cell):
            raise ValueError(f"column {place + 1} has the title {cell!r}")


def _row(cells: list[str]) -> Row:
    if len(cells) < _LEAST_COLUMNS:
        raise ValueError(f"it has {len(cells)} column(s)")
    frame, track, left, top, width, height, *rest = map(float, cells[: len(Row._fields)])
    score = rest[0] if rest else 1
    if not all(math.fabs(number) < _LARGEST for number in (frame, track, left, top, width, height, score)):
        raise ValueError("a number is NaN or is too large")
    if not (frame.is_integer() and track.is_integer()):
        raise ValueError("its frame or its track is no whole number")
    return Row(int(frame), int(track), left, top, width, height, score)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        return "utf-16" if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def read_rows(path: Path) -> Iterator[Row]:
    """Yields the rows of a file. Empty rows, comments and a title row are passed over."""
    if not path.is_file():
        raise InputError(f"cannot read {path}: there is no such file")
    may_be_title = True
    with path.open(encoding=_encoding(path), errors="replace") as file:
        for number, line in enumerate(file, start=1):
            cells = _cells(line)
            if not cells or cells[0].startswith("#"):
                continue
            try:
                if may_be_title and len(cells) >= _LEAST_COLUMNS and _is_title(cells):
                    _check_title(cells)
                else:
                    yield _row(cells)
            except ValueError as error:
                raise InputError(f"cannot read line {number} of {path}: {error}. A row must be: {_LAYOUT}") from error
            may_be_title = False


def lines_of(boxes: Boxes) -> Iterator[str]:
    """Yields a line for each box."""
    for frame, track, corners, score in zip(boxes.frames, boxes.tracks, boxes.corners, boxes.scores, strict=True):
        left, top, right, bottom = corners
        yield f"{frame},{track},{left:.2f},{top:.2f},{right - left:.2f},{bottom - top:.2f},{score:.3f},-1,-1,-1\n"
