"""Takes items out of an index, for good."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from reid_sparse.data.footage import recording_digest
from reid_sparse.data.listing import images_under
from reid_sparse.errors import InputError
from reid_sparse.index.entries import Entry, digest_of, stamp_of
from reid_sparse.index.store import Store, Transaction
from reid_sparse.search.sightings import VideoRecord, find_sighting
from reid_sparse.search.unfinished import discard_work, unfinished_videos
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)

_BATCH = 4096  # items that are erased in one transaction


def _spellings(path: Path) -> set[str]:
    """Each name that the index may have for `path`: as it is given, as it lies in its folder, and where it leads."""
    return {os.path.normpath(path), str(path.parent.resolve() / path.name), str(path.resolve())}


def _footage_at(transaction: Transaction, path: Path) -> Path:
    """A sequence of MOTChallenge is indexed under its own folder, and is also named by that of its frames."""
    sequence = path.resolve().parent
    return sequence if path.name == "img1" and VideoRecord.of(transaction, sequence) else path


def _moved_to(transaction: Transaction, files: Iterable[Path]) -> dict[int, Entry]:
    """The items whose files have become these since they were indexed."""
    found: dict[int, Entry] = {}
    for file in files:
        with suppress(OSError):
            same = transaction.with_content(digest_of(file.read_bytes()))
            found |= {slot: entry for slot, entry in same.items() if entry.is_missing()}
            here = Entry(str(file), stamp_of(file))
            undigested = transaction.with_content(here.size_mark)
            found |= {slot: entry for slot, entry in undigested.items() if entry.name_mark == here.name_mark}
    return found


def _sightings_moved_to(transaction: Transaction, path: Path) -> dict[int, Entry]:
    """The sightings whose video has become this path, or a file in it, since it was indexed."""
    missing = [entry for entry in transaction.one_sighting_of_each_video() if entry.is_missing()]
    if not missing:
        return {}
    sizes = {entry.stamp[0] for entry in missing if entry.stamp}
    digests = set()
    for candidate in (path, *path.rglob("*")):
        with suppress(OSError):
            if candidate.is_dir() or candidate.stat().st_size in sizes:
                digests.add(recording_digest(candidate))
    moved = [entry.path for entry in missing if entry.digest in digests]
    return {slot: entry for video in moved for slot, entry in transaction.under(str(video)).items()}


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return images_under(path)
    return [path] if path.is_file() else []


def _items_at(transaction: Transaction, path: Path) -> dict[int, Entry]:
    """The items that are named `path`, lie under it, or whose files have moved there. They are keyed by slot."""
    found: dict[int, Entry] = {}
    for name in _spellings(path):
        found |= transaction.named(name) | transaction.under(name)
    names = {entry.name for entry in found.values()}
    other_files = [file for file in _files_at(path.resolve()) if str(file) not in names]
    return found | _moved_to(transaction, other_files) | _sightings_moved_to(transaction, path.resolve())


def _remove_for_good(transaction: Transaction, items: dict[int, Entry]) -> None:
    for slot, entry in items.items():
        transaction.remove(slot)
        transaction.mark_erased(entry.marks)


def _forget_video(store: Store, transaction: Transaction, video: Path) -> None:
    """Takes out what is left of a video once its sightings are gone."""
    discard_work(store.path.parent, video)
    VideoRecord.forget(transaction, video)


def erase(store: Store, paths: Sequence[str | os.PathLike]) -> int:
    """Erases the items at these paths, and keeps hashes so that they are not added again. Returns their number."""
    if "" in paths:
        raise InputError("a path to erase is empty")
    with store.transaction(writing=True) as transaction:
        places = {path: _footage_at(transaction, Path(path).expanduser()) for path in paths}
        by_path = {path: _items_at(transaction, place) for path, place in places.items()}
        items = {slot: entry for found in by_path.values() for slot, entry in found.items()}
        _remove_for_good(transaction, items)
        videos = {entry.path for entry in items.values() if entry.sighting}
        for video in unfinished_videos(store.path.parent):
            if any(video.is_relative_to(place.resolve()) for place in places.values()):
                videos.add(video)
        for video in videos:
            _forget_video(store, transaction, video)
        digests = {entry.digest for entry in items.values() if entry.digest}
        copies = {entry.path for digest in digests for entry in transaction.with_content(digest).values()} - videos
    unknown = [path for path, found in by_path.items() if not found]
    if unknown:
        log.warning("The index holds nothing of %s.", abbreviate(unknown))
    if copies:
        log.warning("The index still holds the same pictures under other names: %s.", abbreviate(sorted(copies)))
    return len(items)


def erase_sightings(store: Store, addresses: Sequence[str]) -> int:
    """Erases the sightings VIDEO:NUMBER, as `erase` does. The unfinished work on their videos is deleted too."""
    with store.transaction(writing=True) as transaction:
        items = dict(find_sighting(transaction, address) for address in addresses)
        for video in {entry.path for entry in items.values()}:
            discard_work(store.path.parent, video)
        _remove_for_good(transaction, items)
    return len(items)


def _erase_missing_videos(store: Store) -> int:
    count = 0
    with store.transaction(writing=True) as transaction:
        videos = {entry.path for entry in transaction.one_sighting_of_each_video() if entry.is_missing()}
        videos |= {video for video in unfinished_videos(store.path.parent) if not video.exists()}
        for video in videos:
            for slot in transaction.sightings_of(str(video)):
                transaction.remove(slot)
                count += 1
            _forget_video(store, transaction, video)
    return count


def erase_missing(store: Store) -> int:
    """Erases the items whose file is gone or holds another picture. Returns their number."""
    count = _erase_missing_videos(store)
    missing = (entry for entry in store.entries() if not entry.sighting and entry.is_missing())
    while batch := list(islice(missing, _BATCH)):
        with store.transaction(writing=True) as transaction:
            for entry in batch:
                for slot, stored in transaction.named(entry.name).items():
                    if stored == entry:  # unless another process has changed it
                        transaction.remove(slot)
                        count += 1
    return count
