"""How people are found in footage."""

import logging
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from reid_sparse.data.fingerprints import Fingerprint, digest_of
from reid_sparse.errors import InputError
from reid_sparse.migrations import detector_fingerprint_3
from reid_sparse.tracking import (
    DEFAULT_DETECTOR,
    MAX_FRAME_RATE,
    MIN_FRAME_RATE,
    BoxFile,
    Detector,
    Footage,
    FrameFolder,
    FrameSampling,
    Journal,
    PendingSegment,
    Segment,
    VideoFile,
)

log = logging.getLogger(__name__)

MAX_EVERY = 1_000_000
DEFAULT_SAMPLES_PER_SECOND = 2.0  # of a detector


@dataclass(frozen=True)
class TrackingSettings:
    """Where the boxes come from: one of `detections`, `tracks` and `detector`, or else the default detector.

    `detections` and `tracks` are MOTChallenge text files, one for each video, and `person_class` is the class of people
    in them. Boxes under `min_score` are left out, and all others then count as sure. `frame_rate` replaces the times
    that the footage states.

    One frame in `every` is sampled, or `looks_per_second` frames. By default a detector runs twice a second, and a
    file's boxes are taken from every frame. A detector runs only where the picture changes, unless `whole_frames`.
    """

    detections: Sequence[str | Path] = ()
    tracks: Sequence[str | Path] = ()
    detector: str | Path | None = None
    every: int | None = None
    min_score: float | None = None
    frame_rate: float | None = None
    _: KW_ONLY
    person_class: int | None = None
    looks_per_second: float | None = None
    whole_frames: bool = False

    def __post_init__(self) -> None:
        for name in ("detections", "tracks"):
            files = getattr(self, name)
            object.__setattr__(self, name, (files,) if isinstance(files, str | Path) else tuple(files))
        if sum(map(bool, (self.detections, self.tracks, self.detector))) > 1:
            raise InputError("give only one of detections, tracks and a detector")
        self._check_sampling()
        if self.min_score is not None and not math.isfinite(self.min_score):
            raise InputError(f"--min-score must be a number; got {self.min_score}")
        if self.frame_rate is not None and not MIN_FRAME_RATE <= self.frame_rate <= MAX_FRAME_RATE:
            raise InputError(f"the frame rate must be from {MIN_FRAME_RATE} to {MAX_FRAME_RATE}; got {self.frame_rate}")
        if self.whole_frames and self.has_files:
            raise InputError("--whole-frames is for a detector; with a file of boxes, no frame is skipped anyway")
        if self.person_class is not None and not self.has_files:
            raise InputError("--person-class is for a file of detections or tracks; a detector names its classes")

    def _check_sampling(self) -> None:
        if self.every is not None and self.looks_per_second is not None:
            raise InputError("give --every or --looks, not both")
        if self.every is not None:
            if not 1 <= self.every <= MAX_EVERY or self.every % 1:
                raise InputError(f"every must be a whole number from 1 to {MAX_EVERY:,}; got {self.every}")
            object.__setattr__(self, "every", int(self.every))
        if self.looks_per_second is not None and not MIN_FRAME_RATE <= self.looks_per_second <= MAX_FRAME_RATE:
            raise InputError(
                f"the looks per second must be from {MIN_FRAME_RATE} to {MAX_FRAME_RATE}; got {self.looks_per_second}"
            )

    @property
    def has_files(self) -> bool:
        """Whether the boxes come from files, and not from a detector."""
        return bool(self.detections or self.tracks)

    @property
    def sampling(self) -> FrameSampling:
        """Which frames are sampled."""
        if self.looks_per_second is None and (self.every or self.has_files):
            return FrameSampling(every=self.every or 1)
        return FrameSampling(rate=self.looks_per_second or DEFAULT_SAMPLES_PER_SECOND)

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
        sampling = self.sampling
        sampling_text = sampling.every if sampling.rate is None else f"{sampling.rate:g}/s"
        extent = " whole" if self.whole_frames else ""
        return digest_of(f"{boxes} {sampling_text}{extent} {self.frame_rate or frame_rate:.3f}".encode())


def open_footage(
    fingerprint: Fingerprint, frame_rate: float | None = None, assumed_rate: float | None = None
) -> Footage:
    """Opens the frames of a video file or a folder, as far as the fingerprint has them.

    `frame_rate` replaces the footage's own times. `assumed_rate` is taken, with no warning, if it has none.
    """
    if fingerprint.path.is_dir():
        return FrameFolder(fingerprint.path, fingerprint.frame_files, frame_rate, assumed_rate)
    return VideoFile(fingerprint.path, fingerprint.packets, frame_rate, assumed_rate)


@dataclass(frozen=True)
class OpenedVideo:
    """One video, opened and checked, with the source of its boxes."""

    fingerprint: Fingerprint
    footage: Footage
    box_source: BoxFile | Detector
    settings: TrackingSettings

    @property
    def digest(self) -> str:
        return self.settings.digest(self.box_source.fingerprint(self.footage.frame_count), self.footage.frame_rate)

    def has_digest(self, stored: str, last_frame: int | None = None, frame_rate: float | None = None) -> bool:
        """Returns whether a stored digest is of these settings. The arguments say how the video was before it grew."""
        settings = self.settings
        frame_rate = frame_rate or self.footage.frame_rate
        digests = [settings.digest(self.box_source.fingerprint(last_frame), frame_rate)]
        if isinstance(self.box_source, Detector) and settings.looks_per_second is None:
            as_in_version_3 = replace(settings, every=settings.every or 1, whole_frames=False)
            boxes = detector_fingerprint_3(str(settings.detector or DEFAULT_DETECTOR), settings.min_score)
            digests.append(as_in_version_3.digest(boxes, frame_rate))
        return stored in digests

    def pending_segment(
        self, segment: Segment, journal: Journal, frames_done: int = 0, continues_stream: bool = False
    ) -> PendingSegment:
        """Returns the work on the frames after `frames_done`. The segment is the video at its place in a stream."""
        sampling, whole_frames = self.settings.sampling, self.settings.whole_frames
        return PendingSegment(
            segment, self.box_source, self.footage.size, sampling, whole_frames, journal, frames_done, continues_stream
        )
