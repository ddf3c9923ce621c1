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
        help="an object detector on the Hugging Face hub, or its folder (default: facebook/detr-resnet-50)",
    )
    files: dict[str, Any] = {"type": options.user_path, "action": "append", "default": [], "metavar": "FILE"}
    either("--detections", help="boxes that you have, as MOTChallenge text; once for each video", **files)
    if takes_tracks:
        either("--tracks", help="tracks that you have, likewise; they are kept as they are", **files)
    add = group.add_argument
    add("--every", type=options.positive, default=1, metavar="N", help="look at every Nth frame only (default: 1)")
    add(
        "--min-score",
        type=float,
        metavar="S",
        help="leave out boxes under this score, and trust all others (default: judge them by the range of scores)",
    )
    add("--fps", type=float, metavar="RATE", help="frames a second (default: as the video or seqinfo.ini says, or 25)")
    add("--person-class", type=int, metavar="N", help="the class of people in a file of boxes (default: 0, or else 1)")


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
    )
