"""The kinds of image that a caller may hand over, as RGB images."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from reid_sparse.data.images import open_image, upright_rgb
from reid_sparse.errors import InputError

Picture = str | os.PathLike | Image.Image | np.ndarray | Tensor
Pictures = Picture | Iterable[Picture]


def is_one_picture(images: Any) -> bool:
    """Returns whether this is a path or a single image, and not a batch or a list."""
    if isinstance(images, np.ndarray | Tensor):
        return images.ndim != 4
    return isinstance(images, str | os.PathLike | Image.Image)


def each_picture(images: Any) -> Iterable[Picture]:
    """Returns the pictures of a batch or a list. One picture counts as a list of one."""
    return [images] if is_one_picture(images) else images


def _decode_to_rgb(image: Image.Image) -> Image.Image:
    try:
        return upright_rgb(image)
    except Exception as error:  # an image that was opened is decoded only now, and decoders' errors have no common base
        name = getattr(image, "filename", "") or "in memory"
        raise InputError(f"cannot read the image {name}: {error}") from error


def _channels_last(image: Tensor) -> np.ndarray:
    image = image.detach().cpu()
    if image.is_floating_point():
        image = image.float()  # NumPy has no bfloat16
    pixels = image.numpy()
    return np.moveaxis(pixels, 0, 2) if pixels.ndim == 3 else pixels


def as_rgb(image: Picture) -> Image.Image:
    """Returns a file, a PIL image, an array or a tensor as an upright RGB image.

    An array is [height, width, 3] and a tensor [3, height, width]: RGB, as uint8 or as floats from 0 to 1.
    """
    if isinstance(image, str | os.PathLike):
        return open_image(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return _decode_to_rgb(image)
    if not isinstance(image, np.ndarray | Tensor):
        raise TypeError(f"an image must be a path, a PIL image, an array or a tensor, not {type(image).__name__}")
    shape = list(image.shape)
    layout = "an array must be [height, width, 3]"
    if isinstance(image, Tensor):
        layout = "a tensor must be [3, height, width]"
        image = _channels_last(image)
    if image.shape[2:] == (1,):
        image = image[..., 0]
    if not image.size or not (image.ndim == 2 or image.shape[2:] in ((3,), (4,))):
        raise InputError(f"{layout}, and not empty; got {shape}")
    if image.dtype.kind == "f" and image.min() >= -1e-3 and image.max() <= 1 + 1e-3:
        image = (image * 255).round().astype(np.uint8)
    if image.dtype != np.uint8:
        raise InputError(
            f"pixels must be uint8, or floats from 0 to 1; got {image.dtype} from {image.min()} to {image.max()}"
        )
    return _decode_to_rgb(Image.fromarray(image))
