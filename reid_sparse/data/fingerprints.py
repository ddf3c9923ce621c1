"""How a file or footage is recognised by its content, whatever it is called.

A frame hash stands for one picture. It is taken of the coded data that the picture is decoded from, so it stays the
same when a video is renamed, grows, is cut or joined without encoding it again, or gets another container.
"""

import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np

from reid_sparse.data.footage import frame_files
from reid_sparse.data.packets import Packets, short_hash

# A file's size in bytes, or a folder's in frames; then the times at which it was last written and changed in any way.
Stamp = tuple[int, ...]

_SAMPLE_COUNT = 64  # blocks of a file, or files of a folder
_BLOCK_BYTES = 1 << 16


def digest_of(content: bytes) -> str:
    """Returns the hash by which an index knows a file's bytes."""
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def stamp_of(path: Path) -> Stamp:
    """Returns numbers that change whenever a file does, or any frame of a folder."""
    if path.is_dir():
        stamps = [stamp_of(file) for file in frame_files(path)]
        return len(stamps), sum(written for _, written, _ in stamps), sum(changed for _, _, changed in stamps)
    status = path.lstat() if path.is_symlink() and not path.exists() else path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _frame_bytes(frame: Path) -> bytes:
    return frame.read_bytes() if frame.is_file() else b""


def sampled_digest(path: Path, size: int) -> str:
    """Returns a hash of samples from all over the first `size` bytes of a video, or frames of a folder."""
    digest = hashlib.blake2b(digest_size=16)
    if path.is_dir():
        digest.update(f"{size} frames".encode())
        for frame in frame_files(path)[: size : max(1, size // _SAMPLE_COUNT)]:
            digest.update(_frame_bytes(frame))
        return digest.hexdigest()
    digest.update(f"{size} bytes".encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _SAMPLE_COUNT)):
            file.seek(start)
            digest.update(file.read(min(_BLOCK_BYTES, size - start)))
    return digest.hexdigest()


class Fingerprint:
    """What footage is recognised by. Each part is read when it is first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamp = stamp_of(path)

    @cached_property
    def digest(self) -> str:
        """A hash of samples of the content, which is quick and recognises a byte copy."""
        size, *_ = self.stamp
        return sampled_digest(self.path, size)

    @cached_property
    def packets(self) -> Packets:
        """The packets of a video file. Reading them takes a pass over all of it."""
        return Packets.read(self.path)

    @cached_property
    def frame_files(self) -> list[Path]:
        """The frames of a folder."""
        return frame_files(self.path)

    @cached_property
    def frame_hashes(self) -> np.ndarray:
        """An int64 for each frame."""
        if not self.path.is_dir():
            return self.packets.hashes
        digests = (hashlib.sha256(_frame_bytes(frame)).digest() for frame in self.frame_files)
        return np.fromiter(map(short_hash, digests), np.int64)

    @cached_property
    def prefix_hashes(self) -> np.ndarray:
        """Entry n is a hash of the first n frames."""
        odd_weights = 2 * np.arange(len(self.frame_hashes)) + 1
        return np.r_[0, np.cumsum(self.frame_hashes * odd_weights)]

    def identity(self, frame_count: int) -> tuple[int, int]:
        """Returns the hashes of the first frames without and with the last, which may have been cut off."""
        return int(self.prefix_hashes[frame_count - 1]), int(self.prefix_hashes[frame_count])
