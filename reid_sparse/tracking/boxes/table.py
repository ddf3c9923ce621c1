"""The table of boxes that every step from detections to tracks works on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

NO_TRACK = -1
STATIONARY_SCORE = 0.0  # of a box that is repeated from the sample before, since nothing has changed in it
MAX_BOXES = 500  # in one frame
PERSON_LABELS = ("person", "pedestrian", "people", "human")  # names of a class
MAX_COVERED_SHARE = 0.3  # the share of a box that another may cover; beyond it, the box may show either person


@dataclass(frozen=True, eq=False)
class Boxes:
    """A row for each box around a person. `boxes[rows]` takes some of them."""

    frames: np.ndarray  # [n], counted from 1
    times: np.ndarray  # [n], in seconds from the first frame
    corners: np.ndarray  # [n, 4]: x1, y1, x2, y2
    scores: np.ndarray  # [n], from 0 to 1
    tracks: np.ndarray  # [n]: each one's track, or NO_TRACK
    embeddings: np.ndarray  # [n, d] in float16; zeros where the box was not embedded

    @classmethod
    def of_frame(
        cls, frame: int, time: float, corners: np.ndarray, scores: np.ndarray, tracks: np.ndarray | None = None
    ) -> "Boxes":
        """Returns the boxes of one frame, with no embeddings."""
        count = len(corners)
        return cls(
            frames=np.full(count, frame, np.int64),
            times=np.full(count, time, np.float64),
            corners=np.asarray(corners, np.float64).reshape(count, 4),
            scores=np.asarray(scores, np.float64),
            tracks=np.full(count, NO_TRACK, np.int64) if tracks is None else np.asarray(tracks, np.int64),
            embeddings=np.zeros((count, 0), np.float16),
        )

    @classmethod
    def empty(cls) -> "Boxes":
        return cls.of_frame(0, 0, np.zeros((0, 4)), np.zeros(0))

    @classmethod
    def concatenated(cls, tables: Sequence["Boxes"]) -> "Boxes":
        """Returns the rows of all tables. Those of a table that has no embeddings get zeros."""
        if not tables:
            return cls.empty()
        width = max(table.embeddings.shape[1] for table in tables)
        columns = zip(*(table._widened(width).columns().values() for table in tables), strict=True)
        return cls(*map(np.concatenate, columns))

    def _widened(self, width: int) -> "Boxes":
        if self.embeddings.shape[1] == width:
            return self
        return replace(self, embeddings=np.zeros((len(self), width), np.float16))

    def columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def without_embeddings(self) -> "Boxes":
        return self._widened(0)

    def at(self, frame: int, time: float) -> "Boxes":
        """Returns the same boxes in another frame."""
        if not len(self):
            return self
        return replace(self, frames=np.full(len(self), frame), times=np.full(len(self), time, np.float64))

    def resized(self, size: tuple[int, int], new_size: tuple[int, int]) -> "Boxes":
        """Returns the boxes of a frame of one size in the pixels of another."""
        return self if size == new_size else replace(self, corners=self.corners * np.tile(np.divide(new_size, size), 2))

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: np.ndarray | slice) -> "Boxes":
        return Boxes(*(column[rows] for column in self.columns().values()))

    @cached_property
    def centres(self) -> np.ndarray:
        return (self.corners[:, :2] + self.corners[:, 2:]) / 2

    @cached_property
    def heights(self) -> np.ndarray:
        return self.corners[:, 3] - self.corners[:, 1]

    @property
    def is_embedded(self) -> np.ndarray:
        return np.any(self.embeddings, axis=1)

    def by_frame(self) -> Iterator[np.ndarray]:
        """Yields the rows of each frame that has any, in order."""
        return _groups(self.frames, np.arange(len(self)))

    def by_track(self) -> Iterator[np.ndarray]:
        """Yields the rows of each track, in the order of their frames."""
        rows = np.argsort(self.frames, kind="stable")
        return _groups(self.tracks, rows[self.tracks[rows] != NO_TRACK])

    def overlaps(self) -> np.ndarray:
        """Returns the largest share of each box that one other box of its frame covers: [n]."""
        shares = np.zeros(len(self))
        for rows in self.by_frame():
            covered = covered_shares(self.corners[rows])
            np.fill_diagonal(covered, 0)
            shares[rows] = covered.max(1)
        return shares


def _groups(keys: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the rows that have each key, by rising key. They keep their order."""
    rows = rows[np.argsort(keys[rows], kind="stable")]
    if len(rows):
        yield from np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1)


def covered_shares(corners: np.ndarray) -> np.ndarray:
    """Returns the share of box i that box j covers: [n, n]."""
    top_left = np.maximum(corners[:, None, :2], corners[:, :2])
    bottom_right = np.minimum(corners[:, None, 2:], corners[:, 2:])
    common = (bottom_right - top_left).clip(min=0).prod(2)
    return common / common.diagonal()[:, None]


def are_apart(corners: np.ndarray) -> np.ndarray:
    """Returns whether boxes i and j of one frame overlap so little that they surely show two people: [n, n]."""
    covered = covered_shares(corners)
    return np.maximum(covered, covered.T) < MAX_COVERED_SHARE
