"""One call of a worker: it decodes a span, and detects and embeds the people where the picture has changed."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from reid_sparse.tracking.activity.change import cells_of, changed_cells
from reid_sparse.tracking.activity.mosaic import Mosaic
from reid_sparse.tracking.activity.motion_gate import ReferenceThumbnail
from reid_sparse.tracking.boxes.detector import Detector
from reid_sparse.tracking.boxes.network import Detections
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.footage.frames import Frame, FrameRange, Size
from reid_sparse.tracking.frame_samples import CropEmbedder, FrameSample
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE
from reid_sparse.tracking.worker_models import WorkerModels

_DETECTION_ROUNDS = 3  # each further one takes in more around somebody who was cut off

Item = TypeVar("Item")


class SampleRequest(NamedTuple):
    """One sample that is scheduled."""

    frame: int  # its segment's own number
    time: float  # in the stream
    reference: ReferenceThumbnail | None = None  # None if it needs no detector
    saved: Boxes | None = None  # its boxes, if they were detected before a kill


class SampleResult(NamedTuple):
    sample: FrameSample
    thumbnail: np.ndarray | None  # if the detector was shown only what has changed


class SpanResult(NamedTuple):
    by_frame: dict[int, SampleResult]  # that was requested; one that is lost, with all up to the next, has none
    lost_frames: list[int]


@dataclass
class _DetectorInput:
    """A decoded sample, on its way through the detector."""

    request: SampleRequest
    frame: Frame
    size: Size  # of the frame, in stored pixels
    changed: np.ndarray | None = None  # its cells, unless the detector gets all of it at its native size
    mosaic: Mosaic | None = None  # what the detector has yet to see
    picture: Image.Image | None = None
    boxes: Boxes = field(default_factory=Boxes.empty)

    def set_mosaic(self, mosaic: Mosaic) -> None:
        assert self.frame.image is not None
        self.mosaic = mosaic
        self.picture = mosaic.picture(self.frame.image)

    def keep_boxes(self, detections: Detections, input_size: Size | None) -> None:
        """Keeps the boxes in which something has changed. If one is cut off, it sets a larger mosaic."""
        assert self.mosaic is not None
        corners, is_cut = self.mosaic.in_frame(detections.corners)
        is_kept = (corners[:, 2:] > corners[:, :2]).all(1)
        self.mosaic = None
        if self.changed is not None:
            cells = [cells_of(box, self.size, self.changed.shape) for box in corners]
            is_kept &= np.array([self.changed[box_cells].any() for box_cells in cells], bool)
            cut_rows = np.flatnonzero(is_kept & is_cut & (detections.scores >= CONFIDENT_SCORE))
            for row in cut_rows:
                self.changed[cells[row]] = True
            if len(cut_rows):
                self.set_mosaic(Mosaic.around(self.changed, self.size, input_size))
        self.boxes = Boxes.of_frame(self.frame.number, self.request.time, corners[is_kept], detections.scores[is_kept])


def _detect(inputs: Sequence[_DetectorInput], detector: Detector, at_native_size: bool) -> None:
    for _ in range(_DETECTION_ROUNDS):
        unfinished = [detector_input for detector_input in inputs if detector_input.mosaic]
        if not unfinished:
            return
        pictures = [detector_input.picture for detector_input in unfinished if detector_input.picture]
        for detector_input, detections in zip(unfinished, detector.detect(pictures, at_native_size), strict=True):
            detector_input.keep_boxes(detections, detector.input_size)


def _batches(items: Iterator[Item], size: int) -> Iterator[list[Item]]:
    """Yields lists of `size` items. If that is more than one, a thread makes the next list meanwhile."""
    if size == 1:
        yield from ([item] for item in items)
        return
    with ThreadPoolExecutor(1) as thread:
        next_batch = thread.submit(list, islice(items, size))
        while batch := next_batch.result():
            next_batch = thread.submit(list, islice(items, size))
            yield batch


@dataclass(frozen=True)
class DetectionCall:
    """Detects people in the requested frames of a range. Boxes come out in frames of `size`."""

    frame_range: FrameRange
    requests: Sequence[SampleRequest]
    size: Size
    whole_frames: bool

    def _frames(self, lost_frames: list[int]) -> Iterator[tuple[SampleRequest, Frame]]:
        """Yields each request with its frame; or if that is lost, with the next that comes before another request."""
        numbers = np.array([request.frame for request in self.requests])
        last_number = self.requests[0].frame - 1
        answered_index = -1
        for frame in self.frame_range.frames():
            lost_frames.extend(range(last_number + 1, frame.number))
            last_number = frame.number
            request_index = int(numbers.searchsorted(frame.number, side="right")) - 1
            if request_index > answered_index and frame.size is None:
                lost_frames.append(frame.number)
            elif request_index > answered_index:
                answered_index = request_index
                yield self.requests[request_index], frame
        lost_frames.extend(range(last_number + 1, self.requests[-1].frame + 1))

    def _inputs(self, input_size: Size | None, lost_frames: list[int]) -> Iterator[_DetectorInput]:
        last_thumbnail = None
        for request, frame in self._frames(lost_frames):
            assert frame.size is not None
            detector_input = _DetectorInput(request, frame, frame.size)
            if request.reference and self.whole_frames:
                detector_input.set_mosaic(Mosaic.whole(frame.size))
            elif request.reference and (thumbnail := frame.thumbnail) is not None:
                detector_input.changed = changed_cells(
                    request.reference.thumbnail, thumbnail, request.reference.ignored
                )
                if last_thumbnail is not None:
                    detector_input.changed |= changed_cells(last_thumbnail, thumbnail, request.reference.ignored)
                last_thumbnail = thumbnail
                if detector_input.changed.any():
                    detector_input.set_mosaic(Mosaic.around(detector_input.changed, frame.size, input_size))
            else:
                _ = frame.image  # only the thread that decodes may make it
            yield detector_input

    def __call__(self, models: WorkerModels) -> SpanResult:
        detector = models.detector
        embedder = CropEmbedder(self.size, models.extractor)
        result = SpanResult({}, [])
        for inputs in _batches(self._inputs(detector.input_size, result.lost_frames), detector.batch_size):
            _detect(inputs, detector, at_native_size=self.whole_frames)
            for detector_input in inputs:
                request = detector_input.request
                boxes = (
                    detector_input.boxes.resized(detector_input.size, self.size)
                    if request.saved is None
                    else request.saved
                )
                sample = FrameSample(detector_input.frame.number, request.time, boxes)
                embedder.take_crops(sample, detector_input.frame)
                thumbnail = None if detector_input.changed is None else detector_input.frame.thumbnail
                result.by_frame[request.frame] = SampleResult(sample, thumbnail)
        embedder.flush()
        return result
