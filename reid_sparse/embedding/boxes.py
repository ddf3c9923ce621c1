"""From the boxes and the frame that a tracker hands over to crops."""

import math
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from reid_sparse.data.images import pixels_in
from reid_sparse.embedding.inputs import as_rgb
from reid_sparse.errors import InputError

# Columns of a row, as boxmot has them: the box, and then perhaps a track's number, a confidence, a class and an index.
_UPRIGHT_COLUMNS = (4, 6, 8)
_ORIENTED_COLUMNS = (5, 7, 9)
_EMPTY_BOX_NORM = 1e-4  # trackers divide by it, so it cannot be 0


def _rgb_view(frame: Any) -> np.ndarray:
    """Returns a view of a BGR or BGRA frame as RGB [height, width, 3], or of a grey one as [height, width]."""
    is_frame = isinstance(frame, np.ndarray) and frame.ndim >= 2 and frame.shape[2:] in ((), (1,), (3,), (4,))
    if not is_frame:
        raise InputError("a frame must be an array [height, width], or one with 1, 3 or 4 channels last")
    if frame.ndim == 2:
        return frame
    return frame[..., 0] if frame.shape[2] == 1 else frame[..., 2::-1]


def _upright_crop(box: np.ndarray, frame: np.ndarray) -> np.ndarray | None:
    height, width = frame.shape[:2]
    pixels = pixels_in(box, (width, height))
    if pixels is None or (box[2:] <= box[:2]).any():
        return None
    left, top, right, bottom = pixels
    return frame[top:bottom, left:right]


def _oriented_crop(box: np.ndarray, frame: np.ndarray) -> Image.Image | None:
    """Turns the box by the least angle that makes it stand on a short side."""
    x, y, width, height, angle = box
    if width > height:
        width, height = height, width
        angle += math.pi / 2
    angle = (angle + math.pi / 2) % math.pi - math.pi / 2
    across = np.array([math.cos(angle), math.sin(angle)])
    down = np.array([-math.sin(angle), math.cos(angle)])
    half_extent = (np.abs(across) * width + np.abs(down) * height) / 2
    centre = np.array([x, y])
    bounds = np.r_[centre - half_extent, centre + half_extent]
    bounding_crop = _upright_crop(bounds, frame)
    if width <= 0 or bounding_crop is None:
        return None
    corner = centre - across * width / 2 - down * height / 2 - bounds[:2].clip(0).astype(int)
    step = max(1, height / sum(frame.shape[:2]))  # frame pixels for one of the crop; a huge box gives no huge crop
    size = (max(1, round(width / step)), max(1, round(height / step)))
    affine = np.column_stack([across * step, down * step, corner]).flatten().tolist()
    return as_rgb(bounding_crop).transform(size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)


def crop_boxes(boxes: Any, bgr_frame: np.ndarray) -> list[np.ndarray | Image.Image | None]:
    """Returns the RGB crop of each box in a grey, BGR or BGRA frame, or None for a box that holds no pixel.

    A row of 4, 6 or 8 numbers starts with x1, y1, x2, y2, and is cut to the frame. One of 5, 7 or 9 is an oriented box,
    which starts with the centre's x and y, the width, the height and the angle in radians.
    """
    if isinstance(boxes, Tensor):
        boxes = boxes.detach().cpu().float()
    rows = np.asarray(boxes, float)
    if not rows.size:
        return []
    rows = np.atleast_2d(rows)
    if rows.ndim != 2 or rows.shape[1] not in (*_UPRIGHT_COLUMNS, *_ORIENTED_COLUMNS):
        raise InputError(f"boxes must be [n, 4], as x1, y1, x2, y2, or [n, 5] if oriented; got {list(rows.shape)}")
    frame = _rgb_view(bgr_frame)
    if rows.shape[1] in _UPRIGHT_COLUMNS:
        return [_upright_crop(box, frame) if np.isfinite(box).all() else None for box in rows[:, :4]]
    return [_oriented_crop(box, frame) if np.isfinite(box).all() else None for box in rows[:, :5]]


def non_matching_embeddings(count: int, embeddings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns `count` very short rows in random directions. If there is room, at right angles to `embeddings`."""
    rows = rng.standard_normal((count, embeddings.shape[1]))
    if count and 0 < len(embeddings) <= embeddings.shape[1] // 2:
        basis, _ = np.linalg.qr(embeddings.T)
        rows -= rows @ basis @ basis.T
    return rows * (_EMPTY_BOX_NORM / np.linalg.norm(rows, axis=1, keepdims=True))
