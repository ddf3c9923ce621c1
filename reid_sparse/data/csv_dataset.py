"""Own data as a table: path,identity[,camera][,split][,one column an attribute]."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from reid_sparse.data.dataset import JUNK, Dataset, Sample, camera_from_text
from reid_sparse.data.splits import assemble
from reid_sparse.data.table import AttributeColumns, NoHeaderError, Table
from reid_sparse.errors import InputError

LAYOUT = "a CSV with the columns path and identity"
SUFFIXES = (".csv", ".tsv", ".txt")
DEMO_TABLE = "generated-pedestrians.csv"
RESERVED = ("path", "identity", "camera", "split")

_SPLITS = {name: name for name in ("train", "query", "gallery", "test")} | {"training": "train", "probe": "query"}


def tables_in(root: Path) -> tuple[list[Path], list[str]]:
    """The CSV files in `root` that describe a dataset, and why each other one does not."""
    found, reasons = [], []
    for path in sorted(root.iterdir()):
        if path.suffix.lower() in SUFFIXES[:2] and not path.name.startswith("."):
            try:
                Table(path, RESERVED[:2])
                found.append(path)
            except NoHeaderError as error:
                reasons.append(f"{error}, so it is not used.")
    return found, reasons


def load_table(path: Path, attributes: bool) -> Dataset:
    table = Table(path, RESERVED[:2])
    columns = AttributeColumns(table, [name for name in table.columns if attributes and name not in RESERVED])
    rows: dict[str, dict[Path, tuple]] = defaultdict(dict)
    people: dict[Path, str] = {}
    junk, first_without_split = 0, None
    for where, row in table:
        image, identity, split = table.image(where, row), row["identity"], row.get("split", "").lower()
        if not identity:
            raise InputError(f"{where} has no identity")
        if identity == JUNK:
            junk += 1
            continue
        if split and split not in _SPLITS:
            raise InputError(f"{where}: split must be train, query, gallery or test; got {row['split']!r}")
        first_without_split = first_without_split or (None if split else where)
        entry = identity, camera_from_text(row.get("camera", "")), columns.add(row)
        earlier = rows[_SPLITS.get(split, "")].setdefault(image, entry)
        if people.setdefault(image, identity) != identity or earlier != entry:
            raise InputError(f"{where}: {image.name} is listed before, with another identity, camera or attribute")
    if not rows:
        raise InputError(f"{path} lists no images")
    if first_without_split and len(rows) > 1:
        raise InputError(f"{first_without_split} has no split, but other rows have one")

    found, labels = columns.finish()
    parts = {
        split or "train": [Sample(image, who, camera, labels[key]) for image, (who, camera, key) in entries.items()]
        for split, entries in rows.items()
    }
    dataset = assemble(path.stem, parts)
    notes = dataset.notes + (
        (f"{junk} row(s) have the identity -1, which means junk, and are left out.",) if junk else ()
    )
    return replace(dataset, attributes=found, synthetic=path.name == DEMO_TABLE, notes=notes)


def load_labels(path: Path) -> Dataset:
    """A table of path and attributes, as a training set whose identities mean nothing. Blank rows are left out."""
    table = Table(path, RESERVED[:1])
    columns = AttributeColumns(table, [name for name in table.columns if name not in RESERVED])
    keys = [(table.image(where, row), columns.add(row)) for where, row in table]
    attributes, labels = columns.finish()
    if not attributes:
        raise InputError(f"{path} has no attribute labels; fill in yes, no or a value such as red")
    samples = tuple(Sample(image, str(image), None, labels[key]) for image, key in keys if max(labels[key]) >= 0)
    return Dataset(path.stem, samples, (), (), attributes)
