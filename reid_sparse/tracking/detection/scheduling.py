"""The way of footage through the workers: probes are decoded, looks are planned by them, and spans are searched.

Each step runs ahead of the next, also into later files and cameras, so that no worker waits.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from reid_sparse.errors import UnreadableFootageError
from reid_sparse.tracking.activity.motion_gate import Reference, Watcher
from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.detection.detection_call import Request
from reid_sparse.tracking.detection.spans import Reading, Span, spans_of
from reid_sparse.tracking.footage.frames import Part
from reid_sparse.tracking.worker_models import Kit
from reid_sparse.workers import WorkerLostError, Workers

_USUAL_PROBES = 32  # in one call, which then ends at the next keyframe
_MOST_PROBES = 256  # after which it ends anywhere; this bounds a worker's memory

Thumbnails = Sequence[np.ndarray | None]


class _Planned(NamedTuple):
    reading: Reading
    request: Request | None  # None after the reading's last


def _thumbnails(part: Part, numbers: list[int], kit: Kit) -> Thumbnails:
    return part.thumbnails(numbers)


def _probe_batches(reading: Reading) -> Iterator[list[int]]:
    """Yields the probes that are left of a reading. There is at least one list, which may be empty."""
    footage = reading.segment.footage
    numbers = np.zeros(0, int) if reading.whole_frames else footage.probes()
    numbers = numbers[numbers > reading.saved[1]]
    batch: list[int] = []
    for number, is_keyframe in zip(numbers.tolist(), np.isin(numbers - 1, footage.keyframes), strict=True):
        if len(batch) >= (_USUAL_PROBES if is_keyframe else _MOST_PROBES):
            yield batch
            batch = []
        batch.append(number)
    yield batch


def _probed(readings: Iterable[Reading], workers: Workers) -> Iterator[tuple[Reading, list[int], Thumbnails]]:
    """Yields batches of probes. Where they cannot be read, all is searched, and that reports the cause."""

    def call_for(reading: Reading, numbers: list[int]) -> partial[Thumbnails] | None:
        if not numbers:
            return None
        return partial(_thumbnails, reading.segment.footage.probed_part(numbers[0] - 1, numbers[-1]), numbers)

    batches = ((reading, numbers) for reading in readings for numbers in _probe_batches(reading))
    for (reading, numbers), task in workers.in_order((batch, call_for(*batch)) for batch in batches):
        thumbnails: Thumbnails = [None] * len(numbers)
        with suppress(UnreadableFootageError, OSError, WorkerLostError):
            thumbnails = task.result() if task else thumbnails
        yield reading, numbers, thumbnails


def _looks_of(reading: Reading) -> Iterator[_Planned]:
    boxes, saved_until = reading.saved
    numbers = reading.cadence.group_starts(reading.segment)
    for number in numbers[numbers > reading.frames_done].tolist():
        saved = boxes[boxes.frames == number] if number <= saved_until else None
        yield _Planned(reading, Request(number, float(reading.segment.times[number - 1]), saved=saved))
    yield _Planned(reading, None)


class _Planner:
    """Decides the looks of one stream. Each waits for the first probe at or after it, which may be in the next file."""

    def __init__(self) -> None:
        self.watcher = Watcher()
        self.waiting: deque[_Planned] = deque()

    def decided(self, until: float) -> Iterator[_Planned]:
        while self.waiting and (self.waiting[0].request is None or self.waiting[0].request.time <= until):
            reading, request = self.waiting.popleft()
            if request and request.saved is None:
                reference = Reference() if reading.whole_frames else self.watcher.reference_for(request.time)
                request = request._replace(reference=reference)
            yield _Planned(reading, request)

    def rest(self) -> Iterator[_Planned]:
        """Yields the looks after the last probe, of which nothing is known."""
        self.watcher.add(np.inf, None)
        yield from self.decided(np.inf)


def _planned(probed: Iterable[tuple[Reading, list[int], Thumbnails]]) -> Iterator[_Planned]:
    planner = _Planner()
    for reading, batches in groupby(probed, key=lambda batch: batch[0]):
        if not reading.goes_on:
            yield from planner.rest()
            planner = _Planner()
        planner.waiting.extend(_looks_of(reading))
        for _, numbers, thumbnails in batches:
            for time, thumbnail in zip(reading.segment.times[np.array(numbers, int) - 1], thumbnails, strict=True):
                planner.watcher.add(time, thumbnail)
                yield from planner.decided(until=time)
        if reading.whole_frames:
            yield from planner.rest()
    yield from planner.rest()


def _spans(readings: Iterable[Reading], workers: Workers) -> Iterator[Span]:
    by_reading = groupby(_planned(_probed(readings, workers)), key=lambda planned: planned.reading)
    work = (spans_of(reading, (request for _, request in looks if request)) for reading, looks in by_reading)
    return (span._replace(task=task) for span, task in workers.in_order(chain.from_iterable(work)))


def scan(readings: Iterable[Reading], workers: Workers) -> Iterator[tuple[Reading, BoxFile | Iterable[Span]]]:
    """Yields each reading with what `Tracker.read` takes its boxes from. That is valid until the next is asked for."""
    for has_files, alike in groupby(readings, key=lambda reading: isinstance(reading.source, BoxFile)):
        if has_files:
            yield from ((reading, reading.source) for reading in alike if isinstance(reading.source, BoxFile))
        else:
            yield from groupby(_spans(alike, workers), key=lambda span: span.reading)
