"""What an index knows of an item, besides its embedding."""

import hashlib
import json
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal

Box = tuple[float, float, float, float]  # x1, y1, x2, y2, in its frame
Stamp = tuple[int, ...]  # a file's size, then the times at which it was last written and last changed in any way
FileState = Literal["present", "changed", "gone", "unreadable", "memory"]


@dataclass(frozen=True)
class Tags:
    camera: int | str | None = None
    time: float | None = None  # in seconds
    track: int | str | None = None
    box: Box | None = None


def digest_of(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def stamp_of(path: Path) -> Stamp:
    """A link to nothing has one too, and is reported when it is read."""
    status = path.stat() if path.exists() else path.lstat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class Entry:
    name: str  # a file's absolute path, or a relative one that stands for an image in memory
    stamp: Stamp | None = None  # of the file, when it was read
    digest: str | None = None  # of its bytes; None if the file was missing when an index of version 1 was migrated
    picture_key: int | None = None  # None for every item of such an index
    tags: Tags = Tags()
    thumbnail: bytes = b""  # a JPEG, for an image in memory

    @property
    def content(self) -> str:
        """What a moved file is looked up by. With no digest it is only the size, and the embeddings must decide."""
        return self.digest or self.size_mark

    @property
    def size_mark(self) -> str:
        return f"{self.stamp[0] if self.stamp else 0} bytes"

    @property
    def name_mark(self) -> str:
        return f"{self.size_mark}, {Path(self.name).name}"

    @property
    def marks(self) -> list[str]:
        """What the item is recognised by, when it has been erased and is offered again."""
        picture = [] if self.picture_key is None else [f"picture {self.picture_key}"]
        return [self.digest or self.name_mark, *picture]

    def has_stamp(self, stamp: Stamp) -> bool:
        """Version 1 kept only the first two numbers."""
        return self.stamp is not None and stamp[: len(self.stamp)] == self.stamp

    def read_file(self) -> tuple[FileState, bytes]:
        """Returns what has become of the item's file, and its picture's bytes if they are those that were embedded."""
        if self.stamp is None:
            return "memory", self.thumbnail
        path = Path(self.name)
        try:
            if path.stat().st_size != self.stamp[0]:
                return "changed", b""
            content = path.read_bytes()
            is_same = digest_of(content) == self.digest if self.digest else self.has_stamp(stamp_of(path))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return "gone", b""
        except OSError:
            return "unreadable", b""
        return ("present", content) if is_same else ("changed", b"")

    def is_missing(self) -> bool:
        """Whether its file is gone, or holds another picture. A file with its old stamp is not read."""
        with suppress(OSError):
            if self.has_stamp(stamp_of(Path(self.name))):
                return False
        return self.read_file()[0] in ("gone", "changed")

    def encode(self) -> bytes:
        fields = [self.name, self.stamp, self.digest, self.picture_key, astuple(self.tags), len(self.thumbnail)]
        return json.dumps(fields, separators=(",", ":")).encode() + b"\0" + self.thumbnail

    @classmethod
    def decode(cls, encoded: bytes) -> "Entry":
        """Padding after what `encode` gave is ignored."""
        text, _, rest = encoded.partition(b"\0")
        name, stamp, digest, picture_key, (camera, time, track, box), length = json.loads(text)
        tags = Tags(camera, time, track, box and tuple(box))
        return cls(name, stamp and tuple(stamp), digest, picture_key, tags, rest[:length])
