"""The options that say how people are found in footage."""

import argparse
from typing import TYPE_CHECKING, Any

from reid_sparse.cli import options

if TYPE_CHECKING:
    from reid_sparse.video import TrackingSettings


def add_tracking(parser: argparse.ArgumentParser, takes_tracks: bool) -> None:
    group = parser.add_argument_group("video")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--detector",
        metavar="NAME",
        help="a detector on the Hugging Face hub, its folder, or an ONNX file (default: facebook/detr-resnet-50)",
    )
    files: dict[str, Any] = {"type": options.user_path, "action": "append", "default": [], "metavar": "FILE"}
    either("--detections", help="boxes that you have, as MOTChallenge text; once for each video", **files)
    if takes_tracks:
        either("--tracks", help="tracks that you have, likewise; they are kept as they are", **files)
    add = group.add_argument
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--looks",
        type=float,
        metavar="RATE",
        help="look at so many frames a second (default: 2 with a detector, and every frame with a file of boxes)",
    )
    either("--every", type=options.positive, metavar="N", help="look at every Nth frame instead")
    add(
        "--whole-frames",
        action="store_true",
        help="have the detector search all of each look, at its own size (default: only what has changed)",
    )
    add(
        "--min-score",
        type=float,
        metavar="S",
        help="leave out boxes under this score, and trust all others (default: judge them by the range of scores)",
    )
    add("--fps", type=float, metavar="RATE", help="frames a second (default: as the video or seqinfo.ini says, or 25)")
    add("--person-class", type=int, metavar="N", help="the class of people in a file of boxes (default: 0, or else 1)")
    either = group.add_mutually_exclusive_group().add_argument
    either("--workers", type=options.positive, metavar="N", help="processes that do the work (default: one a core)")
    either("--cluster", metavar="ADDRESS", help="a Dask scheduler whose workers do it instead, as tcp://host:8786")


def tracking_settings(args: argparse.Namespace) -> "TrackingSettings":
    from reid_sparse.video import TrackingSettings

    return TrackingSettings(
        detections=args.detections,
        tracks=getattr(args, "tracks", ()),
        detector=args.detector,
        every=args.every,
        min_score=args.min_score,
        frame_rate=args.fps,
        person_class=args.person_class,
        looks_per_second=args.looks,
        whole_frames=args.whole_frames,
    )
