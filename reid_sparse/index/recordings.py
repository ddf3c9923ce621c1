"""What an index knows of one video, and of the files that it does not cover."""

import json
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from reid_sparse.data.fingerprints import Fingerprint, Stamp, sampled_digest, stamp_of
from reid_sparse.errors import UnreadableFootageError

Label = int | str
FileState = Literal["present", "changed", "gone", "unreadable", "memory"]
Span = tuple[float, float]  # in seconds from the start of a recording

_USUAL_RATE = 25  # frames a second


class Gap(NamedTuple):
    """A file or a folder that was given to the index, and whose people may not be in it."""

    path: Path
    reason: str  # it follows the file's name in a sentence

    @classmethod
    def skipped(cls, path: Path, error: Exception) -> "Gap":
        """Returns the gap of a file that an error kept out. Its reason names no folder."""
        cause = getattr(error, "strerror", None) or str(error).rpartition(f"{path}: ")[2]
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
    covered: tuple[Span, ...] = ()  # what was looked at
    is_damaged: bool = False  # whether a second or more of it could not be decoded
    next_track: int = 1
    is_finished: bool = False
    is_draft: bool = False  # it is hidden until it is finished, and then replaces the others of its path
    has_erasures: bool = False  # whether somebody in it was erased
    erased_until: int = 0  # up to this frame, somebody was erased whose places are not known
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
        """Its frames a second, or a usual rate if that is not known."""
        return self.frame_rate or _USUAL_RATE

    @property
    def covered_seconds(self) -> float:
        return sum(end - start for start, end in self.covered)

    @property
    def gap(self) -> Gap | None:
        """Why some of it is not covered, if that is so."""
        of_length = f" of {self.length:.0f}" if self.frames_done < self.frame_count else ""
        share = f"{self.covered_seconds:.0f}{of_length} s"
        if not self.is_finished:
            return Gap(self.path, f"is only partly indexed ({share})")
        if self.is_cut_short:
            return Gap(self.path, f"is cut short after {self.length:.0f} s")
        if self.is_damaged:
            return Gap(self.path, f"is damaged, and only partly indexed ({share})")
        return None

    @property
    def content_names(self) -> list[str]:
        """What its footage is known by once all of it is erased: its bytes, and its frames."""
        return [self.digest, f"frames {self.identity[1]}"] if self.identity else [self.digest]

    def of_footage(self, footage: Fingerprint, frame_count: int) -> "Recording":
        """Returns this recording as that of the first `frame_count` frames of the footage."""
        identity = footage.identity(frame_count)
        return replace(self, stamp=footage.stamp, digest=footage.digest, identity=identity, frame_count=frame_count)

    def is_start_of(self, footage: Fingerprint) -> bool:
        """Returns whether the footage is this recording, as it was or with more frames at its end."""
        if (footage.path, footage.stamp) == (self.path, self.stamp):
            return True
        if self.identity is None:
            return self.digest in (footage.digest, sampled_digest(footage.path, self.stamp[0]))
        if len(footage.frame_hashes) < self.frame_count:
            return False
        without_last, with_last = footage.identity(self.frame_count)
        may_have_been_cut = self.frame_count > 1 and footage.stamp[0] > self.stamp[0]  # within its last frame
        return with_last == self.identity[1] or (may_have_been_cut and without_last == self.identity[0])

    def is_untouched(self) -> bool:
        """Returns whether its file has the size and the times that it had when it was last read."""
        with suppress(OSError):
            return stamp_of(self.path) == self.stamp
        return False

    def _file_state(self, reads_all: bool) -> FileState:
        try:
            footage = Fingerprint(self.path)
            if reads_all:
                is_same = self.is_start_of(footage)
            else:
                samples = (sampled_digest(self.path, size) for size in (self.stamp[0], footage.stamp[0]))
                is_same = footage.stamp == self.stamp or self.digest in samples
        except (FileNotFoundError, NotADirectoryError):
            return "gone"
        except OSError:
            return "unreadable"
        except UnreadableFootageError:
            return "changed"
        return "present" if is_same else "changed"

    @cached_property
    def file_state(self) -> FileState:
        """What has become of its file, by a quick look."""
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
        stored["covered"] = tuple(map(tuple, stored["covered"]))
        return cls(**stored)
