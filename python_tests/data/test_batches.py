from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from reid_sparse.data.augment import Augmentation
from reid_sparse.data.demo import generate_demo
from reid_sparse.data.images import read_image
from reid_sparse.data.sampler import IdentitySampler
from reid_sparse.errors import InputError

PIXELS = torch.randint(0, 100, (40, 16, 8, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def augment(**options):
    return Augmentation(**{"flip": 0, "shift": 0, "erase": 0} | options)(PIXELS, torch.Generator().manual_seed(0))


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
    assert len(set(corners)) == 9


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


@pytest.mark.parametrize(("mode", "suffix"), [("L", "jpg"), ("RGBA", "png"), ("CMYK", "jpg")])
def test_any_colour_mode_is_read_as_rgb(tmp_path, mode, suffix):
    Image.new("RGB", (10, 30), (90, 90, 90)).convert(mode).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}", (8, 4)), np.full((8, 4, 3), 90), atol=2)


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS[0].numpy()).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", (16, 8)), PIXELS[0])


@pytest.mark.parametrize("kept", [0, 900])
def test_a_broken_image_is_named(tmp_path, tiny_data, kept):
    (tmp_path / "cut.jpg").write_bytes(tiny_data.train[0].path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        read_image(tmp_path / "cut.jpg", (8, 4))


def test_demo_data_repeats(tmp_path, tiny_data):
    again = generate_demo(tmp_path, 12, 6)
    assert again.fingerprint() == tiny_data.fingerprint() != tiny_data.holdout(0.3).fingerprint()
    assert again.gallery[-1].path.read_bytes() == tiny_data.gallery[-1].path.read_bytes()


def test_a_dataset_that_cannot_be_scored_is_refused(tiny_data):
    with pytest.raises(InputError, match="in both train and query"):
        replace(tiny_data, train=tiny_data.train + tiny_data.query[:1]).check()
    with pytest.raises(InputError, match="no query has a gallery image"):
        replace(tiny_data, query=tiny_data.query[:1], gallery=tiny_data.query[:1]).check()
