"""The step `search index`: it sorts what it is given, and adds each kind."""

import argparse
import logging
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.cli import options, video_options
from reid_sparse.cli.time_options import TIME_HELP, parse_time
from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.inference import Gallery
    from reid_sparse.video import LabelOptions, Sources, VideoOpener
    from reid_sparse.workers import Workers

log = logging.getLogger(__name__)


def parse_label(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        type=options.user_path,
        nargs="+",
        metavar="SOURCE",
        help="videos; folders of videos, of frames or of crops, read at any depth; or an index, to embed it again",
    )
    add(
        "--model",
        type=options.user_path,
        help="a run's model.safetensors, or an .onnx file (default: the index's, or ImageNet's)",
    )
    add(
        "--camera",
        type=parse_label,
        metavar="NAME",
        help="the camera of all these sources (default: as their paths say)",
    )
    add(
        "--time",
        type=parse_time,
        metavar="T",
        help=f"the time of the crops, and the start of each camera's first video, {TIME_HELP}",
    )
    add(
        "--zone",
        help="the time zone of the cameras, such as Europe/Berlin (default: as in the index, or this machine's)",
    )
    add("--layout", metavar="PATTERN", help="how paths give camera and start, such as {camera}/%%Y%%m%%d/%%H%%M%%S.mp4")
    add(
        "--frames",
        action="store_true",
        help="treat the images of each folder as a video's frames, whatever their shape",
    )
    add("--track", type=parse_label, metavar="NAME", help="the track of all these crops")
    add("--restore", action="store_true", help="also add pictures and sightings that were erased")
    add(
        "--overwrite", action="store_true", help="replace the sightings of a video that has changed, or has other boxes"
    )
    add(
        "--dry-run", action="store_true", help="print what is found, with each video's camera and start; change nothing"
    )
    video_options.add_tracking(parser, takes_tracks=True)


def warn_of_model(gallery: "Gallery") -> None:
    if warning := gallery.model_warning():
        log.warning("%s", warning)


def _create_gallery(args: argparse.Namespace) -> "Gallery":
    """Makes the index. If it is given no model, it starts from ImageNet's weights."""
    from reid_sparse.embedding import imagenet_model
    from reid_sparse.inference import Gallery
    from reid_sparse.model import save_model

    if args.model:
        return Gallery(args.index, model=args.model, device=args.device)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "imagenet.safetensors")
        save_model(imagenet_model(), model)
        return Gallery(args.index, model=model, device=args.device)


def _check_options(args: argparse.Namespace, sources: "Sources", has_video_options: bool) -> None:
    """Refuses an option that would have nothing to act on."""
    if args.track is not None and not sources.crops:
        raise InputError("--track names the track of crops; for a video's tracks, give their file as --tracks")
    if sources.indexes and any(value is not None for value in (args.camera, args.time, args.zone)):
        raise InputError(
            "an index's items keep their cameras and times, so --camera, --time and --zone cannot go with it; "
            "give them afterwards, with the videos or crops"
        )
    has_zone_without_time = args.zone and args.time is None
    needs_footage = has_video_options or args.layout or args.frames or has_zone_without_time
    if needs_footage and not (sources.footage or sources.unreadable):
        raise InputError(
            "an option for video is given, but there is no video and no folder of frames among the sources; "
            "if their images are frames, add --frames"
        )


def _add_sources(
    args: argparse.Namespace,
    gallery: "Gallery",
    sources: "Sources",
    opener: "VideoOpener",
    workers: "Workers",
    label_options: "LabelOptions",
) -> None:
    from reid_sparse.video import VideoIndexer

    indexer = None
    if sources.footage or sources.unreadable:
        indexer = VideoIndexer(gallery, sources, opener, workers, label_options, args.overwrite, args.restore)
    counts = []
    broken = []
    for other_index in sources.indexes:
        added, faults = gallery.add_index(other_index)
        counts.append(f"{added} item(s) of {other_index}")
        broken += faults
    if sources.crops:
        tags = {"camera": label_options.camera, "time": label_options.time, "track": args.track}
        added, faults = gallery.add(sources.crops, restore=args.restore, **tags)
        counts.append(f"{added} image(s)")
        broken += faults
    for fault in broken:
        print(printable(fault), file=sys.stderr)
    if indexer:
        counts.append(f"{indexer.run()} sighting(s)")
    print(printable(f"Added {' and '.join(counts)}; {args.index} holds {len(gallery)}."))
    if broken:
        raise InputError(f"{len(broken)} image(s) could not be read; the others are indexed")


def run(args: argparse.Namespace) -> None:
    """Make an index, or add to it. Only what is new or has changed is read. After a kill, the same command goes on."""
    from reid_sparse.cli.search_output import print_plan
    from reid_sparse.devices import pick_device
    from reid_sparse.inference import Gallery
    from reid_sparse.search import is_index
    from reid_sparse.video import LabelOptions, TrackingSettings, VideoOpener, expired_videos, plan_videos, sort_sources
    from reid_sparse.workers import Workers

    settings = video_options.tracking_settings(args)
    label_options = LabelOptions(args.camera, args.time, args.zone, args.layout)
    model = None if args.dry_run else args.model
    gallery = Gallery(args.index, model=model, device=args.device) if is_index(args.index) else None

    def is_footage(folder: Path) -> bool:
        return args.frames or (gallery is not None and bool(gallery.index.videos.at([folder])[folder]))

    sources = sort_sources(args.sources, is_footage)
    has_workers = args.workers is not None or args.cluster is not None
    _check_options(args, sources, has_video_options=has_workers or settings != TrackingSettings())
    if args.dry_run:
        recordings = [] if gallery is None else gallery.index.videos.all()
        cameras = plan_videos(sources, label_options, recordings)
        expired = set() if gallery is None or args.restore else expired_videos(gallery.index, cameras, recordings)
        print_plan(cameras, sources, recordings, settings.box_files(sources.footage), expired)
        return
    for sentence in sources.left_out():
        log.warning("%s", sentence)
    opener = VideoOpener(settings, sources.footage, pick_device(args.device))
    with closing(Workers(args.workers, args.cluster)) as workers:
        if gallery is None:  # a mistake must not leave an empty index, which would refuse another model
            label_options.check(sources.footage)
            errors = opener.check(sources.footage)
            if errors and len(errors) == len(sources.footage):
                raise errors[0]
            gallery = _create_gallery(args)
        warn_of_model(gallery)
        gallery.check_writable()
        _add_sources(args, gallery, sources, opener, workers, label_options)
