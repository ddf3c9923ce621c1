"""From the columns of a table to attributes and labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from reid_sparse.data.dataset import UNKNOWN, Attribute
from reid_sparse.data.spelling import MISSING_VALUES, essence, group_spellings
from reid_sparse.errors import InputError
from reid_sparse.tables import abbreviate

MAX_ATTRIBUTE_VALUES = 64

Cells = tuple[str, ...]  # a row's cells in the attribute columns, in lower case

_YES_NO_WORDS = dict.fromkeys(("no", "n", "false"), "no") | dict.fromkeys(("yes", "y", "true"), "yes")
_YES_NO_CELLS = _YES_NO_WORDS | {"0": "no", "1": "yes", "✓": "yes", "✔": "yes", "√": "yes"}
_TICK_CELLS = {"x", "+", "*"} | {text for text, answer in _YES_NO_CELLS.items() if answer == "yes"}
_UNTICKED_CELLS = {"", "-"}


class _Column(NamedTuple):
    attribute: Attribute
    meanings: dict[str, str]  # the value that each cell stands for; other cells are unknown
    is_ticked: bool = False

    def label(self, cell: str) -> int:
        if cell not in self.meanings:
            return UNKNOWN
        return self.attribute.values.index(self.meanings[cell])


def _without_minus_one(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """Drops -1 where it means unknown: beside words, and beside 0 and 1. Among other numbers it may be a value."""
    others = {key: texts for key, texts in groups.items() if key != "-1"}
    has_words = any(key[:1].isalpha() for key in others)
    return others if has_words or others.keys() == {"0", "1"} else groups


def _check_unambiguous(where: str, values: Sequence[str]) -> None:
    """Refuses a column in which a cell could be read in two ways, such as m beside male."""
    for short in values:
        longer = [value for value in values if value != short and value.startswith(short)]
        is_initial = len(short) == 1 and short.isalpha()
        if is_initial and len(longer) == 1 and len(longer[0]) > 2:
            raise InputError(f"{where} holds both {short!r} and {longer[0]!r}; spell one value in one way")
    if "x" in values and {"yes", "no"} & set(values):
        raise InputError(f"{where} holds 'x' beside yes or no, so it could mean either; write yes or no for it")


def _read_column(path: Path, name: str, cells: set[str]) -> _Column | None:
    """Reads a column's distinct cells as ticks, as yes and no, or as a choice. None if it has under two values."""
    groups = _without_minus_one(group_spellings(cells - MISSING_VALUES))
    if groups and groups.keys() <= _TICK_CELLS and cells & _UNTICKED_CELLS:
        ticked = {text: "yes" for texts in groups.values() for text in texts}
        return _Column(Attribute(name), ticked | dict.fromkeys(_UNTICKED_CELLS, "no"), is_ticked=True)
    if groups and groups.keys() <= _YES_NO_CELLS.keys():
        answers = {text: _YES_NO_CELLS[key] for key, texts in groups.items() for text in texts}
        return _Column(Attribute(name), answers)
    words = _YES_NO_WORDS if {"yes", "no", "true", "false"} & groups.keys() else {}
    meanings: dict[str, str] = {}
    for key, texts in groups.items():
        is_number = key.lstrip("-").isdecimal()
        value = key if is_number else words.get(key, texts[0])
        meanings |= dict.fromkeys(texts, value)
    values = sorted(set(meanings.values()))
    _check_unambiguous(f"{path}: the column {name}", [essence(value) for value in values])
    return _Column(Attribute(name, tuple(values)), meanings) if len(values) > 1 else None


class AttributeLabels(NamedTuple):
    """A table's attributes, and the labels of each distinct row."""

    attributes: tuple[Attribute, ...]
    labels: dict[Cells, tuple[int, ...]]
    notes: list[str]
    is_all_ticked: bool  # then a row of blanks says "no" to all


class AttributeColumns:
    """Learns each column's values from the rows that it is shown, and then turns rows into labels."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self._path = path
        self._cells_by_column: dict[str, set[str]] = {name: set() for name in names}
        self._distinct_rows: dict[Cells, Cells] = {}

    def add(self, row: dict[str, str]) -> Cells:
        """Takes in a row, and returns its key in `AttributeLabels.labels`. Equal rows share one key, to save memory."""
        cells = tuple(row[name].lower() for name in self._cells_by_column)
        if cells not in self._distinct_rows:
            self._distinct_rows[cells] = cells
            for (name, values), cell in zip(self._cells_by_column.items(), cells, strict=True):
                values.add(cell)
                if len(values) > MAX_ATTRIBUTE_VALUES and len(values - MISSING_VALUES) > MAX_ATTRIBUTE_VALUES:
                    raise InputError(
                        f"{self._path}: the column {name} has more than {MAX_ATTRIBUTE_VALUES} values, too many "
                        "for an attribute; remove it, or put # before its name"
                    )
        return self._distinct_rows[cells]

    def finish(self) -> AttributeLabels:
        """Returns the attributes, and each key's labels."""
        parsed = {name: _read_column(self._path, name, cells) for name, cells in self._cells_by_column.items()}
        columns = {position: column for position, column in enumerate(parsed.values()) if column}
        labels = {}
        for cells in self._distinct_rows:
            labels[cells] = tuple(column.label(cells[position]) for position, column in columns.items())
        ticked = [column.attribute.name for column in columns.values() if column.is_ticked]
        dropped = [name for name, column in parsed.items() if column is None]
        notes = []
        if ticked:
            notes.append(f"These columns hold only ticks, so a blank in them means no: {abbreviate(ticked, 20)}.")
        if dropped:
            notes.append(f"These columns have under two values, and are left out: {abbreviate(dropped, 20)}.")
        attributes = tuple(column.attribute for column in columns.values())
        return AttributeLabels(attributes, labels, notes, is_all_ticked=len(ticked) == len(columns))
