"""Detections or tracks that the user already has."""

import hashlib
import logging
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from reid_sparse.errors import InputError
from reid_sparse.tables import abbreviate
from reid_sparse.tracking.boxes.table import MAX_BOXES, NO_TRACK, Boxes
from reid_sparse.tracking.footage.frames import Footage, Frame, Size

log = logging.getLogger(__name__)

_TOP_SHARE = 0.05  # of the scores, which count as 1; the very highest may be far above all others
_MAX_OUTSIDE_SHARE = 0.2  # of the boxes, whose centre may lie outside the frame
_BLOCK_ROWS = 10_000  # that are in memory at a time
_SORT_KEY = ["frame", "left", "top", "width", "height", "score", "track"]  # it also tells the rows that repeat
# The fingerprint writes a score that the file did not give as 1, and one that it gave as 1.0.
_ROW_DTYPE = np.dtype({"names": [*_SORT_KEY, "is_score_implied", "category"], "formats": list("qdddddq?f")}, align=True)
# 0 in COCO's classes as YOLO and boxmot count them; 1 in MOTChallenge, CVAT and torchvision.
_COMMON_PERSON_CLASSES = (0, 1)
_MAX_CLASS = 999


class MotRow(NamedTuple):
    """One box, as a file gives it."""

    frame: int
    track: int
    left: float
    top: float
    width: float
    height: float
    score: float
    category: float = -1  # what may be the number of its class


def _read_blocks(rows: Iterable[MotRow], has_tracks: bool) -> Iterator[np.ndarray]:
    records = (
        (frame, *box, score, track if has_tracks else NO_TRACK, isinstance(score, int), category)
        for frame, track, *box, score, category in rows
    )
    while block := list(islice(records, _BLOCK_ROWS)):
        yield np.array(block, _ROW_DTYPE)


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + _BLOCK_ROWS] for start in range(0, len(array), _BLOCK_ROWS))


def _memory_mapped(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Joins blocks of rows in a temporary file that has no name, so that not even a kill leaves it behind."""
    with tempfile.TemporaryFile() as file:
        file.writelines(block.tobytes() for block in blocks)
        file.flush()
        if not file.tell():
            return np.zeros(0, _ROW_DTYPE)
        # np.memmap would keep a file descriptor open, and a job may have thousands of box files.
        content = torch.from_file(f"/dev/fd/{file.fileno()}", shared=True, size=file.tell(), dtype=torch.uint8)
    return content.numpy().view(_ROW_DTYPE)


def _take(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return _memory_mapped(rows[block] for block in _blocks(positions))


def _where(rows: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    return rows if is_kept.all() else _take(rows, np.flatnonzero(is_kept))


def _sorted_unique(rows: np.ndarray) -> np.ndarray:
    rows = _take(rows, np.lexsort([rows[column] for column in reversed(_SORT_KEY)]))
    is_first = np.ones(len(rows), bool)
    is_first[1:] = rows[_SORT_KEY][1:] != rows[_SORT_KEY][:-1]
    return _where(rows, is_first)


def _people_among(rows: np.ndarray, path: Path, person_class: int | None) -> np.ndarray:
    """Returns the rows of the class of people. If the file has no column of classes, these are all."""
    classes = np.unique(rows["category"]).tolist()
    if not all(0 <= number <= _MAX_CLASS and number.is_integer() for number in classes):
        if person_class is not None:
            raise InputError(f"--person-class is given, but {path} has no column with the numbers of classes")
        return rows
    class_list = abbreviate([int(number) for number in classes], 8)
    if person_class is None and classes:
        person_class = next((number for number in _COMMON_PERSON_CLASSES if number in classes), None)
        if person_class is None:
            raise InputError(f"{path} has the classes {class_list}; say which is that of people with --person-class")
    is_person = rows["category"] == person_class
    if not is_person.all():
        message = "Of the classes %s in %s, %d is taken for people (--person-class). %d other box(es) are left out."
        log.info(message, class_list, path, person_class, np.count_nonzero(~is_person))
    return _where(rows, is_person)


def _check_crowding(rows: np.ndarray, path: Path) -> None:
    """Raises InputError if a frame has too many boxes. The rows are sorted."""
    frames = rows["frame"]
    crowded = frames[MAX_BOXES:][frames[MAX_BOXES:] == frames[:-MAX_BOXES]]
    if len(crowded):
        raise InputError(
            f"{path} has {np.count_nonzero(frames == crowded[0])} boxes in frame {crowded[0]}, and the limit is "
            f"{MAX_BOXES}; --min-score leaves out the unsure ones"
        )


def _count_outside(rows: np.ndarray, size: Size) -> int:
    """Returns the number of boxes whose centre lies outside a frame of this size."""
    x = rows["left"] + rows["width"] / 2
    y = rows["top"] + rows["height"] / 2
    return int(np.count_nonzero((x < 0) | (x > size[0]) | (y < 0) | (y > size[1])))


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
    """The people among the `rows` of the file at `path`, frame by frame, with scores from 0 to 1.

    With `has_tracks`, the file's track numbers are kept. With `min_score`, which is on the file's own scale, boxes
    under it are left out and all others count as sure. The rows are kept in a memory-mapped temporary file.
    """

    def __init__(
        self,
        path: Path,
        rows: Iterable[MotRow],
        has_tracks: bool = False,
        min_score: float | None = None,
        person_class: int | None = None,
    ) -> None:
        self.path = path
        self.has_tracks = has_tracks
        self._rows = self._usable(_memory_mapped(_read_blocks(rows, has_tracks)), min_score, person_class)
        self._lowest_score, self._top_score = _score_range(self._rows["score"])

    @staticmethod
    def share_scale(files: Sequence["BoxFile"]) -> None:
        """Scales the scores of these files alike, as if they were one."""
        score_range = _score_range(np.concatenate([np.zeros(0), *(file._rows["score"] for file in files)]))
        for file in files:
            file._lowest_score, file._top_score = score_range

    def _usable(self, rows: np.ndarray, min_score: float | None, person_class: int | None) -> np.ndarray:
        path = self.path
        rows = _sorted_unique(_people_among(rows, path, person_class))
        is_empty = (rows["width"] <= 0) | (rows["height"] <= 0)
        if is_empty.any():
            log.warning("%d box(es) in %s have no width or no height, and are left out.", is_empty.sum(), path)
        rows = _where(rows, ~is_empty)
        if self.has_tracks:
            rows = _tracked_rows(rows, path)
        if min_score is not None:
            rows = _where(rows, ~(rows["score"] < min_score))
            rows["score"] = 1
            rows["is_score_implied"] = True
            rows = _sorted_unique(rows)
        _check_crowding(rows, path)
        return rows

    def check_against(self, footage: Footage) -> None:
        """Refuses boxes that cannot be of this footage."""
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
        if _count_outside(rows, footage.size) <= _MAX_OUTSIDE_SHARE * len(rows):
            return
        size = footage.largest_size()
        if (outside := _count_outside(rows, size)) > _MAX_OUTSIDE_SHARE * len(rows):
            raise InputError(
                f"{outside} of the {len(rows)} boxes in {self.path} lie outside the upright frames of "
                f"{footage.path}, which are {size[0]} x {size[1]}. A box must be left, top, width, height"
            )

    def fingerprint(self, last_frame: int | None = None) -> str:
        """Returns a hash of the boxes, or of those up to `last_frame`, however they were written. Indexes store it."""
        end = None if last_frame is None else self._rows["frame"].searchsorted(last_frame, side="right")
        digest = hashlib.blake2b(digest_size=16)
        for block in _blocks(self._rows[:end]):
            for frame, *box, score, track, is_score_implied, _ in block.tolist():
                digest.update(repr((frame, *box, 1 if is_score_implied else score, track)).encode())
        return digest.hexdigest()

    def _rows_of(self, frame: Frame) -> np.ndarray:
        number = frame.number - frame.lost_before
        start, end = (bisect_left(self._rows["frame"], edge) for edge in (number, number + 1))
        return self._rows[start:end]

    def has_boxes_in(self, frame: Frame) -> bool:
        """Returns whether the frame has boxes. One that has none may have been skipped by the user's detector."""
        return len(self._rows_of(frame)) > 0

    def find(self, frame: Frame) -> Boxes:
        rows = self._rows_of(frame)
        corners = np.column_stack(
            [rows["left"], rows["top"], rows["left"] + rows["width"], rows["top"] + rows["height"]]
        )
        score_span = self._top_score - self._lowest_score
        scores = (rows["score"] - self._lowest_score) / score_span if score_span else np.ones(len(rows))
        return Boxes.of_frame(frame.number, 0, corners, scores.clip(0, 1), tracks=rows["track"].copy())
