"""A video file, read with PyAV."""

import logging
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from reid_sparse.data.footage import all_packets, open_video
from reid_sparse.errors import UnreadableFootageError
from reid_sparse.extras import require
from reid_sparse.tracking.footage.frames import ASSUMED_FRAME_RATE, Frame, ReadFrame

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

log = logging.getLogger(__name__)

_LEAST_JUMP = 250  # frames between two places at which decoding may start
_LENGTH_SLACK = 0.5  # seconds by which a whole file may be shorter than it says


def _upright(frame: "VideoFrame") -> Image.Image:
    """A phone stores its frames as its sensor lies, with the angle by which a player must turn them."""
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    quarter_turns = round(frame.rotation / 90) % 4
    return image.rotate(90 * quarter_turns, expand=True) if quarter_turns else image


class _Survey:
    """What one pass over a file's packets shows. It decodes nothing, and so is quick. A packet holds one frame."""

    def __init__(self, container: "InputContainer", stream: "VideoStream") -> None:
        self.frame_count = 0
        self.entry_packets = array("q", [0])  # where decoding may start: no frame from there on needs an earlier one
        self.entry_frames = array("q", [1])  # the number of the frame that it then starts with
        self.first_stamp: int | None = None
        self._last_stamp = 0
        self._entry_stamp: int | None = None
        self._packet_count = 0
        self._has_keyframe = False
        self._is_last_damaged = False
        self._end = 0.0  # of any stream, in seconds
        for packet in all_packets(container):
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and packet.time_base:
                self._end = max(self._end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index == stream.index:
                self._count(packet)

    def _count(self, packet: "Packet") -> None:
        self._packet_count += 1
        self._is_last_damaged = packet.is_corrupt
        self._has_keyframe |= packet.is_keyframe
        if packet.is_discard or not self._has_keyframe:  # such packets give no frame
            return
        self.frame_count += 1
        if packet.pts is None:
            return
        self.first_stamp = packet.pts if self.first_stamp is None else min(self.first_stamp, packet.pts)
        self._last_stamp = max(self._last_stamp, packet.pts)
        if self._entry_stamp is not None and packet.pts < self._entry_stamp:  # it needs what came before that entry
            self.entry_packets.pop()
            self.entry_frames.pop()
            self._entry_stamp = None
        if packet.is_keyframe and self.frame_count >= self.entry_frames[-1] + _LEAST_JUMP:
            self.entry_packets.append(self._packet_count - 1)
            self.entry_frames.append(self.frame_count)
            self._entry_stamp = packet.pts

    def frame_rate(self, stream: "VideoStream") -> float:
        if self.first_stamp is None or self._last_stamp <= self.first_stamp or not stream.time_base:
            return float(stream.guessed_rate or ASSUMED_FRAME_RATE)
        return (self.frame_count - 1) / float((self._last_stamp - self.first_stamp) * stream.time_base)

    def is_cut_short(self, container: "InputContainer", stream: "VideoStream") -> bool:
        """Whether the file ends within a frame, or before the time that its header states."""
        stated_seconds = (container.duration or 0) / require("av").time_base
        if container.format.name == "avi" and stream.time_base:  # FFmpeg shortens its duration to fit the file
            stated_seconds = float(stream.frames * stream.time_base)
        slack = max(_LENGTH_SLACK, 2 / self.frame_rate(stream))
        return self._is_last_damaged or 0 < self._end < stated_seconds - slack


class _Reader:
    """Decodes forwards, and leaves out long runs of frames that are not asked for."""

    def __init__(self, video: "VideoFile", container: "InputContainer", stream: "VideoStream") -> None:
        self._video = video
        self._stream = stream
        self._packets = enumerate(packet for packet in all_packets(container) if packet.stream.index == stream.index)
        self._first_packet = 0  # those before it are not decoded
        self._next_number = 1
        self._last_time: float | None = None
        self._frames = self._decoded()
        self._has_warned = False
        stream.thread_type = "AUTO"

    def _decode(self, packet: "Packet | None") -> list["VideoFrame | None"]:
        """Returns the frames that are ready after this packet, with None for a lost one."""
        try:
            return list(self._stream.decode(packet))
        except require("av").FFmpegError:
            return [None]

    def _decoded(self) -> Iterator["VideoFrame | None"]:
        for place, packet in self._packets:
            if place >= self._first_packet:
                yield from self._decode(packet)
        yield from self._decode(None)

    def _jump_towards(self, number: int) -> None:
        survey = self._video.survey
        entry = bisect_right(survey.entry_frames, number) - 1
        if survey.entry_frames[entry] >= self._next_number + _LEAST_JUMP:  # far beyond all that the decoder holds
            self._stream.codec_context.flush_buffers()
            self._first_packet = survey.entry_packets[entry]
            self._next_number = survey.entry_frames[entry]
            self._frames = self._decoded()

    def _time_of(self, frame: "VideoFrame", number: int) -> float:
        """Takes the frame's own time, unless it has none or the file's clock runs backwards."""
        first_stamp = self._video.survey.first_stamp
        time = (number - 1) / self._video.frame_rate
        if self._video.has_times and frame.pts is not None and first_stamp is not None and self._stream.time_base:
            time = float((frame.pts - first_stamp) * self._stream.time_base)
        if self._last_time is not None and time <= self._last_time:
            time = self._last_time + 1 / self._video.frame_rate
        self._last_time = time
        return time

    def read(self, number: int) -> Frame | None:
        self._jump_towards(number)
        frame = None
        while self._next_number <= number:
            frame = next(self._frames, None)
            self._next_number += 1
            time = self._time_of(frame, self._next_number - 1) if frame else 0
        if frame:
            return Frame(number, time, partial(_upright, frame))
        if not (self._has_warned or self._video.is_cut_short):
            log.warning("%s is damaged at frame %d. What cannot be decoded is left out.", self._video.path, number)
            self._has_warned = True
        return None


class VideoFile:
    """The first video stream of a local file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_video(path) as (container, stream):
            self.survey = _Survey(container, stream)
            self.frame_rate = self.survey.frame_rate(stream)
            self.is_cut_short = self.survey.is_cut_short(container, stream)
            # AVI stores no times, and those that FFmpeg makes up follow the order of decoding.
            self.has_times = not (container.format.name == "avi" and stream.codec_context.has_b_frames)
        self.frame_count = self.survey.frame_count
        if not self.frame_count:
            raise UnreadableFootageError(f"cannot read {path}: it holds no frames")
        if self.is_cut_short:
            log.warning("%s is truncated. The %d frames that it holds are used.", path, self.frame_count)

    @contextmanager
    def reading(self) -> Iterator[ReadFrame]:
        with open_video(self.path) as (container, stream):
            yield _Reader(self, container, stream).read
