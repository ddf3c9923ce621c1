"""Tracks a video into a MOTChallenge text file. Until that is whole, the work lies in a hidden folder beside it."""

import json
import logging
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.errors import InputError
from reid_sparse.files import locked, write_json
from reid_sparse.tracking.boxes.journal import Journal
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.linking.smoothing import boxes_in_gaps, smoothed
from reid_sparse.tracking.stretches import Progress, Stretch, Tracking
from reid_sparse.video.mot_text import lines_of

log = logging.getLogger(__name__)

_RESULT = "result"  # in the journal: what a stretch adds to the file


def _result_of(stretch: Stretch, after_frame: int) -> Boxes:
    boxes = smoothed(Boxes.concatenated([stretch.earlier, stretch.tracked]).without_embeddings())
    return Boxes.concatenated([boxes[boxes.frames > after_frame], boxes_in_gaps(boxes, after_frame)])


def _sorted_results(journal: Journal) -> Iterator[Boxes]:
    """Yields all results, by frame and track. Each waits for the next, whose filled gaps may reach back into it."""
    waiting = Boxes.empty()
    after_frame = 0
    while saved := journal.read(_RESULT, after_frame):
        boxes, last_frame = saved
        is_ready = waiting.frames < boxes.frames.min(initial=after_frame)
        yield waiting[is_ready]
        waiting = Boxes.concatenated([waiting[~is_ready], boxes])
        waiting = waiting[np.lexsort([waiting.tracks, waiting.frames])]
        after_frame = last_frame
    yield waiting


def _track_to_the_end(tracking: Tracking, model: str, folder: Path) -> Progress:
    journal = Journal(folder)
    job = [Fingerprint(tracking.footage.path).digest, tracking.fingerprint(), model]
    state_file = folder / "progress.json"
    state = json.loads(state_file.read_text()) if state_file.exists() else {}
    if state.get("job") == job:
        progress = Progress(**state["progress"])
        log.info("Going on with the work that was begun on %s.", tracking.footage.path)
    else:
        progress = Progress()
        state_file.unlink(missing_ok=True)
        journal.clear()
        write_json(state_file, {"job": job, "progress": asdict(progress)})
    for stretch in tracking.stretches(journal, progress):
        result = _result_of(stretch, progress.frames_done)
        journal.write(_RESULT, progress.frames_done, result, stretch.progress.frames_done)
        progress = stretch.progress
        write_json(state_file, {"job": job, "progress": asdict(progress)})
    return progress


def write_tracks(tracking: Tracking, model: str, out: Path, overwrite: bool = False) -> int:
    """Writes the tracks to `out`, and returns their number. `model` is a hash of the model's weights.

    After a kill, the same call goes on.
    """
    folder = out.with_name(f".{out.name}.unfinished")
    folder.mkdir(0o700, exist_ok=True)
    with locked(folder):
        progress = _track_to_the_end(tracking, model, folder)
        draft = folder / "tracks.txt"
        with draft.open("w") as file:
            for boxes in _sorted_results(Journal(folder)):
                file.writelines(lines_of(boxes))
        if out.exists() and not overwrite:
            raise InputError(f"another process has written {out} meanwhile; run this again with --overwrite")
        draft.replace(out)
        shutil.rmtree(folder)
    return progress.next_track - 1
