"""SimCLR's augmentation (Chen et al. 2020) on a whole batch, for learning without labels."""

import math

import torch
from torch import Tensor
from torch.nn import functional

VIEW_DRAWS = 13  # random numbers for each image

_MIN_AREA_SHARE = 0.2  # of the image, that a crop covers
_MAX_ASPECT_CHANGE = 4 / 3  # the most that a crop's aspect differs from the image's own
_JITTER_STRENGTH = 0.4  # of brightness, contrast and saturation
_MAX_HUE_TURNS = 0.1
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def _scale_draw(draw: Tensor, low: float, high: float) -> Tensor:
    return low + draw * (high - low)


def _crop_and_flip(images: Tensor, draws: Tensor) -> Tensor:
    area, aspect, x, y, flip = draws.T
    area = _scale_draw(area, _MIN_AREA_SHARE, 1)
    aspect = _MAX_ASPECT_CHANGE ** (2 * aspect - 1)
    width = (area * aspect).sqrt().clamp(max=1)  # as a share of the image's
    height = (area / aspect).sqrt().clamp(max=1)
    zero = torch.zeros_like(x)
    x_row = [width.where(flip < 0.5, -width), zero, (2 * x - 1) * (1 - width)]
    y_row = [zero, height, (2 * y - 1) * (1 - height)]
    affine = torch.stack([*x_row, *y_row], 1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = _LUMA_WEIGHTS
    return images[:, :1] * red + images[:, 1:2] * green + images[:, 2:] * blue


def _rotate_hue(images: Tensor, angle: Tensor) -> Tensor:
    """Turns each colour about the grey axis."""
    axis = images.mean(1, keepdim=True)
    across = images.roll(1, dims=1) - images.roll(-1, dims=1)
    return axis + (images - axis) * angle.cos() + across * (angle.sin() / 3**0.5)


def _distort_colour(images: Tensor, draws: Tensor) -> Tensor:
    jitter, brightness, contrast, saturation, hue, grey = draws.T[:, :, None, None, None]
    jittered = (images * _scale_draw(brightness, 1 - _JITTER_STRENGTH, 1 + _JITTER_STRENGTH)).clamp(0, 1)
    mean_grey = _grey(jittered).mean((2, 3), keepdim=True)
    jittered = mean_grey.lerp(jittered, _scale_draw(contrast, 1 - _JITTER_STRENGTH, 1 + _JITTER_STRENGTH))
    jittered = _grey(jittered).lerp(jittered, _scale_draw(saturation, 1 - _JITTER_STRENGTH, 1 + _JITTER_STRENGTH))
    jittered = _rotate_hue(jittered, _scale_draw(hue, -_MAX_HUE_TURNS, _MAX_HUE_TURNS) * 2 * math.pi)
    images = jittered.clamp(0, 1).where(jitter < 0.8, images)
    return images.where(grey >= 0.2, _grey(images))


def _blur(images: Tensor, draws: Tensor) -> Tensor:
    count, _, height, width = images.shape
    is_blurred = draws[:, 1:] < 0.5
    sigma = _scale_draw(draws[:, :1], 0.1, 2).where(is_blurred, 0) * height / 224 + 1e-3  # stated for 224 pixels
    radius = math.ceil(4 * height / 224)
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigma) ** 2).softmax(1)
    kernels = kernels.repeat_interleave(3, dim=0)[:, None, None]
    planes = images.reshape(1, 3 * count, height, width)
    planes = functional.pad(planes, [radius] * 4, mode="replicate")
    planes = functional.conv2d(planes, kernels, groups=3 * count)  # along the rows
    planes = functional.conv2d(planes, kernels.mT, groups=3 * count)  # along the columns
    return planes.view_as(images)


def random_view(images: Tensor, draws: Tensor) -> Tensor:
    """Crops, flips, recolours and blurs each image at random.

    `images` and the result are [n, 3, height, width], from 0 to 1. `draws` is [n, VIEW_DRAWS], uniform from 0 to 1.
    """
    crop_draws, colour_draws, blur_draws = draws.split([5, 6, 2], dim=1)
    views = _crop_and_flip(images, crop_draws)
    views = _distort_colour(views, colour_draws)
    views = _blur(views, blur_draws)
    return views.contiguous(memory_format=torch.channels_last)
