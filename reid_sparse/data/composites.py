"""Made-up people: the top of one crop on the bottom of another, in other colours, light and framing.

Nobody knows who they are or what they wear, but a teacher can embed them.
"""

from itertools import permutations

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.data.images import to_model_input

COMPOSITE_DRAWS = 15  # random numbers for each composite

_CHANNEL_ORDERS = [(0, 1, 2)] * 6 + list(permutations(range(3)))  # over half keep their colours
_SEAM_HEIGHT = 0.05  # as a share of the crop's


def _between(draws: Tensor, low: float, high: float) -> Tensor:
    """Takes draws [n] or [n, 3]. Returns numbers from `low` to `high`, shaped to multiply images with."""
    return (low + draws * (high - low)).view(len(draws), -1, 1, 1)


def _recoloured(pixels: Tensor, draws: Tensor) -> Tensor:
    """Returns images [n, 3, height, width] from 0 to 1, some with their colour channels swapped."""
    images = to_model_input(pixels)
    orders = torch.tensor(_CHANNEL_ORDERS, device=pixels.device)[(draws * len(_CHANNEL_ORDERS)).long()]
    return images.gather(1, orders[:, :, None, None].expand_as(images))


def _joined(tops: Tensor, bottoms: Tensor, draws: Tensor) -> Tensor:
    heights = torch.linspace(0, 1, tops.shape[2], device=tops.device).view(-1, 1)
    waists = _between(draws, 0.4, 0.6)
    return tops.lerp(bottoms, ((heights - waists) / _SEAM_HEIGHT + 0.5).clamp(0, 1))


def _relit(images: Tensor, draws: Tensor) -> Tensor:
    """Changes what differs between cameras. `draws` is [n, 7]."""
    saturation, contrast, exposure, gamma = draws.T[:4]
    white_balance = draws[:, 4:]
    images = images.mean(1, keepdim=True).lerp(images, _between(saturation, -0.5, 0.5).exp())
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, _between(contrast, -0.4, 0.5).exp())
    gains = (_between(exposure, -0.35, 0.35) + _between(white_balance, -0.12, 0.12)).exp()
    return (images * gains).clamp(0, 1) ** _between(gamma, -0.4, 0.4).exp()


def _reframed(images: Tensor, draws: Tensor) -> Tensor:
    """Zooms and moves each image, as another detector would frame it. `draws` is [n, 4]."""
    transforms = images.new_zeros(len(images), 2, 3)
    transforms[:, 0, 0] = _between(draws[:, 0], -0.35, 0.15).exp().flatten()
    transforms[:, 1, 1] = _between(draws[:, 1], -0.2, 0.15).exp().flatten()
    transforms[:, :, 2] = _between(draws[:, 2:], -0.1, 0.1).flatten(1)
    grid = functional.affine_grid(transforms, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _sharpened(images: Tensor, draws: Tensor) -> Tensor:
    blurred = functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    return blurred.lerp(images, _between(draws, 0.5, 3)).clamp(0, 1)


def make_composites(tops: Tensor, bottoms: Tensor, draws: Tensor) -> Tensor:
    """Takes two batches of uint8 pixels [n, height, width, 3], and returns one.

    `draws` is [n, COMPOSITE_DRAWS], uniform from 0 to 1. The same draws give the same picture at any size.
    """
    top_colours, bottom_colours, waist, sharpness = draws.T[:4]
    images = _joined(_recoloured(tops, top_colours), _recoloured(bottoms, bottom_colours), waist)
    images = _sharpened(_reframed(_relit(images, draws[:, 4:11]), draws[:, 11:15]), sharpness)
    return (255 * images).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()
