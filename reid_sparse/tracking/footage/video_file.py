"""A video file, decoded with PyAV."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from reid_sparse.data.footage import RAW_FORMATS, open_video
from reid_sparse.data.packets import Packets
from reid_sparse.errors import UnreadableFootageError
from reid_sparse.tracking.footage.clock import (
    LONGEST_PAUSE_SECONDS,
    Clock,
    in_presentation_order,
    regular_clock,
    repaired_clock,
)
from reid_sparse.tracking.footage.decoding import (
    ProbedVideoRange,
    SeekPoint,
    VideoRange,
    decode,
    decoded_between,
    packets_from,
)
from reid_sparse.tracking.footage.display import upright_size
from reid_sparse.tracking.footage.frames import ASSUMED_FRAME_RATE, Footage, Frame, Size
from reid_sparse.tracking.footage.probes import PROBE_SECONDS, choose_probes

log = logging.getLogger(__name__)

_LENGTH_SLACK_SECONDS = 0.5  # by which a whole file may be shorter than it says
_FORMATS_WITH_A_LENGTH = ("mov", "matroska", "avi", "flv", "asf", "mxf")  # of the others, FFmpeg only estimates it
_LONGEST_PAUSE_IN_TS_SECONDS = 600.0  # MPEG-TS files are joined end to end, whatever their clocks say
_MIN_WAIT_SECONDS = 0.5  # from the start of the sound to the first frame; less is the delay of a codec
_LONGEST_WAIT_SECONDS = 60.0  # more is a clock of its own
_MAX_B_FRAMES = 16  # in a row
_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_FIRST_YEAR = 2001  # a camera whose clock was never set writes an earlier one


def stated_start(path: Path) -> datetime | None:
    """Returns the time at which a video says that it began, if it can be opened and says so."""
    with suppress(UnreadableFootageError, OSError), open_video(path, is_quick=True) as (container, stream):
        tags = {name.lower(): text for name, text in (stream.metadata | container.metadata).items()}
        is_time_of_end = any(name.startswith("com.android.") for name in tags)  # Android writes it last
        length = timedelta(microseconds=container.duration or 0)
        for text in filter(None, map(tags.get, _TIME_TAGS)):
            with suppress(ValueError, OverflowError):
                moment = datetime.fromisoformat(text) - (length if is_time_of_end else timedelta())
                if moment.year >= _FIRST_YEAR:
                    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _slack_frames(timestamps: np.ndarray, keyframes: np.ndarray) -> int:
    """Returns how far a frame that others refer to may be shown from where one is wanted, in a video with B-frames."""
    gops = np.searchsorted(keyframes, np.arange(len(timestamps)), side="right")
    moves = np.lexsort([timestamps, gops]) - np.arange(len(timestamps))
    reordering = int(np.ptp(moves)) or _MAX_B_FRAMES  # timestamps that are in order are those of decoding
    return reordering + 2


class VideoFile(Footage):
    """The frames of a local file that `packets` lists. A `frame_rate` replaces the file's own times."""

    def __init__(
        self, path: Path, packets: Packets, frame_rate: float | None = None, assumed_rate: float | None = None
    ) -> None:
        self.path = path
        if not len(packets.hashes):
            raise UnreadableFootageError(f"cannot read {path}: it holds no frames")
        self.keyframes = packets.keyframes - packets.undecodable
        self._keyframe_table = packets.keyframe_table
        clock = regular_clock(len(packets.stamps), frame_rate) if frame_rate else self._clock_of(packets, assumed_rate)
        self.clock = clock._replace(times=clock.times[packets.undecodable :])
        self.is_cut_short = packets.is_last_damaged or self._ends_early(packets)
        self._slack_frames = _slack_frames(packets.stamps, packets.keyframes) if packets.header.has_b_frames else 0
        if self.is_cut_short:
            log.warning("%s is truncated. The %d frames that it holds are used.", path, self.frame_count)
        if clock.jumps:
            log.info("The clock of %s jumps %d time(s). Its frames are taken to follow each other.", path, clock.jumps)

    def _clock_of(self, packets: Packets, assumed_rate: float | None) -> Clock:
        header = packets.header
        is_raw = header.format_name in RAW_FORMATS
        timestamps = in_presentation_order(packets.stamps, packets.keyframes) if header.has_b_frames else packets.stamps
        longest_pause = _LONGEST_PAUSE_IN_TS_SECONDS if header.format_name == "mpegts" else LONGEST_PAUSE_SECONDS
        if not is_raw and (clock := repaired_clock(timestamps, longest_pause)):
            wait = timestamps[0] - packets.sound_start  # a player shows no picture meanwhile
            is_delayed = _MIN_WAIT_SECONDS < wait < _LONGEST_WAIT_SECONDS
            return clock._replace(times=clock.times + wait) if is_delayed else clock
        if assumed_rate:
            return regular_clock(len(timestamps), assumed_rate)
        rate = header.frame_rate or ASSUMED_FRAME_RATE
        if len(timestamps) > 1 and (not is_raw or rate == ASSUMED_FRAME_RATE):
            log.warning(
                "%s has no times, and is taken at %g frames a second; --fps gives another rate.", self.path, rate
            )
        return regular_clock(len(timestamps), rate)

    def _ends_early(self, packets: Packets) -> bool:
        """Returns whether the file ends before the time that its header states."""
        if packets.header.format_name.split(",")[0] not in _FORMATS_WITH_A_LENGTH:
            return False
        return 0 < packets.end < packets.header.seconds - max(_LENGTH_SLACK_SECONDS, 2 * self.clock.period)

    def _seek_point_before(self, after: int) -> SeekPoint:
        """Returns where decoding begins for the frames after this one.

        Their numbers are sure from a closed keyframe on, and else only from the second keyframe on.
        """
        keyframe = int(self.keyframes.searchsorted(after, side="right")) - 1
        if keyframe >= 0 and not self._keyframe_table["is_closed"][keyframe]:
            keyframe = int(self.keyframes.searchsorted(after)) - 2
        if keyframe < 0:
            return SeekPoint()
        position, timestamp, _ = self._keyframe_table[keyframe].item()
        return SeekPoint(int(self.keyframes[keyframe]), position, timestamp)

    def frame_range(self, after: int, last: int) -> VideoRange:
        return VideoRange(self.path, self._seek_point_before(after), after, last, self.frame_count)

    def frames(self, after: int = 0, lost_before: int = 0) -> Iterator[Frame]:
        return replace(self.frame_range(after, self.frame_count), lost_before=lost_before, threads=0).frames()

    @property
    def _can_skip_frames(self) -> bool:
        return self._slack_frames * self.clock.period <= PROBE_SECONDS / 2

    def probes(self) -> np.ndarray:
        slack_frames = self._slack_frames if self._can_skip_frames else 0
        return choose_probes(self.times, self.clock.period, self.keyframes, slack_frames) + 1

    def probed_range(self, after: int, last: int) -> VideoRange:
        seek_point = self._seek_point_before(after)
        first, end = self.keyframes.searchsorted([seek_point.frame_index, last + self._slack_frames])
        keyframes = tuple(self.keyframes[first:end].tolist())
        slack_frames = self._slack_frames if self._can_skip_frames else None
        return ProbedVideoRange(
            self.path, seek_point, after, last, self.frame_count, keyframes=keyframes, slack_frames=slack_frames
        )

    @cached_property
    def size(self) -> Size:
        with packets_from(self.path, SeekPoint(), is_quick=True) as (stream, packets):
            first_frame = next(decoded_between(stream, packets, 0, 0), None)
        return upright_size(first_frame) if first_frame else super().size

    def largest_size(self) -> Size:
        """Decodes the keyframes, since only they can change the size."""
        with packets_from(self.path, SeekPoint()) as (stream, packets):
            keyframes = (packet for _, packet in packets if packet.is_keyframe)
            frames = chain.from_iterable(decode(stream, packet) for packet in chain(keyframes, [None]))
            width, height = np.max([self.size, *map(upright_size, frames)], axis=0).tolist()
        return width, height
