"""Own data as folders: [SPLIT/]IDENTITY/[CAMERA/]IMAGE."""

from dataclasses import replace
from pathlib import Path

from reid_sparse.data.dataset import JUNK, Dataset, Sample, camera_from_text
from reid_sparse.data.listing import folders_in, images_in, images_under
from reid_sparse.data.splits import assemble
from reid_sparse.errors import InputError

LAYOUT = "a folder of identity folders"

_SPLITS = ("train", "query", "gallery", "test")


def _list(root: Path) -> list[Sample]:
    samples = []
    for person in folders_in(root):
        if person.name != JUNK:
            samples += [Sample(path, person.name) for path in images_in(person)]
            for camera in folders_in(person):
                samples += [Sample(path, person.name, camera_from_text(camera.name)) for path in images_under(camera)]
    return samples


def recognise(root: Path) -> bool:
    """Looks no deeper than a split, an identity and a camera."""
    level = [root]
    for _ in range(3):
        level = [inner for folder in level for inner in folders_in(folder)]
        if any(map(images_in, level)):
            return True
    return False


def load(root: Path, attributes: bool) -> Dataset:
    named = {folder.name.lower(): folder for folder in folders_in(root)}
    splits = {split: named[split] for split in _SPLITS if split in named} or {"train": root}
    parts = {split: _list(folder) for split, folder in splits.items()}
    notes = []
    for split, folder in splits.items():
        if not parts[split]:
            raise InputError(f"{folder} holds no identity folders with images")
        if loose := images_in(folder):
            notes.append(f"{len(loose)} image(s) in {folder} are in no identity's folder, and are left out.")
    if root not in splits.values() and (others := sorted(named.keys() - splits.keys())):
        notes.append(f"These folders are not one of {', '.join(_SPLITS)}, and are left out: {', '.join(others[:5])}.")
    dataset = assemble(root.name, parts)
    return replace(dataset, notes=(*dataset.notes, *notes))
