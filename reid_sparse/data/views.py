"""SimCLR's augmentation (Chen et al. 2020) on a whole batch, for learning without labels."""

import math

import torch
from torch import Tensor
from torch.nn import functional

VIEW_DRAWS = 13  # random numbers an image

_LEAST_AREA, _ASPECT = 0.2, 4 / 3  # the aspect is relative to the image's own
_JITTER, _HUE = 0.4, 0.1
_LUMA = (0.299, 0.587, 0.114)


def _between(draw: Tensor, low: float, high: float) -> Tensor:
    return low + draw * (high - low)


def _crop_and_flip(images: Tensor, draws: Tensor) -> Tensor:
    area, aspect, x, y, flip = draws.T
    area, aspect = _between(area, _LEAST_AREA, 1), _ASPECT ** (2 * aspect - 1)
    wide, tall, zero = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1), torch.zeros_like(x)
    rows = wide.where(flip < 0.5, -wide), zero, (2 * x - 1) * (1 - wide), zero, tall, (2 * y - 1) * (1 - tall)
    grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _grey(images: Tensor) -> Tensor:
    return images[:, :1] * _LUMA[0] + images[:, 1:2] * _LUMA[1] + images[:, 2:] * _LUMA[2]


def _distort_colour(images: Tensor, draws: Tensor) -> Tensor:
    jitter, brightness, contrast, saturation, hue, grey = draws.T[:, :, None, None, None]
    changed = (images * _between(brightness, 1 - _JITTER, 1 + _JITTER)).clamp(0, 1)
    changed = _grey(changed).mean((2, 3), True).lerp(changed, _between(contrast, 1 - _JITTER, 1 + _JITTER))
    changed = _grey(changed).lerp(changed, _between(saturation, 1 - _JITTER, 1 + _JITTER))
    angle, axis = _between(hue, -_HUE, _HUE) * 2 * math.pi, changed.mean(1, True)  # a turn about the grey axis
    changed = (
        axis + (changed - axis) * angle.cos() + (changed.roll(1, 1) - changed.roll(-1, 1)) * (angle.sin() / 3**0.5)
    )
    images = changed.clamp(0, 1).where(jitter < 0.8, images)
    return images.where(grey >= 0.2, _grey(images))


def _blur(images: Tensor, draws: Tensor) -> Tensor:
    n, _, height, width = images.shape
    sigma = _between(draws[:, :1], 0.1, 2) * (draws[:, 1:] < 0.5) * height / 224 + 1e-3  # stated for 224 pixels
    reach = math.ceil(4 * height / 224)
    kernels = (-0.5 * (torch.arange(-reach, reach + 1, device=images.device) / sigma) ** 2).softmax(1)
    kernels = kernels.repeat_interleave(3, 0)[:, None, None]
    planes = functional.pad(images.reshape(1, 3 * n, height, width), [reach] * 4, "replicate")
    return functional.conv2d(functional.conv2d(planes, kernels, groups=3 * n), kernels.mT, groups=3 * n).view_as(images)


def random_view(images: Tensor, draws: Tensor) -> Tensor:
    """[n, 3, height, width] from 0 to 1, in and out. `draws` is [n, VIEW_DRAWS], uniform from 0 to 1."""
    crop, colour, blur = draws.split([5, 6, 2], 1)
    views = _blur(_distort_colour(_crop_and_flip(images, crop), colour), blur)
    return views.contiguous(memory_format=torch.channels_last)
