"""A table of images, as a spreadsheet saves it."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import charset_normalizer

from reid_sparse.data.dataset import UNKNOWN, Attribute
from reid_sparse.errors import InputError

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 256 << 20, 2_000_000, 256
MAX_VALUES = 64  # of one attribute

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20  # rows
_OTHER_NAMES = {
    **dict.fromkeys(("file", "filename", "file_name", "image", "image_path"), "path"),
    **dict.fromkeys(("id", "pid", "person", "person_id"), "identity"),
    **dict.fromkeys(("cam", "camid", "cam_id", "camera_id"), "camera"),
}
_ANSWERS = dict.fromkeys(("no", "n", "false", "0", "0.0"), 0) | dict.fromkeys(("yes", "y", "true", "1", "1.0"), 1)
_BLANKS = {"", "?", "na", "n/a", "nan", "unknown"}


class NoHeaderError(InputError):
    pass


def read_text(path: Path) -> str:
    """Only Unicode is read: a guess at an older code page could change names unseen."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=100).best()
    if text is None:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text; in a spreadsheet, save it as 'CSV UTF-8'")
    return str(text)


def column_name(cell: str) -> str:
    return re.sub(r"\s+", "_", cell.strip().lower())


class Table:
    """The header is the first row that names the `required` columns. Unnamed columns and #comments are ignored."""

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        self.path, self._text = path, read_text(path)
        self._folder = os.path.abspath(path.parent)  # noqa: PTH100  (links are kept as they are)
        if max(self._text.count("\n"), self._text.count("\r")) > MAX_ROWS + _HEADER_WITHIN:
            raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
        for self._separator in _SEPARATORS:
            for line, cells in islice(self._rows(strict=False), _HEADER_WITHIN):
                names = [column_name(cell) for cell in cells]
                names = [
                    _OTHER_NAMES.get(name, name) if _OTHER_NAMES.get(name) not in names else name for name in names
                ]
                if set(required) <= set(names):
                    self._header_line, self._width = line, len(names)
                    self._places = {name: n for n, name in enumerate(names) if name and not name.startswith("#")}
                    self._check_header(names)
                    return
        raise NoHeaderError(f"{path} has no header row with the column(s) {' and '.join(required)}")

    def _check_header(self, names: list[str]) -> None:
        if len(self._places) > MAX_COLUMNS:
            raise InputError(f"{self.path} has more than the limit of {MAX_COLUMNS} columns")
        if twice := [name for name in self._places if names.count(name) > 1]:
            raise InputError(f"{self.path} has two columns for {twice[0]}; rename one, or put # before its name")

    def _rows(self, strict: bool) -> Iterator[tuple[int, list[str]]]:
        """Only a strict reading fails on a quotation mark that is never closed, which would swallow rows."""
        lines = io.StringIO(self._text, newline="")
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=strict)
        try:
            yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
        except csv.Error as error:
            if strict:
                raise InputError(f"{self.path}, line {reader.line_num}: {error}; check its quotation marks") from error

    @property
    def columns(self) -> list[str]:
        return list(self._places)

    def __iter__(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Each row that is not empty: where it is, for messages, and its cells by column."""
        for line, cells in self._rows(strict=True):
            if line > self._header_line:
                where = f"{self.path}, line {line}"
                if any(map(str.strip, cells[self._width :])):
                    raise InputError(f"{where} has more cells than the header; quote a cell that holds a separator")
                cells += [""] * (self._width - len(cells))
                yield where, {name: cells[n].strip() for name, n in self._places.items()}

    def image(self, where: str, row: dict[str, str]) -> Path:
        """The row's path, which starts at the table's folder."""
        if not row["path"] or re.search(r"[\0\r\n]", row["path"]):
            raise InputError(f"{where} has no path, or one with a line break")
        return Path(os.path.normpath(os.path.join(self._folder, row["path"].replace("\\", "/"))))  # noqa: PTH118


class AttributeColumns:
    """Learns each column's values from the rows that it is shown, and then turns rows into labels."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self._path = table.path
        self._seen: dict[str, set[str]] = {name: set() for name in names}
        self._kinds: dict[tuple[str, ...], tuple[str, ...]] = {}

    def add(self, row: dict[str, str]) -> tuple[str, ...]:
        """Returns the row's key in `finish`. Equal rows share one, which keeps a long table small."""
        key = tuple(row[name].lower() for name in self._seen)
        if key not in self._kinds:
            self._kinds[key] = key
            for (name, seen), value in zip(self._seen.items(), key, strict=True):
                seen.update({value} - _BLANKS)
                if len(seen) > MAX_VALUES:
                    raise InputError(
                        f"{self._path}: the column {name} has more than {MAX_VALUES} values, too many for an "
                        "attribute; remove it, or put # before its name"
                    )
        return self._kinds[key]

    def finish(self) -> tuple[tuple[Attribute, ...], dict[tuple[str, ...], tuple[int, ...]]]:
        """The attributes, and each key's labels. A column with nothing to tell apart is dropped."""
        attributes, codes = [], {}
        for n, (name, seen) in enumerate(self._seen.items()):
            if seen - {"-1"} == {"0", "1"} or (seen and seen <= _ANSWERS.keys()):  # beside 0 and 1, -1 is unknown
                attributes.append(Attribute(name))
                codes[n] = _ANSWERS
            elif len(seen) > 1:
                attributes.append(Attribute(name, tuple(sorted(seen))))
                codes[n] = {value: index for index, value in enumerate(sorted(seen))}
        labels = {key: tuple(code.get(key[n], UNKNOWN) for n, code in codes.items()) for key in self._kinds}
        return tuple(attributes), labels
