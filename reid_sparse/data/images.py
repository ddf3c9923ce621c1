"""From files to the pixels that the model takes: the one preprocessing of training, scoring and inference."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from reid_sparse.errors import InputError

MAX_PIXELS = 40_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_CHUNK = 64  # images that a thread reads at a time
_THREADS = min(8, max(1, (os.cpu_count() or 1) // 2))  # more only wait for the interpreter's lock


def upright_rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width} x {image.height} pixels are more than the limit of {MAX_PIXELS:,}")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    return image.convert("RGB")


def open_image(path: Path) -> Image.Image:
    if not path.is_file():
        raise InputError(f"cannot read the image {path}: there is no such file")
    try:
        with Image.open(path, formats=_FORMATS) as image:
            return upright_rgb(image)
    except Image.UnidentifiedImageError as error:
        raise InputError(f"cannot read the image {path}: it is empty, or not one of {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def resized(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """An RGB image at `size` = (height, width): uint8 [height, width, 3]."""
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def read_image(path: Path, size: tuple[int, int]) -> np.ndarray:
    return resized(open_image(path), size)


def read_each(paths: Sequence[Path], size: tuple[int, int]) -> Iterator[np.ndarray | InputError]:
    """Each image in turn, or what is wrong with it. Threads read a bounded number ahead."""

    def read_chunk(start: int) -> list[np.ndarray | InputError]:
        results: list[np.ndarray | InputError] = []
        for path in paths[start : start + _CHUNK]:
            try:
                results.append(read_image(path, size))
            except InputError as error:
                results.append(InputError(str(error)))  # without the traceback, which holds the image
        return results

    starts = range(0, len(paths), _CHUNK)
    with ThreadPoolExecutor(_THREADS) as pool:
        for first in range(0, len(starts), 4 * _THREADS):
            for chunk in pool.map(read_chunk, starts[first : first + 4 * _THREADS]):
                yield from chunk


def to_model_input(pixels: Tensor) -> Tensor:
    """uint8 [n, height, width, 3] -> float [n, 3, height, width] from 0 to 1, channels-last in memory."""
    return pixels.permute(0, 3, 1, 2) / 255
