"""Drops the second box that a detector with no non-maximum suppression puts on a person."""

import numpy as np
import torch
from torchvision.ops import box_iou, nms

from reid_sparse.tracking.boxes.table import Boxes

_DUPLICATE_IOU = 0.7  # of two people who overlap more, one can hardly be seen


def box_ious(corners: np.ndarray, other_corners: np.ndarray) -> np.ndarray:
    """Returns the intersection over union of each box with each of the others: [n, m]."""
    return box_iou(torch.from_numpy(corners), torch.from_numpy(other_corners)).numpy()


def distinct_rows(corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns the boxes of one frame that are not much the same as one with a higher score, the surest first."""
    return nms(torch.from_numpy(corners), torch.from_numpy(scores), _DUPLICATE_IOU).numpy()


def without_duplicates(boxes: Boxes) -> Boxes:
    """Returns the boxes in their order, without those that are much the same as one with a higher score."""
    is_kept = np.zeros(len(boxes), bool)
    for rows in boxes.by_frame():
        is_kept[rows[distinct_rows(boxes.corners[rows], boxes.scores[rows])]] = True
    return boxes[is_kept]
