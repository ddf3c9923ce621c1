"""Index folders of crops, search them by images or attributes, and erase from the index."""

import argparse
import json
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.cli import options
from reid_sparse.errors import InputError
from reid_sparse.tables import format_table, printable

if TYPE_CHECKING:
    from reid_sparse.inference import Answer

_FIGURES = ("score", "identity", "attributes", "probability")
_TIME_HELP = "in seconds, or such as 2026-05-01T09:30"


def _attribute(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as backpack=yes; got {text!r}")
    return name.strip().lower(), value.strip().lower()


def _time(text: str) -> float:
    for read in (float, lambda text: datetime.fromisoformat(text).timestamp()):
        try:
            return read(text)
        except ValueError:
            continue
    raise argparse.ArgumentTypeError(f"expected a time {_TIME_HELP}; got {text!r}")


def _label(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _add_index_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("crops", type=options.user_path, nargs="+", metavar="CROPS", help="folders of images, read at any depth")
    add("--model", type=options.user_path, help="a run's model.safetensors; a new index needs it")
    add("--camera", type=_label, metavar="NAME", help="of all these crops (default: as their names say, if they do)")
    add("--time", type=_time, metavar="T", help=f"of all these crops, {_TIME_HELP}")
    add("--track", type=_label, metavar="NAME", help="of all these crops")
    add("--restore", action="store_true", help="also add pictures that were erased")


def _add_query_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--image", type=options.user_path, help="one or several crops of the person to find", **many)
    add("--attributes", type=_attribute, default=[], metavar="NAME=VALUE", help="such as backpack=yes", **many)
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
    options.add_overwrite(parser)
    add = parser.add_argument_group("filters", "An item that lacks a tag passes no filter on it.").add_argument
    add("--camera", type=_label, metavar="NAME", help="only items of these cameras", **many)
    add("--in-track", type=_label, metavar="NAME", help="only items of these tracks", **many)
    add("--after", type=_time, metavar="T", help=f"only items from this time on, {_TIME_HELP}")
    add("--before", type=_time, metavar="T", help="only items up to this time")
    add("--region", type=float, nargs=4, metavar=("X1", "Y1", "X2", "Y2"), help="only boxes whose middle is in here")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = options.add_steps(parser, {"index": _index, "query": _query, "calibrate": _calibrate, "erase": _erase})
    for step in steps:
        step.add_argument("index", type=options.user_path, metavar="INDEX", help="the index's folder")
    index, query, calibrate, erase = steps
    for step in (index, query, calibrate):
        options.add_device(step)
    _add_index_arguments(index)
    _add_query_arguments(query)
    calibrate.add_argument(
        "strangers",
        type=options.user_path,
        metavar="STRANGERS",
        help="a folder of crops of people who are not in the index, and whom the model was not trained on",
    )
    calibrate.add_argument("--overwrite", action="store_true", help="replace a calibration that shows lower rates")
    erase.add_argument("paths", nargs="*", metavar="PATH", help="files or folders, whether or not they still exist")
    erase.add_argument("--missing", action="store_true", help="every item whose file is gone or holds another picture")


def _index(args: argparse.Namespace) -> None:
    """Make an index, or add to it. Only new and changed images are embedded, and moved ones keep their items."""
    from reid_sparse.inference import Gallery

    if lacking := [path for path in args.crops if not path.exists()]:
        raise InputError(f"there are no images in {lacking[0]}: it does not exist")
    gallery = Gallery(args.index, args.model, args.device)
    added, broken = gallery.add(args.crops, camera=args.camera, time=args.time, track=args.track, restore=args.restore)
    print(printable(f"Added {added} image(s); {args.index} holds {len(gallery)}."))
    if broken:
        print(*map(printable, broken), sep="\n", file=sys.stderr)
        raise InputError(f"{len(broken)} image(s) could not be read; the others are indexed")


def _print_table(answer: "Answer") -> None:
    from reid_sparse.report.hits import file_note, tags_in_words

    figures = [key for key in _FIGURES if getattr(answer.hits[0], key) is not None]
    tags = [tags_in_words(hit) for hit in answer.hits]
    tag_names = list(dict.fromkeys(name for known in tags for name in known))
    rows = [["rank", "status", *figures, *tag_names, "path"]]
    for rank, (hit, label, known) in enumerate(zip(answer.hits, answer.labels, tags, strict=True), 1):
        cells = [*(f"{getattr(hit, key):.3f}" for key in figures), *(known.get(name, "") for name in tag_names)]
        note = file_note(hit)
        rows.append([str(rank), label, *cells, f"{hit.path} ({note})" if note else str(hit.path)])
    print(format_table(rows, left=(1, len(rows[0]) - 1)))


def _print_json(answer: "Answer") -> None:
    results = []
    for hit, match, label in zip(answer.hits, answer.matches, answer.labels, strict=True):
        fields = {name: value for name, value in vars(hit).items() if name != "picture"}
        results.append(fields | {"match": match, "status": label})
    head = {key: getattr(answer, key) for key in ("status", "verdict", "threshold", "false_accept_rate")}
    print(json.dumps(head | {"results": results}, indent=2, default=str))


def _query(args: argparse.Namespace) -> None:
    """Search by images of one person, by attributes, or by images among the crops that have those attributes."""
    from reid_sparse.files import check_output, write_atomically
    from reid_sparse.inference import Gallery
    from reid_sparse.inference.index_folder import INDEX_FILES
    from reid_sparse.report.hits import render_search

    if len(attributes := dict(args.attributes)) < len(set(args.attributes)):
        raise InputError("an attribute is given twice, with two values")
    images: list[Path] = args.image or []
    if args.html:
        check_output(args.html, args.overwrite, inputs=[*images, *(args.index / name for name in INDEX_FILES)])
    answer = Gallery(args.index, device=args.device).search(
        args.image,
        attributes,
        args.top,
        args.false_accept_rate,
        camera=args.camera,
        track=args.in_track,
        after=args.after,
        before=args.before,
        region=args.region,
    )
    if args.json:
        _print_json(answer)
    else:
        print(printable(answer.verdict))
        if answer.hits:
            _print_table(answer)
    if args.html:
        write_atomically(args.html, render_search(answer, images, attributes), overwrite=args.overwrite)


def _calibrate(args: argparse.Namespace) -> None:
    """Set the threshold of a match from your own cameras. A false-accept rate of 0.01 takes 50 people or more."""
    from reid_sparse.inference import Gallery

    gallery = Gallery(args.index, device=args.device)
    found = gallery.calibrate(args.strangers, args.overwrite)
    print(f"Calibrated on {found.trials} crops, for false-accept rates down to {found.lowest_rate(len(gallery)):.2%}.")


def _erase(args: argparse.Namespace) -> None:
    """Erase items from the index for good. The image files themselves are not touched."""
    from reid_sparse.inference import Gallery

    if not (args.paths or args.missing):
        raise InputError("name the files or folders to erase, or give --missing")
    gallery = Gallery(args.index, device="cpu")
    count = gallery.erase(*args.paths)
    count += gallery.erase_missing() if args.missing else 0
    print(printable(f"Erased {count} item(s); {args.index} holds {len(gallery)}."))


def run(args: argparse.Namespace) -> None:
    args.step(args)
