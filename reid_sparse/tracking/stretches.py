"""Tracks a video one stretch after another, so that memory does not grow with its length.

A stretch is at most two minutes. Tracks go on from one to the next.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from tqdm import tqdm

from reid_sparse.data.fingerprints import digest_of
from reid_sparse.data.images import crop_of, resized
from reid_sparse.embedding import Extractor
from reid_sparse.tracking.boxes.journal import Journal
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.footage.frames import Footage, Frame, ReadFrame
from reid_sparse.tracking.linking.tracklets import RECENT_SECONDS, link, recent

_LONGEST_STRETCH = 120  # seconds of footage
_MOST_FRAMES = 3000
_MOST_BOXES = 10_000
_LOOKS_A_SECOND = 8  # frames whose boxes are embedded; those in between would add little
_SAVE_SECONDS = 15  # of work
_MOST_WAITING = 256  # crops that are not yet embedded

_FOUND = "found"  # in the journal: the boxes of some frames
_RECENT = "recent"  # the tracks at the end of a stretch


class BoxSource(Protocol):
    """Says where the people in a frame are."""

    has_tracks: bool  # whether it says who is who as well

    def fingerprint(self, last_frame: int | None = None) -> str: ...

    def find(self, frame: Frame) -> Boxes: ...


@dataclass(frozen=True)
class Progress:
    """How far a video is tracked."""

    frames_done: int = 0
    next_track: int = 1


@dataclass(frozen=True)
class Stretch:
    found: Boxes  # all its boxes
    tracked: Boxes  # those that are in a track
    earlier: Boxes  # the last tracked boxes of the stretch before
    progress: Progress  # once it is stored
    lost_frames: list[int]  # that were to be looked at, and could not be decoded


class _Embedder:
    """Collects the boxes of successive frames, and embeds those of a few frames in each second."""

    def __init__(self, extractor: Extractor | None) -> None:
        self._extractor = extractor
        self._last_look = -1.0  # the time of the last frame that was embedded
        self._embedded: list[Boxes] = []
        self._waiting: list[Boxes] = []
        self._crops: dict[int, np.ndarray] = {}  # by their rows among the waiting boxes
        self._waiting_count = 0
        self.count = 0

    def add(self, frame: Frame, boxes: Boxes) -> None:
        is_due = math.floor(frame.time * _LOOKS_A_SECOND) > math.floor(self._last_look * _LOOKS_A_SECOND)
        if self._extractor and is_due:
            for row, box in enumerate(boxes.corners, start=self._waiting_count):
                if crop := crop_of(frame.image, box):
                    self._crops[row] = resized(crop, self._extractor.image_size)
                    self._last_look = frame.time
        self._waiting.append(boxes)
        self._waiting_count += len(boxes)
        self.count += len(boxes)
        if len(self._crops) >= _MOST_WAITING:
            self._embed_waiting()

    def _embed_waiting(self) -> None:
        boxes = Boxes.concatenated(self._waiting)
        if self._extractor and self._crops:
            flat = self._extractor.extract_resized(self._crops.values()).flat.numpy()
            embeddings = np.zeros((len(boxes), flat.shape[1]), np.float16)
            embeddings[list(self._crops)] = flat
            boxes = replace(boxes, embeddings=embeddings)
        self._embedded.append(boxes)
        self._waiting = []
        self._crops = {}
        self._waiting_count = 0

    def embedded(self) -> Boxes:
        """Returns all boxes that were added."""
        self._embed_waiting()
        return Boxes.concatenated(self._embedded)


class _Finder:
    """Finds the boxes of the frames after `done`: in the journal, or else with the source, and then it saves them."""

    def __init__(self, source: BoxSource, journal: Journal, done: int) -> None:
        self._source = source
        self._journal = journal
        self._saved_until = done
        tables = []
        while saved := journal.read(_FOUND, self._saved_until):
            boxes, self._saved_until = saved
            tables.append(boxes)
        self._saved = Boxes.concatenated(tables)
        self._unsaved: list[Boxes] = []
        self._last_save = time.monotonic()

    def find(self, frame: Frame) -> Boxes:
        if frame.number <= self._saved_until:
            return self._saved[self._saved.frames == frame.number]
        boxes = self._source.find(frame)
        self._unsaved.append(boxes)
        if time.monotonic() - self._last_save >= _SAVE_SECONDS:
            self._journal.write(_FOUND, self._saved_until, Boxes.concatenated(self._unsaved), frame.number)
            self._saved_until = frame.number
            self._unsaved = []
            self._last_save = time.monotonic()
        return boxes


@dataclass(frozen=True)
class Tracking:
    """The tracking of one video. One frame in `every` is looked at."""

    footage: Footage
    source: BoxSource
    extractor: Extractor
    every: int = 1

    def fingerprint(self, last_frame: int | None = None, frame_rate: float | None = None) -> str:
        """Returns a hash of the settings that decide the tracks, besides the video and the model.

        The arguments give the hash that it had before the video grew.
        """
        rate = frame_rate or self.footage.frame_rate
        return digest_of(f"{self.source.fingerprint(last_frame)} {self.every} {rate:.3f}".encode())

    def _looks(self, first: int, last: int) -> range:
        """Returns those of these frames that are looked at."""
        return range(first + (1 - first) % self.every, last + 1, self.every)

    def last_looks(self, frames_done: int) -> range:
        """Returns the frames whose tracks may go on after `frames_done`."""
        first = frames_done - math.ceil(RECENT_SECONDS * self.footage.frame_rate) + 1
        return self._looks(max(1, first), frames_done)

    def _embedder(self) -> _Embedder:
        return _Embedder(None if self.source.has_tracks else self.extractor)

    def _find(self, read: ReadFrame, journal: Journal, done: int, bar: tqdm) -> tuple[Boxes, int, list[int]]:
        """Returns the boxes of the stretch that follows frame `done`, its last frame, and the frames that are lost."""
        length = min(_MOST_FRAMES, math.ceil(_LONGEST_STRETCH * self.footage.frame_rate))
        end = min(done + length, self.footage.frame_count)
        finder = _Finder(self.source, journal, done)
        embedder = self._embedder()
        lost = []
        for number in self._looks(done + 1, end):
            frame = read(number)
            if frame:
                embedder.add(frame, finder.find(frame))
            if frame is None or frame.is_damaged:
                lost.append(number)
            bar.update(number - bar.n)
            if embedder.count >= _MOST_BOXES:
                end = number
                break
        return embedder.embedded(), end, lost

    def _embedded_again(self, read: ReadFrame, boxes: Boxes) -> Boxes:
        """Returns stored boxes with their times and embeddings."""
        embedder = self._embedder()
        for rows in boxes.by_frame():
            if frame := read(int(boxes.frames[rows[0]])):
                embedder.add(frame, replace(boxes[rows], times=np.full(len(rows), frame.time)))
        return embedder.embedded()

    def stretches(self, journal: Journal, progress: Progress, open_tracks: Boxes | None = None) -> Iterator[Stretch]:
        """Yields the stretches that follow `progress`. The caller stores each with its progress, and then goes on.

        `open_tracks` are the boxes of the `last_looks`, in case the journal lacks them.
        """
        earlier, _ = journal.read(_RECENT, progress.frames_done) or (open_tracks or Boxes.empty(), 0)
        name = ascii(self.footage.path.name)[1:-1]
        bar = tqdm(desc=name, total=self.footage.frame_count, initial=progress.frames_done, unit="frame", disable=None)
        with bar, self.footage.reading() as read:
            earlier = self._embedded_again(read, earlier)
            while progress.frames_done < self.footage.frame_count:
                found, last_frame, lost = self._find(read, journal, progress.frames_done, bar)
                tracked = found if self.source.has_tracks else link(earlier, found, progress.next_track)
                next_track = max(progress.next_track, int(tracked.tracks.max(initial=0)) + 1)
                progress = Progress(last_frame, next_track)
                still_open = recent(Boxes.concatenated([earlier, tracked]))
                journal.write(_RECENT, last_frame, still_open)
                yield Stretch(found, tracked, earlier, progress, lost)
                journal.forget(_FOUND, before_frame=last_frame)
                journal.forget(_RECENT, before_frame=last_frame)
                earlier = still_open
