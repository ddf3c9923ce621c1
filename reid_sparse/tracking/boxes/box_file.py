"""Detections or tracks that the user already has."""

import hashlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from reid_sparse.errors import InputError
from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.footage.frames import Footage, Frame
from reid_sparse.video.mot_text import read_rows

log = logging.getLogger(__name__)

_TOP_SHARE = 0.05  # of the scores, which count as 1; the very highest may be far above all others
_MAX_OUTSIDE_SHARE = 0.2  # of the boxes, whose middle may lie outside the frame
_BLOCK_ROWS = 10_000  # that are in memory at a time
_KEY = ["frame", "left", "top", "width", "height", "score", "track"]  # it sorts the rows, and tells those that repeat
# The fingerprint writes a score that the file did not give as 1, and one that it gave as 1.0.
_ROW = np.dtype({"names": [*_KEY, "is_score_implied"], "formats": list("qdddddq?")}, align=True)


def _read_blocks(path: Path, has_tracks: bool) -> Iterator[np.ndarray]:
    rows = (
        (frame, *box, score, track if has_tracks else NO_TRACK, isinstance(score, int))
        for frame, track, *box, score in read_rows(path)
    )
    while block := list(islice(rows, _BLOCK_ROWS)):
        yield np.array(block, _ROW)


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + _BLOCK_ROWS] for start in range(0, len(array), _BLOCK_ROWS))


def _memory_mapped(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Joins blocks of rows in a temporary file that has no name, so that not even a kill leaves it behind."""
    with tempfile.TemporaryFile() as file:
        file.writelines(block.tobytes() for block in blocks)
        file.flush()
        if not file.tell():
            return np.zeros(0, _ROW)
        # np.memmap would keep a file descriptor open, and a job may have thousands of box files.
        content = torch.from_file(f"/dev/fd/{file.fileno()}", shared=True, size=file.tell(), dtype=torch.uint8)
    return content.numpy().view(_ROW)


def _take(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return _memory_mapped(rows[block] for block in _blocks(positions))


def _where(rows: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    return rows if is_kept.all() else _take(rows, np.flatnonzero(is_kept))


def _sorted_unique(rows: np.ndarray) -> np.ndarray:
    rows = _take(rows, np.lexsort([rows[column] for column in reversed(_KEY)]))
    is_first = np.ones(len(rows), bool)
    is_first[1:] = rows[_KEY][1:] != rows[_KEY][:-1]
    return _where(rows, is_first)


def _tracked_rows(rows: np.ndarray, path: Path) -> np.ndarray:
    """Returns the rows that are in a pedestrian's track. Raises InputError if the file does not hold tracks."""
    has_track = rows["track"] >= 0
    if len(rows) and not has_track.any():
        raise InputError(f"{path} has no track numbers in its second column; give it as --detections")
    rows = _where(rows, has_track)
    is_one = rows["score"] == 1
    has_flags = is_one.any() and (is_one | (rows["score"] == 0)).all()
    if has_flags:  # as MOTChallenge's true tracks have, where 0 marks what is no pedestrian
        rows = _where(rows, is_one)
    by_track = _take(rows, np.argsort(rows["track"], kind="stable"))[["frame", "track"]]
    repeats = np.flatnonzero(by_track[1:] == by_track[:-1])
    if len(repeats):
        frame, track = by_track[repeats[0]].item()
        raise InputError(f"{path} gives track {track} two boxes in frame {frame}")
    return rows


def _score_range(scores: np.ndarray) -> tuple[float, float]:
    """Returns the scores that count as 0 and as 1."""
    if not len(scores):
        return 0, 1
    return min(0, scores.min()), np.sort(scores)[-1 - int(_TOP_SHARE * len(scores))]


class BoxFile:
    """The boxes of a MOTChallenge text file, frame by frame, with their scores brought to between 0 and 1.

    With `has_tracks`, the file's track numbers are kept. With `min_score`, which is on the file's own scale, boxes
    under it are left out and all others count as sure. The rows are kept in a memory-mapped temporary file.
    """

    def __init__(self, path: Path, has_tracks: bool = False, min_score: float | None = None) -> None:
        self.path = path
        self.has_tracks = has_tracks
        rows = _sorted_unique(_memory_mapped(_read_blocks(path, has_tracks)))
        is_empty = (rows["width"] <= 0) | (rows["height"] <= 0)
        if is_empty.any():
            log.warning("%d box(es) in %s have no width or no height, and are left out.", is_empty.sum(), path)
        rows = _where(rows, ~is_empty)
        if has_tracks:
            rows = _tracked_rows(rows, path)
        if min_score is not None:
            rows = _where(rows, ~(rows["score"] < min_score))
            rows["score"] = 1
            rows["is_score_implied"] = True
            rows = _sorted_unique(rows)
        self._rows = rows
        self._lowest_score, self._top_score = _score_range(rows["score"])

    def check_against(self, footage: Footage, frame_size: tuple[int, int]) -> None:
        """Refuses boxes that cannot be of this footage, whose frames have the size (width, height)."""
        rows = self._rows
        if not len(rows):
            log.warning("%s holds no boxes, so nobody is found in %s.", self.path, footage.path)
            return
        first, last = rows["frame"][[0, -1]]
        if first < 1 or (last > footage.frame_count and not footage.is_cut_short):
            raise InputError(
                f"{self.path} has boxes for frame {first if first < 1 else last}, "
                f"but the frames of {footage.path} are 1 to {footage.frame_count}"
            )
        if rows["width"].max() <= 1 and rows["height"].max() <= 1:
            raise InputError(f"the boxes in {self.path} are at most 1 wide and high; they must be in pixels")
        x = rows["left"] + rows["width"] / 2
        y = rows["top"] + rows["height"] / 2
        outside = np.count_nonzero((x < 0) | (x > frame_size[0]) | (y < 0) | (y > frame_size[1]))
        if outside > _MAX_OUTSIDE_SHARE * len(rows):
            raise InputError(
                f"{outside} of the {len(rows)} boxes in {self.path} lie outside the upright frames of "
                f"{footage.path}, which are {frame_size[0]} x {frame_size[1]}. A box must be left, top, width, height"
            )

    def fingerprint(self, last_frame: int | None = None) -> str:
        """Returns a hash of the boxes, or of those up to `last_frame`, however they were written. Indexes store it."""
        end = None if last_frame is None else self._rows["frame"].searchsorted(last_frame, side="right")
        digest = hashlib.blake2b(digest_size=16)
        for block in _blocks(self._rows[:end]):
            for frame, *box, score, track, is_score_implied in block.tolist():
                digest.update(repr((frame, *box, 1 if is_score_implied else score, track)).encode())
        return digest.hexdigest()

    def find(self, frame: Frame) -> Boxes:
        start, end = self._rows["frame"].searchsorted([frame.number, frame.number + 1])
        rows = self._rows[start:end]
        corners = np.column_stack(
            [rows["left"], rows["top"], rows["left"] + rows["width"], rows["top"] + rows["height"]]
        )
        span = self._top_score - self._lowest_score
        scores = (rows["score"] - self._lowest_score) / span if span else np.ones(len(rows))
        return Boxes.of_frame(frame.number, frame.time, corners, scores.clip(0, 1), tracks=rows["track"].copy())
