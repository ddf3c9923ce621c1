"""Count a dataset, and find broken images, leaked identities and queries with no possible match."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.cli import options
from reid_sparse.errors import InputError
from reid_sparse.tables import Table, format_table, printable

if TYPE_CHECKING:
    from reid_sparse.data import Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=options.user_path, metavar="PATH", help=options.DATA_HELP)
    parser.add_argument("--no-attributes", action="store_true", help="use no attribute labels")


def _counts(dataset: "Dataset") -> Table:
    rows = [["", "images", "identities", "cameras"]]
    splits = dict(zip(("train", "query", "gallery"), dataset.splits, strict=True))
    if dataset.validation:
        splits["val"] = dataset.validation
    for name, split in splits.items():
        identities = {sample.identity for sample in split}
        cameras = {sample.camera for sample in split} - {None}
        rows.append([name, str(len(split)), str(len(identities)), str(len(cameras))])
    return rows


def _balance(dataset: "Dataset") -> Table:
    from reid_sparse.data.checks import label_matrix

    rows = [["attribute", "labelled", "values"]]
    labels = label_matrix(dataset.train or dataset.gallery)
    for attribute, column in zip(dataset.attributes, labels.T, strict=True):
        known = column[column >= 0]
        shares = []
        for label, value in enumerate(attribute.values):
            share = (known == label).sum() / max(len(known), 1)
            shares.append(f"{value} {share:.1%}")
        rows.append([attribute.name, f"{len(known) / len(column):.1%}", ", ".join(shares)])
    return rows


def _picture_keys(paths: Sequence[Path]) -> dict[Path, int | InputError]:
    """Reads every image. Returns each one's picture key, or why it cannot be read."""
    from tqdm import tqdm

    from reid_sparse.data.copies import picture_key, sketch_of
    from reid_sparse.data.images import open_image, read_each

    results = read_each(paths, lambda path: picture_key(sketch_of(open_image(path))))
    shown = tqdm(results, desc="reading images", total=len(paths), leave=False, unit="image", disable=None)
    return dict(zip(paths, shown, strict=True))


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from reid_sparse.data import load_dataset
    from reid_sparse.data.checks import inspect
    from reid_sparse.data.unseen import without_seen_people

    dataset = load_dataset(args.path, attributes=not args.no_attributes)
    print(printable(dataset.name), format_table(_counts(dataset)), sep="\n")
    if dataset.attributes:
        print(f"\nAttributes of the {'training set' if dataset.train else 'gallery'}")
        print(format_table(_balance(dataset), left=(0, 2)))
    findings = inspect(dataset, training=bool(dataset.train))
    validation_paths = [sample.path for sample in dataset.validation]
    paths = list(dict.fromkeys(dataset.paths + validation_paths))
    keys = _picture_keys(paths)
    findings.errors += [str(key) for key in keys.values() if isinstance(key, InputError)]
    if not findings.errors:
        trained = np.array([keys[sample.path] for sample in dataset.train], np.int64)
        copied = without_seen_people(dataset, trained, redraw=False).left_out
        if copied:
            findings.warnings.append(f"{copied} test people have a copy of a training picture, and are left out.")
    lines = [f"note: {text}" for text in findings.warnings]
    lines += [f"problem: {text}" for text in findings.errors]
    print("", *map(printable, lines), sep="\n")
    if findings.errors:
        raise InputError(f"{len(findings.errors)} problem(s) in {args.path}")
    print(f"No problems: all {len(paths)} images can be read.")
