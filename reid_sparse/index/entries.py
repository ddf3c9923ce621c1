"""What an index knows of an item, besides its embedding."""

import hashlib
import json
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal

from reid_sparse.data.footage import recording_digest
from reid_sparse.index.sightings import Box, Sighting

Stamp = tuple[int, ...]  # a file's size, then the times at which it was last written and last changed in any way
FileState = Literal["present", "changed", "gone", "unreadable", "memory"]


@dataclass(frozen=True)
class Tags:
    """Where and when a crop was taken, as far as that is known."""

    camera: int | str | None = None
    time: float | None = None  # in seconds
    track: int | str | None = None
    box: Box | None = None


def digest_of(content: bytes) -> str:
    """Returns the hash by which an index knows a file's bytes."""
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def stamp_of(path: Path) -> Stamp:
    """Returns a file's size and times. A link to nothing has a stamp too, and is reported when it is read."""
    status = path.stat() if path.exists() else path.lstat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class Entry:
    """An item's name and tags, and what its picture is recognised by.

    A sighting's name is its video's path, a slash, and its track. Its stamp, digest and key are those of the video.
    """

    name: str  # a file's absolute path, or a relative one that stands for an image in memory
    stamp: Stamp | None = None  # of the file, when it was read
    digest: str | None = None  # of its bytes; None if the file was missing when an index of version 1 was migrated
    picture_key: int | None = None  # None for every item of such an index
    tags: Tags = Tags()
    thumbnail: bytes = b""  # a JPEG, for an image in memory
    sighting: Sighting | None = None

    @property
    def path(self) -> Path:
        """Its file, or its video."""
        return Path(self.name).parent if self.sighting else Path(self.name)

    @property
    def content(self) -> str:
        """What a moved file is looked up by. With no digest it is only the size, and the embeddings must decide."""
        return self.digest or self.size_mark

    @property
    def size_mark(self) -> str:
        """Stands in for the digest of an item that has none."""
        size = self.stamp[0] if self.stamp else 0
        return f"{size} bytes"

    @property
    def name_mark(self) -> str:
        """The file's size, and its name without the folder. An erased item that has no digest is known by this."""
        return f"{self.size_mark}, {Path(self.name).name}"

    @property
    def marks(self) -> list[str]:
        """What the item is recognised by, when it has been erased and is offered again."""
        marks = [self.digest or self.name_mark]
        if self.picture_key is not None:
            marks.append(f"picture {self.picture_key}")
        if self.sighting:
            marks.append(self.track_mark)
        return marks

    @property
    def track_mark(self) -> str:
        """What an erased sighting is known by. Its other marks only say that its video has had one erased."""
        assert self.sighting is not None
        return f"run {self.sighting.run}, track {self.tags.track}"

    def has_stamp(self, stamp: Stamp) -> bool:
        """Returns whether the item's file had this stamp. An index of version 1 kept only the first two numbers."""
        return self.stamp is not None and stamp[: len(self.stamp)] == self.stamp

    def _video_state(self) -> FileState:
        try:
            is_same = self.has_stamp(stamp_of(self.path)) or recording_digest(self.path) == self.digest
        except (FileNotFoundError, NotADirectoryError):
            return "gone"
        except OSError:
            return "unreadable"
        return "present" if is_same else "changed"

    def read_file(self) -> tuple[FileState, bytes]:
        """Returns what has become of the item's file, and its picture's bytes if they are those that were embedded."""
        if self.sighting:
            return self._video_state(), self.sighting.best.jpeg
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
            if self.has_stamp(stamp_of(self.path)):
                return False
        state, _ = self.read_file()
        return state in ("gone", "changed")

    def encode(self) -> bytes:
        """Returns the entry as it is stored: its fields in JSON, a zero byte, and its pictures."""
        tags = astuple(self.tags)
        fields: list[object] = [self.name, self.stamp, self.digest, self.picture_key, tags, len(self.thumbnail)]
        pictures = self.thumbnail
        if self.sighting:
            sighting_fields, pictures = self.sighting.encode()
            fields.append(sighting_fields)
        return json.dumps(fields, separators=(",", ":")).encode() + b"\0" + pictures

    @classmethod
    def decode(cls, encoded: bytes) -> "Entry":
        """Reads what `encode` gave. Padding after it is ignored."""
        text, _, pictures = encoded.partition(b"\0")
        name, stamp, digest, picture_key, (camera, time, track, box), thumbnail_size, *more = json.loads(text)
        tags = Tags(camera, time, track, tuple(box) if box else None)
        sighting = Sighting.decode(more[0], pictures) if more else None
        stamp = tuple(stamp) if stamp else None
        return cls(name, stamp, digest, picture_key, tags, pictures[:thumbnail_size], sighting)
