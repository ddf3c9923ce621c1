"""Copies the recordings of one index into another, whose model embeds their stills again."""

from collections import Counter
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from reid_sparse.errors import InputError
from reid_sparse.index.database import key_of
from reid_sparse.index.recordings import Recording
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.tombstones import following
from reid_sparse.index.vectors import make_rows
from reid_sparse.index.videos import Embed, Outcome, put_sighting


def _is_wanted(old: Transaction, new: Transaction, recording: Recording) -> bool:
    """Returns whether the new index has neither got as far with this recording, nor erased it."""
    if held := new.recording(recording.run):
        return held.frames_done < recording.frames_done or (recording.is_followed and not held.is_followed)
    if any(other.digest == recording.digest for other in new.recordings_at(recording.path)):
        raise InputError(
            f"both indexes have tracked {recording.path} by themselves, so their track numbers would clash; "
            "copy into a new index"
        )
    tombstone = key_of(recording.digest)
    return tombstone in old.tombstones or tombstone not in new.tombstones


def _embedded(source: Store, recording: Recording, embed: Embed, done: set[bytes]) -> dict[bytes, np.void]:
    """Embeds the sightings in a recording, but for those that are `done`."""
    with source.transaction() as transaction:
        keys = [key for key in transaction.sighting_keys_in(recording) if key not in done]
    rows = {}
    for key in keys:
        with source.transaction() as transaction:
            entry = transaction.sighting(key)
        if entry:
            rows[key] = make_rows(embed(entry.sighting))[0]
    return rows


def _copy(old: Transaction, new: Transaction, recording: Recording, rows: dict[bytes, np.void]) -> Counter[Outcome]:
    places = {key: {one.frame_hash: one.place for one in old.tombstones.footprints_of(key)} for key in rows}
    footprints = new.tombstones.footprints_in(set().union(*places.values()), only_erased=True)
    erased = following((footprint for footprint in footprints if footprint.owner not in old.tombstones), places)
    new.put_recording(replace(recording, has_erasures=recording.has_erasures or bool(erased)))
    outcomes = Counter[Outcome]()
    for key, row in rows.items():
        entry = old.sighting(key)
        if entry and (first := new.recording(entry.recording.run)):
            entry = replace(entry, recording=replace(first, erased_until=0))  # the old index has seen to that
            outcomes[put_sighting(new, entry, row, places[key], is_erased=key in erased)] += 1
    return outcomes


def copy_recordings(source: Store, target: Store, embed: Embed) -> Counter[Outcome]:
    """Copies the recordings, each in one transaction, with the tombstones and the gaps. Counts the sightings."""
    with source.transaction() as old, target.transaction(writing=True) as new:
        wanted = [one for one in old.recordings() if not one.is_draft and _is_wanted(old, new, one)]
        new.tombstones.copy_from(old.tombstones)
        for gap in old.stored_gaps():
            if not (new.recordings_at(gap.path) or new.crop(str(gap.path))):
                new.put_gap(gap)
    outcomes = Counter[Outcome]()
    done: set[bytes] = set()
    wanted.sort(key=lambda recording: recording.frames_before)
    for recording in tqdm(wanted, desc="copying", unit="video", disable=None, delay=1):
        rows = _embedded(source, recording, embed, done)
        done |= rows.keys()
        with source.transaction() as old, target.transaction(writing=True) as new:
            if old.recording(recording.run):  # unless it has been erased meanwhile
                outcomes += _copy(old, new, recording, rows)
    return outcomes
