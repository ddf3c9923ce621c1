"""The images and folders in a folder, without what file managers and archivers leave there."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from reid_sparse.tables import abbreviate

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")

_SYSTEM_FILE_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found")


def is_litter(name: str) -> bool:
    """Returns whether a file or a folder is hidden, or was left by a file manager or a file system."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILE_NAMES


def _is_image(name: str) -> bool:
    return not is_litter(name) and name.lower().endswith(SUFFIXES)


def images_in(folder: Path) -> list[Path]:
    """Returns the images directly in `folder`, sorted by name."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if _is_image(entry.name) and not entry.is_dir()]
    return [folder / name for name in sorted(names)]


def folders_in(folder: Path) -> list[Path]:
    """Returns the folders directly in `folder`, sorted by name."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if not is_litter(entry.name) and entry.is_dir()]
    return [folder / name for name in sorted(names)]


def images_under(folder: Path) -> list[Path]:
    """Returns the images in `folder` at any depth. Links to folders are not followed."""
    images = images_in(folder)
    for child in folders_in(folder):
        if not child.is_symlink():
            images += images_under(child)
    return images


def _unused_paths(folder: str, files: set[str], folders: set[str]) -> Iterator[str]:
    """Yields what is not among the used `files`. A folder that nothing is taken from stands for all that it holds."""
    with os.scandir(folder) as entries:
        visible = sorted((entry for entry in entries if not is_litter(entry.name)), key=lambda entry: entry.name)
    for entry in visible:
        if entry.path in folders:
            yield from _unused_paths(entry.path, files, folders)
        elif entry.path not in files:
            yield entry.path


def left_out_of(root: Path, used: Collection[Path]) -> list[str]:
    """Returns a note on all under `root` that is not among the `used` files, if there is any. It shows each kind."""
    files = set(map(str, used))
    parents = set(map(os.path.dirname, files))
    folders = parents | {str(above) for parent in parents for above in Path(parent).parents}
    unused = [Path(path).relative_to(root) for path in _unused_paths(str(root), files, folders)]
    if not unused:
        return []
    one_of_each_kind = {(path.suffix.lower(), len(path.parts)): path for path in reversed(unused)}
    examples = dict.fromkeys([*sorted(one_of_each_kind.values()), *unused])
    return [f"{len(unused)} file(s) or folder(s) in {root} are left out: {abbreviate(examples, 8)}."]
