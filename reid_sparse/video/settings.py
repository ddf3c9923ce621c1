"""How people are found in footage."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import torch

from reid_sparse.data.fingerprints import Fingerprint, digest_of
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.extras import require_trackers
from reid_sparse.index import Recording
from reid_sparse.migrations import detector_fingerprint_3
from reid_sparse.tracking import (
    DEFAULT_DETECTOR,
    MAX_FRAME_RATE,
    MIN_FRAME_RATE,
    BoxFile,
    BoxSource,
    Detector,
    Footage,
    FrameFolder,
    VideoFile,
)
from reid_sparse.video.mot_text import read_rows

log = logging.getLogger(__name__)

MAX_EVERY = 1_000_000


@dataclass(frozen=True)
class TrackingSettings:
    """Where the boxes come from: one of `detections`, `tracks` and `detector`, or else the default detector.

    `detections` and `tracks` are MOTChallenge text files, one for each video, and `person_class` is the class of people
    in them. One frame in `every` is looked at. Boxes under `min_score` are left out, and all others then
    count as sure. `frame_rate` replaces the times that the footage states.
    """

    detections: Sequence[str | Path] = ()
    tracks: Sequence[str | Path] = ()
    detector: str | None = None
    every: int = 1
    min_score: float | None = None
    frame_rate: float | None = None
    _: KW_ONLY
    person_class: int | None = None

    def __post_init__(self) -> None:
        for name in ("detections", "tracks"):
            files = getattr(self, name)
            object.__setattr__(self, name, (files,) if isinstance(files, str | Path) else tuple(files))
        if sum(map(bool, (self.detections, self.tracks, self.detector))) > 1:
            raise InputError("give only one of detections, tracks and a detector")
        if not 1 <= self.every <= MAX_EVERY or self.every % 1:
            raise InputError(f"every must be a whole number from 1 to {MAX_EVERY:,}; got {self.every}")
        object.__setattr__(self, "every", int(self.every))
        if self.min_score is not None and not math.isfinite(self.min_score):
            raise InputError(f"the least score must be a number; got {self.min_score}")
        if self.frame_rate is not None and not MIN_FRAME_RATE <= self.frame_rate <= MAX_FRAME_RATE:
            raise InputError(f"the frame rate must be from {MIN_FRAME_RATE} to {MAX_FRAME_RATE}; got {self.frame_rate}")
        if self.person_class is not None and not (self.detections or self.tracks):
            raise InputError("--person-class is for a file of detections or tracks; a detector names its classes")

    def box_files(self, videos: Sequence[Path]) -> dict[Path, Path]:
        """Returns each video's file of boxes, if there are any: that of its name if each has one, or else in order."""
        files = [Path(file).expanduser() for file in self.detections or self.tracks]
        if files and len(files) != len(videos):
            option = "--detections" if self.detections else "--tracks"
            raise InputError(
                f"there are {len(videos)} video(s) and {len(files)} file(s) of boxes; give {option} once for each "
                "video, in the same order"
            )
        by_stem = {file.stem: file for file in files}
        if sorted(by_stem) == sorted(video.stem for video in videos):
            return {video: by_stem[video.stem] for video in videos}
        return dict(zip(videos, files, strict=False))

    def digest(self, boxes: str, frame_rate: float) -> str:
        """Returns a hash of all that decides the tracks, besides the footage and the model.

        `boxes` is the fingerprint of their source, and `frame_rate` is the mean of the footage.
        """
        return digest_of(f"{boxes} {self.every} {self.frame_rate or frame_rate:.3f}".encode())


def open_footage(fingerprint: Fingerprint, frame_rate: float | None = None) -> Footage:
    """Opens the frames of a video file or a folder, as far as the fingerprint has them."""
    if fingerprint.path.is_dir():
        return FrameFolder(fingerprint.path, fingerprint.frame_files, frame_rate)
    return VideoFile(fingerprint.path, fingerprint.packets, frame_rate)


@dataclass(frozen=True)
class Tracking:
    """One video, opened and checked, with the source of its boxes."""

    fingerprint: Fingerprint
    footage: Footage
    source: BoxSource
    settings: TrackingSettings

    @property
    def digest(self) -> str:
        return self.settings.digest(self.source.fingerprint(self.footage.frame_count), self.footage.frame_rate)

    def has_digest(self, stored: str, last_frame: int | None = None, frame_rate: float | None = None) -> bool:
        """Returns whether a stored digest is of these settings. The arguments say how the video was before it grew."""
        fingerprints = [self.source.fingerprint(last_frame)]
        if isinstance(self.source, Detector):
            fingerprints.append(
                detector_fingerprint_3(self.settings.detector or DEFAULT_DETECTOR, self.settings.min_score)
            )
        return stored in (self.settings.digest(boxes, frame_rate or self.footage.frame_rate) for boxes in fingerprints)


class Opener:
    """Opens the videos of one call for tracking. They share one detector."""

    def __init__(self, settings: TrackingSettings, videos: Sequence[Path], device: torch.device) -> None:
        self.settings = settings
        self._box_files = settings.box_files(videos)
        self._detector = Detector(settings.detector or DEFAULT_DETECTOR, device, settings.min_score)
        self._is_slow = device.type == "cpu" and settings.every == 1
        self._checked: dict[Path, Tracking] = {}

    def has_settings_of(self, recording: Recording) -> bool:
        """Returns whether a recording was surely tracked with these settings. It does not open the video."""
        if self._box_files and recording.path not in self._checked:
            return False
        source = self._checked[recording.path].source if self._box_files else self._detector
        return recording.settings == self.settings.digest(
            source.fingerprint(recording.frame_count), recording.frame_rate
        )

    def open(self, fingerprint: Fingerprint) -> Tracking:
        """Opens a video and its boxes, or raises InputError."""
        path = fingerprint.path
        if path in self._checked:
            return self._checked.pop(path)
        settings = self.settings
        if not settings.tracks:
            require_trackers()
        footage = open_footage(fingerprint, settings.frame_rate)
        _ = footage.size  # it shows that a frame can be decoded
        if path not in self._box_files:
            if self._is_slow:
                log.info("On a CPU the detector may take seconds for a frame; --every N skips frames.")
                self._is_slow = False
            self._detector.check()
            return Tracking(fingerprint, footage, self._detector, settings)
        file = self._box_files[path]
        boxes = BoxFile(file, read_rows(file), bool(settings.tracks), settings.min_score, settings.person_class)
        boxes.check_against(footage)
        return Tracking(fingerprint, footage, boxes, settings)

    def check(self, videos: Sequence[Path]) -> list[Exception]:
        """Raises InputError for a mistake in the settings: in any file of boxes, or else in the detector.

        Returns the errors of the videos that it has tried, and that cannot be read.
        """
        errors: list[Exception] = []
        for video in videos:
            try:
                self._checked[video] = self._checked.get(video) or self.open(Fingerprint(video))
            except (UnreadableFootageError, FileNotFoundError, PermissionError) as error:
                errors.append(error)
                continue
            if not self._box_files:
                break
        return errors

    def share_scale(self, videos: Sequence[Path]) -> None:
        """Scales the scores in the checked files of these videos alike, so that cutting footage changes nothing."""
        sources = (self._checked[video].source for video in videos if video in self._checked)
        BoxFile.share_scale([source for source in sources if isinstance(source, BoxFile)])

    def seconds_of(self, video: Path) -> float | None:
        """Returns a video's length, if all of it can be read."""
        with suppress(InputError, OSError):
            footage = open_footage(self.fingerprint(video), self.settings.frame_rate)
            return None if footage.is_cut_short else footage.seconds
        return None

    def fingerprint(self, video: Path) -> Fingerprint:
        """Returns the video's fingerprint, with what `check` has read of it."""
        return self._checked[video].fingerprint if video in self._checked else Fingerprint(video)
