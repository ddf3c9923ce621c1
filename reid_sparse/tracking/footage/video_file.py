"""A video file, decoded with PyAV."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain, dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from reid_sparse.data.footage import RAW_FORMATS, all_packets, open_video
from reid_sparse.data.packets import Packets
from reid_sparse.errors import UnreadableFootageError
from reid_sparse.extras import require
from reid_sparse.tracking.footage.clock import (
    LONGEST_PAUSE_SECONDS,
    Clock,
    in_order_of_showing,
    mended_clock,
    regular_clock,
)
from reid_sparse.tracking.footage.display import Display, upright_size
from reid_sparse.tracking.footage.frames import ASSUMED_FRAME_RATE, Footage, Frame, Size

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

log = logging.getLogger(__name__)

_LENGTH_SLACK_SECONDS = 0.5  # by which a whole file may be shorter than it says
_FORMATS_WITH_A_LENGTH = ("mov", "matroska", "avi", "flv", "asf", "mxf")  # of the others, FFmpeg only estimates it
_LONGEST_PAUSE_IN_TS_SECONDS = 600.0  # MPEG-TS files are joined end to end, whatever their clocks say
_LEAST_WAIT_SECONDS = 0.5  # from the start of the sound to the first frame; less is the delay of a codec
_LONGEST_WAIT_SECONDS = 60.0  # more is a clock of its own
_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_FIRST_YEAR = 2001  # a camera whose clock was never set writes an earlier one


def stated_start(path: Path) -> datetime | None:
    """Returns the time at which a video says that it began, if it can be opened and says so."""
    with suppress(UnreadableFootageError, OSError), open_video(path) as (container, stream):
        tags = {name.lower(): text for name, text in (stream.metadata | container.metadata).items()}
        is_time_of_end = any(name.startswith("com.android.") for name in tags)  # Android writes it last
        length = timedelta(microseconds=container.duration or 0)
        for text in filter(None, map(tags.get, _TIME_TAGS)):
            with suppress(ValueError, OverflowError):
                moment = datetime.fromisoformat(text) - (length if is_time_of_end else timedelta())
                if moment.year >= _FIRST_YEAR:
                    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _decode(stream: "VideoStream", packet: "Packet | None") -> list["VideoFrame"]:
    """Returns the frames that are ready after this packet. A damaged one gives none."""
    try:
        return stream.decode(packet)
    except require("av").FFmpegError:
        return []


def _placed_packets(container: "InputContainer", stream: "VideoStream") -> Iterator[tuple[int, "Packet"]]:
    """Yields the stream's packets from its first keyframe on, each with the number of frames that precede it."""
    place = 0
    packets = (packet for packet in all_packets(container) if packet.stream.index == stream.index)
    for packet in dropwhile(lambda packet: not packet.is_keyframe, packets):
        yield place, packet
        place += 0 if packet.is_discard else 1


class VideoFile(Footage):
    """The frames of a local file that `packets` lists. A `frame_rate` replaces the file's own times."""

    def __init__(self, path: Path, packets: Packets, frame_rate: float | None = None) -> None:
        self.path = path
        if not len(packets.hashes):
            raise UnreadableFootageError(f"cannot read {path}: it holds no frames")
        self._keyframes = packets.keyframes - packets.undecodable
        with open_video(path) as (container, stream):
            count = len(packets.stamps)
            clock = regular_clock(count, frame_rate) if frame_rate else self._own_clock(container, stream, packets)
            self.clock = clock._replace(times=clock.times[packets.undecodable :])
            self.is_cut_short = packets.is_last_damaged or self._ends_early(container, stream, packets)
        if self.is_cut_short:
            log.warning("%s is truncated. The %d frames that it holds are used.", path, self.frame_count)
        if clock.jumps:
            log.info("The clock of %s jumps %d time(s). Its frames are taken to follow each other.", path, clock.jumps)

    def _own_clock(self, container: "InputContainer", stream: "VideoStream", packets: Packets) -> Clock:
        codec = stream.codec_context
        is_raw = container.format.name in RAW_FORMATS
        stamps = in_order_of_showing(packets.stamps, packets.keyframes) if codec.has_b_frames else packets.stamps
        longest_pause = _LONGEST_PAUSE_IN_TS_SECONDS if container.format.name == "mpegts" else LONGEST_PAUSE_SECONDS
        if not is_raw and (clock := mended_clock(stamps, longest_pause)):
            wait = stamps[0] - packets.sound_start  # a player shows no picture meanwhile
            return (
                clock._replace(times=clock.times + wait)
                if _LEAST_WAIT_SECONDS < wait < _LONGEST_WAIT_SECONDS
                else clock
            )
        rate = float((codec.framerate if is_raw else stream.guessed_rate) or ASSUMED_FRAME_RATE)
        if len(stamps) > 1 and (not is_raw or rate == ASSUMED_FRAME_RATE):
            log.warning(
                "%s has no times, and is taken at %g frames a second; --fps gives another rate.", self.path, rate
            )
        return regular_clock(len(stamps), rate)

    def _ends_early(self, container: "InputContainer", stream: "VideoStream", packets: Packets) -> bool:
        """Returns whether the file ends before the time that its header states."""
        if container.format.name.split(",")[0] not in _FORMATS_WITH_A_LENGTH:
            return False
        stated_seconds = (container.duration or 0) / require("av").time_base
        if container.format.name == "avi" and stream.time_base:  # FFmpeg shortens its duration to fit the file
            stated_seconds = float(stream.frames * stream.time_base)
        return 0 < packets.end < stated_seconds - max(_LENGTH_SLACK_SECONDS, 2 * self.clock.period)

    def _decoded(self, container: "InputContainer", stream: "VideoStream", first: int) -> Iterator["VideoFrame"]:
        """Decodes from the packet at the place `first` on. A frame's `pts` is the place of its packet."""
        stream.thread_type = "AUTO"
        for place, packet in _placed_packets(container, stream):
            if place >= self.frame_count:  # the file has grown
                break
            if place >= first and not (packet.is_corrupt and place == self.frame_count - 1):  # it would spoil others
                packet.pts = place
                yield from _decode(stream, packet)
        yield from _decode(stream, None)

    def _numbered(self, frames: Iterator["VideoFrame"], stream: "VideoStream") -> Iterator[tuple[int, "VideoFrame"]]:
        """Gives each frame its number, whatever the decoder has dropped before it.

        A frame is shown at most `reorder_depth` places before that of its packet. A keyframe is shown after all that is
        stored before it.
        """
        number = 0
        recent_places: list[int] = []
        for frame in frames:
            place = number if frame.pts is None else frame.pts
            number = max(number, place - stream.codec_context.reorder_depth) + 1
            if frame.key_frame:
                number = max(number, place + sum(1 for other in recent_places if other > place) + 1)
                recent_places = []
            recent_places = [*recent_places[-15:], place]
            if number <= self.frame_count:
                yield number, frame

    def frames(self, after: int = 0, lost_before: int = 0) -> Iterator[Frame]:
        # It starts two keyframes back, since only the second one's number is sure.
        earlier_keyframes = self._keyframes[self._keyframes < after]
        first = int(earlier_keyframes[-2]) if len(earlier_keyframes) > 1 else 0
        last_number = after
        with open_video(self.path) as (container, stream):
            display = Display(stream.sample_aspect_ratio)
            for number, frame in self._numbered(self._decoded(container, stream, first), stream):
                if number > after:
                    lost_before += number - last_number - 1
                    last_number = number
                    yield Frame(number, partial(display.show, frame), upright_size(frame), lost_before)

    def largest_size(self) -> Size:
        """Decodes the keyframes, since only they can change the size."""
        with open_video(self.path) as (container, stream):
            keyframes = (packet for _, packet in _placed_packets(container, stream) if packet.is_keyframe)
            frames = chain.from_iterable(_decode(stream, packet) for packet in chain(keyframes, [None]))
            width, height = np.max([self.size, *map(upright_size, frames)], axis=0).tolist()
        return width, height
