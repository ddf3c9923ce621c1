"""The kinds of image that a caller may hand over, as RGB images."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from reid_sparse.data.images import open_image, upright_rgb

Picture = str | os.PathLike | Image.Image | np.ndarray | Tensor
Pictures = Picture | Iterable[Picture]


def each_picture(images: Any) -> Iterable[Picture]:
    """One picture counts as a list of one."""
    is_array = isinstance(images, np.ndarray | Tensor)
    return (
        [images] if isinstance(images, str | os.PathLike | Image.Image) or (is_array and images.ndim != 4) else images
    )


def as_rgb(image: Picture) -> Image.Image:
    """An array is [height, width, 3] and a tensor [3, height, width]: RGB, as uint8 or as floats from 0 to 1."""
    if isinstance(image, str | os.PathLike):
        return open_image(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return upright_rgb(image)
    if not isinstance(image, np.ndarray | Tensor):
        raise TypeError(f"an image must be a path, a PIL image, an array or a tensor, not {type(image).__name__}")
    shape, layout = list(image.shape), "an array must be [height, width, 3]"
    if isinstance(image, Tensor):
        layout, image = "a tensor must be [3, height, width]", image.detach().cpu()
        image = (image.float() if image.is_floating_point() else image).numpy()
        image = np.moveaxis(image, 0, 2) if image.ndim == 3 else image
    image = image[..., 0] if image.shape[2:] == (1,) else image
    if not image.size or not (image.ndim == 2 or image.shape[2:] in ((3,), (4,))):
        raise ValueError(f"{layout}, and not empty; got {shape}")
    if image.dtype.kind == "f" and image.min() >= -1e-3 and image.max() <= 1 + 1e-3:
        image = (image * 255).round().astype(np.uint8)
    if image.dtype != np.uint8:
        raise ValueError(
            f"pixels must be uint8, or floats from 0 to 1; got {image.dtype} from {image.min()} to {image.max()}"
        )
    return upright_rgb(Image.fromarray(image))


def crops(boxes: Any, bgr_frame: np.ndarray) -> list[np.ndarray]:
    """The RGB pixels that each box (x1, y1, x2, y2) touches. A box that leaves the frame is cut to it."""
    boxes = np.asarray(boxes.detach().cpu() if isinstance(boxes, Tensor) else boxes, float)
    if not boxes.size:
        return []
    if np.atleast_2d(boxes).shape[1:] != (4,):
        raise ValueError(f"boxes must be [n, 4], as x1, y1, x2, y2; got {list(boxes.shape)}")
    if not isinstance(bgr_frame, np.ndarray) or bgr_frame.shape[2:] != (3,) or bgr_frame.dtype != np.uint8:
        raise ValueError("bgr_frame must be a uint8 array [height, width, 3]")
    height, width, _ = bgr_frame.shape
    found = []
    for n, box in enumerate(np.atleast_2d(boxes)):
        left, top, right, bottom = box.clip(0, [width, height] * 2)
        if not (right > left and bottom > top and np.isfinite(box).all()):
            raise ValueError(f"box {n}, {box.tolist()}, is empty or lies outside the frame of {width} x {height}")
        found.append(bgr_frame[int(top) : math.ceil(bottom), int(left) : math.ceil(right), ::-1])
    return found
