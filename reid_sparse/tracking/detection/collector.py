"""Takes the workers' findings in order. It adds the people who stand still, and saves the boxes against a kill."""

import time
from collections.abc import Iterable, Iterator

from reid_sparse.tracking.activity.stationary import Holder
from reid_sparse.tracking.boxes.journal import FOUND
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.detection.detection_call import Findings
from reid_sparse.tracking.detection.spans import Span, needs_picture
from reid_sparse.tracking.footage.frames import Size
from reid_sparse.tracking.frame_samples import Look

_SAVE_SECONDS = 15  # of work
_LEAST_SAVE_SECONDS = 1  # at the end of a segment


class Gatherer:
    """For one stream, whose boxes are in frames of `size`."""

    def __init__(self, size: Size) -> None:
        self._holder = Holder(size)

    def _looks(self, span: Span, findings: Findings) -> Iterator[Look]:
        last_frame = 0
        for request in span.requests:
            if request.frame <= last_frame:  # a later frame has stood in for a lost one
                continue
            if not needs_picture(request):
                boxes = self._holder.passed_over() if request.saved is None else request.saved
                yield Look(request.frame, request.time, boxes)
            elif finding := findings.by_frame.get(request.frame):
                look, thumbnail = finding
                last_frame = look.frame
                if request.reference and thumbnail is not None:
                    look.boxes = self._holder.searched(look.boxes, thumbnail, request.reference.thumbnail)
                yield look

    def gather(self, spans: Iterable[Span]) -> Iterator[tuple[Span, list[Look], list[int]]]:
        """Yields each span of a segment, with its looks and its lost frames."""
        unsaved: list[Boxes] = []
        saved_until = 0
        last_save = time.monotonic()
        for span in spans:
            findings = span.task.result() if span.task else Findings({}, [])
            looks = list(self._looks(span, findings))
            saved_until = max(saved_until, span.reading.saved[1])
            unsaved += [look.boxes.at(look.frame, 0) for look in looks if len(look.boxes) and look.frame > saved_until]
            is_last = span.last_frame == span.reading.segment.footage.frame_count
            is_due = time.monotonic() - last_save >= (_LEAST_SAVE_SECONDS if is_last else _SAVE_SECONDS)
            if is_due and span.last_frame > saved_until:
                span.reading.journal.write(FOUND, saved_until, Boxes.concatenated(unsaved), span.last_frame)
                unsaved = []
                saved_until = span.last_frame
                last_save = time.monotonic()
            yield span, looks, findings.lost_frames
