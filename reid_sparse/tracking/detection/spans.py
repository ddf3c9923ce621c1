"""Cuts the planned looks of a segment into spans, each of which is one call of a worker, or needs none."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.boxes.detector import Detector
from reid_sparse.tracking.boxes.journal import FOUND, Journal
from reid_sparse.tracking.boxes.table import HELD_SCORE, Boxes
from reid_sparse.tracking.detection.detection_call import Findings, Request, Search
from reid_sparse.tracking.footage.frames import Size
from reid_sparse.tracking.sampling import Cadence
from reid_sparse.tracking.segments import Segment
from reid_sparse.workers import Task

_USUAL_LOOKS = 16  # that are searched in a span, which then ends at the next keyframe
_MOST_LOOKS = 256  # after which it ends anywhere; this bounds a worker's memory


@dataclass(frozen=True, eq=False)
class Reading:
    """What is left to read of a segment, and how. Boxes are measured in frames of `size`."""

    segment: Segment
    source: BoxFile | Detector
    size: Size
    cadence: Cadence
    whole_frames: bool  # whether nothing is passed over
    journal: Journal
    frames_done: int = 0
    goes_on: bool = False  # whether it follows the reading before it in one stream

    @cached_property
    def saved(self) -> tuple[Boxes, int]:
        """The boxes that were found before a kill, and the last frame that they reach."""
        return self.journal.read_after(FOUND, self.frames_done)


class Span(NamedTuple):
    """The looks of a segment after those of the last span, and up to `last_frame`."""

    reading: Reading
    requests: list[Request]
    last_frame: int
    task: Task[Findings] | None = None  # None if nothing is decoded for them


def needs_picture(request: Request) -> bool:
    return request.reference is not None or (request.saved is not None and (request.saved.scores != HELD_SCORE).any())


def spans_of(reading: Reading, requests: Iterable[Request]) -> Iterator[tuple[Span, Search | None]]:
    """Yields each span of a reading with its search. Where they end depends on the footage alone."""
    footage = reading.segment.footage
    waiting: list[Request] = []
    searched: list[Request] = []  # those of them that need a picture

    def group_of(request: Request) -> int:
        return int(np.searchsorted(footage.keyframes, request.frame))

    def ends_before(request: Request) -> bool:
        if not searched:
            return len(waiting) >= _MOST_LOOKS
        is_new_group = group_of(request) > group_of(waiting[-1])
        is_over = len(searched) >= _USUAL_LOOKS or not needs_picture(waiting[-1])
        return len(searched) >= _MOST_LOOKS or (is_new_group and is_over)

    def span_up_to(last_frame: int) -> tuple[Span, Search | None]:
        span = Span(reading, waiting, last_frame)
        if not searched:
            return span, None
        part = footage.part(searched[0].frame - 1, searched[-1].frame)
        return span, Search(part, searched, reading.size, reading.whole_frames)

    for request in requests:
        if ends_before(request):
            yield span_up_to(request.frame - 1)
            waiting, searched = [], []
        waiting.append(request)
        if needs_picture(request):
            searched.append(request)
    yield span_up_to(footage.frame_count)
