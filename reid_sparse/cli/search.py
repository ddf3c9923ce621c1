"""Index folders of crops, and search them by image, by attributes, or by both."""

import argparse
import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from reid_sparse.cli import options
from reid_sparse.errors import InputError
from reid_sparse.tables import format_table

if TYPE_CHECKING:
    from reid_sparse.inference import Answer


def _attribute(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as backpack=yes; got {text!r}")
    return name.strip(), value.strip()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    index, query, calibrate = steps = options.add_steps(
        parser, {"index": _index, "query": _query, "calibrate": _calibrate}
    )
    for step in steps:
        step.add_argument("index", type=options.user_path, metavar="INDEX", help="the index's folder")
        options.add_device(step)
    index.add_argument(
        "crops", type=options.user_path, nargs="+", metavar="CROPS", help="folders of images, read at any depth"
    )
    index.add_argument("--model", type=options.user_path, help="a run's model.safetensors; a new index needs it")
    add = query.add_argument
    add("--image", type=options.user_path, help="a crop of the person to find")
    add(
        "--attributes",
        type=_attribute,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="such as backpack=yes upper=red",
    )
    add("--top", type=options.positive, default=10, metavar="N", help="results to show (default: 10)")
    add(
        "--false-accept-rate",
        type=float,
        default=0.01,
        metavar="R",
        help="the share of strangers' queries that may get a match (default: 0.01)",
    )
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--html", type=options.user_path, metavar="FILE", help="write a contact sheet here")
    options.add_overwrite(query)
    calibrate.add_argument(
        "strangers",
        type=options.user_path,
        metavar="STRANGERS",
        help="a folder of crops of people who are not in the index",
    )


def _index(args: argparse.Namespace) -> None:
    """Make an index, or add to it. Only new and changed images are embedded."""
    from reid_sparse.inference import Gallery

    gallery = Gallery(args.index, args.model, args.device)
    added, broken = gallery.add(*args.crops)
    print(f"Embedded {added} image(s); {args.index} holds {len(gallery.index)}.")
    if broken:
        print(*broken, sep="\n", file=sys.stderr)
        raise InputError(f"{len(broken)} image(s) could not be read; the others are indexed")


def _print_table(answer: "Answer") -> None:
    figures = [
        key for key in ("score", "identity", "attributes", "probability") if getattr(answer.hits[0], key) is not None
    ]
    rows = [["rank", "match", *figures, "path"]]
    for rank, (hit, match) in enumerate(zip(answer.hits, answer.matches, strict=True), 1):
        word = {True: "yes", False: "no", None: "?"}[match]
        rows.append([str(rank), word, *(f"{getattr(hit, key):.3f}" for key in figures), str(hit.path)])
    print(format_table(rows, left=(len(rows[0]) - 1,)))


def _query(args: argparse.Namespace) -> None:
    """Search by an image, by attributes, or by an image among the crops that have those attributes."""
    from reid_sparse.files import check_output, write_atomically
    from reid_sparse.inference import Gallery
    from reid_sparse.report import render

    if len(attributes := dict(args.attributes)) < len(set(args.attributes)):
        raise InputError("an attribute is given twice, with two values")
    if args.html:
        check_output(args.html, args.overwrite)
    answer = Gallery(args.index, device=args.device).search(args.image, attributes, args.top, args.false_accept_rate)
    if args.json:
        results = [asdict(hit) | {"match": match} for hit, match in zip(answer.hits, answer.matches, strict=True)]
        head = {key: getattr(answer, key) for key in ("verdict", "threshold", "false_accept_rate")}
        print(json.dumps(head | {"results": results}, indent=2, default=str))
    else:
        print(answer.verdict)
        if answer.hits:
            _print_table(answer)
    if args.html:
        asked = [*([args.image.name] if args.image else []), *map("=".join, attributes.items())]
        write_atomically(
            args.html, render("search.html", title=f"Search: {' '.join(asked)}", answer=answer, image=args.image)
        )


def _calibrate(args: argparse.Namespace) -> None:
    """Set the threshold of "no match" from your own cameras. A false-accept rate of 0.01 takes 99 crops or more."""
    from reid_sparse.inference import Gallery

    found = Gallery(args.index, device=args.device).calibrate(args.strangers)
    thresholds = {rate: found.threshold(found.sizes[-1], rate) for rate in (0.1, 0.01, 0.001)}
    rows = [[f"{rate:.1%}", "too few crops" if at is None else f"{at:.3f}"] for rate, at in thresholds.items()]
    print(f"Calibrated on {found.trials} crops.", format_table([["false-accept rate", "threshold"], *rows]), sep="\n")


def run(args: argparse.Namespace) -> None:
    args.step(args)
