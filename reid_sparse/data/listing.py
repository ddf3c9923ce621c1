"""The images and folders in a folder, without what file managers and archivers leave there."""

import os
from pathlib import Path

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_image(name: str) -> bool:
    return not _hidden(name) and name.lower().endswith(SUFFIXES)


def images_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return [folder / name for name in sorted(e.name for e in entries if _is_image(e.name) and not e.is_dir())]


def folders_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return [folder / name for name in sorted(e.name for e in entries if not _hidden(e.name) and e.is_dir())]


def images_under(folder: Path) -> list[Path]:
    """At any depth. Links to folders are not followed."""
    inner = [child for child in folders_in(folder) if not child.is_symlink()]
    return images_in(folder) + [path for child in inner for path in images_under(child)]
