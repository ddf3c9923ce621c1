"""How people are found in footage."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch

from reid_sparse.embedding import Extractor
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.extras import require_trackers
from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.boxes.detector import DEFAULT_DETECTOR, Detector
from reid_sparse.tracking.footage.frames import Footage, first_image
from reid_sparse.tracking.stretches import BoxSource, Tracking
from reid_sparse.video.sources import open_footage

log = logging.getLogger(__name__)

_shared_detector = lru_cache(maxsize=1)(Detector)  # all videos of a call use one


@dataclass(frozen=True)
class TrackingSettings:
    """Where the boxes come from: one of `detections`, `tracks` and `detector`, or else the default detector.

    `detections` and `tracks` are MOTChallenge text files, one for each video. One frame in `every` is looked at. Boxes
    under `min_score` are left out, and all others then count as sure. `frame_rate` is for folders of frames.
    """

    detections: Sequence[str | Path] = ()
    tracks: Sequence[str | Path] = ()
    detector: str | None = None
    every: int = 1
    min_score: float | None = None
    frame_rate: float | None = None

    def __post_init__(self) -> None:
        for name in ("detections", "tracks"):
            files = getattr(self, name)
            object.__setattr__(self, name, (files,) if isinstance(files, str | Path) else tuple(files))
        if sum(map(bool, (self.detections, self.tracks, self.detector))) > 1:
            raise InputError("give only one of detections, tracks and a detector")
        if self.every < 1:
            raise InputError(f"every must be at least 1; got {self.every}")
        if self.min_score is not None and not math.isfinite(self.min_score):
            raise InputError(f"the least score must be a number; got {self.min_score}")

    def check_count(self, videos: int) -> None:
        """Raises InputError unless each of so many videos has its own file, or none has."""
        files = self.detections or self.tracks
        if files and len(files) != videos:
            option = "--detections" if self.detections else "--tracks"
            raise InputError(
                f"there are {videos} video(s) and {len(files)} file(s) of boxes; give {option} once for each video, "
                "in the same order"
            )

    def _open(self, video: Path, device: torch.device, place: int) -> tuple[Footage, BoxSource]:
        if not self.tracks:
            require_trackers()
        footage = open_footage(video, self.frame_rate)
        frame_size = first_image(footage).size
        files = self.detections or self.tracks
        if not files:
            if device.type == "cpu" and self.every == 1:
                log.info("On a CPU the detector may take seconds for a frame of %s; --every N skips frames.", video)
            return footage, _shared_detector(self.detector or DEFAULT_DETECTOR, device, self.min_score)
        boxes = BoxFile(Path(files[place]).expanduser(), has_tracks=bool(self.tracks), min_score=self.min_score)
        boxes.check_against(footage, frame_size)
        return footage, boxes

    def check(self, videos: Sequence[Path], device: torch.device) -> None:
        """Raises the error that `tracking` would for these settings, or if none of the videos can be read.

        It logs nothing, since `tracking` will.
        """
        level = logging.root.manager.disable
        logging.disable(logging.WARNING)
        unreadable = []
        try:
            for place, video in enumerate(videos):
                try:
                    self._open(video, device, place)
                except UnreadableFootageError as error:
                    unreadable.append(error)
        finally:
            logging.disable(level)
        if unreadable and len(unreadable) == len(videos):
            raise unreadable[0]

    def tracking(self, video: Path, extractor: Extractor, place: int = 0) -> Tracking:
        """Opens and checks all that the tracking of a video needs. `place` is the video's among the files of boxes."""
        footage, source = self._open(video, extractor.device, place)
        return Tracking(footage, source, extractor, self.every)
