"""Own data as a table: path,identity[,camera][,split][,one column an attribute]."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reid_sparse.data.attribute_columns import AttributeColumns, Cells
from reid_sparse.data.cameras import camera_from_text
from reid_sparse.data.csv_table import CsvTable, NoHeaderError
from reid_sparse.data.dataset import JUNK, CameraId, Dataset, Sample, joined_labellers, model_labelled_note
from reid_sparse.data.own_data import SPLIT_NAMES, UNSPLIT, assemble_dataset
from reid_sparse.data.spelling import MISSING_VALUES, normalize_text
from reid_sparse.errors import InputError
from reid_sparse.tables import abbreviate

LAYOUT = "a CSV with the columns path and identity"
_SUFFIXES_IN_A_FOLDER = (".csv", ".tsv")  # a .txt file is read only if the user names it
TABLE_SUFFIXES = (*_SUFFIXES_IN_A_FOLDER, ".txt")
DEMO_TABLE_NAME = "generated-pedestrians.csv"
REQUIRED_COLUMNS = ("path", "identity")
RESERVED_COLUMNS = (*REQUIRED_COLUMNS, "camera", "split")
LABELLER_COLUMN = "model_labelled_by"  # names the model that made the table's attribute labels
TRACK_COLUMNS = ("track", "track_id", "trackid", "tracker_id", "tracking_id", "tracklet", "tracklet_id", "object_id")

_ROW_NUMBER_COLUMN = "unnamed:_0"  # pandas' name for the index that it wrote before


class _Row(NamedTuple):
    identity: str
    camera: CameraId | None
    cells: Cells


def find_tables(root: Path, required: Sequence[str] = REQUIRED_COLUMNS) -> tuple[list[Path], list[str]]:
    """Returns the CSV files in `root` that describe a dataset, and why each other one does not."""
    tables = []
    reasons = []
    for path in sorted(root.iterdir()):
        if path.suffix.lower() in _SUFFIXES_IN_A_FOLDER and not path.name.startswith("."):
            try:
                CsvTable(path, required)
                tables.append(path)
            except NoHeaderError as error:
                reasons.append(f"{error}, so it is not used.")
    return tables, reasons


def find_split_column(table: CsvTable) -> str:
    """Returns the column split, or else one that holds nothing but the names of splits."""
    if "split" in table.columns:
        return "split"
    candidates = [name for name in table.columns if name not in RESERVED_COLUMNS]
    for _, row in table:
        candidates = [name for name in candidates if row[name].lower() in SPLIT_NAMES]
        if not candidates:
            break
    return candidates[0] if candidates else "split"


def attribute_names(table: CsvTable, split_column: str = "split") -> list[str]:
    """Returns the columns that hold attributes. In a model-labelled table, that of the tracks is none."""
    others = [*RESERVED_COLUMNS, split_column, _ROW_NUMBER_COLUMN]
    if LABELLER_COLUMN in table.columns:
        others += [LABELLER_COLUMN, *TRACK_COLUMNS]
    return [name for name in table.columns if name not in others]


def labeller_of(table: CsvTable) -> str:
    """Returns the model that made the table's attribute labels. Empty if it names none."""
    if LABELLER_COLUMN not in table.columns:
        return ""
    return joined_labellers(*{row[LABELLER_COLUMN] for _, row in table})


def _with_labeller(dataset: Dataset, table: CsvTable) -> Dataset:
    labeller = labeller_of(table) if dataset.attributes else ""
    return replace(dataset, labelled_by=labeller).with_notes(model_labelled_note(labeller)) if labeller else dataset


def _unread_note(table: CsvTable) -> list[str]:
    unread = sorted(table.unread_columns | {_ROW_NUMBER_COLUMN}.intersection(table.columns))
    if not unread:
        return []
    return [f"These columns have no name, or a comment's, and are left out: {abbreviate(unread)}."]


def _read_rows(
    table: CsvTable, columns: AttributeColumns, split_column: str
) -> tuple[dict[str, dict[Path, _Row]], int]:
    """Returns each split's rows by their image, and the number of junk rows."""
    rows: dict[str, dict[Path, _Row]] = defaultdict(dict)
    identity_by_image: dict[Path, str] = {}
    junk_count = 0
    first_without_split = None
    for where, cells in table:
        image = table.image(where, cells)
        identity = normalize_text(cells["identity"])
        split = cells.get(split_column, "").lower()
        if not identity:
            raise InputError(f"{where} has no identity")
        if identity == JUNK:
            junk_count += 1
            continue
        if split and split not in SPLIT_NAMES:
            raise InputError(f"{where}: split must be train, val, query, gallery or test; got {cells[split_column]!r}")
        if not split and first_without_split is None:
            first_without_split = where
        row = _Row(identity, camera_from_text(cells.get("camera", "")), columns.add(cells))
        first_row = rows[SPLIT_NAMES.get(split, UNSPLIT)].setdefault(image, row)  # of this image, in this split
        first_identity = identity_by_image.setdefault(image, identity)  # in any split
        if first_identity != identity or first_row != row:
            raise InputError(f"{where}: {image.name} is listed before, with another identity, camera or attribute")
    if not rows:
        raise InputError(f"{table.path} lists no images")
    if first_without_split and len(rows) > 1:
        raise InputError(f"{first_without_split} has no split, but other rows have one")
    return rows, junk_count


def load_table(path: Path, attributes: bool) -> Dataset:
    """Reads a table of images and identities. With `attributes`, each column that is not reserved is an attribute."""
    table = CsvTable(path, REQUIRED_COLUMNS)
    split_column = find_split_column(table)
    columns = AttributeColumns(path, attribute_names(table, split_column) if attributes else [])
    rows, junk_count = _read_rows(table, columns, split_column)
    attribute_labels = columns.finish()
    parts = {}
    for split, split_rows in rows.items():
        parts[split] = [
            Sample(image, row.identity, row.camera, attribute_labels.labels[row.cells])
            for image, row in split_rows.items()
        ]
    dataset = assemble_dataset(path.stem, parts).with_notes(*attribute_labels.notes, *_unread_note(table))
    if junk_count:
        dataset = dataset.with_notes(f"{junk_count} row(s) have the identity -1, which means junk, and are left out.")
    dataset = replace(dataset, attributes=attribute_labels.attributes, synthetic=path.name == DEMO_TABLE_NAME)
    return _with_labeller(dataset, table)


def load_labels(path: Path) -> Dataset:
    """Reads a table of paths and attributes as a training set whose identities mean nothing. It skips blank rows."""
    table = CsvTable(path, required=["path"])
    columns = AttributeColumns(path, attribute_names(table))
    rows = [(table.image(where, row), columns.add(row)) for where, row in table]
    attribute_labels = columns.finish()
    if not attribute_labels.attributes:
        raise InputError(f"{path} has no attribute labels; fill in yes, no or a value such as red")
    filled = [(image, cells) for image, cells in rows if attribute_labels.is_all_ticked or set(cells) - MISSING_VALUES]
    candidates = (Sample(image, str(image), None, attribute_labels.labels[cells]) for image, cells in filled)
    samples = tuple(sample for sample in candidates if sample.labelled)
    dataset = Dataset(path.stem, train=samples, query=(), gallery=(), attributes=attribute_labels.attributes)
    dataset = dataset.with_notes(*attribute_labels.notes, *_unread_note(table))
    reserved = [name for name in RESERVED_COLUMNS if name != "path" and name in table.columns]
    if reserved:
        dataset = dataset.with_notes(f"These columns are no attributes, and are left out: {', '.join(reserved)}.")
    if len(samples) < len(rows):
        dataset = dataset.with_notes(f"{len(rows) - len(samples)} row(s) have no label, and are left out.")
    return _with_labeller(dataset, table)
