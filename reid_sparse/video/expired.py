"""Finds the videos that are older than an index's horizon, without reading them through."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.index import Index, Recording
from reid_sparse.times import is_date_before
from reid_sparse.video.labelling import PlannedVideo


def _is_expired(index: Index, video: PlannedVideo, horizon: float) -> bool:
    if video.start is None or not is_date_before(video.start, horizon):
        return False
    with suppress(OSError):  # it is reported at its turn
        was_finished_before = video.path.is_file() and video.start <= video.path.stat().st_mtime < horizon
        return was_finished_before or index.videos.is_erased([Fingerprint(video.path).digest])
    return False


def expired_videos(
    index: Index, cameras: Sequence[Sequence[PlannedVideo]], recordings: Sequence[Recording]
) -> set[Path]:
    """Returns the videos that surely end before the horizon. `recordings` are those of the index.

    A video that the index holds is not among them, nor is one from whose length another takes its start.
    """
    horizon = index.videos.horizon()
    indexed = {recording.path for recording in recordings}
    candidates = (video for videos in cameras if not videos[-1].follows for video in videos)
    return {video.path for video in candidates if video.path not in indexed and _is_expired(index, video, horizon)}
