"""Generated crops, on which a model is tried when no real ones are at hand."""

import numpy as np
import torch
from torch import Tensor

from reid_sparse.data.images import resized
from reid_sparse.data.pedestrians import Camera, Person, photograph


def sample_crops(count: int, size: tuple[int, int]) -> Tensor:
    """Returns uint8 pixels [count, height, width, 3], each of another person on another camera."""
    rng = np.random.default_rng(0)
    crops = [resized(photograph(Person.random(rng), Camera.random(rng), rng), size) for _ in range(count)]
    return torch.from_numpy(np.stack(crops))
