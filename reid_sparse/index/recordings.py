"""What an index knows of one video, and of the files that it does not cover."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from reid_sparse.data.fingerprints import Fingerprint, Stamp, sampled_digest, stamp_of
from reid_sparse.errors import UnreadableFootageError
from reid_sparse.times import is_date

Label = int | str
FileState = Literal["present", "changed", "gone", "unreadable", "memory"]
TimeSpan = tuple[float, float]  # in seconds from the start of a recording

_DEFAULT_FRAMES_PER_SECOND = 25


def _size_in(stamp: Stamp) -> int:
    size, *_ = stamp
    return size


def expired_name(prefix_hash: int) -> str:
    """Returns the text whose hash is the tombstone of a video's first frames, once they are erased by age."""
    return f"expired {prefix_hash}"


class Gap(NamedTuple):
    """A file or a folder that was given to the index, and whose people may not be in it."""

    path: Path
    reason: str  # it follows the file's name in a sentence

    @classmethod
    def skipped(cls, path: Path, error: Exception) -> "Gap":
        """Returns the gap of a file that an error kept out. Its reason names no folder."""
        *_, after_path = str(error).rpartition(f"{path}: ")
        cause = getattr(error, "strerror", None) or after_path
        return cls(path, f"was skipped ({cause.replace(str(path), path.name)})")


@dataclass(frozen=True)
class Recording:
    """One tracking of a video file or a folder of frames. A count or a rate that is not known is 0.

    Recordings that follow each other on one camera are tracked as one stream. Their tracks are numbered through.
    """

    run: str  # random; it names the recording, and the stream that it begins
    path: Path
    camera: Label | None
    start: float | None = None  # the time at which it begins
    zone: str | None = None  # of its camera's clock, such as Europe/Berlin or +0200
    stamp: Stamp = (0,)
    digest: str = ""  # as in `Fingerprint`
    identity: tuple[int, int] | None = None  # likewise; None until its frames are hashed
    frame_count: int = 0
    frame_rate: float = 0
    frame_size: tuple[int, int] = (0, 0)
    length: float = 0  # in seconds
    is_cut_short: bool = False  # whether the file should hold more frames than it does
    settings: str = ""  # a hash of those that decide its tracks
    frames_done: int = 0
    frames_lost: int = 0  # of those done, how many the decoder has dropped
    covered: tuple[TimeSpan, ...] = ()  # what was sampled
    is_damaged: bool = False  # whether a second or more of it could not be decoded
    next_track: int = 1
    is_finished: bool = False
    is_draft: bool = False  # it is hidden until it is finished, and then replaces the others of its path
    has_erasures: bool = False  # whether somebody in it was erased
    erased_until: int = 0  # up to this frame, somebody was erased whose boxes are not known
    expired_tracks: tuple[int, ...] = ()  # that were erased by age, and whose tombstones go when it does
    first_run: str = ""  # of the stream that it goes on with, if any
    frames_before: int = 0  # in that stream
    seconds_before: float = 0
    entering_tracks: tuple[int, ...] = ()  # that come into it from earlier recordings
    is_followed: bool = False  # whether another recording has gone on with its stream
    has_given_tracks: bool = False  # whether its tracks are the user's, whose numbers hold in it alone

    @property
    def stream(self) -> str:
        return self.first_run or self.run

    @property
    def rate(self) -> float:
        """Its frames a second, or a default if that is not known."""
        return self.frame_rate or _DEFAULT_FRAMES_PER_SECOND

    @property
    def last_frame_in_stream(self) -> int:
        return self.frames_before + self.frame_count

    @property
    def size(self) -> int:
        """Its file's size in bytes, or its folder's in frames, when it was last read."""
        return _size_in(self.stamp)

    @property
    def covered_seconds(self) -> float:
        return sum(end - start for start, end in self.covered)

    def covered_since(self, horizon: float) -> list[TimeSpan]:
        """Returns what is covered, without the part that lies before the index's horizon."""
        first = horizon - self.start if self.start is not None and is_date(self.start) else -math.inf
        return [(max(start, first), end) for start, end in self.covered if end > first]

    def ends_by(self, date: float) -> bool:
        """Returns whether it has a date, and none of it is later than this one."""
        return self.start is not None and is_date(self.start) and self.start + self.length <= date

    @property
    def gap(self) -> Gap | None:
        """Why some of it is not covered, if that is so."""
        of_length = f" of {self.length:.0f}" if self.frames_done < self.frame_count else ""
        extent = f"{self.covered_seconds:.0f}{of_length} s"
        if not self.is_finished:
            return Gap(self.path, f"is only partly indexed ({extent})")
        if self.is_cut_short:
            return Gap(self.path, f"is cut short after {self.length:.0f} s")
        if self.is_damaged:
            return Gap(self.path, f"is damaged, and only partly indexed ({extent})")
        return None

    @property
    def content_names(self) -> list[str]:
        """The texts that its tombstones are hashes of: one for its bytes, and one for its frames."""
        if self.identity is None:
            return [self.digest]
        _, all_frames_hash = self.identity
        return [self.digest, f"frames {all_frames_hash}"]

    @property
    def prefix_hash(self) -> int | None:
        """The one of `Fingerprint.prefix_hashes` by which it is recognised, also once it has grown."""
        without_last, with_last = self.identity or (None, None)
        return without_last or with_last

    def of_footage(self, fingerprint: Fingerprint, frame_count: int) -> "Recording":
        """Returns this recording as that of the first `frame_count` frames of the footage."""
        identity = fingerprint.identity(frame_count)
        return replace(
            self, stamp=fingerprint.stamp, digest=fingerprint.digest, identity=identity, frame_count=frame_count
        )

    def is_smaller_than(self, fingerprint: Fingerprint) -> bool:
        return self.size < _size_in(fingerprint.stamp)

    def is_start_of(self, fingerprint: Fingerprint) -> bool:
        """Returns whether the footage is this recording, as it was or with more frames at its end."""
        if (fingerprint.path, fingerprint.stamp) == (self.path, self.stamp):
            return True
        if self.identity is None:
            return self.digest in (fingerprint.digest, sampled_digest(fingerprint.path, self.size))
        if len(fingerprint.frame_hashes) < self.frame_count:
            return False
        without_last, with_last = fingerprint.identity(self.frame_count)
        may_have_been_cut = self.frame_count > 1 and self.is_smaller_than(fingerprint)  # within its last frame
        stored_without_last, stored_with_last = self.identity
        return with_last == stored_with_last or (may_have_been_cut and without_last == stored_without_last)

    def is_untouched(self) -> bool:
        """Returns whether its file has the size and the times that it had when it was last read."""
        with suppress(OSError):
            return stamp_of(self.path) == self.stamp
        return False

    def _file_state(self, reads_all: bool) -> FileState:
        try:
            fingerprint = Fingerprint(self.path)
            if reads_all:
                is_same = self.is_start_of(fingerprint)
            else:
                samples = (sampled_digest(self.path, size) for size in (self.size, _size_in(fingerprint.stamp)))
                is_same = fingerprint.stamp == self.stamp or self.digest in samples
        except (FileNotFoundError, NotADirectoryError):
            return "gone"
        except OSError:
            return "unreadable"
        except UnreadableFootageError:
            return "changed"
        return "present" if is_same else "changed"

    @cached_property
    def file_state(self) -> FileState:
        """The state of its file, judged by its stamp and by samples of it."""
        return self._file_state(reads_all=False)

    def is_missing(self) -> bool:
        """Returns whether its file is gone or holds other footage. One that has been touched is read through."""
        return self._file_state(reads_all=True) in ("gone", "changed")

    def encode(self) -> bytes:
        return json.dumps({field.name: getattr(self, field.name) for field in fields(self)}, default=str).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> "Recording":
        stored = json.loads(encoded.rstrip(b"\0"))
        stored["path"] = Path(stored["path"])
        stored["stamp"] = tuple(stored["stamp"])
        stored["identity"] = stored["identity"] and tuple(stored["identity"])
        stored["frame_size"] = tuple(stored["frame_size"])
        stored["entering_tracks"] = tuple(stored["entering_tracks"])
        stored["expired_tracks"] = tuple(stored.get("expired_tracks", ()))
        stored["covered"] = tuple(map(tuple, stored["covered"]))
        return cls(**stored)
