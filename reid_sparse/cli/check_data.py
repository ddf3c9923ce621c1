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


def _count_table(dataset: "Dataset") -> Table:
    rows = [["", "images", "identities", "cameras"]]
    splits = dict(zip(("train", "query", "gallery"), dataset.splits, strict=True))
    if dataset.validation:
        splits["val"] = dataset.validation
    for name, split in splits.items():
        identities = {sample.identity for sample in split}
        cameras = {sample.camera for sample in split} - {None}
        rows.append([name, str(len(split)), str(len(identities)), str(len(cameras))])
    return rows


def _class_balance_table(dataset: "Dataset") -> Table:
    from reid_sparse.data.checks import label_matrix

    rows = [["attribute", "labelled", "values"]]
    labels = label_matrix(dataset.train or dataset.gallery)
    for attribute, column in zip(dataset.attributes, labels.T, strict=True):
        known_labels = column[column >= 0]
        shares = []
        for label, value in enumerate(attribute.values):
            share = (known_labels == label).sum() / max(len(known_labels), 1)
            shares.append(f"{value} {share:.1%}")
        rows.append([attribute.name, f"{len(known_labels) / len(column):.1%}", ", ".join(shares)])
    return rows


def _hash_images(paths: Sequence[Path]) -> dict[Path, int | InputError]:
    """Reads every image. Returns each one's picture key, or why it cannot be read."""
    from tqdm import tqdm

    from reid_sparse.data.copies import picture_key, sketch_of
    from reid_sparse.data.images import open_image, read_each

    results = read_each(paths, lambda path: picture_key(sketch_of(open_image(path))))
    progress = tqdm(results, desc="reading images", total=len(paths), leave=False, unit="image", disable=None)
    return dict(zip(paths, progress, strict=True))


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from reid_sparse.data import load_dataset
    from reid_sparse.data.checks import find_problems
    from reid_sparse.data.unseen import without_seen_people

    dataset = load_dataset(args.path, attributes=not args.no_attributes)
    print(printable(dataset.name), format_table(_count_table(dataset)), sep="\n")
    if dataset.attributes:
        print(f"\nAttributes of the {'training set' if dataset.train else 'gallery'}")
        print(format_table(_class_balance_table(dataset), left=(0, 2)))
    problems = find_problems(dataset, training=bool(dataset.train))
    validation_paths = [sample.path for sample in dataset.validation]
    paths = list(dict.fromkeys(dataset.paths + validation_paths))
    hashes = _hash_images(paths)
    problems.errors += [str(outcome) for outcome in hashes.values() if isinstance(outcome, InputError)]
    if not problems.errors:
        training_hashes = np.array([hashes[sample.path] for sample in dataset.train], np.int64)
        leaked_count = without_seen_people(dataset, training_hashes, redraw=False).left_out
        if leaked_count:
            problems.warnings.append(f"{leaked_count} test people have a copy of a training picture, and are left out.")
    lines = [f"note: {text}" for text in problems.warnings]
    lines += [f"problem: {text}" for text in problems.errors]
    print("", *map(printable, lines), sep="\n")
    if problems.errors:
        raise InputError(f"{len(problems.errors)} problem(s) in {args.path}")
    print(f"No problems: all {len(paths)} images can be read.")
