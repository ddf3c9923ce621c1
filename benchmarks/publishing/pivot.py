"""Lays the rows of a measurement out as a table. Cells and column titles are templates of `str.format`."""

import string
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.publishing.markdown import commands_block, count_of_cores, hardware, markdown_table, paragraphs
from benchmarks.publishing.measurements import CommandRun, FigureRow

# What the page calls the files and recipes that commands name.
DISPLAY_NAMES = {
    "Market-1501-v15.09.15": "Market-1501",
    "cuhk01.csv": "CUHK01",
    "cuhk03.csv": "CUHK03",
    "osnet_x0_25.onnx": "OSNet x0.25",
    "picodet.onnx": "PicoDet-XS",
    "frcnn.txt": "Faster R-CNN",
    "det.txt": "the sequence's own",
    "gt.txt": "true",
    **{recipe: f"`{recipe}`" for recipe in ("cpu", "long", "small", "fast", "demo", "default", "paper")},
}


class _CellFormatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        """Formats a value. With no format, a number has at most three digits, or all of its whole ones."""
        if isinstance(value, str):
            return DISPLAY_NAMES.get(value, value).replace("|", r"\|")
        if isinstance(value, bool):
            return "yes" if value else "no"
        return format(value, format_spec or (",.0f" if abs(value) >= 100 else ".3g"))


def fill(template: str, row: FigureRow) -> str | None:
    """Returns the template with the row's values, or None if the row lacks one of them."""
    try:
        return _CellFormatter().format(template, **row)
    except KeyError:
        return None


def with_cores(row: FigureRow, run: CommandRun) -> FigureRow:
    return row | {"cores": count_of_cores(run.cores)}


class Cell(NamedTuple):
    line: tuple[str, ...]  # the labels of its line
    column: str
    text: str
    run: CommandRun


@dataclass(frozen=True)
class Pivot:
    """A table. Rows with the same cells under `labels` share a line, and a row that lacks one of them is left out.

    `figures` has a template for each column, or several, of which the first that a row can fill is used. A title that
    names a label makes a column for each of its values. `{cores}` gives the cores of the row's run.
    """

    labels: Mapping[str, str]
    figures: Mapping[str, str | tuple[str, ...]]
    where: Mapping[str, str] = field(default_factory=dict)  # labels that a row must have
    implied_labels: Collection[str] = ()  # titles that are left out where all lines share their text

    def cells(self, runs: Sequence[CommandRun]) -> Iterator[Cell]:
        """Yields the cells, column by column."""
        rows = [(row, run) for run in runs for row in run.rows if self.where.items() <= row.items()]
        for title, templates in self.figures.items():
            for row, run in rows:
                values = with_cores(row, run)
                line = [label for template in self.labels.values() if (label := fill(template, row)) is not None]
                choices = [templates] if isinstance(templates, str) else templates
                text = next(filter(None, (fill(template, values) for template in choices)), None)
                column = fill(title, row)
                if text and column and len(line) == len(self.labels):
                    yield Cell(tuple(line), column, text, run)

    def _lines_in_stored_order(self, runs: Sequence[CommandRun]) -> list[tuple]:
        rows = (row for run in runs for row in run.rows if self.where.items() <= row.items())
        return list(dict.fromkeys(tuple(fill(template, row) for template in self.labels.values()) for row in rows))

    def columns(self, runs: Sequence[CommandRun]) -> dict[str, list[str]]:
        """Returns the texts of each column by its title, the labels first. It is empty if no row fits."""
        cells = list(self.cells(runs))
        texts: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for cell in cells:
            if texts[cell.line].setdefault(cell.column, cell.text) != cell.text:
                raise ValueError(f"two stored rows give {cell.column!r} of {cell.line}; delete one of them")
        if not texts:
            return {}
        lines = [line for line in self._lines_in_stored_order(runs) if line in texts]
        labels = {title: [line[place] for line in lines] for place, title in enumerate(self.labels)}
        return labels | {cell.column: [texts[line].get(cell.column, "") for line in lines] for cell in cells}

    def markdown(self, runs: Sequence[CommandRun]) -> str:
        """Returns the table, or sentences if it has one line. A label that all lines share stands above it."""
        columns = self.columns(runs)
        is_one_line = all(len(texts) == 1 for texts in columns.values())
        shared = [title for title in columns if is_one_line or (title in self.labels and len(set(columns[title])) == 1)]
        caption = " ".join(f"{title}: {columns[title][0]}." for title in shared if title not in self.implied_labels)
        if is_one_line:
            return caption
        varying = {title: texts for title, texts in columns.items() if title not in shared}
        return paragraphs(caption, markdown_table(list(varying), zip(*varying.values(), strict=True)))


def tables_with_commands(pivots: Sequence[Pivot], runs: Sequence[CommandRun]) -> str:
    """Returns the commands whose figures the tables show, by their hardware, and then the tables."""
    shown = [cell.run for pivot in pivots for cell in pivot.cells(runs)]
    if not shown:
        return "**Not measured.**"
    commands = defaultdict(list)
    for run in runs:
        if run in shown:
            commands[hardware(run.processor, run.cores)].append(run.command)
    return paragraphs(commands_block(commands), *(pivot.markdown(runs) for pivot in pivots))
