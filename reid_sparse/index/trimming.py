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
    known = {one.frames_before + 1: one.seconds_before for one in entry.later_recordings}
    known |= {still.frame: still.second for still in sighting.stills}
    known |= {sighting.first_frame: sighting.first_second, sighting.last_frame: sighting.last_second}
    known_frames = sorted(known)
    return np.interp(frames, known_frames, [known[frame] for frame in known_frames]).tolist()


def _without(entry: SightingEntry, recording: Recording) -> SightingEntry | None:
    """Returns what the other recordings hold of a sighting, or None if that has no still."""
    whole = entry.sighting_in_stream
    others = [one for one in entry.recordings if one.run != recording.run]
    gone = range(recording.frames_before + 1, recording.frames_before + recording.frame_count + 1)
    stills = tuple(still for still in whole.stills if still.frame not in gone)
    if not (others and stills):
        return None
    boxes = {frame: box for frame, box in whole.boxes.items() if frame not in gone}
    boxes = dict(sorted(({still.frame: still.box for still in stills} | boxes).items()))
    first, last = min(boxes), max(boxes)
    first_second, last_second = _seconds_at(entry, [first, last])
    rest = replace(whole, first_frame=first, last_frame=last, boxes=boxes, stills=stills)
    rest = replace(rest, first_second=first_second, last_second=last_second)
    if rest.best != whole.best:
        backdrop = Image.new("RGB", Image.open(io.BytesIO(whole.scene)).size, "grey")
        rest = replace(rest, scene=scene_of(backdrop, rest.best.jpeg, rest.best.box, [], rest.frame_size))
    assert isinstance(entry.tags.track, int)
    from_first = [one for one in others if one.frames_before + one.frame_count >= first]
    return SightingEntry.in_stream(from_first, entry.tags.track, rest)


def remove_sightings_from(transaction: Transaction, recording: Recording) -> int:
    """Removes a recording's part of each sighting, and all of an erased one. Returns how many items are gone.

    What is left keeps its embedding, since no model is at hand.
    """
    count = 0
    for key in transaction.sighting_keys_in(recording):
        entry = transaction.sighting(key)
        assert entry is not None
        (row,) = transaction.rows(transaction.slots_of(key), transaction.layout())
        rest = _without(entry, recording) if entry.later_recordings else None
        transaction.remove_item(key)
        if not (rest and transaction.put(rest, row)):
            transaction.tombstones.drop_footprints(key)
            count += 1 if entry.is_live else 0
    return count
