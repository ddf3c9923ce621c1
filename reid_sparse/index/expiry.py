"""Erases what is older than a date. The index's horizon then keeps out all that is as old."""

import time

import numpy as np

from reid_sparse.index.database import hash_key
from reid_sparse.index.entries import SightingEntry, track_key
from reid_sparse.index.erasing import ensure_footprints, erase_crops
from reid_sparse.index.recordings import Recording, expired_name
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.videos import Videos
from reid_sparse.times import FIRST_DATE, is_date_before

_TRANSACTION_SECONDS = 0.2  # searches and indexing go on between two transactions
_CROPS_PER_TRANSACTION = 1024


def _item_times(transaction: Transaction) -> tuple[np.ndarray, np.ndarray]:
    """Returns the slots that hold an item, and each item's first time or NaN."""
    layout = transaction.layout()["summary"]
    fields = np.dtype([("live", bool), ("time", float)])
    blocks = (np.frombuffer(data, layout)[["live", "time"]] for data in transaction.slots.all_summaries())
    tags = np.concatenate([np.zeros(0, fields), *(block.astype(fields) for block in blocks)])
    return np.flatnonzero(tags["live"]), tags["time"][tags["live"]]


def count_undated(store: Store) -> int:
    """Returns the number of items that have no date, and so no age."""
    with store.transaction() as transaction:
        _, times = _item_times(transaction)
    return len(times) - int(np.count_nonzero(times > FIRST_DATE))


def _erase_sighting(store: Store, transaction: Transaction, entry: SightingEntry, cutoff: float) -> None:
    """Erases an old sighting. It has a tombstone for as long as the index holds a recording that it lies in."""
    transaction.remove_item(entry.key)
    kept = [recording for recording in entry.recordings if not recording.ends_by(cutoff)]
    if not kept:
        transaction.tombstones.drop_footprints(entry.key)
        return
    assert isinstance(entry.tags.track, int)
    transaction.tombstones.add(entry.tombstones)
    *earlier, last = kept
    for recording in earlier:
        Videos(store).note_erasure(transaction, recording.run)
    Videos(store).note_erasure(transaction, last.run, expired_tracks=(entry.tags.track,))


def _remove_recording(store: Store, transaction: Transaction, recording: Recording) -> None:
    """Removes an old recording that has no sighting left. Hashes of the whole video keep it out, whatever its date."""
    names = recording.content_names
    if recording.prefix_hash is not None:
        names.append(expired_name(recording.prefix_hash))
    transaction.tombstones.add(map(hash_key, names))
    transaction.tombstones.remove(track_key(recording.stream, track) for track in recording.expired_tracks)
    transaction.remove_gap(recording.path)
    Videos(store).remove(transaction, recording)


def _erase_from_recording(store: Store, transaction: Transaction, run: str, cutoff: float) -> int:
    """Erases the old sightings that begin in a recording, and the recording if all of it is old. Counts the items."""
    recording = transaction.recording(run)
    if recording is None:  # another process has erased it
        return 0
    if not recording.ends_by(cutoff):
        ensure_footprints(transaction, recording)
    count = 0
    for _, entry in transaction.sightings_of(run):
        if is_date_before(entry.tags.time, cutoff):
            _erase_sighting(store, transaction, entry, cutoff)
            count += 1 if entry.is_live else 0
    if recording.ends_by(cutoff) and not transaction.sighting_keys_in(recording):
        _remove_recording(store, transaction, recording)
    return count


def _erase_from_recordings(store: Store, cutoff: float) -> int:
    old = [recording for recording in Videos(store).all() if is_date_before(recording.start, cutoff)]
    old.sort(key=lambda recording: recording.frames_before, reverse=True)  # the first of a stream is taken first
    count = 0
    while old:
        with store.transaction(writing=True) as transaction:
            deadline = time.monotonic() + _TRANSACTION_SECONDS
            while old and time.monotonic() < deadline:
                count += _erase_from_recording(store, transaction, old.pop().run, cutoff)
    return count


def _erase_old_crops(store: Store, cutoff: float) -> int:
    with store.transaction() as transaction:
        slots, times = _item_times(transaction)
    old_slots = slots[(times > FIRST_DATE) & (times < cutoff)].tolist()
    count = 0
    for start in range(0, len(old_slots), _CROPS_PER_TRANSACTION):
        with store.transaction(writing=True) as transaction:
            crops = transaction.crops_in_slots(old_slots[start : start + _CROPS_PER_TRANSACTION])
            old_crops = [
                crop for crop in crops if is_date_before(crop.tags.time, cutoff)
            ]  # a slot may have been reused
            erase_crops(transaction, old_crops)
        count += len(old_crops)
    return count


def erase_before(store: Store, cutoff: float) -> int:
    """Erases the dated items that begin before `cutoff`, and returns their number. After a kill, call it again."""
    with store.transaction(writing=True) as transaction:
        transaction.tombstones.raise_horizon(min(cutoff, time.time()))
    return _erase_from_recordings(store, cutoff) + _erase_old_crops(store, cutoff)
