"""Opens videos and their boxes, and sends the workers their networks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from reid_sparse.data.fingerprints import Fingerprint, Stamp
from reid_sparse.embedding import Extractor
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.extras import require_trackers
from reid_sparse.index import Recording
from reid_sparse.tracking import DEFAULT_DETECTOR, BoxFile, Detector, Footage, WorkerModels
from reid_sparse.video.footage_progress import bytes_of
from reid_sparse.video.mot_text import read_rows
from reid_sparse.video.tracking_settings import OpenedVideo, TrackingSettings, open_footage
from reid_sparse.workers import WorkerLostError, Workers, WorkerTask

_READ_ERRORS = (UnreadableFootageError, FileNotFoundError, PermissionError)
_MIN_BYTES_PER_WORKER = 2_000_000  # of footage; less is done before a new process has started


class _ParsedVideo(NamedTuple):
    """A video whose packets and first frame are read."""

    fingerprint: Fingerprint
    footage: Footage


def _parse(fingerprint: Fingerprint, frame_rate: float | None) -> _ParsedVideo:
    footage = open_footage(fingerprint, frame_rate)
    _ = footage.size  # it shows that a frame can be decoded
    return _ParsedVideo(fingerprint, footage)


def _parse_in_worker(video: Path, frame_rate: float | None, models: WorkerModels) -> _ParsedVideo:
    fingerprint = Fingerprint(video)
    _ = fingerprint.digest, fingerprint.frame_hashes
    return _parse(fingerprint, frame_rate)


def _parsed_or_none(task: WorkerTask[_ParsedVideo]) -> _ParsedVideo | None:
    """Returns None for a video that fails. The error is raised at its turn, where it is known what it means."""
    with suppress(*_READ_ERRORS, WorkerLostError):
        return task.result()
    return None


def _check_worker(videos: Sequence[Path], detector_fingerprint: str, models: WorkerModels) -> None:
    """Raises InputError unless this worker sees the videos, and has the same detector."""
    for video in videos:
        if not video.exists():
            raise InputError(f"it does not find {video}")
    if models.detector.fingerprint() != detector_fingerprint:
        raise InputError("its detector has other weights")


class VideoOpener:
    """Opens the videos of one call for tracking. They share one detector."""

    def __init__(self, settings: TrackingSettings, videos: Sequence[Path], device: torch.device) -> None:
        self.settings = settings
        self._box_files = settings.box_files(videos)
        self._detector = Detector(settings.detector or DEFAULT_DETECTOR, device, settings.min_score)
        self._device = device
        self._read_ahead: dict[Path, _ParsedVideo] = {}
        self._checked: dict[Path, OpenedVideo] = {}

    def has_settings_of(self, recording: Recording) -> bool:
        """Returns whether a recording was surely tracked with these settings. It does not open the video."""
        if self._box_files and recording.path not in self._checked:
            return False
        source = self._checked[recording.path].box_source if self._box_files else self._detector
        return recording.settings == self.settings.digest(
            source.fingerprint(recording.frame_count), recording.frame_rate
        )

    def open(self, fingerprint: Fingerprint) -> OpenedVideo:
        """Opens a video and its boxes, or raises InputError."""
        path = fingerprint.path
        if path in self._checked:
            return self._checked.pop(path)
        settings = self.settings
        if not settings.tracks:
            require_trackers()
        _, footage = self._read_ahead.get(path) or _parse(fingerprint, settings.frame_rate)
        if path not in self._box_files:
            self._detector.check()
            return OpenedVideo(fingerprint, footage, self._detector, settings)
        file = self._box_files[path]
        boxes = BoxFile(file, read_rows(file), bool(settings.tracks), settings.min_score, settings.person_class)
        boxes.check_against(footage)
        return OpenedVideo(fingerprint, footage, boxes, settings)

    def check(self, videos: Sequence[Path]) -> list[Exception]:
        """Raises InputError for a mistake in the settings: in any file of boxes, or else in the detector.

        Returns the errors of the videos that it has tried, and that cannot be read.
        """
        errors: list[Exception] = []
        for video in videos:
            try:
                self._checked[video] = self._checked.get(video) or self.open(Fingerprint(video))
            except _READ_ERRORS as error:
                errors.append(error)
                continue
            if not self._box_files:
                break
        return errors

    def share_scale(self, videos: Sequence[Path]) -> None:
        """Scales the scores in the checked files of these videos alike, so that cutting footage changes nothing."""
        sources = (self._checked[video].box_source for video in videos if video in self._checked)
        BoxFile.share_scale([source for source in sources if isinstance(source, BoxFile)])

    def seconds_of(self, video: Path) -> float | None:
        """Returns a video's length, if all of it can be read."""
        with suppress(InputError, OSError):
            footage = open_footage(self.fingerprint(video), self.settings.frame_rate)
            return None if footage.is_cut_short else footage.seconds
        return None

    def fingerprint(self, video: Path) -> Fingerprint:
        """Returns the video's fingerprint, with what has been read of it already."""
        known = self._checked.get(video) or self._read_ahead.get(video)
        return known.fingerprint if known else Fingerprint(video)

    def start_workers(
        self, workers: Workers, extractor: Callable[[], Extractor], stamps: Mapping[Path, Stamp]
    ) -> AbstractContextManager[None]:
        """Returns a context in which the workers can track the videos that have these stamps."""
        max_useful = sum(bytes_of(path, stamp) for path, stamp in stamps.items()) // _MIN_BYTES_PER_WORKER

        def make_check() -> Callable[[WorkerModels], None]:
            video_by_folder = {path.parent: path for path in stamps if path.exists()}
            return partial(_check_worker, list(video_by_folder.values()), self._detector.fingerprint())

        def make_models() -> WorkerModels:
            return WorkerModels(extractor(), self._detector)

        return workers.running(make_models, self._device, max_useful, None if self._box_files else make_check)

    def read_ahead(self, videos: Sequence[Path], workers: Workers) -> Iterator[None]:
        """Has the workers read these videos. Each step waits for the next one, which `open` then need not read."""

        def call_for(video: Path) -> Callable[[WorkerModels], _ParsedVideo] | None:
            is_needed = workers.count > 1 and video not in self._checked and not self._box_files
            return partial(_parse_in_worker, video, self.settings.frame_rate) if is_needed else None

        for video, task in workers.in_order((video, call_for(video)) for video in videos):
            self._read_ahead = {video: parsed} if task and (parsed := _parsed_or_none(task)) else {}
            yield
