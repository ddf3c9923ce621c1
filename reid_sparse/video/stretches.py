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

from reid_sparse.data.images import resized
from reid_sparse.index.entries import digest_of
from reid_sparse.inference import Extractor
from reid_sparse.video.boxes import Boxes
from reid_sparse.video.crops import crop_of
from reid_sparse.video.frames import Footage, Frame, ReadFrame
from reid_sparse.video.journal import Journal
from reid_sparse.video.tracklets import link, recent

_LONGEST_STRETCH = 120  # seconds of footage
_MOST_FRAMES = 3000
_MOST_BOXES = 10_000
_LOOKS_A_SECOND = 8  # frames whose boxes are embedded; those in between would add little
_SAVE_SECONDS = 15  # of work
_MOST_WAITING = 256  # crops that are not yet embedded

_FOUND = "found"  # in the journal: the boxes of some frames, with their embeddings
_RECENT = "recent"  # the tracks at the end of a stretch


class BoxSource(Protocol):
    """Says where the people in a frame are."""

    has_tracks: bool  # whether it says who is who as well

    def fingerprint(self) -> str: ...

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


class _Embedder:
    """Collects the boxes of successive frames, and embeds those of a few frames in each second."""

    def __init__(self, extractor: Extractor | None, last_look: float) -> None:
        self._extractor = extractor
        self._last_look = last_look  # the time of the last frame that was embedded
        self._tables: list[Boxes] = []
        self._crops: dict[int, np.ndarray] = {}  # by row
        self.count = 0

    @property
    def is_full(self) -> bool:
        return len(self._crops) >= _MOST_WAITING

    def add(self, frame: Frame, boxes: Boxes) -> None:
        is_due = math.floor(frame.time * _LOOKS_A_SECOND) > math.floor(self._last_look * _LOOKS_A_SECOND)
        if self._extractor and is_due:
            for row, box in enumerate(boxes.corners, start=self.count):
                if crop := crop_of(frame.image, box):
                    self._crops[row] = resized(crop, self._extractor.image_size)
                    self._last_look = frame.time
        self._tables.append(boxes)
        self.count += len(boxes)

    def embedded(self) -> Boxes:
        """Returns all boxes that were added."""
        boxes = Boxes.concatenated(self._tables)
        if not (self._extractor and self._crops):
            return boxes
        flat = self._extractor.extract_resized(self._crops.values()).flat.numpy()
        embeddings = np.zeros((len(boxes), flat.shape[1]), np.float16)
        embeddings[list(self._crops)] = flat
        return replace(boxes, embeddings=embeddings)


@dataclass(frozen=True)
class Tracking:
    """The tracking of one video. One frame in `every` is looked at."""

    footage: Footage
    source: BoxSource
    extractor: Extractor
    every: int = 1

    def fingerprint(self) -> str:
        """Returns a hash of the settings that decide the tracks, besides the video and the model."""
        return digest_of(f"{self.source.fingerprint()} {self.every} {self.footage.frame_rate:.3f}".encode())

    def _look(self, read: ReadFrame, numbers: range, before: list[Boxes], bar: tqdm) -> tuple[Boxes, int]:
        """Finds and embeds boxes until it is time to save. Returns them, and the last frame that was looked at."""
        last_look = max((table.times[table.is_embedded].max(initial=-1) for table in before), default=-1)
        embedder = _Embedder(None if self.source.has_tracks else self.extractor, last_look)
        room = _MOST_BOXES - sum(map(len, before))
        deadline = time.monotonic() + _SAVE_SECONDS
        for number in numbers:
            frame = read(number) if (number - 1) % self.every == 0 else None
            if frame:
                embedder.add(frame, self.source.find(frame))
            bar.update(number - bar.n)
            if embedder.count >= room or embedder.is_full or time.monotonic() > deadline:
                break
        return embedder.embedded(), number

    def _find(self, read: ReadFrame, journal: Journal, done: int, bar: tqdm) -> tuple[Boxes, int]:
        """Returns the boxes of the stretch that follows frame `done`, and its last frame."""
        length = min(_MOST_FRAMES, math.ceil(_LONGEST_STRETCH * self.footage.frame_rate))
        end = min(done + length, self.footage.frame_count)
        tables: list[Boxes] = []
        while done < end and sum(map(len, tables)) < _MOST_BOXES:
            saved = journal.read(_FOUND, done)
            boxes, last_frame = saved or self._look(read, range(done + 1, end + 1), tables, bar)
            if saved:  # work that was done before does not count for the time that is left
                bar.initial = bar.last_print_n = bar.n = last_frame
            else:
                journal.write(_FOUND, done, boxes, last_frame)
            tables.append(boxes)
            done = last_frame
        return Boxes.concatenated(tables), done

    def stretches(self, journal: Journal, progress: Progress) -> Iterator[Stretch]:
        """Yields the stretches that follow `progress`. The caller stores each with its progress, and then goes on."""
        earlier, _ = journal.read(_RECENT, progress.frames_done) or (Boxes.empty(), 0)
        name = ascii(self.footage.path.name)[1:-1]
        bar = tqdm(desc=name, total=self.footage.frame_count, initial=progress.frames_done, unit="frame", disable=None)
        with bar, self.footage.reading() as read:
            while progress.frames_done < self.footage.frame_count:
                found, last_frame = self._find(read, journal, progress.frames_done, bar)
                tracked = found if self.source.has_tracks else link(earlier, found, progress.next_track)
                next_track = max(progress.next_track, int(tracked.tracks.max(initial=0)) + 1)
                progress = Progress(last_frame, next_track)
                still_open = recent(Boxes.concatenated([earlier, tracked]))
                journal.write(_RECENT, last_frame, still_open)
                yield Stretch(found, tracked, earlier, progress)
                journal.forget(_FOUND, before_frame=last_frame)
                journal.forget(_RECENT, before_frame=last_frame)
                earlier = still_open
