"""Decodes a part of a video file. What describes the part is small, so it can be sent to a worker."""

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
from reid_sparse.tracking.footage.frames import Frame, Part

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

_FORMATS_WITHOUT_AN_INDEX = ("mpegts", "mpeg", "dhav", *RAW_FORMATS)


class Entry(NamedTuple):
    """A keyframe at which decoding begins."""

    place: int = 0  # the number of frames that are stored before it
    position: int = -1  # its first byte in the file, if that is known
    ticks: int = 0  # its stamp


def decode(stream: "VideoStream", packet: "Packet | None") -> list["VideoFrame"]:
    """Returns the frames that are ready after this packet. A damaged one gives none."""
    try:
        return stream.decode(packet)
    except require("av").FFmpegError:
        return []


def _own_packets(container: "InputContainer", stream: "VideoStream") -> Iterator["Packet"]:
    return (packet for packet in all_packets(container) if packet.stream.index == stream.index)


def _placed(packets: Iterator["Packet"], place: int) -> Iterator[tuple[int, "Packet"]]:
    for packet in packets:
        yield place, packet
        place += 0 if packet.is_discard else 1


def _sought(container: "InputContainer", stream: "VideoStream", entry: Entry) -> Iterator["Packet"] | None:
    """Returns the packets from the entry on, or None if seeking does not lead to that very packet."""
    with suppress(require("av").FFmpegError, OSError):
        if container.format.name in _FORMATS_WITHOUT_AN_INDEX:
            container.seek(entry.position, unsupported_byte_offset=True)
        else:
            container.seek(entry.ticks, stream=stream)
        packets = dropwhile(lambda packet: (packet.pos or 0) < entry.position, _own_packets(container, stream))
        first = next(packets, None)
        if first and first.pos == entry.position and first.is_keyframe:
            return chain([first], packets)
    return None


@contextmanager
def packets_from(
    path: Path, entry: Entry, is_quick: bool = False
) -> Iterator[tuple["VideoStream", Iterator[tuple[int, "Packet"]]]]:
    """Yields a video's stream, and its packets from an entry on, each with its place. `open_video` has `is_quick`."""
    if entry.place and entry.position >= 0:
        with open_video(path, is_quick) as (container, stream):
            if packets := _sought(container, stream, entry):
                yield stream, _placed(packets, entry.place)
                return
    with open_video(path, is_quick) as (container, stream):
        packets = dropwhile(lambda packet: not packet.is_keyframe, _own_packets(container, stream))
        yield stream, dropwhile(lambda placed: placed[0] < entry.place, _placed(packets, 0))


@dataclass(frozen=True)
class VideoPart(Part):
    """The frames after frame `after` and up to `last`, of a video with `frame_count` frames."""

    path: Path
    entry: Entry
    after: int
    last: int
    frame_count: int
    lost_before: int = 0
    threads: int = 1  # 0 is one for each core

    def _decoded(self, stream: "VideoStream", packets: Iterator[tuple[int, "Packet"]]) -> Iterator["VideoFrame"]:
        """Decodes the packets. A frame's `pts` is the place of its packet."""
        stream.thread_type = "AUTO"
        stream.thread_count = self.threads
        for place, packet in takewhile(lambda placed: placed[0] < self.frame_count, packets):  # it may have grown
            if not (packet.is_corrupt and place == self.frame_count - 1):  # it would spoil others
                packet.pts = place
                yield from decode(stream, packet)
        yield from decode(stream, None)

    def _numbered(self, frames: Iterator["VideoFrame"], stream: "VideoStream") -> Iterator[tuple[int, "VideoFrame"]]:
        """Gives each frame its number, whatever the decoder has dropped before it.

        A frame is shown at most `reorder_depth` places before that of its packet. A keyframe is shown after all that is
        stored before it.
        """
        number = self.entry.place
        recent_places: list[int] = []
        for frame in frames:
            place = number if frame.pts is None else frame.pts
            number = max(number, place - stream.codec_context.reorder_depth) + 1
            if frame.key_frame:
                number = max(number, place + sum(1 for other in recent_places if other > place) + 1)
                recent_places = []
            recent_places = [*recent_places[-15:], place]
            yield number, frame

    def frames(self) -> Iterator[Frame]:
        last_number = self.after
        lost_before = self.lost_before
        with packets_from(self.path, self.entry) as (stream, packets):
            display = Display(stream.sample_aspect_ratio)
            for number, frame in self._numbered(self._decoded(stream, packets), stream):
                if self.after < number <= self.last:
                    lost_before += number - last_number - 1
                    last_number = number
                    show, shrink = partial(display.show, frame), partial(display.thumbnail, frame)
                    yield Frame(number, show, upright_size(frame), lost_before, shrink)
                if number >= self.last:
                    return


@dataclass(frozen=True)
class ProbedVideoPart(VideoPart):
    """A part that decodes only what its probes need.

    The probe of a frame that is no keyframe may be up to `slack_frames` off. If that is None, it must be exact.
    """

    keyframes: tuple[int, ...] = ()  # their places
    slack_frames: int | None = 0

    def _quick_thumbnails(self, places: Sequence[int]) -> list[np.ndarray]:
        """Returns the thumbnails of the packets at these places, up to the first that cannot be decoded this way."""
        thumbnails: list[np.ndarray] = []
        keyframe_of = np.r_[0, self.keyframes][np.searchsorted(self.keyframes, places, side="right")].tolist()
        are_keyframes = list(places) == keyframe_of
        with packets_from(self.path, self.entry, is_quick=are_keyframes) as (stream, packets):
            display = Display(stream.sample_aspect_ratio)
            codec = stream.codec_context
            if are_keyframes:  # in other frames the error would add up, and look like change
                codec.options |= {"skip_loop_filter": "all"}
            codec.thread_count = 1
            codec.skip_frame = "NONREF" if self.slack_frames else "DEFAULT"
            for keyframe, group in groupby(zip(keyframe_of, places, strict=True), key=lambda pair: pair[0]):
                wanted = [place for _, place in group]
                later = [place for place in self.keyframes if place > keyframe][:1]
                last = min(
                    [wanted[-1] + (self.slack_frames or 0), *(place - 1 for place in later), self.frame_count - 1]
                )
                for frame in decoded_between(stream, packets, keyframe, keyframe if wanted == [keyframe] else last):
                    if wanted and frame.pts is not None and frame.pts >= wanted[0]:
                        thumbnails.append(display.thumbnail(frame))
                        wanted.pop(0)
                if wanted:
                    break
        return thumbnails

    def thumbnails(self, numbers: Sequence[int]) -> list[np.ndarray | None]:
        places = [number - 1 for number in numbers]
        may_be_quick = self.slack_frames is not None or set(places) <= set(self.keyframes)
        quick = self._quick_thumbnails(places) if may_be_quick else []
        return [*quick] if len(quick) == len(numbers) else super().thumbnails(numbers)


def decoded_between(
    stream: "VideoStream", packets: Iterator[tuple[int, "Packet"]], first: int, last: int
) -> Iterator["VideoFrame"]:
    """Decodes the packets from one place to another, and leaves the decoder ready for any later keyframe."""
    for place, packet in packets:
        if place >= first:
            packet.pts = place
            yield from decode(stream, packet)
        if place >= last and not packet.is_discard:
            break
    yield from decode(stream, None)
    stream.codec_context.flush_buffers()
