"""Writes the split that a run of release 0.2.0 or older made of its data, as a CSV that `--data` takes."""

import argparse
import csv
import io
import json
from pathlib import Path
from typing import Any

from reid_sparse.data import UNKNOWN, Dataset
from reid_sparse.data.csv_dataset import RESERVED_COLUMNS
from reid_sparse.data.csv_table import path_cell
from reid_sparse.data.splits import VALIDATION_SUFFIX
from reid_sparse.errors import InputError
from reid_sparse.files import read_tensors, write_atomically
from reid_sparse.migrations.run_data import dataset_of_run, read_data_of_run


def _data_record(file: Path) -> dict[str, Any]:
    """Returns what a model or a checkpoint says of its data."""
    _, metadata = read_tensors(file)
    header = json.loads(metadata.get("header", "{}"))
    data = header.get("config", header).get("data", {})
    if "name" not in data:
        raise InputError(f"{file} is not a model or a checkpoint of `reid-sparse train`")
    return data


def _as_csv(dataset: Dataset, folder: Path) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow([*RESERVED_COLUMNS, *dataset.attribute_values])
    for split, samples in zip(("train", "query", "gallery"), dataset.splits, strict=True):
        for sample in samples:
            labels = zip(dataset.attributes, sample.labels, strict=True)
            values = ["?" if label == UNKNOWN else attribute.values[label] for attribute, label in labels]
            table.writerow([path_cell(sample.path, folder), sample.identity, sample.camera, split, *values])
    return text.getvalue()


def write_split(file: Path, data_path: Path, out: Path) -> None:
    """Writes to `out` how the run that stored `file` split the data at `data_path`."""
    if out.exists():
        raise InputError(f"{out} exists; give another name")
    data = _data_record(file)
    validate = VALIDATION_SUFFIX in data["name"]
    listed = read_data_of_run(data, data_path, attributes=bool(data["attributes"]), validate=validate)
    if listed is None:
        raise InputError(f"{file} is from a later release than 0.2.0, and needs no conversion")
    dataset, is_same_data = dataset_of_run(data, listed)
    if not is_same_data:
        raise InputError(f"{data_path} is not what {file} was trained on, or has changed since")
    write_atomically(out, _as_csv(dataset, out.parent))


def main() -> None:
    parser = argparse.ArgumentParser("python -m reid_sparse.migrations", description=__doc__)
    parser.add_argument("file", type=Path, metavar="MODEL", help="the run's model, or its checkpoint")
    parser.add_argument("data", type=Path, metavar="DATA", help="the data that it was trained on, unchanged")
    parser.add_argument("out", type=Path, metavar="CSV", help="the file to write")
    args = parser.parse_args()
    try:
        write_split(args.file, args.data, args.out)
    except (InputError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
