import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from reid_sparse.data import image_store
from reid_sparse.data.images import open_image, resized, upright_rgb
from reid_sparse.data.unseen import keys_of
from reid_sparse.errors import InputError


def read_image(path, size):
    return resized(open_image(path), size)


@pytest.mark.parametrize(("mode", "suffix"), [("L", "jpg"), ("RGBA", "png"), ("CMYK", "jpg")])
def test_any_colour_mode_is_read_as_rgb(tmp_path, mode, suffix):
    Image.new("RGB", (10, 30), (90, 90, 90)).convert(mode).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}", (8, 4)), np.full((8, 4, 3), 90), atol=2)


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    Image.fromarray(np.full((8, 4), 90 * 257, np.uint16)).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png", (8, 4)) == 90).all()


def deep_colour_png(pixels):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(("low", "high"), [(0, 1 << 10), (0, 1 << 12), (0, 1 << 14), (29000, 30000)])
def test_sixteen_bits_that_are_mostly_unused_are_refused(tmp_path, low, high):
    pixels = np.random.default_rng(0).integers(low, high, (8, 4, 3), np.uint16)
    (tmp_path / "colour.png").write_bytes(deep_colour_png(pixels))
    for name in ("grey.png", "grey.tiff"):
        Image.fromarray(pixels[..., 0]).save(tmp_path / name)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="use only a small part of their range"):
            read_image(path, (8, 4))


def test_sixteen_bit_colour_over_its_whole_range(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 4, 3))
    (tmp_path / "a.png").write_bytes(deep_colour_png(pixels * 257))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", (8, 4)), pixels)


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    orientation = struct.pack(">HHIHH", 0x112, 3, 1, 6, 0)
    resolution_as_text = struct.pack(">HHI4s", 0x11A, 2, 3, b"72\0\0")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.new("RGB", (16, 8)).save(tmp_path / "a.jpg", exif=exif)
    assert open_image(tmp_path / "a.jpg").size == (8, 16)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["jpeg", "png", "bmp", "webp", "tiff"])
def test_no_decoder_error_escapes_unnamed(tiny_data, tmp_path, kind):
    Image.open(tiny_data.train[0].path).resize((8, 16)).save(tmp_path / "a", kind)
    whole = np.frombuffer((tmp_path / "a").read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        damaged = whole.copy()
        damaged[rng.integers(min(160, len(whole)), size=3)] = rng.integers(256, size=3)
        try:
            open_image(tmp_path / "a", damaged.tobytes())
        except InputError as error:
            assert str(tmp_path / "a") in str(error)
            refused += 1
    assert refused


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_once(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = np.random.default_rng(0).integers(255, size=(16, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    np.testing.assert_array_equal(upright_rgb(open_image(tmp_path / f"a.{suffix}")), expected)


def test_an_image_past_the_limit_is_refused(tmp_path):
    Image.new("1", (7000, 6000)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="7000 x 6000 pixels are more than the limit"):
        read_image(tmp_path / "a.png", (8, 4))


def test_every_broken_image_is_named(tmp_path, tiny_data):
    for name, byte_count in (("empty.jpg", 0), ("cut.jpg", 900)):
        (tmp_path / name).write_bytes(tiny_data.train[0].path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"3 broken.*empty\.jpg.*cut\.jpg.*gone\.jpg"):
        image_store.ImageStore(
            [tiny_data.train[0].path, *(tmp_path / f"{n}.jpg" for n in ("empty", "cut", "gone"))], (8, 4)
        )


@pytest.mark.parametrize("budget", [0, 1 << 20])
def test_the_store_gives_the_same_pixels_from_disk_and_from_memory(tiny_data, monkeypatch, budget):
    monkeypatch.setattr(image_store, "MAX_MEMORY_BYTES", budget)
    paths, rows = [sample.path for sample in tiny_data.train], [143, 0, 70, 70]
    images = image_store.ImageStore(paths, (8, 4))
    assert (images._memory is None) == (budget == 0)
    assert torch.equal(images[rows], torch.tensor(np.stack([read_image(paths[n], (8, 4)) for n in rows])))
    np.testing.assert_array_equal(images.picture_keys(), keys_of(paths))
