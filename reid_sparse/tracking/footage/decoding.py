"""Decodes a range of a video file's frames. What describes the range is small, so it can be sent to a worker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, dropwhile, groupby, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reid_sparse.data.footage import RAW_FORMATS, all_packets, open_video
from reid_sparse.extras import require
from reid_sparse.tracking.footage.display import Display, upright_size
from reid_sparse.tracking.footage.frames import Frame, FrameRange

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

_FORMATS_WITHOUT_AN_INDEX = ("mpegts", "mpeg", "dhav", *RAW_FORMATS)


class SeekPoint(NamedTuple):
    """A keyframe at which decoding begins."""

    frame_index: int = 0  # the number of frames that are stored before it
    position: int = -1  # its first byte in the file, if that is known
    timestamp: int = 0  # in the stream's time base


def decode(stream: "VideoStream", packet: "Packet | None") -> list["VideoFrame"]:
    """Returns the frames that are ready after this packet. A damaged one gives none."""
    try:
        return stream.decode(packet)
    except require("av").FFmpegError:
        return []


class IndexedPacket(NamedTuple):
    frame_index: int  # the number of frames that are stored before it
    packet: "Packet"


def _stream_packets(container: "InputContainer", stream: "VideoStream") -> Iterator["Packet"]:
    return (packet for packet in all_packets(container) if packet.stream.index == stream.index)


def _indexed(packets: Iterator["Packet"], frame_index: int) -> Iterator[IndexedPacket]:
    for packet in packets:
        yield IndexedPacket(frame_index, packet)
        frame_index += 0 if packet.is_discard else 1


def _seek(container: "InputContainer", stream: "VideoStream", seek_point: SeekPoint) -> Iterator["Packet"] | None:
    """Returns the packets from the seek point on, or None if seeking does not lead to that very packet."""
    with suppress(require("av").FFmpegError, OSError):
        if container.format.name in _FORMATS_WITHOUT_AN_INDEX:
            container.seek(seek_point.position, unsupported_byte_offset=True)
        else:
            container.seek(seek_point.timestamp, stream=stream)
        packets = dropwhile(lambda packet: (packet.pos or 0) < seek_point.position, _stream_packets(container, stream))
        first = next(packets, None)
        if first and first.pos == seek_point.position and first.is_keyframe:
            return chain([first], packets)
    return None


@contextmanager
def packets_from(
    path: Path, seek_point: SeekPoint, is_quick: bool = False
) -> Iterator[tuple["VideoStream", Iterator[IndexedPacket]]]:
    """Yields a video's stream, and its packets from a seek point on. `open_video` has `is_quick`."""
    if seek_point.frame_index and seek_point.position >= 0:
        with open_video(path, is_quick) as (container, stream):
            if packets := _seek(container, stream, seek_point):
                yield stream, _indexed(packets, seek_point.frame_index)
                return
    with open_video(path, is_quick) as (container, stream):
        packets = dropwhile(lambda packet: not packet.is_keyframe, _stream_packets(container, stream))
        yield stream, dropwhile(lambda indexed: indexed.frame_index < seek_point.frame_index, _indexed(packets, 0))


@dataclass(frozen=True)
class VideoRange(FrameRange):
    """The frames after frame `after` and up to `last`, of a video with `frame_count` frames."""

    path: Path
    seek_point: SeekPoint
    after: int
    last: int
    frame_count: int
    lost_before: int = 0
    threads: int = 1  # 0 is one for each core

    def _decoded(self, stream: "VideoStream", packets: Iterator[IndexedPacket]) -> Iterator["VideoFrame"]:
        """Decodes the packets. A frame's `pts` is the index of its packet."""
        stream.thread_type = "AUTO"
        stream.thread_count = self.threads
        packets = takewhile(lambda indexed: indexed.frame_index < self.frame_count, packets)  # the file may have grown
        for frame_index, packet in packets:
            if not (packet.is_corrupt and frame_index == self.frame_count - 1):  # it would spoil others
                packet.pts = frame_index
                yield from decode(stream, packet)
        yield from decode(stream, None)

    def _numbered(self, frames: Iterator["VideoFrame"], stream: "VideoStream") -> Iterator[tuple[int, "VideoFrame"]]:
        """Gives each frame its number, whatever the decoder has dropped before it.

        A frame is shown at most `reorder_depth` frames before that of its packet. A keyframe is shown after all that is
        stored before it.
        """
        number = self.seek_point.frame_index
        recent_indices: list[int] = []
        for frame in frames:
            frame_index = number if frame.pts is None else frame.pts
            number = max(number, frame_index - stream.codec_context.reorder_depth) + 1
            if frame.key_frame:
                number = max(number, frame_index + sum(1 for other in recent_indices if other > frame_index) + 1)
                recent_indices = []
            recent_indices = [*recent_indices[-15:], frame_index]
            yield number, frame

    def frames(self) -> Iterator[Frame]:
        last_number = self.after
        lost_before = self.lost_before
        with packets_from(self.path, self.seek_point) as (stream, packets):
            display = Display(stream.sample_aspect_ratio)
            for number, frame in self._numbered(self._decoded(stream, packets), stream):
                if self.after < number <= self.last:
                    lost_before += number - last_number - 1
                    last_number = number
                    show, make_thumbnail = partial(display.show, frame), partial(display.thumbnail, frame)
                    yield Frame(number, show, upright_size(frame), lost_before, make_thumbnail)
                if number >= self.last:
                    return


@dataclass(frozen=True)
class ProbedVideoRange(VideoRange):
    """A range that decodes only what its probes need.

    The probe of a frame that is no keyframe may be up to `slack_frames` off. If that is None, it must be exact.
    """

    keyframes: tuple[int, ...] = ()  # their indices
    slack_frames: int | None = 0

    def _quick_thumbnails(self, indices: Sequence[int]) -> list[np.ndarray]:
        """Returns the thumbnails of the packets at these indices, up to the first that cannot be decoded this way."""
        thumbnails: list[np.ndarray] = []
        keyframe_of = np.r_[0, self.keyframes][np.searchsorted(self.keyframes, indices, side="right")].tolist()
        are_keyframes = list(indices) == keyframe_of
        with packets_from(self.path, self.seek_point, is_quick=are_keyframes) as (stream, packets):
            display = Display(stream.sample_aspect_ratio)
            codec = stream.codec_context
            if are_keyframes:  # in other frames the error would add up, and look like change
                codec.options |= {"skip_loop_filter": "all"}
            codec.thread_count = 1
            codec.skip_frame = "NONREF" if self.slack_frames else "DEFAULT"
            for keyframe, group in groupby(indices, key=dict(zip(indices, keyframe_of, strict=True)).__getitem__):
                wanted = list(group)
                later = [frame_index for frame_index in self.keyframes if frame_index > keyframe][:1]
                last = min(
                    [
                        wanted[-1] + (self.slack_frames or 0),
                        *(frame_index - 1 for frame_index in later),
                        self.frame_count - 1,
                    ]
                )
                for frame in decoded_between(stream, packets, keyframe, keyframe if wanted == [keyframe] else last):
                    if wanted and frame.pts is not None and frame.pts >= wanted[0]:
                        thumbnails.append(display.thumbnail(frame))
                        wanted.pop(0)
                if wanted:
                    break
        return thumbnails

    def thumbnails(self, numbers: Sequence[int]) -> list[np.ndarray | None]:
        indices = [number - 1 for number in numbers]
        may_be_quick = self.slack_frames is not None or set(indices) <= set(self.keyframes)
        quick = self._quick_thumbnails(indices) if may_be_quick else []
        return [*quick] if len(quick) == len(numbers) else super().thumbnails(numbers)


def decoded_between(
    stream: "VideoStream", packets: Iterator[IndexedPacket], first: int, last: int
) -> Iterator["VideoFrame"]:
    """Decodes the packets from one index to another, and leaves the decoder ready for any later keyframe."""
    for frame_index, packet in packets:
        if frame_index >= first:
            packet.pts = frame_index
            yield from decode(stream, packet)
        if frame_index >= last and not packet.is_discard:
            break
    yield from decode(stream, None)
    stream.codec_context.flush_buffers()
