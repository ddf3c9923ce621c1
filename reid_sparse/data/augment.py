"""Augmentation of a whole batch, on its device. There is no colour jitter: colours are labels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from reid_sparse.setting import AUGMENTING_COMMANDS, check_settings, setting

DRAWS = 8  # random numbers for each image

_FILL_COLOUR = (124, 116, 104)  # ImageNet's mean colour, which the model normalises to 0
_ERASED_AREA_SHARES = (0.02, 0.33)
_MAX_ERASED_ASPECT = 3.3


@dataclass(frozen=True)
class Augmentation:
    """Flips and shifts each image at random, and erases a rectangle from some."""

    flip: float = setting(
        0.5, "The chance that an image is mirrored.", ge=0, le=1, commands=AUGMENTING_COMMANDS, inherited=True
    )
    shift: int = setting(
        10,
        "An image is moved at random by up to this many pixels each way.",
        ge=0,
        commands=AUGMENTING_COMMANDS,
        inherited=True,
    )
    erase: float = setting(
        0.5, "The chance that one rectangle of an image is erased.", ge=0, le=1, commands=AUGMENTING_COMMANDS
    )

    def __post_init__(self) -> None:
        check_settings(self)

    def __call__(self, pixels: Tensor, draws: Tensor) -> Tensor:
        """Returns an augmented copy of a batch.

        `pixels` and the result are uint8 [n, height, width, 3]. `draws` is [n, DRAWS], uniform from 0 to 1.
        """
        _, height, width, _ = pixels.shape
        moved, is_outside = self._flip_and_shift(pixels, draws[:, :3])
        is_erased = self._erased_pixels(height, width, draws[:, 3:])
        fill = torch.tensor(_FILL_COLOUR, dtype=torch.uint8).to(pixels.device, non_blocking=True)
        return torch.where((is_outside | is_erased)[..., None], fill, moved)

    def _flip_and_shift(self, pixels: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the moved images, and whether each pixel comes from outside its image: [n, height, width]."""
        count, height, width, _ = pixels.shape
        flip, down, right = draws.T[:, :, None]
        offset_count = 2 * self.shift + 1  # from -shift to shift
        rows = torch.arange(height, device=pixels.device)
        rows = rows + (down * offset_count).long() - self.shift
        columns = torch.arange(width, device=pixels.device)
        columns = torch.where(flip < self.flip, columns.flip(0), columns)
        columns = columns + (right * offset_count).long() - self.shift

        is_row_outside = (rows < 0) | (rows >= height)
        is_column_outside = (columns < 0) | (columns >= width)
        rows = rows.clamp(0, height - 1)
        columns = columns.clamp(0, width - 1)
        row_starts = (torch.arange(count, device=pixels.device)[:, None] * height + rows) * width
        sources = row_starts[:, :, None] + columns[:, None]
        moved = pixels.reshape(-1, 3).index_select(0, sources.flatten()).view_as(pixels)
        return moved, is_row_outside[:, :, None] | is_column_outside[:, None]

    def _erased_pixels(self, height: int, width: int, draws: Tensor) -> Tensor:
        """Returns whether each pixel lies in its image's erased rectangle: [n, height, width]."""
        erase, area, aspect, top, left = draws.T[:, :, None]
        min_area, max_area = _ERASED_AREA_SHARES
        area = (min_area + area * (max_area - min_area)) * height * width
        aspect = ((2 * aspect - 1) * math.log(_MAX_ERASED_ASPECT)).exp()
        box_height = (area * aspect).sqrt().clamp(max=height)
        box_width = (area / aspect).sqrt().clamp(max=width)
        top = top * (height - box_height)
        left = left * (width - box_width)

        rows = torch.arange(height, device=draws.device)
        columns = torch.arange(width, device=draws.device)
        is_row_erased = (erase < self.erase) & (rows >= top) & (rows < top + box_height)
        is_column_erased = (columns >= left) & (columns < left + box_width)
        return is_row_erased[:, :, None] & is_column_erased[:, None]
