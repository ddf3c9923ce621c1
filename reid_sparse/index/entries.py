"""The metadata of an index's items. An item is a file's crop, a crop in memory or a sighting."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from reid_sparse.data.fingerprints import Stamp, digest_of, stamp_of
from reid_sparse.index.database import hash_key
from reid_sparse.index.recordings import FileState, Label, Recording
from reid_sparse.index.sightings import Box, Sighting


@dataclass(frozen=True)
class Tags:
    """Where and when a crop was taken, as far as that is known."""

    camera: Label | None = None
    time: float | None = None  # in seconds
    track: Label | None = None
    box: Box | None = None

    def with_defaults(self, defaults: "Tags") -> "Tags":
        """Returns these tags, with each that is None taken from `defaults`."""
        return replace(defaults, **{name: value for name, value in vars(self).items() if value is not None})


def _encode(fields: object, pictures: bytes = b"") -> bytes:
    """Returns an entry as it is stored: its fields in JSON, a zero byte, and its pictures."""
    return json.dumps(fields, separators=(",", ":")).encode() + b"\0" + pictures


@dataclass(frozen=True)
class _BaseCropEntry:
    name: str
    tags: Tags
    digest: str  # of its bytes
    picture_key: int  # see `data.copies`

    is_live = True

    @property
    def path(self) -> Path:
        return Path(self.name)

    @property
    def key(self) -> bytes:
        """The item's key in the database."""
        return hash_key(self.name)

    @property
    def last_time(self) -> float | None:
        return self.tags.time

    @property
    def tombstones(self) -> list[bytes]:
        """The hashes that identify the item if it is added again after being erased."""
        return [hash_key(self.digest), hash_key(f"picture {self.picture_key}")]

    def _fields(self) -> list[object]:
        return [self.name, list(vars(self.tags).values()), self.digest, self.picture_key]


@dataclass(frozen=True)
class FileCrop(_BaseCropEntry):
    """An image file. Its name is its absolute path."""

    stamp: Stamp  # when it was read

    @property
    def file_bytes(self) -> int:
        size, *_ = self.stamp
        return size

    @property
    def size_and_name(self) -> str:
        """Stands in for the digest of a file that could not be read."""
        return f"{self.file_bytes} bytes, {self.path.name}"

    def is_untouched(self) -> bool:
        with suppress(OSError):
            return stamp_of(self.path)[: len(self.stamp)] == self.stamp
        return False

    def read_file(self) -> tuple[FileState, bytes]:
        """Returns the state of the file, and its bytes if they are those that were embedded."""
        try:
            if self.path.stat().st_size != self.file_bytes:
                return "changed", b""
            content = self.path.read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return "gone", b""
        except OSError:
            return "unreadable", b""
        return ("present", content) if digest_of(content) == self.digest or self.is_untouched() else ("changed", b"")

    def is_missing(self) -> bool:
        """Returns whether the file is gone, or holds another picture. One that is untouched is not read."""
        if self.is_untouched():
            return False
        state, _ = self.read_file()
        return state in ("gone", "changed")

    def encode(self) -> bytes:
        return _encode(["file", *self._fields(), self.stamp])


@dataclass(frozen=True)
class MemoryCrop(_BaseCropEntry):
    """An image that was handed over in memory."""

    thumbnail: bytes  # a JPEG

    def read_file(self) -> tuple[FileState, bytes]:
        return "memory", self.thumbnail

    def encode(self) -> bytes:
        return _encode(["memory", *self._fields(), len(self.thumbnail)], self.thumbnail)


CropEntry = FileCrop | MemoryCrop


def decode_crop(encoded: bytes) -> CropEntry:
    text, _, pictures = encoded.partition(b"\0")
    kind, name, (camera, time, track, box), digest, picture_key, stamp_or_size = json.loads(text)
    tags = Tags(camera, time, track, tuple(box) if box else None)
    if kind == "file":
        return FileCrop(name, tags, digest, picture_key, stamp=tuple(stamp_or_size))
    return MemoryCrop(name, tags, digest, picture_key, thumbnail=pictures[:stamp_or_size])


def track_key(stream: str, track: Label | None) -> bytes:
    """Returns the database key of a stream's track, which is also its tombstone."""
    return hash_key(f"run {stream}, track {track}")


@dataclass(frozen=True)
class SightingEntry:
    """A track of a recording. Its name, camera and time follow from that recording, and are not stored with it."""

    name: str  # VIDEO:NUMBER
    tags: Tags
    sighting: Sighting
    recording: Recording  # that it begins in
    later_recordings: tuple[Recording, ...] = ()  # that it goes on through

    @classmethod
    def of(
        cls, recording: Recording, track: int, sighting: Sighting, later_recordings: Sequence[Recording] = ()
    ) -> "SightingEntry":
        tags = Tags(recording.camera, (recording.start or 0) + sighting.first_second, track, sighting.best.box)
        sighting = replace(sighting, run=recording.run)
        return cls(f"{recording.path}:{track}", tags, sighting, recording, tuple(later_recordings))

    @classmethod
    def in_stream(cls, recordings: Sequence[Recording], track: int, sighting: Sighting) -> "SightingEntry":
        """Makes the entry of a sighting that is counted from its stream's start, and lies in these recordings."""
        first, *later = recordings
        return cls.of(first, track, sighting.shifted(-first.frames_before, -first.seconds_before), later)

    @property
    def sighting_in_stream(self) -> Sighting:
        """Its sighting, counted from the start of its stream."""
        return self.sighting.shifted(self.recording.frames_before, self.recording.seconds_before)

    @property
    def recordings(self) -> tuple[Recording, ...]:
        return self.recording, *self.later_recordings

    @property
    def path(self) -> Path:
        return self.recording.path

    @property
    def is_live(self) -> bool:
        return not self.recording.is_draft

    @property
    def last_time(self) -> float:
        return (self.tags.time or 0) + self.sighting.duration

    @property
    def key(self) -> bytes:
        return track_key(self.recording.stream, self.tags.track)

    @property
    def tombstones(self) -> list[bytes]:
        return [self.key]

    def read_file(self) -> tuple[FileState, bytes]:
        """Returns the state of the video's file, and the best still."""
        return self.recording.file_state, self.sighting.best.jpeg

    def encode(self) -> bytes:
        return _encode(*self.sighting.encode())

    @classmethod
    def decode(cls, encoded: bytes, recording: Recording, track: int) -> "SightingEntry":
        text, _, pictures = encoded.partition(b"\0")
        return cls.of(recording, track, Sighting.decode(json.loads(text), pictures))


IndexEntry = CropEntry | SightingEntry
