"""The footage of one sighting: it is cut from the recordings, masked, and encoded as MP4."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from reid_sparse.data.fingerprints import Fingerprint, Stamp, stamp_of
from reid_sparse.data.masking import mask_frame
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.extras import require
from reid_sparse.index import Index, Recording, SightingEntry
from reid_sparse.tracking import Footage, Size
from reid_sparse.video.clip_boxes import ClipBoxes, FrameBoxes
from reid_sparse.video.tracking_settings import open_footage

_CACHED_RECORDINGS = 16  # whose packets need not be read again
_RATE_TOLERANCE = 1e-3
_ROUNDING_SECONDS = 0.001  # of a sighting's times
_TIME_BASE = Fraction(1, 90_000)
_BT709 = 1  # as H.273 numbers its matrix, primaries and transfer


class Encoding(NamedTuple):
    """How a clip is encoded."""

    max_side: float  # in pixels
    options: dict[str, str]  # of x264


FULL_QUALITY = Encoding(math.inf, {"preset": "veryfast", "crf": "18"})
PREVIEW_QUALITY = Encoding(960, {"preset": "ultrafast", "crf": "23"})


@lru_cache(maxsize=_CACHED_RECORDINGS)
def _open_recording(recording: Recording, stamp: Stamp) -> tuple[Footage, np.ndarray] | None:
    """Returns a recording's footage on the clock that it was indexed with, and its frames' hashes. None if changed."""
    fingerprint = Fingerprint(recording.path)
    if not recording.is_start_of(fingerprint):
        return None
    footage = open_footage(fingerprint, assumed_rate=recording.rate)
    times = footage.times[: recording.frame_count or None]
    seconds_at_indexed_rate = (len(times) - 1) / recording.rate
    if recording.frame_rate and not math.isclose(
        times[-1] - times[0], seconds_at_indexed_rate, rel_tol=_RATE_TOLERANCE
    ):
        footage = open_footage(fingerprint, recording.frame_rate)  # it was indexed with --fps
    return footage, fingerprint.frame_hashes


class MissingRecording(NamedTuple):
    """A recording that a clip lacks."""

    path: Path
    reason: str  # it follows the file's name in a sentence


@dataclass(frozen=True)
class ClipPart:
    """The frames that one recording gives to a clip. They are counted from 1, in that recording."""

    recording: Recording
    footage: Footage
    frame_hashes: np.ndarray
    frames: range

    @property
    def seconds(self) -> np.ndarray:
        """Each frame's time, from the start of the stream."""
        return self.recording.seconds_before + self.footage.times[self.frames.start - 1 : self.frames.stop - 1]

    def between(self, start: float, end: float) -> "ClipPart":
        """Returns the part with only the frames from `start` on and before `end`, in seconds of the stream."""
        first, stop = self.seconds.searchsorted([start, end])
        return replace(self, frames=self.frames[first:stop])


def _part_in(entry: SightingEntry, recording: Recording) -> ClipPart | MissingRecording:
    try:
        opened = _open_recording(recording, stamp_of(recording.path))
    except (FileNotFoundError, NotADirectoryError):
        return MissingRecording(recording.path, "is gone")
    except OSError as error:
        return MissingRecording(recording.path, f"cannot be read ({error.strerror})")
    except UnreadableFootageError:
        opened = None
    if opened is None:
        return MissingRecording(recording.path, "has changed since it was indexed")
    footage, frame_hashes = opened
    sighting = entry.sighting_in_stream
    first = max(1, sighting.first_frame - recording.frames_before)
    last = min(sighting.last_frame - recording.frames_before, recording.frame_count or footage.frame_count)
    return ClipPart(recording, footage, frame_hashes, range(first, last + 1))


class ClipFrame(NamedTuple):
    number: int  # from the start of the stream
    second: float  # likewise
    image: Image.Image
    boxes: FrameBoxes


class Clip:
    """A sighting's footage, or that from `start` to `end` seconds into it. Making it checks the recordings."""

    def __init__(self, index: Index, entry: SightingEntry, start: float = 0, end: float = math.inf) -> None:
        self._index = index
        self.entry = entry
        self.parts: list[ClipPart] = []
        self.missing: list[MissingRecording] = []
        first_second = entry.sighting_in_stream.first_second - _ROUNDING_SECONDS
        start = first_second + start if start else -math.inf  # its first frame is known by number
        end += first_second
        for recording in entry.recordings:
            recording_end = recording.seconds_before + (recording.length or math.inf)
            if recording_end <= start or end <= recording.seconds_before:
                continue
            part = _part_in(entry, recording)
            if isinstance(part, MissingRecording):
                self.missing.append(part)
            elif (part := part.between(start, end)).frames:
                self.parts.append(part)
                start = part.seconds[-1] + part.footage.clock.period / 2  # the next may repeat these last frames

    def frames(self) -> Iterator[ClipFrame]:
        """Yields the frames that can be decoded, not yet masked."""
        people = ClipBoxes(self._index, self.entry)
        for part in self.parts:
            offset = part.recording.frames_before
            in_stream = range(part.frames.start + offset, part.frames.stop + offset)
            boxes = people.in_frames(part.recording, part.frame_hashes, in_stream)
            seconds = dict(zip(part.frames, part.seconds.tolist(), strict=True))
            for frame in part.footage.frame_range(part.frames.start - 1, part.frames.stop - 1).frames():
                if frame.image:
                    number = frame.number + offset
                    yield ClipFrame(number, seconds[frame.number], frame.image, boxes[number])

    def masked(self, image: Image.Image, boxes: FrameBoxes) -> Image.Image:
        """Returns a frame's picture, at any scale, with all but the subject hidden."""
        return mask_frame(image, self.entry.sighting.frame_size, boxes.subject, boxes.others)

    def write(self, file: BinaryIO, encoding: Encoding, show_others: bool = False) -> list[tuple[float, FrameBoxes]]:
        """Writes an MP4 with no sound. Returns the time in the stream and the boxes of each of its frames."""
        frames = self.frames()
        first = next(frames, None)
        if first is None:
            reasons = "; ".join(f"{missing.path} {missing.reason}" for missing in self.missing)
            raise InputError(reasons or f"no frame of {self.entry.name} can be decoded")
        size = _encoded_size(first.image.size, encoding.max_side)
        written = []

        def pictures() -> Iterator[tuple[float, Image.Image]]:
            for frame in chain([first], frames):
                written.append((frame.second, frame.boxes))
                image = frame.image if frame.image.size == size else frame.image.resize(size, Image.Resampling.BOX)
                yield frame.second - first.second, image if show_others else self.masked(image, frame.boxes)

        _encode(file, pictures(), size, self.parts[0].footage.clock.period, encoding)
        return written


def _encoded_size(size: Size, max_side: float) -> Size:
    """Returns the nearest size that players take: its sides must be even."""
    scale = min(1, max_side / max(size))
    width, height = (2 * math.ceil(side * scale / 2) for side in size)
    return width, height


def _encode(
    file: BinaryIO, pictures: Iterable[tuple[float, Image.Image]], size: Size, period: float, encoding: Encoding
) -> None:
    """Writes pictures at their times as H.264. `period` is the usual number of seconds between two."""
    av = require("av")
    with av.open(file, "w", format="mp4") as container:
        rate = 1 / Fraction(period).limit_denominator(30_000)
        stream = container.add_stream("libx264", rate, encoding.options | {"bf": "0"}, time_base=_TIME_BASE)
        stream.width, stream.height = size
        codec = stream.codec_context
        codec.time_base = _TIME_BASE
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709

        def mux(packets: list) -> None:
            for packet in packets:
                packet.duration = round(period / _TIME_BASE)  # that of the last frame is taken from here
                container.mux(packet)

        timestamp = -1
        for second, picture in pictures:
            frame = av.VideoFrame.from_ndarray(np.asarray(picture), format="rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace="itu709", dst_color_range="MPEG")
            timestamp = max(timestamp + 1, round(second / _TIME_BASE))
            frame.pts = timestamp
            frame.time_base = _TIME_BASE
            mux(stream.encode(frame))
        mux(stream.encode())
