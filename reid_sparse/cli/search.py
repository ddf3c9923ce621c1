"""Index videos or crops, search them by images, tracks or attributes, and erase from the index."""

import argparse
import logging
import sys
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.cli import options, video_options
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.inference import Gallery

log = logging.getLogger(__name__)

_TIME_HELP = "in seconds, or such as 2026-05-01T09:30"


def _attribute(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as backpack=yes; got {text!r}")
    return name.strip().lower(), value.strip().lower()


def _time(text: str) -> float | datetime:
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    raise argparse.ArgumentTypeError(f"expected a time {_TIME_HELP}; got {text!r}")


def _box(text: str) -> list[float]:
    with suppress(ValueError):
        left, top, right, bottom = map(float, text.split(","))
        return [left, top, right, bottom]
    raise argparse.ArgumentTypeError(f"expected four numbers, such as 40,20,104,148; got {text!r}")


def _label(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _add_index_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        type=options.user_path,
        nargs="+",
        metavar="SOURCE",
        help="videos; folders of frames; folders of crops, read at any depth; or an index whose items to embed again",
    )
    add(
        "--model",
        type=options.user_path,
        help="a run's model.safetensors (default: the index's, or ImageNet's)",
    )
    add("--camera", type=_label, metavar="NAME", help="the camera of all these sources (default: as their names say)")
    add("--time", type=_time, metavar="T", help=f"the time of all crops, and of a video's start, {_TIME_HELP}")
    add("--track", type=_label, metavar="NAME", help="the track of all these crops")
    add("--restore", action="store_true", help="also add pictures and sightings that were erased")
    add(
        "--overwrite", action="store_true", help="replace the sightings of a video that has changed, or has other boxes"
    )
    video_options.add_tracking(parser, takes_tracks=True)


def _add_query_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    either = parser.add_mutually_exclusive_group().add_argument
    either("--image", type=options.user_path, help="one or several crops of the person to find", **many)
    either("--track", metavar="VIDEO:NUMBER", help="a sighting in the index, whose person to find elsewhere")
    add("--box", type=_box, metavar="X1,Y1,X2,Y2", help="where the person is, if the image is a whole frame")
    add(
        "--attributes",
        type=_attribute,
        default=[],
        metavar="NAME=VALUE",
        help="attributes that the person has, such as backpack=yes",
        **many,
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
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add = parser.add_argument_group("filters", "An item that lacks a tag passes no filter on it.").add_argument
    add("--camera", type=_label, metavar="NAME", help="only items of these cameras", **many)
    add("--in-track", type=_label, metavar="NAME", help="only items of these tracks", **many)
    add("--after", type=_time, metavar="T", help=f"only items from this time on, {_TIME_HELP}")
    add("--before", type=_time, metavar="T", help="only items up to this time")
    add("--region", type=float, nargs=4, metavar=("X1", "Y1", "X2", "Y2"), help="only boxes whose middle is in here")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = options.add_steps(
        parser,
        {"index": _index, "query": _query, "info": _info, "list": _list, "calibrate": _calibrate, "erase": _erase},
    )
    for step in steps:
        step.add_argument("index", type=options.user_path, metavar="INDEX", help="the index's folder")
    index, query, info, listing, calibrate, erase = steps
    for step in (index, query, calibrate):
        options.add_device(step)
    _add_index_arguments(index)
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
    calibrate.add_argument("--overwrite", action="store_true", help="replace a calibration that shows lower rates")
    erase.add_argument(
        "paths", nargs="*", metavar="PATH", help="files, videos or folders to erase, whether or not they still exist"
    )
    erase.add_argument(
        "--track", nargs="+", action="extend", default=[], metavar="VIDEO:NUMBER", help="sightings to erase"
    )
    erase.add_argument(
        "--missing", action="store_true", help="erase every item whose file is gone or holds another picture"
    )
    erase.add_argument("--yes", action="store_true", help="with --missing: also where all files of a folder are gone")


def _filters(args: argparse.Namespace) -> dict[str, Any]:
    return {"track": args.in_track} | {name: getattr(args, name) for name in ("camera", "after", "before", "region")}


def _open_or_make(args: argparse.Namespace) -> "Gallery":
    """Opens the index. A new one that is given no model starts from ImageNet's weights."""
    from reid_sparse.embedding import imagenet_model
    from reid_sparse.inference import Gallery
    from reid_sparse.model import save_model
    from reid_sparse.search import is_index

    if args.model or is_index(args.index):
        return Gallery(args.index, model=args.model, device=args.device)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "imagenet.safetensors")
        save_model(imagenet_model(), model)
        return Gallery(args.index, model=model, device=args.device)


def _warn_if_untrained(gallery: "Gallery") -> None:
    from reid_sparse.embedding import ROUGHNESS

    if gallery.is_untrained:
        log.warning(ROUGHNESS)


def _index(args: argparse.Namespace) -> None:
    """Make an index, or add to it. Only what is new or has changed is read. After a kill, the same command goes on."""
    from reid_sparse.devices import pick_device
    from reid_sparse.search import is_index
    from reid_sparse.video import TrackingSettings, add_videos, expect_footage, sort_sources

    settings = video_options.tracking_settings(args)
    sources = sort_sources(args.sources, all_are_footage=settings != TrackingSettings())
    settings.check_count(len(sources.footage))
    if args.track is not None and not sources.crops:
        raise InputError("--track names the track of crops; for a video's tracks, give their file as --tracks")
    if not is_index(args.index):  # a mistake must not leave an empty index, which would refuse another model
        settings.check(sources.footage, pick_device(args.device))
    gallery = _open_or_make(args)
    _warn_if_untrained(gallery)
    gallery.check_writable()
    expect_footage(gallery.index, sources.footage)
    counts = []
    broken = []
    for other in sources.indexes:
        added, faults = gallery.add_index(other)
        counts.append(f"{added} item(s) of {other}")
        broken += faults
    shared = {"camera": args.camera, "time": args.time, "restore": args.restore}
    if sources.crops:
        added, faults = gallery.add(sources.crops, track=args.track, **shared)
        counts.append(f"{added} image(s)")
        broken += faults
    for fault in broken:
        print(printable(fault), file=sys.stderr)
    if sources.footage:
        added = add_videos(gallery, sources.footage, settings, overwrite=args.overwrite, **shared)
        counts.append(f"{added} sighting(s)")
    print(printable(f"Added {' and '.join(counts)}; {args.index} holds {len(gallery)}."))
    if broken:
        raise InputError(f"{len(broken)} image(s) could not be read; the others are indexed")


def _query(args: argparse.Namespace) -> None:
    """Search by images or a track of one person, by attributes, or by both: among the items that have them."""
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
    _warn_if_untrained(gallery)
    answer = gallery.search(
        args.image,
        attributes,
        top=args.top,
        false_accept_rate=args.false_accept_rate,
        sighting=args.track,
        box=args.box,
        **_filters(args),
    )
    print_answer(answer, args.json)
    if args.html:
        asked = gallery.sighting(args.track) if args.track else None
        crops = [(image.name, query_crops(image, args.box)[0]) for image in images]
        page = render_search(answer, crops, attributes, asked, is_untrained=gallery.is_untrained)
        write_atomically(args.html, page, overwrite=args.overwrite, private=True)


def _info(args: argparse.Namespace) -> None:
    """Show the index's cameras, the hours that it covers, and the files that were skipped or are unfinished."""
    from reid_sparse.cli.search_output import print_info
    from reid_sparse.inference import Gallery

    print_info(Gallery(args.index, device="cpu").info(), args.json)


def _list(args: argparse.Namespace) -> None:
    """List the items of some cameras or of a span of time, in the order of time."""
    from reid_sparse.cli.search_output import print_items
    from reid_sparse.inference import Gallery
    from reid_sparse.search import gaps_in_words

    gallery = Gallery(args.index, device="cpu")
    print_items(gallery.items(**_filters(args)), gaps_in_words(gallery.index), args.json)


def _calibrate(args: argparse.Namespace) -> None:
    """Set the threshold of a match from your own cameras. A false-accept rate of 0.01 takes 50 people or more."""
    from reid_sparse.inference import Gallery

    gallery = Gallery(args.index, device=args.device)
    found = gallery.calibrate(args.strangers, overwrite=args.overwrite)
    print(f"Calibrated on {found.trials} crops, for false-accept rates down to {found.lowest_rate(len(gallery)):.2%}.")


def _erase(args: argparse.Namespace) -> None:
    """Erase items from the index for good. The images and videos themselves are not touched."""
    from reid_sparse.inference import Gallery

    if not (args.paths or args.track or args.missing):
        raise InputError("name the files or folders to erase, or give --track or --missing")
    gallery = Gallery(args.index, device="cpu")
    count = gallery.erase_sightings(*args.track) if args.track else 0
    count += gallery.erase(*args.paths) if args.paths else 0
    count += gallery.erase_missing(confirmed=args.yes) if args.missing else 0
    print(printable(f"Erased {count} item(s); {args.index} holds {len(gallery)}."))


def run(args: argparse.Namespace) -> None:
    args.step(args)
