from collections import Counter

import numpy as np
import torch

from reid_sparse.data.augment import DRAWS, Augmentation
from reid_sparse.data.sampler import IdentitySampler

PIXELS = torch.randint(0, 100, (40, 16, 8, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def augment(**options):
    return Augmentation(**{"flip": 0, "shift": 0, "erase": 0} | options)(PIXELS, torch.rand(len(PIXELS), DRAWS))


def test_flip():
    assert torch.equal(augment(), PIXELS)
    assert torch.equal(augment(flip=1), PIXELS.flip(2))


def test_shift_is_a_crop_of_the_padded_image():
    padded = torch.tensor([124, 116, 104], dtype=torch.uint8).repeat(40, 18, 10, 1)
    padded[:, 1:-1, 1:-1] = PIXELS
    corners = [
        next((y, x) for y in range(3) for x in range(3) if torch.equal(image[y : y + 16, x : x + 8], crop))
        for image, crop in zip(padded, augment(shift=1), strict=True)
    ]
    assert len(set(corners)) >= 8


def test_erasing_covers_one_rectangle():
    for changed in (augment(erase=1) != PIXELS).any(3):
        assert torch.equal(changed, changed.any(1)[:, None] & changed.any(0))
        assert 0 < changed.float().mean() < 0.5


def test_batches_hold_p_identities_of_k_images():
    labels = np.random.default_rng(0).permutation(np.repeat(range(6), [1, 3, 9, 20, 8, 7]))
    sampler = IdentitySampler(labels.tolist(), 3, 4)
    batches = list(sampler.epoch(np.random.default_rng(1)))
    assert len(batches) == len(sampler) == 4
    for batch in batches:
        assert list(Counter(labels[batch]).values()) == [4, 4, 4]
        assert len(set(batch)) == np.minimum(np.bincount(labels)[np.unique(labels[batch])], 4).sum()


def test_fewer_identities_than_p():
    assert [len(batch) for batch in IdentitySampler([0, 1, 2], 16, 4).epoch(np.random.default_rng(0))] == [12]
