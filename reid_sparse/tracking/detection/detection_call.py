"""The unit of work: it decodes a span of one camera, and finds and embeds the people where the picture has changed."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from reid_sparse.tracking.activity.change import cells_of, changed_cells
from reid_sparse.tracking.activity.mosaic import Mosaic
from reid_sparse.tracking.activity.motion_gate import Reference
from reid_sparse.tracking.boxes.detector import Detector
from reid_sparse.tracking.boxes.network import Detections
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.footage.frames import Frame, Part, Size
from reid_sparse.tracking.frame_samples import Look, Viewer
from reid_sparse.tracking.linking.motion import SURE_SCORE
from reid_sparse.tracking.worker_models import Kit

_ROUNDS = 3  # of detecting; each further one takes in more around somebody who was cut off

Item = TypeVar("Item")


class Request(NamedTuple):
    """One look that is planned."""

    frame: int  # its segment's own number
    time: float  # in the stream
    reference: Reference | None = None  # None if it need not be searched
    saved: Boxes | None = None  # if it was searched before a kill


class Finding(NamedTuple):
    look: Look
    thumbnail: np.ndarray | None  # if it was searched where it has changed


class Findings(NamedTuple):
    by_frame: dict[int, Finding]  # that was requested; one that is lost, with all up to the next, has none
    lost_frames: list[int]


@dataclass
class _Query:
    """A decoded look, on its way through the detector."""

    request: Request
    frame: Frame
    size: Size  # of the frame, in stored pixels
    changed: np.ndarray | None = None  # its cells, unless all of it is searched at the detector's own size
    mosaic: Mosaic | None = None  # what is still to be searched
    picture: Image.Image | None = None
    boxes: Boxes = field(default_factory=Boxes.empty)

    def aim(self, mosaic: Mosaic) -> None:
        assert self.frame.image is not None
        self.mosaic = mosaic
        self.picture = mosaic.picture(self.frame.image)

    def take(self, found: Detections, input_size: Size | None) -> None:
        """Keeps the boxes in which something has changed. If one is cut off, it aims at more of the frame."""
        assert self.mosaic is not None
        corners, is_cut = self.mosaic.in_frame(found.corners)
        is_kept = (corners[:, 2:] > corners[:, :2]).all(1)
        self.mosaic = None
        if self.changed is not None:
            cells = [cells_of(box, self.size, self.changed.shape) for box in corners]
            is_kept &= np.array([self.changed[inside].any() for inside in cells], bool)
            cut_rows = np.flatnonzero(is_kept & is_cut & (found.scores >= SURE_SCORE))
            for row in cut_rows:
                self.changed[cells[row]] = True
            if len(cut_rows):
                self.aim(Mosaic.around(self.changed, self.size, input_size))
        self.boxes = Boxes.of_frame(self.frame.number, self.request.time, corners[is_kept], found.scores[is_kept])


def _detect(queries: Sequence[_Query], detector: Detector, at_own_size: bool) -> None:
    for _ in range(_ROUNDS):
        open_queries = [query for query in queries if query.mosaic]
        if not open_queries:
            return
        pictures = [query.picture for query in open_queries if query.picture]
        for query, found in zip(open_queries, detector.detect(pictures, at_own_size), strict=True):
            query.take(found, detector.input_size)


def _batches(items: Iterator[Item], size: int) -> Iterator[list[Item]]:
    """Yields lists of `size` items. If that is more than one, a thread makes the next list meanwhile."""
    if size == 1:
        yield from ([item] for item in items)
        return
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(list, islice(items, size))
        while batch := coming.result():
            coming = thread.submit(list, islice(items, size))
            yield batch


@dataclass(frozen=True)
class Search:
    """Searches the requested frames of a part. Boxes come out in frames of `size`."""

    part: Part
    requests: Sequence[Request]
    size: Size
    whole_frames: bool

    def _frames(self, lost_frames: list[int]) -> Iterator[tuple[Request, Frame]]:
        """Yields each request with its frame; or if that is lost, with the next that comes before another request."""
        numbers = np.array([request.frame for request in self.requests])
        last_number = self.requests[0].frame - 1
        answered = -1
        for frame in self.part.frames():
            lost_frames.extend(range(last_number + 1, frame.number))
            last_number = frame.number
            place = int(numbers.searchsorted(frame.number, side="right")) - 1
            if place > answered and frame.size is None:
                lost_frames.append(frame.number)
            elif place > answered:
                answered = place
                yield self.requests[place], frame
        lost_frames.extend(range(last_number + 1, self.requests[-1].frame + 1))

    def _queries(self, input_size: Size | None, lost_frames: list[int]) -> Iterator[_Query]:
        last_thumbnail = None
        for request, frame in self._frames(lost_frames):
            assert frame.size is not None
            query = _Query(request, frame, frame.size)
            if request.reference and self.whole_frames:
                query.aim(Mosaic.whole(frame.size))
            elif request.reference and (thumbnail := frame.thumbnail) is not None:
                query.changed = changed_cells(request.reference.thumbnail, thumbnail, request.reference.ignored)
                if last_thumbnail is not None:
                    query.changed |= changed_cells(last_thumbnail, thumbnail, request.reference.ignored)
                last_thumbnail = thumbnail
                if query.changed.any():
                    query.aim(Mosaic.around(query.changed, frame.size, input_size))
            else:
                _ = frame.image  # only the thread that decodes may make it
            yield query

    def __call__(self, kit: Kit) -> Findings:
        detector = kit.detector
        viewer = Viewer(self.size, kit.extractor)
        findings = Findings({}, [])
        for queries in _batches(self._queries(detector.input_size, findings.lost_frames), detector.batch_size):
            _detect(queries, detector, at_own_size=self.whole_frames)
            for query in queries:
                request = query.request
                boxes = query.boxes.resized(query.size, self.size) if request.saved is None else request.saved
                look = Look(query.frame.number, request.time, boxes)
                viewer.view(look, query.frame)
                thumbnail = None if query.changed is None else query.frame.thumbnail
                findings.by_frame[request.frame] = Finding(look, thumbnail)
        viewer.flush()
        return findings
