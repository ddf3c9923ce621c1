"""Index videos or crops, search them by images, tracks or attributes, export clips, and erase from the index."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from reid_sparse.cli import options, search_erase, search_export, search_index
from reid_sparse.cli.time_options import TIME_HELP, parse_time_bound
from reid_sparse.errors import InputError


def _parse_attribute(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as backpack=yes; got {text!r}")
    return name.strip().lower(), value.strip().lower()


def _parse_box(text: str) -> list[float]:
    with suppress(ValueError):
        left, top, right, bottom = map(float, text.split(","))
        return [left, top, right, bottom]
    raise argparse.ArgumentTypeError(f"expected four numbers, such as 40,20,104,148; got {text!r}")


def _add_query_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    repeatable: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--image", type=options.user_path, help="one or several crops of the person to find", **repeatable)
    sightings: dict[str, Any] = repeatable | {"metavar": "VIDEO:NUMBER", "default": []}
    add("--track", help="sightings, or crops of the index, that are the person to find", **sightings)
    add("--not", dest="rejected", help="those that are somebody else; items like them rank lower", **sightings)
    add("--box", type=_parse_box, metavar="X1,Y1,X2,Y2", help="where the person is, if the image is a whole frame")
    add(
        "--attributes",
        type=_parse_attribute,
        default=[],
        metavar="NAME=VALUE",
        help="attributes that the person has, such as backpack=yes",
        **repeatable,
    )
    add("--top", type=options.positive, default=10, metavar="N", help="results to show (default: 10)")
    add(
        "--false-accept-rate",
        type=float,
        default=0.01,
        metavar="R",
        help="the share of strangers' queries that may get a match (default: 0.01)",
    )
    add("--html", type=options.user_path, metavar="FILE", help="write a page of the results here")
    options.add_overwrite(parser)


def _add_filters(parser: argparse.ArgumentParser) -> None:
    repeatable: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add = parser.add_argument_group("filters", "An item that lacks a tag passes no filter on it.").add_argument
    add("--camera", type=search_index.parse_label, metavar="NAME", help="only items of these cameras", **repeatable)
    add("--in-track", type=search_index.parse_label, metavar="NAME", help="only items of these tracks", **repeatable)
    add("--after", type=parse_time_bound, metavar="T", help=f"only items from this time on, {TIME_HELP} or 09:30")
    add("--before", type=parse_time_bound, metavar="T", help="only items up to this time")
    add("--region", type=float, nargs=4, metavar=("X1", "Y1", "X2", "Y2"), help="only boxes whose middle is in here")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = options.add_steps(
        parser,
        {
            "index": search_index.run,
            "query": _query,
            "info": _info,
            "list": _list,
            "calibrate": _calibrate,
            "export": search_export.run,
            "erase": search_erase.run,
        },
    )
    for step in steps:
        step.add_argument("index", type=options.user_path, metavar="INDEX", help="the index's folder")
    index, query, info, listing, calibrate, export, erase = steps
    for step in (index, query, calibrate):
        options.add_device(step)
    search_index.add_arguments(index)
    _add_query_arguments(query)
    for step in (query, info, listing):
        step.add_argument("--json", action="store_true", help="print JSON instead of a table")
    for step in (query, listing):
        _add_filters(step)
    calibrate.add_argument(
        "strangers",
        type=options.user_path,
        metavar="STRANGERS",
        help="a folder of crops of people who are not in the index, and whom the model was not trained on",
    )
    calibrate.add_argument(
        "--overwrite",
        action="store_true",
        help="replace the index's calibration even if it supports lower false-accept rates",
    )
    search_export.add_arguments(export)
    search_erase.add_arguments(erase)


def _filters(args: argparse.Namespace) -> dict[str, Any]:
    return {"track": args.in_track} | {name: getattr(args, name) for name in ("camera", "after", "before", "region")}


def _query(args: argparse.Namespace) -> None:
    """Search by images or sightings of one person, by attributes, or by both: among the items that have them."""
    from reid_sparse.cli.search_output import print_answer
    from reid_sparse.files import check_output, write_atomically
    from reid_sparse.inference import Gallery
    from reid_sparse.report import render_search
    from reid_sparse.search import INDEX_FILES, query_crops

    attributes = dict(args.attributes)
    if len(attributes) < len(set(args.attributes)):
        raise InputError("an attribute is given twice, with two values")
    images: list[Path] = args.image or []
    if args.html:
        index_files = [args.index / name for name in INDEX_FILES]
        check_output(args.html, overwrite=args.overwrite, inputs=[*images, *index_files])
    gallery = Gallery(args.index, device=args.device)
    search_index.warn_of_model(gallery)
    answer = gallery.search(
        args.image,
        attributes,
        top=args.top,
        false_accept_rate=args.false_accept_rate,
        sighting=args.track,
        rejected=args.rejected,
        box=args.box,
        **_filters(args),
    )
    if args.html:
        confirmed = list({hit.key: hit for hit in map(gallery.sighting, args.track)}.values())
        crops = [(image.name, crop) for image in images for crop in query_crops(image, args.box)]
        page = render_search(answer, crops, attributes, confirmed, is_untrained=gallery.is_untrained)
        write_atomically(args.html, page, overwrite=args.overwrite, private=True)
    print_answer(answer, args.json)  # last, since a closed pipe ends the command


def _info(args: argparse.Namespace) -> None:
    """Show the index's cameras, the hours that it covers, the files that it does not, and the model's attributes."""
    from reid_sparse.cli.search_output import print_info
    from reid_sparse.inference import Gallery

    print_info(Gallery(args.index, device="cpu").info(), args.json)


def _list(args: argparse.Namespace) -> None:
    """List the items of some cameras or of a span of time, in the order of time."""
    from reid_sparse.cli.search_output import print_items
    from reid_sparse.inference import Gallery
    from reid_sparse.search import describe_gaps

    gallery = Gallery(args.index, device="cpu")
    print_items(gallery.items(**_filters(args)), describe_gaps(gallery.index), args.json)


def _calibrate(args: argparse.Namespace) -> None:
    """Set the threshold of a match from your own cameras. A false-accept rate of 0.01 takes 50 people or more."""
    from reid_sparse.inference import Gallery

    gallery = Gallery(args.index, device=args.device)
    calibration = gallery.calibrate(args.strangers, overwrite=args.overwrite)
    lowest_rate = calibration.lowest_rate(len(gallery))
    print(f"Calibrated on {calibration.trials} crops, for false-accept rates down to {lowest_rate:.2%}.")


def run(args: argparse.Namespace) -> None:
    args.step(args)
