"""Augmentation of a whole batch, on its device. There is no colour jitter: colours are labels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from reid_sparse.errors import InputError

DRAWS = 8  # random numbers an image

_FILL = (124, 116, 104)  # ImageNet's mean colour, which the model normalises to 0
_ERASED_AREA = (0.02, 0.33)
_ERASED_ASPECT = 3.3


@dataclass(frozen=True)
class Augmentation:
    flip: float = 0.5  # probability
    shift: int = 10  # pad by this many pixels, and crop at random
    erase: float = 0.5  # probability of erasing one rectangle

    def __post_init__(self) -> None:
        if not (0 <= self.flip <= 1 and 0 <= self.erase <= 1 and self.shift >= 0):
            raise InputError("flip and erase must be from 0 to 1, and shift at least 0")

    def __call__(self, pixels: Tensor, draws: Tensor) -> Tensor:
        """uint8 [n, height, width, 3] -> a new tensor of that shape. `draws` is [n, DRAWS], uniform from 0 to 1."""
        n, height, width, _ = pixels.shape
        device = pixels.device
        flip, down, right, erase, area, aspect, top, left = draws.T[:, :, None]
        ys, xs = torch.arange(height, device=device), torch.arange(width, device=device)

        rows = ys + (down * (2 * self.shift + 1)).long() - self.shift
        columns = torch.where(flip < self.flip, xs.flip(0), xs) + (right * (2 * self.shift + 1)).long() - self.shift
        outside = ((rows < 0) | (rows >= height))[:, :, None] | ((columns < 0) | (columns >= width))[:, None]
        rows, columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
        starts = (torch.arange(n, device=device)[:, None] * height + rows) * width
        moved = pixels.reshape(-1, 3).index_select(0, (starts[:, :, None] + columns[:, None]).flatten()).view_as(pixels)

        area = (_ERASED_AREA[0] + area * (_ERASED_AREA[1] - _ERASED_AREA[0])) * height * width
        aspect = ((2 * aspect - 1) * math.log(_ERASED_ASPECT)).exp()
        tall, wide = (area * aspect).sqrt().clamp(max=height), (area / aspect).sqrt().clamp(max=width)
        top, left = top * (height - tall), left * (width - wide)
        erased_rows = (erase < self.erase) & (ys >= top) & (ys < top + tall)
        erased = erased_rows[:, :, None] & ((xs >= left) & (xs < left + wide))[:, None]

        fill = torch.tensor(_FILL, dtype=torch.uint8).to(device, non_blocking=True)
        return torch.where((outside | erased)[..., None], fill, moved)
