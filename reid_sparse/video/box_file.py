"""Detections or tracks that the user already has."""

import hashlib
import logging
import sqlite3
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from reid_sparse.errors import InputError
from reid_sparse.video.boxes import Boxes
from reid_sparse.video.frames import Footage, Frame
from reid_sparse.video.mot_text import read_rows

log = logging.getLogger(__name__)

_TOP_SHARE = 0.05  # of the scores, which count as 1; the very highest may be far above all others
_MOST_OUTSIDE = 0.2  # the share of boxes whose middle may lie outside the frame


class BoxFile:
    """The boxes of a MOTChallenge text file, frame by frame, with their scores brought to between 0 and 1.

    With `has_tracks`, the file's track numbers are kept. With `min_score`, which is on the file's own scale, boxes
    under it are left out and all others count as sure. The rows are sorted in a temporary file, so they take no memory.
    """

    def __init__(self, path: Path, has_tracks: bool = False, min_score: float | None = None) -> None:
        self.path = path
        self.has_tracks = has_tracks
        self._database = sqlite3.connect("")
        weakref.finalize(self, self._database.close)
        columns = "frame, x, y, width, height, score, track"  # the key sorts the rows, and drops those that repeat
        self._database.execute(f"CREATE TABLE boxes ({columns}, PRIMARY KEY ({columns})) WITHOUT ROWID")
        rows = (row if has_tracks else row._replace(track=-1) for row in read_rows(path))
        insert = "INSERT OR IGNORE INTO boxes (frame, track, x, y, width, height, score) VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._database.executemany(insert, rows)
        self._drop_empty_boxes()
        if has_tracks:
            self._check_tracks()
        if min_score is not None:
            self._database.execute("DELETE FROM boxes WHERE score < ?", (min_score,))
            self._database.execute("UPDATE OR REPLACE boxes SET score = 1")
        self._lowest_score, self._top_score = self._score_range()

    def _one(self, query: str, *values: object) -> Any:
        row = self._database.execute(query, values).fetchone()
        return row[0] if row else None

    def _count(self, condition: str = "1", *values: object) -> int:
        return self._one(f"SELECT count(*) FROM boxes WHERE {condition}", *values)

    def _drop_empty_boxes(self) -> None:
        dropped = self._database.execute("DELETE FROM boxes WHERE width <= 0 OR height <= 0").rowcount
        if dropped:
            log.warning("%d box(es) in %s have no width or no height, and are left out.", dropped, self.path)

    def _check_tracks(self) -> None:
        if self._count() and not self._count("track >= 0"):
            raise InputError(f"{self.path} has no track numbers in its second column; give it as --detections")
        self._database.execute("DELETE FROM boxes WHERE track < 0")
        has_flags = self._count("score = 1") and not self._count("score NOT IN (0, 1)")
        if has_flags:  # as MOTChallenge's true tracks have, where 0 marks what is no pedestrian
            self._database.execute("DELETE FROM boxes WHERE score = 0")
        twice = self._database.execute("SELECT track, frame FROM boxes GROUP BY 1, 2 HAVING count(*) > 1").fetchone()
        if twice:
            track, frame = twice
            raise InputError(f"{self.path} gives track {track} two boxes in frame {frame}")

    def _score_range(self) -> tuple[float, float]:
        """Returns the scores that count as 0 and as 1."""
        if not self._count():
            return 0, 1
        top = self._one("SELECT score FROM boxes ORDER BY score DESC LIMIT 1 OFFSET ?", int(_TOP_SHARE * self._count()))
        return min(0, self._one("SELECT min(score) FROM boxes")), top

    def check_against(self, footage: Footage, frame_size: tuple[int, int]) -> None:
        """Refuses boxes that cannot be of this footage, whose frames have the size (width, height)."""
        if not self._count():
            return
        first = self._one("SELECT min(frame) FROM boxes")
        last = self._one("SELECT max(frame) FROM boxes")
        if first < 1 or (last > footage.frame_count and not footage.is_cut_short):
            raise InputError(
                f"{self.path} has boxes for frame {first if first < 1 else last}, "
                f"but the frames of {footage.path} are 1 to {footage.frame_count}"
            )
        if not self._count("width > 1 OR height > 1"):
            raise InputError(f"the boxes in {self.path} are at most 1 wide and high; they must be in pixels")
        is_inside = "x + width / 2 BETWEEN 0 AND ? AND y + height / 2 BETWEEN 0 AND ?"
        outside = self._count(f"NOT ({is_inside})", *frame_size)
        if outside > _MOST_OUTSIDE * self._count():
            raise InputError(
                f"{outside} of the {self._count()} boxes in {self.path} lie outside the upright frames of "
                f"{footage.path}, which are {frame_size[0]} x {frame_size[1]}. A box must be left, top, width, height"
            )

    def fingerprint(self) -> str:
        """Returns a hash of the boxes, however they were written."""
        digest = hashlib.blake2b(digest_size=16)
        for row in self._database.execute("SELECT * FROM boxes ORDER BY 1, 2, 3, 4, 5, 6, 7"):
            digest.update(repr(row).encode())
        return digest.hexdigest()

    def find(self, frame: Frame) -> Boxes:
        query = "SELECT x, y, x + width, y + height, score, track FROM boxes WHERE frame = ? ORDER BY 1, 2, 3, 4, 5, 6"
        rows = np.array(self._database.execute(query, (frame.number,)).fetchall(), float).reshape(-1, 6)
        span = self._top_score - self._lowest_score
        scores = (rows[:, 4] - self._lowest_score) / span if span else np.ones(len(rows))
        return Boxes.of_frame(frame.number, frame.time, rows[:, :4], scores.clip(0, 1), tracks=rows[:, 5])
