"""Fills an index from another one, which may have another model. No video is read, and nobody is detected again."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from reid_sparse.data.images import open_image
from reid_sparse.embedding.extractor import Extractor
from reid_sparse.errors import InputError
from reid_sparse.index.entries import Entry
from reid_sparse.index.store import Store
from reid_sparse.search.crops import Crop
from reid_sparse.search.sightings import RECORD_PREFIX, embedded_row

log = logging.getLogger(__name__)

_BATCH = 32  # sightings in one transaction


def _copy_records(source: Store, target: Store) -> None:
    """Copies how far each video is indexed, unless the target has got as far."""
    with source.transaction() as old, target.transaction(writing=True) as new:
        for name, record in old.settings_from(RECORD_PREFIX).items():
            own = new.setting(name)
            if record and (own is None or own["frames_done"] < record["frames_done"]):
                new.set(name, record)


def _check_runs(source: Store, target: Store) -> None:
    with source.transaction() as old, target.transaction() as new:
        for name, record in old.settings_from(RECORD_PREFIX).items():
            own = new.setting(name)
            if record and own and own["run"] != record["run"]:
                raise InputError(
                    f"{source.path.parent} and {target.path.parent} have each tracked one video by themselves, so "
                    "their track numbers would clash; copy into a new index"
                )


def _is_wanted(target: Store, entry: Entry) -> bool:
    """Whether the target neither holds all of this sighting nor has erased it."""
    with target.transaction() as transaction:
        own = transaction.entry_named(entry.name)
        is_held = own and own.sighting and entry.sighting and own.sighting.last_frame >= entry.sighting.last_frame
        return not (is_held or transaction.is_erased([entry.track_mark]))


def copy_sightings(source: Store, target: Store, extractor: Extractor) -> int:
    """Embeds the source's sightings from their stills, and returns how many are new. What it erased stays erased."""
    _check_runs(source, target)
    with source.transaction() as old, target.transaction(writing=True) as new:
        new.copy_erased_from(old)
        total = old.last_commit().items
    entries = tqdm(source.entries(), desc="copying", total=total, unit="item", disable=None, delay=1)
    wanted = (entry for entry in entries if entry.sighting and _is_wanted(target, entry))
    count = 0
    while batch := list(islice(wanted, _BATCH)):
        rows = [embedded_row(extractor, entry) for entry in batch]
        with target.transaction(writing=True) as transaction:
            for entry, row in zip(batch, rows, strict=True):
                if not transaction.is_erased([entry.track_mark]):  # another process may have erased it meanwhile
                    transaction.put(entry, row)
                    count += 1
    _copy_records(source, target)
    return count


def crops_of(source: Store) -> Iterator[Crop]:
    """Yields the items that are no sightings, with their tags. Those whose file is gone or has changed are left out."""
    missing = 0
    for entry in source.entries():
        if entry.sighting:
            continue
        if entry.stamp is None:
            yield Crop(open_image(Path(entry.name), entry.thumbnail), name=entry.name, **vars(entry.tags))
        elif entry.is_missing():
            missing += 1
        else:
            yield Crop(entry.path, **vars(entry.tags))
    if missing:
        log.warning("The files of %d item(s) are gone or have changed, and are left out.", missing)
