"""An item as a search returns it."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from reid_sparse.index.entries import IndexEntry, SightingEntry
from reid_sparse.index.recordings import FileState
from reid_sparse.index.sightings import Box, Sighting


@dataclass(frozen=True)
class Hit:
    """An item that a search lists, with its scores and tags."""

    path: Path  # for an image in memory, its name; for a sighting, its video
    score: float  # the cosine, less any penalty from rejected items; by attributes alone, their probability
    identity: float | None  # the two cosines whose product is the cosine
    attributes: float | None
    probability: float | None  # that the item has all the asked attributes
    fits: bool  # whether each asked value is the likeliest of its attribute
    file: FileState  # "changed" and "gone": the file no longer holds the picture that was embedded
    camera: int | str | None
    time: float | None
    track: int | str | None
    box: Box | None
    picture: bytes = field(repr=False)  # the one that was embedded, as an image file; empty if it is changed or gone
    sighting: Sighting | None = None  # then `time` is its first, and `box` and `picture` are of its best still
    zone: str | None = None  # of its camera's clock, such as Europe/Berlin or +0200
    later_videos: tuple[tuple[Path, int], ...] = ()  # that a sighting goes on through, each with its first frame
    key: str = ""  # a hash that `Gallery` takes in place of VIDEO:NUMBER or a crop's path

    @property
    def last_time(self) -> float | None:
        """When a sighting ends. For a crop it is `time`."""
        return self.time + self.sighting.duration if self.sighting and self.time is not None else self.time


@dataclass(frozen=True)
class ScoredEntry:
    """An entry with its scores. `hit` makes a `Hit` of it, which takes reading its file."""

    entry: IndexEntry
    cosines: tuple[float, float] | None = None
    probability: float | None = None
    fits: bool = True
    penalty: float = 0  # for looking like a rejected item

    def hit(self) -> Hit:
        """Reads the item's file, and returns all that is known of the item."""
        state, picture = self.entry.read_file()
        identity, attributes = self.cosines or (None, None)
        score = math.prod(self.cosines) - self.penalty if self.cosines else (self.probability or 0)
        hit = Hit(
            path=self.entry.path,
            score=score,
            identity=identity,
            attributes=attributes,
            probability=self.probability,
            fits=self.fits,
            file=state,
            picture=picture,
            key=self.entry.key.hex(),
            **vars(self.entry.tags),
        )
        if not isinstance(self.entry, SightingEntry):
            return hit
        first, *later = self.entry.recordings
        later_videos = tuple((recording.path, recording.frames_before - first.frames_before + 1) for recording in later)
        return replace(hit, sighting=self.entry.sighting, zone=first.zone, later_videos=later_videos)
