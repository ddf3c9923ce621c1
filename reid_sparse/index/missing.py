"""Erases the items whose files are gone or hold something else."""

from collections import Counter
from pathlib import Path

from reid_sparse.data.footage import has_video_suffix
from reid_sparse.errors import InputError
from reid_sparse.index.entries import FileCrop
from reid_sparse.index.store import Store
from reid_sparse.index.videos import Videos
from reid_sparse.tables import abbreviate

_CROPS_PER_TRANSACTION = 4096


class _FolderCounts:
    """Counts the files of each folder, to tell an unmounted folder from one of which some files were deleted."""

    def __init__(self) -> None:
        self._files: Counter[Path] = Counter()
        self._gone: Counter[Path] = Counter()

    def count(self, path: Path, is_missing: bool, is_folder: bool = False) -> None:
        path = path.resolve() if is_missing else path  # it may be a link to another disk
        folder = path if is_folder else path.parent
        self._files[folder] += 1
        if is_missing and (is_folder or not path.exists()):
            self._gone[folder] += 1

    def wholly_gone(self) -> list[Path]:
        """Returns the folders that are gone or empty, or that have lost all of several files."""
        return sorted(
            folder
            for folder, gone_count in self._gone.items()
            if 1 < gone_count == self._files[folder] or not any(folder.glob("*"))
        )


def erase_missing(store: Store, confirmed: bool) -> int:
    """Erases the items whose file is gone or holds something else, and leaves no tombstones. Returns their number."""
    counts = _FolderCounts()
    with store.transaction() as transaction:
        recordings = [recording for recording in transaction.recordings() if recording.path.is_absolute()]
        gaps = [gap.path for gap in transaction.stored_gaps() if not gap.path.exists()]
    missing_recordings = {recording for recording in recordings if recording.is_missing()}
    for path, is_missing in {recording.path: recording in missing_recordings for recording in recordings}.items():
        counts.count(path, is_missing, is_folder=not has_video_suffix(path) and not path.is_file())
    for path in set(gaps) - {recording.path for recording in recordings}:
        counts.count(path, is_missing=True)
    missing_crops = []
    for entry in store.entries():
        if isinstance(entry, FileCrop):
            is_missing = entry.is_missing()
            counts.count(entry.path, is_missing)
            if is_missing:
                missing_crops.append(entry.name)
    if not confirmed and (gone_folders := counts.wholly_gone()):
        raise InputError(
            f"all files are gone from {abbreviate(gone_folders)}, as when a disk is not mounted, so nothing is erased. "
            "Name such a folder to erase its items, or add --yes"
        )
    count = 0
    with store.transaction(writing=True) as transaction:
        for recording in missing_recordings:
            if transaction.recording(recording.run) == recording:  # unless another process has changed it
                count += Videos(store).remove(transaction, recording)
        for path in gaps:
            transaction.remove_gap(path)
    for start in range(0, len(missing_crops), _CROPS_PER_TRANSACTION):
        with store.transaction(writing=True) as transaction:
            for crop in map(transaction.crop, missing_crops[start : start + _CROPS_PER_TRANSACTION]):
                if isinstance(crop, FileCrop) and crop.is_missing():
                    transaction.remove_item(crop.key)
                    count += 1
    return count
