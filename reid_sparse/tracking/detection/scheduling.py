"""Schedules the workers: they decode probes, these decide which samples need the detector, and it runs on spans.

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
from reid_sparse.tracking.activity.motion_gate import MotionGate, ReferenceThumbnail
from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.detection.detection_call import SampleRequest
from reid_sparse.tracking.detection.spans import PendingSegment, Span, spans_of
from reid_sparse.tracking.footage.frames import FrameRange
from reid_sparse.tracking.worker_models import WorkerModels
from reid_sparse.workers import WorkerLostError, Workers

_TARGET_PROBES = 32  # in one call, which then ends at the next keyframe
_MAX_PROBES = 256  # after which it ends anywhere; this bounds a worker's memory

Thumbnails = Sequence[np.ndarray | None]


class _Scheduled(NamedTuple):
    pending: PendingSegment
    request: SampleRequest | None  # None after the segment's last


class _ProbeBatch(NamedTuple):
    pending: PendingSegment
    frames: list[int]
    thumbnails: Thumbnails


def _thumbnails(frame_range: FrameRange, numbers: list[int], models: WorkerModels) -> Thumbnails:
    return frame_range.thumbnails(numbers)


def _probe_batches(pending: PendingSegment) -> Iterator[list[int]]:
    """Yields the probes that are left of a segment. There is at least one list, which may be empty."""
    footage = pending.segment.footage
    numbers = np.zeros(0, int) if pending.whole_frames else footage.probes()
    numbers = numbers[numbers > pending.saved.last_frame]
    batch: list[int] = []
    for number, is_keyframe in zip(numbers.tolist(), np.isin(numbers - 1, footage.keyframes), strict=True):
        if len(batch) >= (_TARGET_PROBES if is_keyframe else _MAX_PROBES):
            yield batch
            batch = []
        batch.append(number)
    yield batch


def _decode_probes(pending_segments: Iterable[PendingSegment], workers: Workers) -> Iterator[_ProbeBatch]:
    """Yields batches of probes. Where they cannot be read, nothing is skipped, and detection reports the cause."""

    def call_for(pending: PendingSegment, numbers: list[int]) -> partial[Thumbnails] | None:
        if not numbers:
            return None
        return partial(_thumbnails, pending.segment.footage.probed_range(numbers[0] - 1, numbers[-1]), numbers)

    batches = ((pending, numbers) for pending in pending_segments for numbers in _probe_batches(pending))
    for (pending, numbers), task in workers.in_order((batch, call_for(*batch)) for batch in batches):
        thumbnails: Thumbnails = [None] * len(numbers)
        with suppress(UnreadableFootageError, OSError, WorkerLostError):
            thumbnails = task.result() if task else thumbnails
        yield _ProbeBatch(pending, numbers, thumbnails)


def _samples_of(pending: PendingSegment) -> Iterator[_Scheduled]:
    boxes, saved_until = pending.saved
    numbers = pending.sampling.group_starts(pending.segment)
    for number in numbers[numbers > pending.frames_done].tolist():
        saved = boxes[boxes.frames == number] if number <= saved_until else None
        yield _Scheduled(pending, SampleRequest(number, float(pending.segment.times[number - 1]), saved=saved))
    yield _Scheduled(pending, None)


class _Scheduler:
    """Decides the samples of one stream. Each waits for the first probe at or after it, perhaps in the next file."""

    def __init__(self) -> None:
        self.gate = MotionGate()
        self.waiting: deque[_Scheduled] = deque()

    def decided(self, until: float) -> Iterator[_Scheduled]:
        while self.waiting and (self.waiting[0].request is None or self.waiting[0].request.time <= until):
            pending, request = self.waiting.popleft()
            if request and request.saved is None:
                reference = ReferenceThumbnail() if pending.whole_frames else self.gate.reference_for(request.time)
                request = request._replace(reference=reference)
            yield _Scheduled(pending, request)

    def flush(self) -> Iterator[_Scheduled]:
        """Yields the samples after the last probe, of which nothing is known."""
        self.gate.add(np.inf, None)
        yield from self.decided(np.inf)


def _schedule_samples(probed: Iterable[_ProbeBatch]) -> Iterator[_Scheduled]:
    scheduler = _Scheduler()
    for pending, batches in groupby(probed, key=lambda batch: batch.pending):
        if not pending.continues_stream:
            yield from scheduler.flush()
            scheduler = _Scheduler()
        scheduler.waiting.extend(_samples_of(pending))
        for _, numbers, thumbnails in batches:
            for time, thumbnail in zip(pending.segment.times[np.array(numbers, int) - 1], thumbnails, strict=True):
                scheduler.gate.add(time, thumbnail)
                yield from scheduler.decided(until=time)
        if pending.whole_frames:
            yield from scheduler.flush()
    yield from scheduler.flush()


def _spans(pending_segments: Iterable[PendingSegment], workers: Workers) -> Iterator[Span]:
    probed = _decode_probes(pending_segments, workers)
    by_segment = groupby(_schedule_samples(probed), key=lambda scheduled: scheduled.pending)
    calls = (spans_of(pending, (request for _, request in samples if request)) for pending, samples in by_segment)
    return (span._replace(task=task) for span, task in workers.in_order(chain.from_iterable(calls)))


def scan(
    pending_segments: Iterable[PendingSegment], workers: Workers
) -> Iterator[tuple[PendingSegment, BoxFile | Iterable[Span]]]:
    """Yields each segment with what `Tracker.read` takes its boxes from. That is valid until the next is asked for."""
    for has_files, group in groupby(pending_segments, key=lambda pending: isinstance(pending.box_source, BoxFile)):
        if has_files:
            yield from ((pending, pending.box_source) for pending in group if isinstance(pending.box_source, BoxFile))
        else:
            yield from groupby(_spans(group, workers), key=lambda span: span.pending)
