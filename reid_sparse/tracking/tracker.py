"""Tracks a stream one chunk after another, so that memory does not grow with its length.

Tracks go on from one chunk to the next. Where one ends does not depend on how the stream is cut into files.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.detection.collector import SpanCollector
from reid_sparse.tracking.detection.spans import Span
from reid_sparse.tracking.footage.frames import Frame, Size
from reid_sparse.tracking.frame_samples import CropEmbedder, FrameCrops, FrameSample
from reid_sparse.tracking.linking.tracklets import context_seconds, link
from reid_sparse.tracking.sampling import FrameSampling
from reid_sparse.tracking.segments import Segment
from reid_sparse.workers import Workers

# A chunk is full with any of these. It is the work that a kill can lose, besides what a detector has not saved.
_MAX_SECONDS = 120
_MAX_FRAMES = 3000
_MAX_CROPS = 2500  # that are embedded
_MAX_BOXES = 10_000


@dataclass(frozen=True)
class Chunk:
    """Some frames of a stream, with their tracks."""

    last_frame: int
    detections: Boxes  # all its boxes
    tracked: Boxes  # those that are in a track
    earlier: Boxes  # the last tracked boxes before it
    recent: Boxes  # the last tracked boxes up to its end, which the next chunk goes on from
    ahead: Boxes  # the first boxes after it, with the tracks that they will probably have
    sample_times: np.ndarray
    crops: dict[int, FrameCrops]  # by frame
    next_track: int


@dataclass
class _Tally:
    """Counts the crops and the boxes of consecutive samples."""

    first: FrameSample
    crops: int = 0
    boxes: int = 0

    def is_full_before(self, sample: FrameSample) -> bool:
        is_long = sample.time - self.first.time >= _MAX_SECONDS or sample.frame - self.first.frame >= _MAX_FRAMES
        return is_long or self.is_crowded

    @property
    def is_crowded(self) -> bool:
        return self.crops >= _MAX_CROPS or self.boxes >= _MAX_BOXES

    def add(self, sample: FrameSample) -> None:
        self.crops += sample.embedded_count
        self.boxes += len(sample.boxes)


def _in_stream(sample: FrameSample, segment: Segment, group_start: int) -> FrameSample:
    """Returns a segment's sample with the number and the time that its frame has in the stream."""
    number = segment.frames_before + sample.frame
    time = float(segment.times[sample.frame - 1])
    boxes = sample.boxes.at(number, time)
    return FrameSample(number, time, boxes, sample.crops, sample.embedded_count, group_start)


class Tracker:
    """Tracks the frames of one stream that follow `frames_done`. Boxes are measured in frames of `size`.

    The `workers` have a `WorkerModels`. Without workers, the boxes come with their tracks.
    """

    def __init__(
        self, workers: Workers | None, size: Size, sampling: FrameSampling, frames_done: int = 0, next_track: int = 1
    ) -> None:
        self._must_link = workers is not None
        self._embedder = CropEmbedder(size, workers.state.extractor if workers else None, workers)
        self._collector = SpanCollector(size)
        self._size = size
        self._sampling = sampling
        self._frames_done = frames_done
        self._frames_read = frames_done
        self._next_track = next_track
        self._group_start = 0  # of the last frame that was read
        self._is_group_done = True  # whether a frame of that group has been sampled
        self._earlier = Boxes.empty()
        self._earlier_times = np.zeros(0)
        self._samples: list[FrameSample] = []  # that follow `frames_done`
        self._tallied_count = 0  # of these, how many are in the two tallies
        self._chunk_length = 0  # in samples, once it is known
        self._tally: _Tally | None = None  # of the chunk; and once that is full, of the samples ahead of it
        self._lookahead_end = 0.0

    def _sample_times(self, segments: Sequence[Segment]) -> np.ndarray:
        """Returns the times of these segments' samples, up to `frames_done`."""
        times = []
        for segment in segments:
            numbers = self._sampling.group_starts(segment)
            times.append(segment.times[numbers[segment.frames_before + numbers <= self._frames_done] - 1])
        return np.concatenate(times)

    def context_start(self, segments: Sequence[Segment]) -> float:
        """Returns the time after which `resume_tracks` needs boxes. The segments are the last up to `frames_done`."""
        times = self._sample_times(segments)
        return float(times[-1]) - context_seconds(times[-_MAX_FRAMES:]) if len(times) else -np.inf

    def resume_tracks(self, segments: Sequence[Segment], boxes: Boxes) -> None:
        """Resumes the tracks of earlier boxes, which lie in these segments. It embeds them again."""
        samples = []
        for segment in segments:
            segment_boxes = boxes[(boxes.frames > segment.frames_before) & (boxes.frames <= segment.last_frame)]
            numbers = segment_boxes.frames - segment.frames_before
            for frame in (
                segment.footage.frame_range(numbers.min() - 1, numbers.max()).frames() if len(segment_boxes) else ()
            ):
                if (numbers == frame.number).any():
                    samples.append(self._sample_of(segment, frame, segment_boxes[numbers == frame.number]))
        self._embedder.flush()
        self._earlier = Boxes.concatenated([sample.boxes for sample in samples])
        times = self._sample_times(segments)
        self._earlier_times = np.union1d(times[times > self.context_start(segments)], self._earlier.times)

    def _sample_of(self, segment: Segment, frame: Frame, boxes: Boxes) -> FrameSample:
        sample = _in_stream(FrameSample(frame.number, 0, boxes), segment, self._group_start)
        self._embedder.take_crops(sample, frame)
        return sample

    def _sample_frame(self, segment: Segment, frame: Frame, box_file: BoxFile) -> None:
        """Samples the first frame of each group that has boxes, and until then notes an empty sample."""
        has_empty_sample = bool(self._samples) and self._samples[-1].group_start == self._group_start
        if not box_file.has_boxes_in(frame):
            if not has_empty_sample:
                self._samples.append(self._sample_of(segment, frame, Boxes.empty()))
            return
        boxes = box_file.find(frame)
        if frame.size is None:
            segment.lost_frames.append(frame.number)
            return
        if has_empty_sample:
            self._samples.pop()
        self._samples.append(self._sample_of(segment, frame, boxes.resized(frame.size, self._size)))
        self._is_group_done = True

    def _read_file(self, segment: Segment, box_file: BoxFile, lost_before: int) -> Iterator[int]:
        """Takes the boxes of each frame that can be decoded, and yields its number."""
        last_number = self._frames_read - segment.frames_before
        starts = self._sampling.group_starts(segment)
        for frame in segment.footage.frames(last_number, lost_before):
            segment.lost_frames.extend(range(last_number + 1, frame.number))
            first, end = starts.searchsorted([last_number, frame.number], side="right")
            if first < end:
                self._group_start = segment.frames_before + int(starts[end - 1])
                self._is_group_done = False
            if not self._is_group_done:
                self._sample_frame(segment, frame, box_file)
            last_number = frame.number
            yield last_number
        segment.lost_frames.extend(range(last_number + 1, segment.footage.frame_count + 1))

    def _read_spans(self, segment: Segment, spans: Iterable[Span]) -> Iterator[int]:
        """Takes the samples of each span, and yields the number of its last frame."""
        for span, samples, lost_frames in self._collector.collect(spans):
            self._samples += [_in_stream(sample, segment, segment.frames_before + sample.frame) for sample in samples]
            segment.lost_frames.extend(lost_frames)
            yield span.last_frame

    def read(
        self,
        segment: Segment,
        box_source: BoxFile | Iterable[Span],
        lost_before: int = 0,
        on_frame: Callable[[int], None] = lambda number: None,
    ) -> Iterator[Chunk]:
        """Reads what is left of the stream's next segment, and yields the chunks that become ready.

        The caller stores each, and then goes on. `box_source` is the segment's result of `scan`.
        `lost_before` of its frames that are done were dropped by the decoder. `on_frame` is told how far it has read.
        """
        if isinstance(box_source, BoxFile):
            numbers = self._read_file(segment, box_source, lost_before)
        else:
            numbers = self._read_spans(segment, box_source)
        for number in numbers:
            self._frames_read = segment.frames_before + number
            on_frame(number)
            while self._is_ready(len(self._samples) - 1):  # the last may still be replaced
                yield self._take_chunk(self._chunk_length)
        self._frames_read = segment.last_frame

    def _is_ready(self, sample_count: int) -> bool:
        """Returns whether so many samples fill a chunk, with enough after it to tell who is who at its end."""
        while self._tallied_count < sample_count:
            sample = self._samples[self._tallied_count]
            self._tally = self._tally or _Tally(sample)
            if not self._chunk_length and self._tally.is_full_before(sample):
                self._chunk_length = self._tallied_count
                self._tally = _Tally(sample)
                times = np.array([tallied.time for tallied in self._samples[: self._tallied_count + 1]])
                self._lookahead_end = sample.time + context_seconds(times)
            if self._chunk_length and (sample.time >= self._lookahead_end or self._tally.is_crowded):
                return True
            self._tally.add(sample)
            self._tallied_count += 1
        return False

    def finish(self) -> Iterator[Chunk]:
        """Yields the rest of what has been read."""
        while self._frames_read > self._frames_done:
            self._is_ready(len(self._samples))
            yield self._take_chunk(self._chunk_length or len(self._samples))

    def _take_chunk(self, length: int) -> Chunk:
        """Links the samples that are counted, and returns the first `length` of them as a chunk."""
        self._embedder.flush()
        samples = self._samples[: self._tallied_count]
        last_frame = self._frames_read
        if length < len(self._samples):
            last_frame = max(samples[length - 1].frame, self._samples[length].group_start - 1)
        detections = Boxes.concatenated([sample.boxes for sample in samples if len(sample.boxes)])
        times = np.r_[self._earlier_times, [sample.time for sample in samples]]
        linked = link(self._earlier, detections, times, self._next_track) if self._must_link else detections
        tracked = linked[linked.frames <= last_frame]
        times = times[: len(self._earlier_times) + length]
        start = times[-1] - context_seconds(times) if len(times) else 0
        recent = Boxes.concatenated([self._earlier, tracked])
        chunk = Chunk(
            last_frame=last_frame,
            detections=detections[detections.frames <= last_frame],
            tracked=tracked,
            earlier=self._earlier,
            recent=recent[recent.times > start],
            ahead=linked[linked.frames > last_frame],
            sample_times=times,
            crops={sample.frame: sample.crops for sample in samples[:length] if sample.crops},
            next_track=max(self._next_track, int(tracked.tracks.max(initial=0)) + 1),
        )
        self._earlier = chunk.recent
        self._earlier_times = times[times > start]
        self._next_track = chunk.next_track
        self._frames_done = last_frame
        self._samples = self._samples[length:]
        self._tallied_count = 0
        self._chunk_length = 0
        self._tally = None
        return chunk
