"""MOTChallenge's text format. A row is: frame, track, left, top, width, height, score, class, and any further columns.

A title row may give the columns another order, or the boxes another form.
"""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from reid_sparse.errors import InputError
from reid_sparse.tables import abbreviate
from reid_sparse.tracking import PERSON_LABELS, Boxes, MotRow

log = logging.getLogger(__name__)

MAX_BYTES = 2 << 30
MAX_LINE_LENGTH = 1 << 16  # a row may end with an embedding

Columns = dict[str, int]  # the index of each, by its meaning

_ROW_LAYOUT = "frame, track, left, top, width, height, score"
_DEFAULT_COLUMNS: Columns = {name: index for index, name in enumerate([*_ROW_LAYOUT.split(", "), "class"])}
_MIN_COLUMNS = 6  # the score may be left out
_MAX_MAGNITUDE = 1e15
_ENCODING_BYTES = 4  # tell UTF-8, UTF-16 and UTF-32 apart; a file may be too large to be read whole
# The titles of each column, in lower case and with only letters and digits. The first that a file has counts.
_TITLES = {
    "frame": r"frame(id|no|num|number|idx|index)?|fr",
    "track": r"(track|tracker|tracking|object|obj|person|target)(id|no)?|id|identity",
    "left": r"(bb|bbox|box)?(left|x1|xmin|xtl|tlx)|(bb|bbox|box)x",
    "top": r"(bb|bbox|box)?(top|y1|ymin|ytl|tly)|(bb|bbox|box)y",
    "right": r"(bb|bbox|box)?(right|x2|xmax|xbr)",
    "bottom": r"(bb|bbox|box)?(bottom|y2|ymax|ybr)",
    "centre x": r"cx|xc|xcent(er|re)|cent(er|re)x",
    "centre y": r"cy|yc|ycent(er|re)|cent(er|re)y",
    "width": r"(bb|bbox|box)?w(idth)?",
    "height": r"(bb|bbox|box)?h(eight)?",
    "score": r"(det|detection)?(conf|confidence|score|prob|probability)|notignored",
    "class name": r"(class|category|label)name|name",
    "class": r"(class|cls|category|label)(id)?",
}
_XYWH = {"left", "top", "width", "height"}
_XYXY = {"left", "top", "right", "bottom"}
_CXCYWH = {"centre x", "centre y", "width", "height"}
_BOX_FORMS = (_XYWH, _XYXY, _CXCYWH)


def _cells(line: str) -> list[str]:
    """Splits at commas, semicolons, tabs or spaces. With any but the first, a comma is a decimal point."""
    words = line.split()
    if ";" in line:
        cells = line.replace(",", ".").split(";")
    elif len(words) >= _MIN_COLUMNS and not any(word.startswith(",") or word.endswith(",") for word in words):
        cells = line.replace(",", ".").split("\t" if line.count("\t") >= _MIN_COLUMNS - 1 else None)
    else:
        cells = line.split(",")
    cells = [cell.strip().strip("\"'") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_title(cells: list[str]) -> bool:
    return not any(re.fullmatch(r"[-+.\d]+(e[-+]?\d+)?", cell, re.IGNORECASE) for cell in cells)


def _titled_columns(cells: list[str]) -> Columns:
    """Returns the columns that a title row names. Where it names too few, they must be in their usual places."""
    titles = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    columns: Columns = {}
    for index, title in enumerate(titles):
        for name, pattern in _TITLES.items():
            if re.fullmatch(pattern, title):
                columns.setdefault(name, index)
    if not any(form <= columns.keys() for form in _BOX_FORMS):  # else x and y are MOTChallenge's place in the world
        columns = {
            name: titles.index(title) for name, title in (("left", "x"), ("top", "y")) if title in titles
        } | columns
    if "frame" in columns and any(form <= columns.keys() for form in _BOX_FORMS):
        return columns
    for name, index in columns.items():
        if index < _DEFAULT_COLUMNS["class"] and _DEFAULT_COLUMNS.get(name) != index:
            raise ValueError(f"column {index + 1} has the title {cells[index]!r}")
    return {name: index for name, index in _DEFAULT_COLUMNS.items() if name != "class"} | columns


def _number(cell: str) -> float:
    number = float(cell)
    if not math.fabs(number) < _MAX_MAGNITUDE:
        raise ValueError("a number is NaN or is too large")
    return number


def _box(cells: dict[str, str]) -> tuple[float, float, float, float]:
    """Returns left, top, width and height."""
    if cells.keys() >= _XYWH:
        return _number(cells["left"]), _number(cells["top"]), _number(cells["width"]), _number(cells["height"])
    if cells.keys() >= _XYXY:
        left, top, right, bottom = (_number(cells[name]) for name in ("left", "top", "right", "bottom"))
        return left, top, right - left, bottom - top
    x, y, width, height = (_number(cells[name]) for name in ("centre x", "centre y", "width", "height"))
    return x - width / 2, y - height / 2, width, height


def _row(cells: list[str], columns: Columns, labels: list[str]) -> tuple[MotRow, str]:
    """Returns a row, and the name of its class if it has one. `labels` has the names of the classes from 1 on."""
    named = {name: cells[index] for name, index in columns.items() if index < len(cells)}
    if "frame" not in named or not any(form <= named.keys() for form in _BOX_FORMS):
        raise ValueError(f"it has {len(cells)} column(s)")
    frame = _number(named["frame"])
    track = _number(named.get("track") or "-1")
    if not (frame.is_integer() and track.is_integer()):
        raise ValueError("its frame or its track is no whole number")
    row = MotRow(int(frame), int(track), *_box(named), _number(named["score"]) if "score" in named else 1)
    category = named.get("class name") or named.get("class") or "-1"
    try:
        number = float(category)
    except ValueError:
        return row, category.lower()
    if number in range(1, len(labels) + 1):
        return row, labels[int(number) - 1]
    return row._replace(category=number), ""


def _labels_beside(path: Path) -> list[str]:
    """Returns the names of the classes, which CVAT writes beside its gt.txt, if people are among them."""
    file = path.with_name("labels.txt")
    if path.name != "gt.txt" or not file.is_file():
        return []
    labels = [line.strip().lower() for line in file.read_text(errors="replace").splitlines()]
    return labels if set(labels) & set(PERSON_LABELS) else []


def read_rows(path: Path) -> Iterator[MotRow]:
    """Yields the rows of a file. Empty rows and comments are skipped, and so are classes with another's name."""
    if not path.is_file():
        raise InputError(f"cannot read {path}: there is no such file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB")
    labels = _labels_beside(path)
    columns = None
    other_classes: Counter[str] = Counter()
    with path.open("rb") as head:
        encoding = json.detect_encoding(head.read(_ENCODING_BYTES))
    with path.open(encoding=encoding, errors="replace") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH), ""), start=1):
            cells = _cells(line)
            if not cells or cells[0].startswith("#"):
                continue
            try:
                if len(line) == MAX_LINE_LENGTH:
                    raise ValueError(f"it passes the limit of {MAX_LINE_LENGTH} characters")
                if columns is None and len(cells) >= _MIN_COLUMNS - 1 and _is_title(cells):
                    columns = _titled_columns(cells)
                    continue
                columns = columns or _DEFAULT_COLUMNS
                row, class_name = _row(cells, columns, labels)
            except ValueError as error:
                raise InputError(
                    f"cannot read line {number} of {path}: {error}. A row must be: {_ROW_LAYOUT}"
                ) from error
            if class_name in ("", *PERSON_LABELS):
                yield row
            else:
                other_classes[class_name] += 1
    if other_classes:
        log.warning("%d box(es) in %s are left out: %s.", other_classes.total(), path, abbreviate(other_classes))


def lines_of(boxes: Boxes) -> Iterator[str]:
    """Yields a line for each box."""
    for frame, track, corners, score in zip(boxes.frames, boxes.tracks, boxes.corners, boxes.scores, strict=True):
        left, top, right, bottom = corners
        yield f"{frame},{track},{left:.2f},{top:.2f},{right - left:.2f},{bottom - top:.2f},{score:.3f},-1,-1,-1\n"
