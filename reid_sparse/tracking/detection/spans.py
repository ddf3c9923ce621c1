"""Cuts the scheduled samples of a segment into spans, each of which is one call of a worker, or needs none."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.boxes.detector import Detector
from reid_sparse.tracking.boxes.journal import DETECTIONS_KIND, Journal, SavedBoxes
from reid_sparse.tracking.boxes.table import STATIONARY_SCORE
from reid_sparse.tracking.detection.detection_call import DetectionCall, SampleRequest, SpanResult
from reid_sparse.tracking.footage.frames import Size
from reid_sparse.tracking.sampling import FrameSampling
from reid_sparse.tracking.segments import Segment
from reid_sparse.workers import WorkerTask

_TARGET_SAMPLES = 16  # that the detector gets in a span, which then ends at the next keyframe
_MAX_SAMPLES = 256  # after which it ends anywhere; this bounds a worker's memory


@dataclass(frozen=True, eq=False)
class PendingSegment:
    """What is left to read of a segment, and how. Boxes are measured in frames of `size`."""

    segment: Segment
    box_source: BoxFile | Detector
    size: Size
    sampling: FrameSampling
    whole_frames: bool  # whether nothing is skipped
    journal: Journal
    frames_done: int = 0
    continues_stream: bool = False  # whether it follows the segment before it in one stream

    @cached_property
    def saved(self) -> SavedBoxes:
        """The boxes that were found before a kill, and the last frame that they reach."""
        return self.journal.read_after(DETECTIONS_KIND, self.frames_done)


class Span(NamedTuple):
    """The samples of a segment after those of the last span, and up to `last_frame`."""

    pending: PendingSegment
    requests: list[SampleRequest]
    last_frame: int
    task: WorkerTask[SpanResult] | None = None  # None if nothing is decoded for them


def needs_picture(request: SampleRequest) -> bool:
    return request.reference is not None or (
        request.saved is not None and (request.saved.scores != STATIONARY_SCORE).any()
    )


def spans_of(pending: PendingSegment, requests: Iterable[SampleRequest]) -> Iterator[tuple[Span, DetectionCall | None]]:
    """Yields each span of a segment with its call. Where they end depends on the footage alone."""
    footage = pending.segment.footage
    waiting: list[SampleRequest] = []
    to_decode: list[SampleRequest] = []  # those of them that need a picture

    def gop_of(request: SampleRequest) -> int:
        return int(np.searchsorted(footage.keyframes, request.frame))

    def ends_before(request: SampleRequest) -> bool:
        if not to_decode:
            return len(waiting) >= _MAX_SAMPLES
        is_new_gop = gop_of(request) > gop_of(waiting[-1])
        is_over = len(to_decode) >= _TARGET_SAMPLES or not needs_picture(waiting[-1])
        return len(to_decode) >= _MAX_SAMPLES or (is_new_gop and is_over)

    def span_up_to(last_frame: int) -> tuple[Span, DetectionCall | None]:
        span = Span(pending, waiting, last_frame)
        if not to_decode:
            return span, None
        frame_range = footage.frame_range(to_decode[0].frame - 1, to_decode[-1].frame)
        return span, DetectionCall(frame_range, to_decode, pending.size, pending.whole_frames)

    for request in requests:
        if ends_before(request):
            yield span_up_to(request.frame - 1)
            waiting, to_decode = [], []
        waiting.append(request)
        if needs_picture(request):
            to_decode.append(request)
    yield span_up_to(footage.frame_count)
