import numpy as np
import pytest
import torch
from PIL import Image

from reid_sparse.data import store
from reid_sparse.data.images import read_image
from reid_sparse.errors import InputError


@pytest.mark.parametrize(("mode", "suffix"), [("L", "jpg"), ("RGBA", "png"), ("CMYK", "jpg")])
def test_any_colour_mode_is_read_as_rgb(tmp_path, mode, suffix):
    Image.new("RGB", (10, 30), (90, 90, 90)).convert(mode).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}", (8, 4)), np.full((8, 4, 3), 90), atol=2)


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    Image.fromarray(np.full((8, 4), 90 * 257, np.uint16)).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png", (8, 4)) == 90).all()


def test_exif_rotation(tmp_path):
    exif, pixels = Image.Exif(), np.random.default_rng(0).integers(255, size=(16, 8, 3), dtype=np.uint8)
    exif[0x0112] = 6
    Image.fromarray(pixels).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", (16, 8)), pixels)


def test_an_image_past_the_limit_is_refused(tmp_path):
    Image.new("1", (7000, 6000)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="7000 x 6000 pixels are more than the limit"):
        read_image(tmp_path / "a.png", (8, 4))


def test_every_broken_image_is_named(tmp_path, tiny_data):
    for name, kept in (("empty.jpg", 0), ("cut.jpg", 900)):
        (tmp_path / name).write_bytes(tiny_data.train[0].path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"3 broken.*empty\.jpg.*cut\.jpg.*gone\.jpg"):
        store.ImageStore([tiny_data.train[0].path, *(tmp_path / f"{n}.jpg" for n in ("empty", "cut", "gone"))], (8, 4))


@pytest.mark.parametrize("budget", [0, 1 << 20])
def test_the_store_gives_the_same_pixels_from_disk_and_from_memory(tiny_data, monkeypatch, budget):
    monkeypatch.setattr(store, "MEMORY_BYTES", budget)
    paths, rows = [sample.path for sample in tiny_data.train], [143, 0, 70, 70]
    images = store.ImageStore(paths, (8, 4))
    assert (images._memory is None) == (budget == 0)
    assert torch.equal(images[rows], torch.tensor(np.stack([read_image(paths[n], (8, 4)) for n in rows])))
