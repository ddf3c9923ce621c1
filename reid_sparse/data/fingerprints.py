"""How a file or footage is recognised by its content, whatever it is called.

A frame hash stands for one picture. It is taken of the coded data that the picture is decoded from, so it stays the
same when a video is renamed, grows, is cut or joined without encoding it again, or gets another container.
"""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from reid_sparse.data.footage import all_packets, frame_files, open_video

if TYPE_CHECKING:
    from av import VideoStream

# A file's size in bytes, or a folder's in frames; then the times at which it was last written and changed in any way.
Stamp = tuple[int, ...]

_SAMPLES = 64  # blocks of a file, or files of a folder
_BLOCK_BYTES = 1 << 16
_START_CODE = b"\0\0\1"
# For each codec whose packets differ between containers: whether a NAL unit with this first byte is part of a picture.
_IS_SLICE = {"h264": lambda first: 1 <= first & 31 <= 5, "hevc": lambda first: first < 64}


def digest_of(content: bytes) -> str:
    """Returns the hash by which an index knows a file's bytes."""
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def stamp_of(path: Path) -> Stamp:
    """Returns numbers that change whenever a file does, or any frame of a folder."""
    if path.is_dir():
        stamps = [stamp_of(file) for file in frame_files(path)]
        return len(stamps), sum(stamp[1] for stamp in stamps), sum(stamp[2] for stamp in stamps)
    status = path.lstat() if path.is_symlink() and not path.exists() else path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _content_of(frame: Path) -> bytes:
    return frame.read_bytes() if frame.is_file() else b""


def sampled_digest(path: Path, size: int) -> str:
    """Returns a hash of samples from all over the first `size` bytes of a video, or frames of a folder."""
    digest = hashlib.blake2b(digest_size=16)
    if path.is_dir():
        digest.update(f"{size} frames".encode())
        for frame in frame_files(path)[: size : max(1, size // _SAMPLES)]:
            digest.update(_content_of(frame))
        return digest.hexdigest()
    digest.update(f"{size} bytes".encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _SAMPLES)):
            file.seek(start)
            digest.update(file.read(min(_BLOCK_BYTES, size - start)))
    return digest.hexdigest()


def _nal_units(packet: bytes, extradata: bytes, codec: str) -> Iterator[bytes]:
    """Splits a packet. MP4 and Matroska put a length before each unit, and other containers a start code."""
    place = 4 if codec == "h264" else 21  # of the byte that gives the size of a length
    if extradata[:1] != b"\1" or len(extradata) <= place:
        yield from packet.split(_START_CODE)
        return
    length_bytes = (extradata[place] & 3) + 1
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


def _hashes_of_packets(path: Path) -> Iterator[bytes]:
    """Yields for each frame a hash of the packets from the last keyframe to its own."""
    with open_video(path) as (container, stream):
        packets = (packet for packet in all_packets(container) if packet.stream.index == stream.index)
        for packet in dropwhile(lambda packet: not packet.is_keyframe, packets):
            if packet.is_keyframe:
                digest = hashlib.sha256()
            digest.update(_picture_data(bytes(packet), stream))
            if not packet.is_discard:
                yield digest.digest()


def _hashes_of_files(folder: Path) -> Iterator[bytes]:
    for frame in frame_files(folder):
        yield hashlib.sha256(_content_of(frame)).digest()


class Fingerprint:
    """What footage is recognised by. Each part is read when it is first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamp = stamp_of(path)

    @cached_property
    def digest(self) -> str:
        """Tells a byte copy, and is quick."""
        return sampled_digest(self.path, self.stamp[0])

    @cached_property
    def frame_hashes(self) -> np.ndarray:
        """An int64 for each frame. It takes a pass over all of the footage."""
        hashes = _hashes_of_files(self.path) if self.path.is_dir() else _hashes_of_packets(self.path)
        return np.fromiter((int.from_bytes(digest[:8], signed=True) for digest in hashes), np.int64)

    @cached_property
    def prefix_hashes(self) -> np.ndarray:
        """Entry n is a hash of the first n frames."""
        odd_weights = 2 * np.arange(len(self.frame_hashes)) + 1
        return np.r_[0, np.cumsum(self.frame_hashes * odd_weights)]

    def identity(self, frame_count: int) -> tuple[int, int]:
        """Returns the hashes of the first frames without and with the last, which may have been cut off."""
        return int(self.prefix_hashes[frame_count - 1]), int(self.prefix_hashes[frame_count])

    def hash_at_least(self, frame_count: int) -> None:
        """Hashes the frames again if they were fewer, as they are when a recorder has written more since."""
        if len(self.frame_hashes) < frame_count:
            del self.frame_hashes
            vars(self).pop("prefix_hashes", None)
