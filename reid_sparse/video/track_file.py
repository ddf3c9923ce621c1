"""Tracks a video into a MOTChallenge text file. Until that is whole, the work lies in a hidden folder beside it."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from reid_sparse.errors import InputError
from reid_sparse.files import locked, write_json
from reid_sparse.tracking import (
    DETECTIONS_KIND,
    Boxes,
    Chunk,
    Journal,
    Segment,
    Tracker,
    boxes_in_gaps,
    scan,
    smoothed,
)
from reid_sparse.video.footage_progress import FootageProgress
from reid_sparse.video.mot_text import lines_of
from reid_sparse.video.tracking_settings import OpenedVideo
from reid_sparse.workers import Workers

log = logging.getLogger(__name__)

_RESULT_KIND = "result"  # in the journal: what a chunk adds to the file
_RECENT_KIND = "recent"  # the tracks at its end


@dataclass(frozen=True)
class _TrackingState:
    """How far a video is tracked."""

    frames_done: int = 0
    next_track: int = 1
    lost_frames: list[int] = field(default_factory=list)  # that the decoder has dropped


def _boxes_to_write(chunk: Chunk, after_frame: int) -> Boxes:
    boxes = smoothed(Boxes.concatenated([chunk.earlier, chunk.tracked, chunk.ahead]).without_embeddings())
    boxes = boxes[boxes.frames <= chunk.last_frame]
    return Boxes.concatenated([boxes[boxes.frames > after_frame], boxes_in_gaps(boxes, after_frame)])


def _sorted_results(journal: Journal) -> Iterator[Boxes]:
    """Yields all results, by frame and track. Each waits for the next, whose filled gaps may reach back into it."""
    waiting = Boxes.empty()
    after_frame = 0
    while saved := journal.read(_RESULT_KIND, after_frame):
        boxes, last_frame = saved
        is_ready = waiting.frames < boxes.frames.min(initial=after_frame)
        yield waiting[is_ready]
        waiting = Boxes.concatenated([waiting[~is_ready], boxes])
        waiting = waiting[np.lexsort([waiting.tracks, waiting.frames])]
        after_frame = last_frame
    yield waiting


def _saved_state(file: Path, opened: OpenedVideo, model_hash: str) -> _TrackingState | None:
    """Returns how far the same work had got, if it was begun."""
    if not file.exists():
        return None
    saved = json.loads(file.read_text())
    video, settings, saved_model = saved["job"]
    is_same_work = (video, saved_model) == (opened.fingerprint.digest, model_hash) and opened.has_digest(settings)
    return _TrackingState(**saved["progress"]) if is_same_work else None


def _track_to_the_end(opened: OpenedVideo, workers: Workers, model_hash: str, folder: Path) -> _TrackingState:
    journal = Journal(folder)
    footage = opened.footage
    fingerprints = [
        opened.fingerprint.digest,
        opened.settings.digest(opened.box_source.fingerprint(), footage.frame_rate),
        model_hash,
    ]
    state_file = folder / "progress.json"
    if state := _saved_state(state_file, opened, model_hash):
        log.info("Going on with the work that was begun on %s.", footage.path)
    else:
        state = _TrackingState()
        state_file.unlink(missing_ok=True)
        journal.clear()
        write_json(state_file, {"job": fingerprints, "progress": asdict(state)})
    segment = Segment(footage, lost_frames=list(state.lost_frames))
    tracker = Tracker(workers, footage.size, opened.settings.sampling, state.frames_done, state.next_track)
    if recent := journal.read(_RECENT_KIND, state.frames_done):
        tracker.resume_tracks([segment], recent.boxes)
    with closing(FootageProgress({footage.path: opened.fingerprint.stamp})) as progress:
        count = progress.counter(footage, state.frames_done)
        _, box_source = next(scan([opened.pending_segment(segment, journal, state.frames_done)], workers))
        for chunk in chain(tracker.read(segment, box_source, len(state.lost_frames), count), tracker.finish()):
            journal.write(_RESULT_KIND, state.frames_done, _boxes_to_write(chunk, state.frames_done), chunk.last_frame)
            journal.write(_RECENT_KIND, chunk.last_frame, chunk.recent)
            lost = [frame for frame in segment.lost_frames if frame <= chunk.last_frame and footage.path.is_file()]
            state = _TrackingState(chunk.last_frame, chunk.next_track, lost)
            write_json(state_file, {"job": fingerprints, "progress": asdict(state)})
            journal.forget(DETECTIONS_KIND, state.frames_done)
            journal.forget(_RECENT_KIND, state.frames_done)
    return state


def _as_decoded(boxes: Boxes, lost_frames: list[int]) -> Boxes:
    """Numbers the frames as other programs do, which count only those that they can decode."""
    boxes = boxes[~np.isin(boxes.frames, lost_frames)]
    return replace(boxes, frames=boxes.frames - np.searchsorted(lost_frames, boxes.frames))


def write_tracks(opened: OpenedVideo, workers: Workers, model_hash: str, out: Path, overwrite: bool = False) -> int:
    """Writes the tracks to `out`, and returns their number. `model_hash` is that of the workers' extractor.

    After a kill, the same call goes on.
    """
    folder = out.with_name(f".{out.name}.unfinished")
    folder.mkdir(0o700, exist_ok=True)
    with locked(folder):
        state = _track_to_the_end(opened, workers, model_hash, folder)
        draft = folder / "tracks.txt"
        with draft.open("w") as file:
            for boxes in _sorted_results(Journal(folder)):
                file.writelines(lines_of(_as_decoded(boxes, state.lost_frames)))
        if out.exists() and not overwrite:
            raise InputError(f"another process has written {out} meanwhile; run this again with --overwrite")
        draft.replace(out)
        shutil.rmtree(folder)
    return state.next_track - 1
