"""Takes one recording's part out of the sightings. Of one that goes on through other recordings, the rest is kept."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

from reid_sparse.data.masking import scene_of
from reid_sparse.index.entries import SightingEntry
from reid_sparse.index.recordings import Recording
from reid_sparse.index.store import Transaction


def _seconds_at(entry: SightingEntry, frames: list[int]) -> list[float]:
    """Estimates the times of some frames from those that are known. All are counted from the start of the stream."""
    sighting = entry.sighting_in_stream
    known_seconds = {recording.frames_before + 1: recording.seconds_before for recording in entry.later_recordings}
    known_seconds |= {still.frame: still.second for still in sighting.stills}
    known_seconds |= {sighting.first_frame: sighting.first_second, sighting.last_frame: sighting.last_second}
    known_frames = sorted(known_seconds)
    return np.interp(frames, known_frames, [known_seconds[frame] for frame in known_frames]).tolist()


def _trimmed_entry(entry: SightingEntry, recording: Recording) -> SightingEntry | None:
    """Returns what the other recordings hold of a sighting, or None if that has no still."""
    original = entry.sighting_in_stream
    others = [other for other in entry.recordings if other.run != recording.run]
    removed_frames = range(recording.frames_before + 1, recording.last_frame_in_stream + 1)
    stills = tuple(still for still in original.stills if still.frame not in removed_frames)
    if not (others and stills):
        return None
    boxes = {frame: box for frame, box in original.boxes.items() if frame not in removed_frames}
    boxes = dict(sorted(({still.frame: still.box for still in stills} | boxes).items()))
    first, last = min(boxes), max(boxes)
    first_second, last_second = _seconds_at(entry, [first, last])
    trimmed = replace(original, first_frame=first, last_frame=last, boxes=boxes, stills=stills)
    trimmed = replace(trimmed, first_second=first_second, last_second=last_second)
    if trimmed.best != original.best:
        backdrop = Image.new("RGB", Image.open(io.BytesIO(original.scene)).size, "grey")
        trimmed = replace(
            trimmed, scene=scene_of(backdrop, trimmed.best.jpeg, trimmed.best.box, [], trimmed.frame_size)
        )
    assert isinstance(entry.tags.track, int)
    from_first = [other for other in others if other.last_frame_in_stream >= first]
    return SightingEntry.in_stream(from_first, entry.tags.track, trimmed)


def remove_sightings_from(transaction: Transaction, recording: Recording) -> int:
    """Removes a recording's part of each sighting, and all of an erased one. Returns how many items are gone.

    What is left keeps its embedding, since no model is at hand.
    """
    count = 0
    for key in transaction.sighting_keys_in(recording):
        entry = transaction.sighting(key)
        assert entry is not None
        (row,) = transaction.rows(transaction.slots_of(key), transaction.layout())
        trimmed = _trimmed_entry(entry, recording) if entry.later_recordings else None
        transaction.remove_item(key)
        if not (trimmed and transaction.put(trimmed, row)):
            transaction.tombstones.drop_footprints(key)
            count += 1 if entry.is_live else 0
    return count
