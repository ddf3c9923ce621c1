"""Collects the workers' results in order. It adds the stationary people, and saves the boxes against a kill."""

import time
from collections.abc import Iterable, Iterator

from reid_sparse.tracking.activity.stationary import StationaryBoxes
from reid_sparse.tracking.boxes.journal import DETECTIONS_KIND
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.detection.detection_call import SpanResult
from reid_sparse.tracking.detection.spans import Span, needs_picture
from reid_sparse.tracking.footage.frames import Size
from reid_sparse.tracking.frame_samples import FrameSample

_SAVE_SECONDS = 15  # of work
_MIN_SAVE_SECONDS = 1  # at the end of a segment


class SpanCollector:
    """For one stream, whose boxes are in frames of `size`."""

    def __init__(self, size: Size) -> None:
        self._stationary = StationaryBoxes(size)

    def _samples(self, span: Span, span_result: SpanResult) -> Iterator[FrameSample]:
        last_frame = 0
        for request in span.requests:
            if request.frame <= last_frame:  # a later frame has stood in for a lost one
                continue
            if not needs_picture(request):
                boxes = self._stationary.skip() if request.saved is None else request.saved
                yield FrameSample(request.frame, request.time, boxes)
            elif sample_result := span_result.by_frame.get(request.frame):
                sample, thumbnail = sample_result
                last_frame = sample.frame
                if request.reference and thumbnail is not None:
                    sample.boxes = self._stationary.update(sample.boxes, thumbnail, request.reference.thumbnail)
                yield sample

    def collect(self, spans: Iterable[Span]) -> Iterator[tuple[Span, list[FrameSample], list[int]]]:
        """Yields each span of a segment, with its samples and its lost frames."""
        unsaved: list[Boxes] = []
        saved_until = 0
        last_save = time.monotonic()
        for span in spans:
            span_result = span.task.result() if span.task else SpanResult({}, [])
            samples = list(self._samples(span, span_result))
            saved_until = max(saved_until, span.pending.saved.last_frame)
            unsaved += [
                sample.boxes.at(sample.frame, 0)
                for sample in samples
                if len(sample.boxes) and sample.frame > saved_until
            ]
            is_last = span.last_frame == span.pending.segment.footage.frame_count
            is_due = time.monotonic() - last_save >= (_MIN_SAVE_SECONDS if is_last else _SAVE_SECONDS)
            if is_due and span.last_frame > saved_until:
                span.pending.journal.write(DETECTIONS_KIND, saved_until, Boxes.concatenated(unsaved), span.last_frame)
                unsaved = []
                saved_until = span.last_frame
                last_save = time.monotonic()
            yield span, samples, span_result.lost_frames
