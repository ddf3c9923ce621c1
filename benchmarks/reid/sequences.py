"""What the benchmarks of video share. A sequence is a folder in MOTChallenge's layout."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.inference import Extractor
from reid_sparse.tracking import (
    DEFAULT_DETECTOR,
    Boxes,
    Chunk,
    Detector,
    Footage,
    Journal,
    Segment,
    Tracker,
    WorkerModels,
    scan,
)
from reid_sparse.video import TrackingSettings, VideoOpener
from reid_sparse.video.tracking_settings import OpenedVideo
from reid_sparse.workers import Workers


def sequence_of(boxes: Path) -> Path:
    """Returns the sequence of a file of boxes, which lies in it, in its det/ or in its gt/."""
    folder = boxes.resolve().parent
    return folder.parent if folder.name in ("det", "gt") else folder


def add_detections_argument(parser: argparse.ArgumentParser) -> None:
    described = "files of detections, each in its sequence's folder or in its det/"
    parser.add_argument("detections", type=Path, nargs="+", help=described)


def open_tracking(video: Path, settings: TrackingSettings, extractor: Extractor) -> OpenedVideo:
    return VideoOpener(settings, [video], extractor.device).open(Fingerprint(video))


@contextmanager
def workers_for(tracking: OpenedVideo, extractor: Extractor) -> Iterator[Workers]:
    """Yields this process as the only worker."""
    detector = tracking.box_source if isinstance(tracking.box_source, Detector) else Detector(DEFAULT_DETECTOR)
    workers = Workers(1)
    with workers.running(partial(WorkerModels, extractor, detector), extractor.device):
        yield workers


def stretches_of(tracking: OpenedVideo, extractor: Extractor) -> Iterator[Chunk]:
    """Tracks a video as `search index` does."""
    segment = Segment(tracking.footage)
    with tempfile.TemporaryDirectory() as folder, workers_for(tracking, extractor) as workers:
        tracker = Tracker(workers, tracking.footage.size, tracking.settings.sampling)
        for _, source in scan([tracking.pending_segment(segment, Journal(Path(folder)))], workers):
            yield from tracker.read(segment, source)
        yield from tracker.finish()


def tracked_boxes(video: Path, settings: TrackingSettings, extractor: Extractor) -> Boxes:
    """Tracks a video as `search index` does, and returns the boxes of all tracks."""
    stretches = stretches_of(open_tracking(video, settings, extractor), extractor)
    return Boxes.concatenated([stretch.tracked.without_embeddings() for stretch in stretches])


def encode_h264(footage: Footage, path: Path, keyframe_seconds: int = 10) -> None:
    """Writes the frames as a video."""
    rate = Fraction(footage.frame_rate).limit_denominator(1001)
    keyframes = f"keyint={round(keyframe_seconds * rate)}:scenecut=0"
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "libx264", rate, options={"preset": "veryfast", "crf": "18", "x264-params": keyframes}
        )
        stream.width, stream.height = footage.size
        for frame in footage.frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame.image), format="rgb24")))
        container.mux(stream.encode())
