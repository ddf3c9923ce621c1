"""How a video is recognised, wherever it has been moved. It is a file, or a folder of frames."""

import hashlib
import os
import re
from pathlib import Path

_FRAME_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_SAMPLES = 64  # blocks of a file, or files of a folder
_BLOCK = 1 << 16  # bytes


def _counting_order(name: str) -> list[int | str]:
    """Sorts frame2 before frame10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def frames_folder(folder: Path) -> Path:
    """Returns the folder that holds the frames. In a sequence of MOTChallenge, that is `img1`."""
    return folder / "img1" if (folder / "img1").is_dir() else folder


def frame_names(folder: Path) -> list[str]:
    """Returns the names of the images directly in `folder`, in the order of the numbers in them."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.name.lower().endswith(_FRAME_SUFFIXES)]
    return sorted((name for name in names if not name.startswith(".")), key=_counting_order)


def recording_digest(path: Path) -> str:
    """Returns a hash of the video's size and of samples from all over it. Reading hours of it would be slow."""
    digest = hashlib.blake2b(digest_size=16)
    if path.is_dir():
        folder = frames_folder(path)
        names = frame_names(folder)
        digest.update(f"{len(names)} frames".encode())
        for name in names[:: max(1, len(names) // _SAMPLES)]:
            digest.update((folder / name).read_bytes())
        return digest.hexdigest()
    size = path.stat().st_size
    digest.update(f"{size} bytes".encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK, size // _SAMPLES)):
            file.seek(start)
            digest.update(file.read(_BLOCK))
    return digest.hexdigest()
