"""Recognises a picture under another name, in another format, or saved again.

A miniature is a picture at 16 x 8 pixels. A picture key is a 64-bit hash of the signs of a miniature's DCT.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from reid_sparse.data.images import open_image, read_each
from reid_sparse.errors import InputError

_MINIATURE_HEIGHT = 16
_MINIATURE_WIDTH = 8
_MIN_COEFFICIENT = 1.0  # grey levels; the signs of smaller coefficients would not tell pictures apart
# Between miniatures, as a share of their contrast. On Market-1501, a crop that is saved again at JPEG quality 50 moves
# by under 0.07, and two crops of a person lie at least 0.4 apart.
NEAR_DUPLICATE_DISTANCE = 0.08
_BLOCK_ROWS = 1024  # miniatures that are compared with all others at a time


def _dct_basis(size: int, count: int) -> np.ndarray:
    """Returns the first `count` cosines of a DCT, each with a length near 1: [count, size]."""
    return np.cos(np.pi * np.arange(count)[:, None] * (np.arange(size) + 0.5) / size) * (2 / size) ** 0.5


_VERTICAL_DCT = _dct_basis(_MINIATURE_HEIGHT, 10)
_HORIZONTAL_DCT = _dct_basis(_MINIATURE_WIDTH, 6)


def sketch_of(image: Image.Image) -> np.ndarray:
    """Shrinks an RGB image to uint8 [16, 8, 3]."""
    return np.asarray(image.resize((_MINIATURE_WIDTH, _MINIATURE_HEIGHT), Image.Resampling.BILINEAR))


def picture_key(miniature: np.ndarray) -> int:
    """Returns a hash that is always the same for the same pixels, and often for a resized or recompressed copy."""
    coefficients = _VERTICAL_DCT @ miniature.mean(2) @ _HORIZONTAL_DCT.T
    has_pattern = np.count_nonzero(np.abs(coefficients) >= _MIN_COEFFICIENT) > 0.75 * coefficients.size
    signature = np.packbits(coefficients > 0) if has_pattern else miniature
    return int.from_bytes(hashlib.blake2b(signature.tobytes(), digest_size=8).digest(), "little", signed=True)


def read_miniatures(paths: Sequence[Path]) -> dict[Path, np.ndarray]:
    """Returns each file's miniature. Broken files are skipped: they are reported where their pixels are needed."""
    miniatures = read_each(paths, lambda path: sketch_of(open_image(path)))
    progress = tqdm(miniatures, desc="looking for copies", total=len(paths), leave=False, unit="image", disable=None)
    return {
        path: miniature
        for path, miniature in zip(paths, progress, strict=True)
        if not isinstance(miniature, InputError)
    }


def first_duplicates(miniatures: Sequence[np.ndarray], tolerance: float) -> list[int]:
    """Returns for each miniature the index of the first that is within `tolerance` of it, which may be its own."""
    pixels = np.array(miniatures, float).reshape(-1, _MINIATURE_HEIGHT * _MINIATURE_WIDTH, 3)
    contrast = np.square(pixels - pixels.mean(1, keepdims=True)).sum((1, 2))
    rows = pixels.reshape(len(pixels), -1)
    squares = np.square(rows).sum(1)
    first_rows: list[int] = []
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        distances = squares[block, None] + squares - 2 * rows[block] @ rows.T
        is_near = distances <= tolerance**2 * contrast[block, None]
        first_rows += is_near.argmax(1).tolist()
    return first_rows
