"""Recognises a picture under another name, in another format, or saved again.

A sketch is a picture at 16 x 8 pixels. A picture key is a 64-bit hash of a sketch's coarse pattern.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from reid_sparse.data.images import open_image, read_each
from reid_sparse.errors import InputError

_HEIGHT = 16
_WIDTH = 8
_LEAST_PATTERN = 1.0  # grey levels; the signs of weaker waves would not tell pictures apart
# Between sketches, as a share of their contrast. On Market-1501, a crop that is saved again at JPEG quality 50 moves by
# under 0.07, and two crops of a person lie at least 0.4 apart.
NEAR_COPY = 0.08
_BLOCK = 1024  # sketches that are compared with all others at a time


def _waves(size: int, count: int) -> np.ndarray:
    """The first `count` cosines of a DCT, each with a length near 1: [count, size]."""
    return np.cos(np.pi * np.arange(count)[:, None] * (np.arange(size) + 0.5) / size) * (2 / size) ** 0.5


_DOWN = _waves(_HEIGHT, 10)
_ACROSS = _waves(_WIDTH, 6)


def sketch_of(image: Image.Image) -> np.ndarray:
    """Shrinks an RGB image to uint8 [16, 8, 3]."""
    return np.asarray(image.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR))


def picture_key(sketch: np.ndarray) -> int:
    """Returns a key that is always the same for the same pixels, and often for a resized or recompressed copy."""
    waves = _DOWN @ sketch.mean(2) @ _ACROSS.T
    has_pattern = np.count_nonzero(np.abs(waves) >= _LEAST_PATTERN) > 0.75 * waves.size
    described = np.packbits(waves > 0) if has_pattern else sketch
    return int.from_bytes(hashlib.blake2b(described.tobytes(), digest_size=8).digest(), "little", signed=True)


def read_sketches(paths: Sequence[Path]) -> dict[Path, np.ndarray]:
    """Returns each file's sketch. Broken files are passed over: they are reported where their pixels are needed."""
    sketches = read_each(paths, lambda path: sketch_of(open_image(path)))
    shown = tqdm(sketches, desc="looking for copies", total=len(paths), leave=False, unit="image", disable=None)
    return {path: sketch for path, sketch in zip(paths, shown, strict=True) if not isinstance(sketch, InputError)}


def originals(sketches: Sequence[np.ndarray], tolerance: float) -> list[int]:
    """Returns for each sketch the place of the first that is within `tolerance` of it, which may be its own."""
    pixels = np.array(sketches, float).reshape(-1, _HEIGHT * _WIDTH, 3)
    contrast = np.square(pixels - pixels.mean(1, keepdims=True)).sum((1, 2))
    rows = pixels.reshape(len(pixels), -1)
    squares = np.square(rows).sum(1)
    firsts: list[int] = []
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        distances = squares[block, None] + squares - 2 * rows[block] @ rows.T
        is_near = distances <= tolerance**2 * contrast[block, None]
        firsts += is_near.argmax(1).tolist()
    return firsts
