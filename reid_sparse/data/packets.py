"""What one pass over a video's packets shows. It decodes nothing, and so is quick. A packet holds one coded frame."""

import hashlib
import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reid_sparse.data.footage import RAW_FORMATS, all_packets, open_video
from reid_sparse.errors import UnreadableFootageError

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

MAX_FRAMES = 20_000_000  # of one video

_START_CODE = b"\0\0\1"
# For each codec whose packets differ between containers: whether a NAL unit with this first byte is part of a picture.
_IS_SLICE = {"h264": lambda first_byte: 1 <= first_byte & 31 <= 5, "hevc": lambda first_byte: first_byte < 64}
# Likewise, whether it is part of an IDR picture: a keyframe after which no frame needs any that came before it.
_IS_IDR = {"h264": lambda first_byte: first_byte & 31 == 5, "hevc": lambda first_byte: first_byte >> 1 in (19, 20)}

# Where a keyframe lies: its first byte in the file or -1, and its timestamp. It is closed if decoding may begin at it.
KEYFRAME_DTYPE = np.dtype([("position", np.int64), ("ticks", np.int64), ("is_closed", bool)])


def short_hash(digest: bytes) -> int:
    """Returns the start of a digest as an int64."""
    return int.from_bytes(digest[:8], signed=True)


def _nal_units(packet: bytes, extradata: bytes, codec: str) -> Iterator[bytes]:
    """Splits a packet. MP4 and Matroska put a length before each unit, and other containers a start code."""
    length_size_offset = 4 if codec == "h264" else 21  # of the byte that gives the size of a length
    if extradata[:1] != b"\1" or len(extradata) <= length_size_offset:
        yield from packet.split(_START_CODE)
        return
    length_bytes = (extradata[length_size_offset] & 3) + 1
    end = 0
    while end < len(packet):
        start = end + length_bytes
        end = start + int.from_bytes(packet[end:start])
        yield packet[start:end]


def _picture_data(packet: bytes, stream: "VideoStream") -> bytes:
    """Returns the packet without what its container has added."""
    codec = stream.codec_context
    if codec.name not in _IS_SLICE:
        return packet
    units = _nal_units(packet, codec.extradata or b"", codec.name)
    return b"".join(unit.rstrip(b"\0") for unit in units if unit and _IS_SLICE[codec.name](unit[0]))


def _keyframe(packet: "Packet", picture: bytes, stream: "VideoStream") -> tuple[int, int, bool]:
    codec = stream.codec_context
    is_closed = bool(picture) and _IS_IDR[codec.name](picture[0]) if codec.name in _IS_IDR else not codec.has_b_frames
    ticks = packet.dts if packet.pts is None else packet.pts
    return -1 if packet.pos is None else packet.pos, ticks or 0, is_closed


def _seconds(packet: "Packet", ticks: int | None) -> float:
    return math.nan if ticks is None or not packet.time_base else ticks * float(packet.time_base)


class VideoHeader(NamedTuple):
    """What a file says about itself."""

    format_name: str
    has_b_frames: bool
    frame_rate: float | None
    seconds: float  # or 0

    @classmethod
    def of(cls, container: "InputContainer", stream: "VideoStream") -> "VideoHeader":
        name = container.format.name
        rate = stream.codec_context.framerate if name in RAW_FORMATS else stream.guessed_rate
        seconds = (container.duration or 0) / 1e6
        if name == "avi" and stream.time_base:  # FFmpeg shortens its duration to fit the file
            seconds = float(stream.frames * stream.time_base)
        return cls(name, stream.codec_context.has_b_frames, float(rate) if rate else None, seconds)


@dataclass(frozen=True, eq=False)
class Packets:
    """The frames of a video, in the order in which they are stored. Those that an edit list hides are left out."""

    hashes: np.ndarray  # of each frame from the first keyframe on: of the packets from the last keyframe to its own
    stamps: np.ndarray  # of all frames, in seconds, as the file has them; NaN where it has none
    keyframes: np.ndarray  # their places among the stamps
    keyframe_table: np.ndarray  # a KEYFRAME_DTYPE for each
    sound_start: float  # the earliest time of the other streams before the first frame, or infinity
    end: float  # the latest time of any stream
    is_last_damaged: bool
    header: VideoHeader

    @property
    def undecodable(self) -> int:
        """The number of frames before the first keyframe."""
        return len(self.stamps) - len(self.hashes)

    @classmethod
    def read(cls, path: Path) -> "Packets":
        hashes, keyframes = array("q"), array("q")
        keyframe_rows = []
        presentation_times, decoding_times = array("d"), array("d")
        sound_start = math.inf
        end = 0.0
        is_last_damaged = False
        digest = None
        with open_video(path) as (container, stream):
            for packet in all_packets(container):
                presentation_time = _seconds(packet, packet.pts)
                decoding_time = _seconds(packet, packet.dts)
                start = decoding_time if packet.pts is None else presentation_time
                end = max(end, start + _seconds(packet, packet.duration or 0))
                if packet.stream.index != stream.index:
                    if not (presentation_times or packet.is_discard):
                        sound_start = min(sound_start, presentation_time)
                    continue
                is_last_damaged = packet.is_corrupt
                if packet.is_keyframe:
                    digest = hashlib.sha256()
                picture = _picture_data(bytes(packet), stream)
                if digest:
                    digest.update(picture)
                if packet.is_discard:
                    continue
                if packet.is_keyframe:
                    keyframes.append(len(presentation_times))
                    keyframe_rows.append(_keyframe(packet, picture, stream))
                if digest:
                    hashes.append(short_hash(digest.digest()))
                presentation_times.append(presentation_time)
                decoding_times.append(decoding_time)
                if len(presentation_times) > MAX_FRAMES:
                    raise UnreadableFootageError(f"cannot read {path}: it passes the limit of {MAX_FRAMES:,} frames")
            header = VideoHeader.of(container, stream)
            # AVI has only the times of decoding, and FFmpeg makes up the others. MPEG-PS may leave some out.
            has_presentation_times = container.format.name != "avi" and np.isfinite(presentation_times).all()
        stamps = np.asarray(presentation_times if has_presentation_times else decoding_times)
        keyframe_table = np.array(keyframe_rows, KEYFRAME_DTYPE)
        return cls(
            np.asarray(hashes), stamps, np.asarray(keyframes), keyframe_table, sound_start, end, is_last_damaged, header
        )
