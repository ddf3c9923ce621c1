"""A table of images, as a spreadsheet saves it."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import quote, unquote

import charset_normalizer

from reid_sparse.errors import InputError

MAX_BYTES = 256 << 20
MAX_ROWS = 2_000_000
MAX_COLUMNS = 256
SEPARATORS = ",;\t|"

_MAX_ROW_CELLS = 16384  # with those that have no name: the width of a spreadsheet
_MAX_HEADER_ROW = 20
COLUMN_ALIASES = {
    **dict.fromkeys(("file", "filename", "file_name", "image", "image_path"), "path"),
    **dict.fromkeys(("id", "pid", "person", "person_id"), "identity"),
    **dict.fromkeys(("cam", "camid", "cam_id", "camera_id"), "camera"),
}
# These could be attributes too, so the first of them is taken only where the column has no surer name.
LIKELY_ALIASES = {
    "path": ("img_path", "imgpath", "imagepath", "file_path", "filepath", "img", "image_name", "img_name", "crop"),
    "identity": ("personid", "identity_id", "subject_id", "subject", "label", "labels", "class", "class_id", "name"),
    "camera": ("cameraid", "camera_name", "cam_name", "camera_no", "cam_no", "camera_number", "cams", "cameras"),
}


class NoHeaderError(InputError):
    """No row at the top of a table names the required columns."""


def read_text(path: Path) -> str:
    """Returns the text of a UTF-8 or UTF-16 file. A guess at an older code page could change names unseen."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=100).best()
    if text is None:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text; in a spreadsheet, save it as 'CSV UTF-8'")
    return str(text)


def _escaped(text: str) -> str:
    """Writes each character that could end a cell, start a formula or not be saved as %XX."""
    unsafe = f'{SEPARATORS}"=%\\'
    cell = ""
    for letter in text:
        is_safe = letter.isprintable() and letter not in unsafe
        cell += letter if is_safe else quote(os.fsencode(letter))
    return cell


def text_cell(text: str) -> str:
    """Returns a cell for a name, which a spreadsheet takes for one cell of text. Different names stay different."""
    cell = _escaped(text.strip())
    return f"%{ord(cell[0]):X}{cell[1:]}" if cell.startswith(("+", "-", "@")) else cell


def path_cell(path: Path, folder: Path) -> str:
    """Returns the cell that stands for `path` in a table in `folder`. It stays one cell of text under any separator.

    `CsvTable` reads the escaped characters back.
    """
    return "./" + _escaped(os.path.relpath(path.parent.resolve() / path.name, folder.resolve()))


def _column_names(cells: Sequence[str], guessed: Sequence[str]) -> list[str]:
    """Returns a header's names in lower case. Other names of path, identity and camera are changed to these."""
    written = [re.sub(r"\s+", "_", cell.strip().lower()) for cell in cells]
    present = set(written)
    names = []
    for name in written:
        usual_name = COLUMN_ALIASES.get(name, name)
        names.append(name if usual_name in present else usual_name)
    for meaning in guessed:
        alias = next((name for name in LIKELY_ALIASES[meaning] if name in names), None)
        if alias and meaning not in names:
            names[names.index(alias)] = meaning
    return names


class CsvTable:
    """Reads a CSV whose header is the first row that names the `required` columns. Unnamed and #columns are skipped.

    The required and the `guessed` columns are also known by names that are only likely, such as label for identity.
    """

    guessed: tuple[str, ...] = ("camera",)

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        self.path = path
        self.unread_columns: set[str] = set()  # the columns without a name, or with a comment's, that held something
        self._text = read_text(path)
        self._folder = os.path.abspath(path.parent)  # noqa: PTH100  (links are kept as they are)
        if max(self._text.count("\n"), self._text.count("\r")) > MAX_ROWS + _MAX_HEADER_ROW:
            raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
        for separator in SEPARATORS:
            self._separator = separator
            for line, cells in islice(self._rows(strict=False), _MAX_HEADER_ROW):
                names = _column_names(cells, [*required, *self.guessed])
                if set(required) <= set(names):
                    self._read_header(line, names)
                    return
        raise NoHeaderError(f"{path} has no header row with the column(s) {' and '.join(required)}")

    def _too_wide_error(self) -> InputError:
        return InputError(f"{self.path} has more than the limit of {MAX_COLUMNS} columns")

    def _read_header(self, line: int, names: list[str]) -> None:
        self._header_line = line
        self._width = len(names)
        self._indices = {}  # of the columns that are read, by name
        self._skipped = {}  # what to call each other column, by index
        for index, name in enumerate(names):
            if name and not name.startswith("#"):
                self._indices[name] = index
            else:
                self._skipped[index] = name or f"number {index + 1}"
        if len(self._indices) > MAX_COLUMNS:
            raise self._too_wide_error()
        duplicates = [name for name, count in Counter(names).items() if count > 1 and name in self._indices]
        if duplicates:
            raise InputError(f"{self.path} has two columns for {duplicates[0]}; rename one, or put # before its name")

    def _rows(self, strict: bool) -> Iterator[tuple[int, list[str]]]:
        """Yields each row's line and cells. Only `strict` fails on an unclosed quotation mark, which swallows rows."""
        lines = io.StringIO(self._text, newline="")
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=strict)
        try:
            for cells in reader:
                if len(cells) > _MAX_ROW_CELLS:
                    raise self._too_wide_error()
                if any(map(str.strip, cells)):
                    yield reader.line_num, cells
        except csv.Error as error:
            if strict:
                raise InputError(f"{self.path}, line {reader.line_num}: {error}; check its quotation marks") from error

    @property
    def columns(self) -> list[str]:
        return list(self._indices)

    def __iter__(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yields each row that is not empty: where it is, for messages, and its cells by column."""
        for line, cells in self._rows(strict=True):
            if line <= self._header_line:
                continue
            where = f"{self.path}, line {line}"
            if any(map(str.strip, cells[self._width :])):
                raise InputError(f"{where} has more cells than the header; quote a cell that holds a separator")
            count = len(cells)  # a short row ends in blanks
            for index, name in self._skipped.items():
                if index < count and cells[index].strip():
                    self.unread_columns.add(name)
            yield where, {name: cells[index].strip() if index < count else "" for name, index in self._indices.items()}

    def _absolute_path(self, cell: str) -> Path:
        return Path(os.path.normpath(os.path.join(self._folder, cell)))  # noqa: PTH118

    def image(self, where: str, row: dict[str, str]) -> Path:
        """Returns the absolute path of the row's image. A relative one starts at the table's folder."""
        if not row["path"] or re.search(r"[\0\r\n]", row["path"]):
            raise InputError(f"{where} has no path, or one with a line break")
        cell = row["path"].replace("\\", "/")
        literal = self._absolute_path(cell)
        if "%" in cell and not literal.exists():
            decoded = self._absolute_path(unquote(cell, errors="surrogateescape"))
            return decoded if decoded.exists() else literal
        return literal
