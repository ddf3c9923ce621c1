"""From files to the pixels that the model takes: the one preprocessing of training and scoring."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from tqdm import tqdm

from reid_sparse.errors import InputError


def read_image(path: Path, size: tuple[int, int]) -> np.ndarray:
    """Upright RGB, resized to `size` = (height, width): uint8 [height, width, 3]."""
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error
    return np.asarray(upright.resize(size[::-1], Image.Resampling.BILINEAR))


def read_images(paths: Sequence[Path], size: tuple[int, int], label: str = "reading") -> Tensor:
    """uint8 [n, height, width, 3]."""
    pixels = np.empty((len(paths), *size, 3), np.uint8)
    for n, path in enumerate(tqdm(paths, desc=label, unit="image", leave=False, disable=None)):
        pixels[n] = read_image(path, size)
    return torch.from_numpy(pixels)


def to_model_input(pixels: Tensor) -> Tensor:
    """uint8 [n, height, width, 3] -> float [n, 3, height, width] from 0 to 1, channels-last in memory."""
    return pixels.permute(0, 3, 1, 2) / 255
