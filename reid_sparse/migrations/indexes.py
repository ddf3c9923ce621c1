"""Converts an index of version 1 or 3. The new file is made beside the old, and takes its place when it is whole."""

import logging
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from reid_sparse.index import SightingEntry, Store, begin_transaction
from reid_sparse.migrations import index_1
from reid_sparse.migrations.index_3 import Index3

log = logging.getLogger(__name__)


def _has_version_3(items_file: Path) -> bool:
    if not items_file.exists():
        return False
    with begin_transaction(items_file) as (_, version):
        return version == 3


def is_old_index(items_file: Path) -> bool:
    """Returns whether this file of items, or the folder that it should be in, is in an older format."""
    return bool(index_1.shards_in(items_file.parent)) or _has_version_3(items_file)


def _convert(old_index: Index3 | None, folder: Path, target: Path) -> None:
    """Writes the items of the old file, and those of the shards that had not yet moved into it."""
    moved_sizes = old_index.settings.get("moved_shards", []) if old_index else []
    waiting_shards = index_1.waiting_shards(folder, moved_sizes)
    if old_index:
        model = old_index.settings["model"]
    else:
        _, model = index_1.read_shard(waiting_shards[0])
    items = chain(
        old_index.items() if old_index else (), *(index_1.shard_items(path, model) for path in waiting_shards)
    )
    log.info("Converting %s to the index format of this release.", folder)

    def fill(store: Store) -> None:
        with store.transaction(writing=True) as transaction:
            total = old_index.count if old_index else None
            for entry, row in tqdm(items, total=total, unit="item", disable=None, delay=1):
                if isinstance(entry, SightingEntry) and not transaction.recording(entry.recording.run):
                    transaction.put_recording(entry.recording)
                transaction.put(entry, row)
            if old_index:
                old_index.put_other_recordings(transaction)
                # These come last, since a copy of an erased picture may have stayed.
                transaction.tombstones.add(old_index.tombstones)
            transaction.put_setting("moved_shards", moved_sizes + [path.stat().st_size for path in waiting_shards])
        if old_index and target.parent == folder:
            old_index.move_work()

    Store.create(target, model, fill)


def upgrade_index(items_file: Path, target: Path) -> Path:
    """Converts the index whose file of items is `items_file`, or would be. Returns the file that then holds them.

    If `target` is that file, the old ones are deleted. After a kill or a full disk, the old index is as it was.
    The caller holds the folder's lock.
    """
    folder = items_file.parent
    is_in_place = target == items_file
    if items_file.exists() and not _has_version_3(items_file):  # it was converted, but its shards were not yet deleted
        with Store(items_file).transaction() as transaction:
            if stray := index_1.waiting_shards(folder, transaction.setting("moved_shards") or []):
                raise index_1.written_since_upgrade_error(stray[0])
        target = items_file
    else:
        with ExitStack() as stack:
            old = None
            if items_file.exists():
                connection, _ = stack.enter_context(begin_transaction(items_file, writing=is_in_place))
                old = Index3(connection.execute, folder)
            _convert(old, folder, target)
    if is_in_place:
        for path in (*index_1.shards_in(folder).values(), *folder.glob(".items-*.partial")):
            path.unlink()
    return target
