"""Tracks a stream one stretch after another, so that memory does not grow with its length.

Tracks go on from one stretch to the next. Where one ends does not depend on how the stream is cut into files.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.detection.collector import Gatherer
from reid_sparse.tracking.detection.spans import Span
from reid_sparse.tracking.footage.frames import Frame, Size
from reid_sparse.tracking.frame_samples import Look, View, Viewer
from reid_sparse.tracking.linking.tracklets import context_seconds, link
from reid_sparse.tracking.sampling import Cadence
from reid_sparse.tracking.segments import Segment
from reid_sparse.workers import Workers

# A stretch is full with any of these. It is the work that a kill can lose, besides what a detector has not saved.
_MOST_SECONDS = 120
_MOST_FRAMES = 3000
_MOST_CROPS = 2500  # that are embedded
_MOST_BOXES = 10_000


@dataclass(frozen=True)
class Stretch:
    """Some frames of a stream, with their tracks."""

    last_frame: int
    found: Boxes  # all its boxes
    tracked: Boxes  # those that are in a track
    earlier: Boxes  # the last tracked boxes before it
    recent: Boxes  # the last tracked boxes up to its end, which the next stretch goes on from
    ahead: Boxes  # the first boxes after it, with the tracks that they will probably have
    look_times: np.ndarray
    views: dict[int, View]  # by frame
    next_track: int


@dataclass
class _Load:
    """Counts some looks in a row."""

    first: Look
    crops: int = 0
    boxes: int = 0

    def is_full_before(self, look: Look) -> bool:
        is_long = look.time - self.first.time >= _MOST_SECONDS or look.frame - self.first.frame >= _MOST_FRAMES
        return is_long or self.is_crowded

    @property
    def is_crowded(self) -> bool:
        return self.crops >= _MOST_CROPS or self.boxes >= _MOST_BOXES

    def add(self, look: Look) -> None:
        self.crops += look.crop_count
        self.boxes += len(look.boxes)


def _in_stream(look: Look, segment: Segment, group_start: int) -> Look:
    """Returns a segment's look with the number and the time that its frame has in the stream."""
    number = segment.frames_before + look.frame
    time = float(segment.times[look.frame - 1])
    boxes = look.boxes.at(number, time)
    return Look(number, time, boxes, look.view, look.crop_count, group_start)


class Tracker:
    """Tracks the frames of one stream that follow `frames_done`. Boxes are measured in frames of `size`.

    The `workers` have a `Kit`. Without them, the boxes come with their tracks.
    """

    def __init__(
        self, workers: Workers | None, size: Size, cadence: Cadence, frames_done: int = 0, next_track: int = 1
    ) -> None:
        self._links = workers is not None
        self._viewer = Viewer(size, workers.kit.extractor if workers else None, workers)
        self._gatherer = Gatherer(size)
        self._size = size
        self._cadence = cadence
        self._frames_done = frames_done
        self._frames_read = frames_done
        self._next_track = next_track
        self._group_start = 0  # of the last frame that was read
        self._is_group_done = True  # whether a frame of that group has been looked at
        self._earlier = Boxes.empty()
        self._earlier_times = np.zeros(0)
        self._looks: list[Look] = []  # that follow `frames_done`
        self._counted = 0  # of these, how many are in the two loads
        self._stretch_length = 0  # in looks, once it is known
        self._load: _Load | None = None  # of the stretch; and once that is full, of the looks ahead of it
        self._ahead_until = 0.0

    def _looked_times(self, segments: Sequence[Segment]) -> np.ndarray:
        """Returns the times of these segments' looks, up to `frames_done`."""
        times = []
        for segment in segments:
            numbers = self._cadence.group_starts(segment)
            times.append(segment.times[numbers[segment.frames_before + numbers <= self._frames_done] - 1])
        return np.concatenate(times)

    def context_start(self, segments: Sequence[Segment]) -> float:
        """Returns the time after which `recall` needs boxes. The segments are the last up to `frames_done`."""
        times = self._looked_times(segments)
        return float(times[-1]) - context_seconds(times[-_MOST_FRAMES:]) if len(times) else -np.inf

    def recall(self, segments: Sequence[Segment], boxes: Boxes) -> None:
        """Goes on with the tracks of earlier boxes, which lie in these segments. It embeds them again."""
        looks = []
        for segment in segments:
            inside = boxes[(boxes.frames > segment.frames_before) & (boxes.frames <= segment.last_frame)]
            numbers = inside.frames - segment.frames_before
            for frame in segment.footage.part(numbers.min() - 1, numbers.max()).frames() if len(inside) else ():
                if (numbers == frame.number).any():
                    looks.append(self._viewed(segment, frame, inside[numbers == frame.number]))
        self._viewer.flush()
        self._earlier = Boxes.concatenated([look.boxes for look in looks])
        times = self._looked_times(segments)
        self._earlier_times = np.union1d(times[times > self.context_start(segments)], self._earlier.times)

    def _viewed(self, segment: Segment, frame: Frame, boxes: Boxes) -> Look:
        look = _in_stream(Look(frame.number, 0, boxes), segment, self._group_start)
        self._viewer.view(look, frame)
        return look

    def _look_at(self, segment: Segment, frame: Frame, file: BoxFile) -> None:
        """Looks at the first frame of each group that has boxes, and until then notes an empty look."""
        has_empty_look = bool(self._looks) and self._looks[-1].group_start == self._group_start
        if not file.has_looked_at(frame):
            if not has_empty_look:
                self._looks.append(self._viewed(segment, frame, Boxes.empty()))
            return
        boxes = file.find(frame)
        if frame.size is None:
            segment.lost_frames.append(frame.number)
            return
        if has_empty_look:
            self._looks.pop()
        self._looks.append(self._viewed(segment, frame, boxes.resized(frame.size, self._size)))
        self._is_group_done = True

    def _read_file(self, segment: Segment, file: BoxFile, lost_before: int) -> Iterator[int]:
        """Takes the boxes of each frame that can be decoded, and yields its number."""
        done = self._frames_read - segment.frames_before
        starts = self._cadence.group_starts(segment)
        for frame in segment.footage.frames(done, lost_before):
            segment.lost_frames.extend(range(done + 1, frame.number))
            first, end = starts.searchsorted([done, frame.number], side="right")
            if first < end:
                self._group_start = segment.frames_before + int(starts[end - 1])
                self._is_group_done = False
            if not self._is_group_done:
                self._look_at(segment, frame, file)
            done = frame.number
            yield done
        segment.lost_frames.extend(range(done + 1, segment.footage.frame_count + 1))

    def _read_spans(self, segment: Segment, spans: Iterable[Span]) -> Iterator[int]:
        """Takes the looks of each span, and yields the number of its last frame."""
        for span, looks, lost_frames in self._gatherer.gather(spans):
            self._looks += [_in_stream(look, segment, segment.frames_before + look.frame) for look in looks]
            segment.lost_frames.extend(lost_frames)
            yield span.last_frame

    def read(
        self,
        segment: Segment,
        source: BoxFile | Iterable[Span],
        lost_before: int = 0,
        on_frame: Callable[[int], None] = lambda number: None,
    ) -> Iterator[Stretch]:
        """Reads what is left of the stream's next segment, and yields the stretches that become ready.

        The caller stores each, and then goes on. `source` is what `scan` gives for the segment. `lost_before` of its
        frames that are done were dropped by the decoder. `on_frame` is told the number of the last that is read.
        """
        if isinstance(source, BoxFile):
            numbers = self._read_file(segment, source, lost_before)
        else:
            numbers = self._read_spans(segment, source)
        for number in numbers:
            self._frames_read = segment.frames_before + number
            on_frame(number)
            while self._is_ready(len(self._looks) - 1):  # the last may still be replaced
                yield self._take(self._stretch_length)
        self._frames_read = segment.last_frame

    def _is_ready(self, look_count: int) -> bool:
        """Returns whether so many looks fill a stretch, with enough after it to tell who is who at its end."""
        while self._counted < look_count:
            look = self._looks[self._counted]
            self._load = self._load or _Load(look)
            if not self._stretch_length and self._load.is_full_before(look):
                self._stretch_length = self._counted
                self._load = _Load(look)
                times = np.array([one.time for one in self._looks[: self._counted + 1]])
                self._ahead_until = look.time + context_seconds(times)
            if self._stretch_length and (look.time >= self._ahead_until or self._load.is_crowded):
                return True
            self._load.add(look)
            self._counted += 1
        return False

    def finish(self) -> Iterator[Stretch]:
        """Yields the rest of what has been read."""
        while self._frames_read > self._frames_done:
            self._is_ready(len(self._looks))
            yield self._take(self._stretch_length or len(self._looks))

    def _take(self, length: int) -> Stretch:
        """Links the looks that are counted, and returns the first `length` of them as a stretch."""
        self._viewer.flush()
        looks = self._looks[: self._counted]
        last_frame = self._frames_read
        if length < len(self._looks):
            last_frame = max(looks[length - 1].frame, self._looks[length].group_start - 1)
        found = Boxes.concatenated([look.boxes for look in looks if len(look.boxes)])
        times = np.r_[self._earlier_times, [look.time for look in looks]]
        linked = link(self._earlier, found, times, self._next_track) if self._links and len(found) else found
        tracked = linked[linked.frames <= last_frame]
        times = times[: len(self._earlier_times) + length]
        start = times[-1] - context_seconds(times) if len(times) else 0
        recent = Boxes.concatenated([self._earlier, tracked])
        stretch = Stretch(
            last_frame=last_frame,
            found=found[found.frames <= last_frame],
            tracked=tracked,
            earlier=self._earlier,
            recent=recent[recent.times > start],
            ahead=linked[linked.frames > last_frame],
            look_times=times,
            views={look.frame: look.view for look in looks[:length] if look.view},
            next_track=max(self._next_track, int(tracked.tracks.max(initial=0)) + 1),
        )
        self._earlier = stretch.recent
        self._earlier_times = times[times > start]
        self._next_track = stretch.next_track
        self._frames_done = last_frame
        self._looks = self._looks[length:]
        self._counted = self._stretch_length = 0
        self._load = None
        return stretch
