"""Cuts a person out of a frame."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image


def pixels_in(box: Sequence[float] | np.ndarray, size: tuple[int, int]) -> tuple[int, int, int, int] | None:
    """Returns the whole pixels that a box touches in a picture of this (width, height), or None if it touches none."""
    left = max(0, math.floor(box[0]))
    top = max(0, math.floor(box[1]))
    right = min(size[0], math.ceil(box[2]))
    bottom = min(size[1], math.ceil(box[3]))
    return (left, top, right, bottom) if left < right and top < bottom else None


def crop_of(image: Image.Image | None, box: Sequence[float] | np.ndarray) -> Image.Image | None:
    """Returns the part of the picture in the box, or None if there is no picture or the box lies outside it."""
    pixels = pixels_in(box, image.size) if image else None
    return image.crop(pixels) if image and pixels else None
