"""Converts an index of version 1 or 3. The new file is made beside the old, and takes its place when it is whole."""

import logging
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from reid_sparse.index import SightingEntry, Store, begin
from reid_sparse.migrations import shards
from reid_sparse.migrations.index_3 import Index3

log = logging.getLogger(__name__)


def _has_version_3(items: Path) -> bool:
    if not items.exists():
        return False
    with begin(items) as (_, version):
        return version == 3


def is_old_index(items: Path) -> bool:
    """Returns whether this file of items, or the folder that it should be in, is in an older format."""
    return bool(shards.shards_in(items.parent)) or _has_version_3(items)


def _convert(old: Index3 | None, folder: Path, target: Path) -> None:
    """Writes the items of the old file, and those of the shards that had not yet moved into it."""
    moved_sizes = old.settings.get("moved_shards", []) if old else []
    waiting = shards.waiting_shards(folder, moved_sizes)
    model = old.settings["model"] if old else shards.read_shard(waiting[0])[1]
    items = chain(old.items() if old else (), *(shards.items_of(path, model) for path in waiting))
    log.info("Converting %s to the index format of this release.", folder)

    def fill(store: Store) -> None:
        with store.transaction(writing=True) as transaction:
            for entry, row in tqdm(items, total=old.count if old else None, unit="item", disable=None, delay=1):
                if isinstance(entry, SightingEntry) and not transaction.recording(entry.recording.run):
                    transaction.put_recording(entry.recording)
                transaction.put(entry, row)
            if old:
                old.put_other_recordings(transaction)
                transaction.tombstones.add(old.tombstones)  # last, since a copy of an erased picture may have stayed
            transaction.set("moved_shards", moved_sizes + [path.stat().st_size for path in waiting])
        if old and target.parent == folder:
            old.move_work()

    Store.create(target, model, fill)


def upgrade_index(items: Path, target: Path) -> Path:
    """Converts the index whose file of items is `items`, or would be. Returns the file that then holds them.

    If `target` is that file, the old ones are deleted. After a kill or a full disk, the old index is as it was.
    The caller keeps other converters out.
    """
    folder = items.parent
    is_in_place = target == items
    if items.exists() and not _has_version_3(items):  # it was converted, but its shards were not yet deleted
        with Store(items).transaction() as transaction:
            if stray := shards.waiting_shards(folder, transaction.setting("moved_shards") or []):
                raise shards.written_since(stray[0])
        target = items
    else:
        with ExitStack() as stack:
            old = Index3(stack.enter_context(begin(items, is_in_place))[0].execute, folder) if items.exists() else None
            _convert(old, folder, target)
    if is_in_place:
        for path in (*shards.shards_in(folder).values(), *folder.glob(".items-*.partial")):
            path.unlink()
    return target
