"""Copies the recordings of one index into another, whose model embeds their stills again."""

from collections import Counter
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from reid_sparse.errors import InputError
from reid_sparse.index.database import hash_key
from reid_sparse.index.recordings import Recording
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.tombstones import tracks_matching_footprints
from reid_sparse.index.vectors import make_rows
from reid_sparse.index.videos import EmbedSighting, SightingOutcome, put_sighting


def _needs_copying(source: Transaction, target: Transaction, recording: Recording) -> bool:
    """Returns whether to copy a recording: the target has less of it than the source, and has not erased it."""
    if existing := target.recording(recording.run):
        return existing.frames_done < recording.frames_done or (recording.is_followed and not existing.is_followed)
    if any(other.digest == recording.digest for other in target.recordings_at(recording.path)):
        raise InputError(
            f"both indexes have tracked {recording.path} separately, so their track numbers would clash; "
            "copy into a new index"
        )
    tombstone = hash_key(recording.digest)
    return tombstone in source.tombstones or tombstone not in target.tombstones


def _embed_sightings(
    source: Store, recording: Recording, embed: EmbedSighting, embedded_keys: set[bytes]
) -> dict[bytes, np.void]:
    """Embeds the sightings in a recording, except those in `embedded_keys`. Returns their rows by key."""
    with source.transaction() as transaction:
        keys = [key for key in transaction.sighting_keys_in(recording) if key not in embedded_keys]
    rows = {}
    for key in keys:
        with source.transaction() as transaction:
            entry = transaction.sighting(key)
        if entry:
            rows[key] = make_rows(embed(entry.sighting))[0]
    return rows


def _copy_recording(
    source: Transaction, target: Transaction, recording: Recording, rows: dict[bytes, np.void]
) -> Counter[SightingOutcome]:
    """Stores a recording and its sightings in the target, leaving out the people whom only the target has erased."""
    boxes = {
        key: {footprint.frame_hash: footprint.box for footprint in source.tombstones.footprints_of(key)} for key in rows
    }
    footprints = target.tombstones.footprints_in(set().union(*boxes.values()), only_erased=True)
    erased_in_target = [footprint for footprint in footprints if footprint.owner not in source.tombstones]
    erased = tracks_matching_footprints(erased_in_target, boxes)
    target.put_recording(replace(recording, has_erasures=recording.has_erasures or bool(erased)))
    outcomes = Counter[SightingOutcome]()
    for key, row in rows.items():
        entry = source.sighting(key)
        if entry and (first_recording := target.recording(entry.recording.run)):
            first_recording = replace(first_recording, erased_until=0)  # the source has applied it already
            entry = replace(entry, recording=first_recording)
            outcomes[put_sighting(target, entry, row, boxes[key], is_erased=key in erased)] += 1
    return outcomes


def copy_recordings(source: Store, target: Store, embed: EmbedSighting) -> Counter[SightingOutcome]:
    """Copies the recordings, each in one transaction, with the tombstones and the gaps. Counts the sightings."""
    with source.transaction() as reading, target.transaction(writing=True) as writing:
        to_copy = [
            recording
            for recording in reading.recordings()
            if not recording.is_draft and _needs_copying(reading, writing, recording)
        ]
        writing.tombstones.copy_from(reading.tombstones)
        for gap in reading.stored_gaps():
            if not (writing.recordings_at(gap.path) or writing.crop(str(gap.path))):
                writing.put_gap(gap)
    outcomes = Counter[SightingOutcome]()
    embedded_keys: set[bytes] = set()
    to_copy.sort(key=lambda recording: recording.frames_before)
    for recording in tqdm(to_copy, desc="copying", unit="video", disable=None, delay=1):
        rows = _embed_sightings(source, recording, embed, embedded_keys)
        embedded_keys |= rows.keys()
        with source.transaction() as reading, target.transaction(writing=True) as writing:
            if reading.recording(recording.run):  # unless it has been erased meanwhile
                outcomes += _copy_recording(reading, writing, recording, rows)
    return outcomes
