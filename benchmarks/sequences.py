"""What the benchmarks of video share. A sequence is a folder in MOTChallenge's layout."""

import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.inference import Extractor
from reid_sparse.tracking import Footage, Journal, Segment, Stretch, Tracker
from reid_sparse.video import Opener, TrackingSettings
from reid_sparse.video.settings import Tracking


def sequence_of(boxes: Path) -> Path:
    """Returns the sequence of a file of boxes, which lies in it, in its det/ or in its gt/."""
    folder = boxes.resolve().parent
    return folder.parent if folder.name in ("det", "gt") else folder


def open_tracking(video: Path, settings: TrackingSettings, extractor: Extractor) -> Tracking:
    return Opener(settings, [video], extractor.device).open(Fingerprint(video))


def stretches_of(tracking: Tracking, extractor: Extractor) -> Iterator[Stretch]:
    """Tracks a video as `search index` does."""
    tracker = Tracker(extractor, tracking.footage.size, tracking.settings.every)
    with tempfile.TemporaryDirectory() as folder:
        yield from tracker.read(Segment(tracking.footage), tracking.source, Journal(Path(folder)))
        yield from tracker.finish()


def encode(footage: Footage, path: Path, keyframe_seconds: int = 10) -> None:
    """Writes the frames as H.264."""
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
