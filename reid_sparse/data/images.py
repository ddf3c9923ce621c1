"""From files to the pixels that the model takes: the one preprocessing of training, scoring and inference."""

import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image
from torch import Tensor

from reid_sparse.errors import InputError

Input = TypeVar("Input")
Output = TypeVar("Output")

MAX_IMAGE_PIXELS = 40_000_000
THUMBNAIL_SIZE = (64, 128)  # width, height

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_SAMPLED_IMAGES = 20
_CHUNK_IMAGES = 64  # that a thread reads at a time
_THREAD_COUNT = min(8, max(1, (os.cpu_count() or 1) // 2))  # more only wait for the interpreter's lock
_CHUNKS_AHEAD = 4 * _THREAD_COUNT
_EXIF_TRANSPOSES = {  # for each EXIF orientation, what makes the image upright
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MIN_HIGH_BYTE_PEAK = 64  # of 16-bit pixels; data of up to 14 bits stays under it
_MIN_HIGH_BYTE_RANGE = 8  # likewise; raw thermal data stays within it
_MIN_FRAME_WIDTH = 640
_SIDEWAYS_TRANSPOSES = tuple(_EXIF_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8))


def _exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Reads the orientation tag alone, so that damage to other tags does no harm."""
    with suppress(Exception):  # Pillow raises many kinds for damaged EXIF data
        return _EXIF_TRANSPOSES.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    return None


def _has_16_bit_colour(image: Image.Image) -> bool:
    """Returns whether a file that is not yet decoded has 16 bits a channel. Pillow keeps only the high byte."""
    tiles = getattr(image, "tile", ())
    return image.format in ("PNG", "TIFF") and any(";16" in str(decoder_args) for *_, decoder_args in tiles)


def _check_bit_depth(high_bytes: np.ndarray) -> None:
    """Refuses 16-bit pixels that use little of their range.

    The file does not say how many of its bits the camera filled, and a wrong guess spoils the embedding.
    """
    peak = int(high_bytes.max())
    span = peak - int(high_bytes.min())
    if peak < _MIN_HIGH_BYTE_PEAK or 0 < span < _MIN_HIGH_BYTE_RANGE:
        raise ValueError(
            "its 16-bit pixels use only a small part of their range, as 10-bit, 12-bit or thermal data does; "
            "scale them to the whole range, or save the image with 8 bits"
        )


def upright_rgb(image: Image.Image) -> Image.Image:
    """Returns the image in 8-bit RGB, turned as its EXIF data says. Raises ValueError where that would be a guess."""
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise ValueError(f"{image.width} x {image.height} pixels are more than the limit of {MAX_IMAGE_PIXELS:,}")
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    is_16_bit = image.mode.startswith("I;16") or _has_16_bit_colour(image)
    image.load()  # this turns a TIFF upright, and drops its tag
    transpose = _exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGB")
    if is_16_bit:
        _check_bit_depth(np.asarray(image))
    image.info = {}  # its tags would turn it again
    return image if transpose is None else image.transpose(transpose)


def open_image(path: Path, content: bytes | None = None) -> Image.Image:
    """Decodes a file to upright RGB. `content` is its bytes, if they are at hand."""
    if content is None and not path.is_file():
        raise InputError(f"cannot read the image {path}: there is no such file")
    try:
        source = path if content is None else io.BytesIO(content)
        with Image.open(source, formats=_FORMATS) as image:
            return upright_rgb(image)
    except Image.UnidentifiedImageError as error:
        raise InputError(f"cannot read the image {path}: it is empty, or not one of {', '.join(_FORMATS)}") from error
    except Exception as error:  # the decoders' errors have no common base
        raise InputError(f"cannot read the image {path}: {error or type(error).__name__}") from error


def image_size(path: Path) -> tuple[int, int] | None:
    """Returns the upright width and height of an image file, or None if it is none. It is not decoded."""
    with suppress(Exception), Image.open(path, formats=_FORMATS) as image:  # broken ones are reported elsewhere
        is_on_its_side = _exif_transpose(image) in _SIDEWAYS_TRANSPOSES
        return (image.height, image.width) if is_on_its_side else image.size
    return None


def is_whole_frame(path: Path) -> bool:
    """Returns whether the file is so large and wide that it is surely no crop of a person."""
    width, height = image_size(path) or (0, 0)
    return width >= max(_MIN_FRAME_WIDTH, 1.2 * height)


def even_sample(images: Sequence[Input]) -> Sequence[Input]:
    """Returns a few evenly spaced images, for a check that is too slow to make on all."""
    return images[:: max(1, len(images) // _SAMPLED_IMAGES)]


def has_shape_of_a_frame(width: int, height: int) -> bool:
    """Returns whether a picture has the shape of a video's frame or a photograph, and not that of a person."""
    is_wide = width >= 160 and width >= 1.2 * height
    return is_wide or (width >= 480 and (4 * width >= 3 * height or 16 * width == 9 * height))


def pixels_in(box: Sequence[float] | np.ndarray, size: tuple[int, int]) -> tuple[int, int, int, int] | None:
    """Returns the whole pixels that a box touches in a picture of this (width, height), or None if it touches none."""
    x1, y1, x2, y2 = box[:4]
    width, height = size
    left = max(0, math.floor(x1))
    top = max(0, math.floor(y1))
    right = min(width, math.ceil(x2))
    bottom = min(height, math.ceil(y2))
    return (left, top, right, bottom) if left < right and top < bottom else None


def crop_of(image: Image.Image | None, box: Sequence[float] | np.ndarray) -> Image.Image | None:
    """Returns the part of the picture in the box, or None if there is no picture or the box lies outside it."""
    pixels = pixels_in(box, image.size) if image else None
    return image.crop(pixels) if image and pixels else None


def resized(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Resizes an RGB image to `size` = (height, width). Returns uint8 [height, width, 3]."""
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def read_each(sources: Sequence[Input], read: Callable[[Input], Output]) -> Iterator[Output | InputError]:
    """Yields what `read` makes of each source in turn, or its error. Threads read a bounded number ahead."""

    def read_chunk(start: int) -> list[Output | InputError]:
        results: list[Output | InputError] = []
        for source in sources[start : start + _CHUNK_IMAGES]:
            try:
                results.append(read(source))
            except InputError as error:
                results.append(InputError(str(error)))  # without the traceback, which holds the image
        return results

    starts = range(0, len(sources), _CHUNK_IMAGES)
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for first in range(0, len(starts), _CHUNKS_AHEAD):
            for chunk in pool.map(read_chunk, starts[first : first + _CHUNKS_AHEAD]):
                yield from chunk


def to_model_input(pixels: Tensor) -> Tensor:
    """Scales uint8 pixels [n, height, width, 3] to floats from 0 to 1: [n, 3, height, width], channels-last."""
    return pixels.permute(0, 3, 1, 2) / 255
