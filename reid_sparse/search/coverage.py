"""What an index holds and covers, camera by camera."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reid_sparse.index import Gap, Index, Label, label_key

_MAX_GAPS_IN_ANSWER = 20  # in an answer


@dataclass(frozen=True)
class VideoInfo:
    """One video of an index. Its `covered` spans are in seconds from its start."""

    path: Path
    start: float | None
    zone: str | None
    length: float | None  # in seconds
    covered: list[tuple[float, float]]
    sightings: int


@dataclass(frozen=True)
class CameraInfo:
    """The items and the videos of one camera. A moment that several videos show is covered once."""

    camera: Label | None
    items: int
    hours_covered: float
    videos: list[VideoInfo]


@dataclass(frozen=True)
class Info:
    """What an index holds: its items, cameras and attributes, and the files that were skipped or are unfinished."""

    items: int
    cameras: list[CameraInfo]
    not_covered: list[Gap]
    attributes: dict[str, tuple[str, ...]] | None = None  # the values of each that the model has; None if it is lost
    labelled_by: str = ""  # the model that made their labels, if no person did


def _hours_covered(videos: Sequence[VideoInfo]) -> float:
    seconds = sum(end - start for video in videos if video.start is None for start, end in video.covered)
    spans = [
        (video.start + start, video.start + end)
        for video in videos
        if video.start is not None
        for start, end in video.covered
    ]
    counted_until = float("-inf")
    for start, end in sorted(spans):
        seconds += max(0, end - max(start, counted_until))
        counted_until = max(counted_until, end)
    return seconds / 3600


def index_info(index: Index) -> Info:
    counts = {label_key(camera): (camera, count) for camera, count in index.camera_counts().items()}
    sighting_counts = index.videos.sighting_counts()
    by_camera = defaultdict(list)
    for recording in sorted(sighting_counts, key=lambda recording: (recording.start or 0, recording.path)):
        counts.setdefault(label_key(recording.camera), (recording.camera, 0))
        by_camera[label_key(recording.camera)].append(recording)
    horizon = index.videos.horizon()
    cameras = []
    for key, (camera, count) in counts.items():
        videos = [
            VideoInfo(
                video.path,
                video.start,
                video.zone,
                video.length or None,
                video.covered_since(horizon),
                sighting_counts[video],
            )
            for video in by_camera[key]
        ]
        cameras.append(CameraInfo(camera, count, _hours_covered(videos), videos))
    cameras.sort(key=lambda info: (info.camera is None, str(info.camera).casefold()))
    return Info(sum(camera.items for camera in cameras), cameras, index.gaps())


def describe_gaps(index: Index) -> list[str]:
    """Returns a phrase for each of the first files that are not covered. They name no folders."""
    gaps = index.gaps(limit=_MAX_GAPS_IN_ANSWER + 1)
    phrases = [f"{gap.path.name} {gap.reason}" for gap in gaps[:_MAX_GAPS_IN_ANSWER]]
    return phrases if len(gaps) <= _MAX_GAPS_IN_ANSWER else [*phrases, "and more, which `search info` lists"]
