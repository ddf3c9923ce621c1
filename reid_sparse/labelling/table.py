"""Writes model-labelled crops as a CSV."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from reid_sparse.data.csv_dataset import LABELLER_COLUMN
from reid_sparse.data.csv_table import path_cell, text_cell
from reid_sparse.files import write_atomically
from reid_sparse.labelling.labels import Labels
from reid_sparse.labelling.sources import LabelRow, LabelSource

_UNKNOWN_CELL = "unknown"  # not a blank, which means no in a column that holds only yes


def crops_folder(out: Path) -> Path:
    """Returns where the pictures go that only an index holds."""
    return out.with_name(f"{out.stem}-crops")


def _as_files(source: LabelSource, folder: Path) -> list[Path]:
    """Returns each row's file. It writes the pictures that have none, in place of those of an earlier table."""
    if source.has_stills:
        folder.mkdir(0o700, exist_ok=True)
        for earlier in folder.glob("crop-*.jpg"):  # the index may have erased their person since
            earlier.unlink()
    paths = []
    for number, row in enumerate(source.rows):
        if isinstance(row.picture, Path):
            paths.append(row.picture)
            continue
        paths.append(folder / f"crop-{number:07d}.jpg")
        write_atomically(paths[-1], row.picture, durable=False, private=True)
    return paths


def _tag_cells(row: LabelRow, grouped_by: str) -> dict[str, str]:
    camera = {"camera": "" if row.camera is None else text_cell(str(row.camera))}
    if grouped_by == "identity":
        return {"identity": text_cell(row.identity), **camera, "split": row.split}
    return camera | ({"track": str(row.group)} if grouped_by else {})


def write_labels(
    out: Path, source: LabelSource, names: Sequence[str], labels: Sequence[Labels], labeller: str, overwrite: bool
) -> None:
    """Writes a row for each crop, with its group's labels. `names` are the attributes'."""
    paths = _as_files(source, crops_folder(out))
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["path", *_tag_cells(source.rows[0], source.grouped_by), *names, LABELLER_COLUMN])
    for path, row in zip(paths, source.rows, strict=True):
        values = [None] * len(names) if row.group is None else labels[row.group]
        label_cells = [value or _UNKNOWN_CELL for value in values]
        tags = _tag_cells(row, source.grouped_by)
        table.writerow([path_cell(path, out.parent), *tags.values(), *label_cells, text_cell(labeller)])
    write_atomically(out, text.getvalue().encode("utf-8-sig"), overwrite=overwrite)
