"""Drops the second box that a detector with no non-maximum suppression puts on a person."""

import numpy as np
import torch
from torchvision.ops import box_iou, nms

from reid_sparse.tracking.boxes.table import Boxes

_DUPLICATE_IOU = 0.7  # of two people who overlap more, one can hardly be seen


def box_ious(corners: np.ndarray, other_corners: np.ndarray) -> np.ndarray:
    """Returns the intersection over union of each box with each of the others: [n, m]."""
    return box_iou(torch.from_numpy(corners), torch.from_numpy(other_corners)).numpy()


def without_duplicates(boxes: Boxes) -> Boxes:
    """Returns the boxes in their order, without those that are much the same as one with a higher score."""
    is_kept = np.zeros(len(boxes), bool)
    for rows in boxes.by_frame():
        kept = nms(torch.from_numpy(boxes.corners[rows]), torch.from_numpy(boxes.scores[rows]), _DUPLICATE_IOU)
        is_kept[rows[kept.numpy()]] = True
    return boxes[is_kept]
