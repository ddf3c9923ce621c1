import numpy as np
import pytest
import torch
from PIL import Image

from reid_sparse import Extractor
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.embedding.boxes import crop_boxes
from reid_sparse.errors import InputError
from reid_sparse.retrieval import evaluate


@pytest.fixture(scope="module")
def extractor(tiny_run):
    return Extractor.load(tiny_run[1] / "model.safetensors", "cpu")


def test_it_gives_the_scores_of_training(extractor, tiny_run, tiny_data):
    sides, metrics = [[sample.path for sample in split] for split in tiny_data.splits[1:]], tiny_run[0].metrics
    for embed, expected in ((extractor.embed, metrics["flat"]), (extractor.embed_two_part, metrics)):
        assert evaluate(*map(embed, sides), *tiny_data.protocol()).mAP == pytest.approx(expected["mAP"])


def test_every_kind_of_image_gives_the_same(extractor, tiny_data):
    path = tiny_data.query[0].path
    array = np.array(Image.open(path))
    tensor, expected = torch.from_numpy(array).permute(2, 0, 1), extractor.embed(path)
    assert expected.shape == (1, 6) and float(expected.norm()) == pytest.approx(1)
    for image in (
        str(path),
        Image.open(path).convert("RGBA"),
        array,
        array / 255,
        array[None],
        tensor,
        tensor[None] / 255,
    ):
        torch.testing.assert_close(extractor.embed(image), expected)
    torch.testing.assert_close(extractor.embed([path, array, tensor]), expected.expand(3, -1))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.randn(3, 8, 4), "floats from 0 to 1"),
        (np.full((8, 4, 3), 200.0), "floats from 0 to 1"),
        (np.full((8, 4, 3), np.nan), "floats from 0 to 1"),
        (np.zeros((3, 8, 5), np.uint8), r"an array must be \[height, width, 3\]"),
        (torch.zeros(8, 5, 3), r"a tensor must be \[3, height, width\]"),
        ("typo.jpg", "no such file"),
    ],
)
def test_a_wrong_image(extractor, image, message):
    with pytest.raises(ValueError, match=message):
        extractor.embed(image)


def test_attributes_by_name(extractor, tiny_run, tiny_data):
    paths = [sample.path for sample in tiny_data.gallery]
    predictions = extractor.attributes(paths)
    images = to_model_input(ImageStore(paths, (32, 16))[range(len(paths))])
    for attribute, logits in zip(tiny_data.attributes, tiny_run[0].model(images).attribute_logits, strict=True):
        for person, choice in zip(predictions, logits.argmax(1).tolist(), strict=True):
            assert next(iter(person[attribute.name])) == attribute.values[choice]
            assert sum(person[attribute.name].values()) == pytest.approx(1)


@pytest.mark.parametrize("count", [0, 1, 2, 65])
def test_one_row_a_box(extractor, tiny_data, count):
    crop = np.array(Image.open(tiny_data.query[0].path))
    height, width, _ = crop.shape
    frame = np.zeros((height + 9, width + 7, 3), np.uint8)
    frame[9:, 7:] = crop[..., ::-1]
    boxes = np.tile([7.0, 9, 7 + width + 50, 9 + height], (count, 1))  # partly outside the frame
    features = extractor.get_features(boxes, frame)
    assert (features.shape, features.dtype) == ((count, 6), np.float32)
    np.testing.assert_allclose(features, extractor.embed(crop).expand(count, -1), atol=1e-5)


@pytest.fixture
def frame(tiny_data):
    """BGR, with a person at the box 20, 30, 84, 158."""
    frame = np.zeros((200, 200, 3), np.uint8)
    frame[30:158, 20:84] = np.array(Image.open(tiny_data.query[0].path))[..., ::-1]
    return frame


@pytest.mark.parametrize(
    "box", [[3, 1, 3, 8], [3.5, 1, 3.5, 8], [220, 1, 230, 8], [5, 5, 2, 8], [0, 0, np.nan, 5], [0, 0, np.inf, 5]]
)
def test_an_empty_box_matches_nobody(extractor, frame, box):
    person, first, second = extractor.get_features([[20, 30, 84, 158], box, box], frame)
    np.testing.assert_allclose(person, extractor.get_features([20, 30, 84, 158], frame)[0], atol=1e-6)
    first, second = (row / np.linalg.norm(row) for row in (first, second))
    assert abs(first @ person) < 1e-5 and first @ second < 0.95


@pytest.mark.parametrize("box", [[52, 94, 64, 128, 0], [52, 94, 128, 64, np.pi / 2], [52, 94, 64, 128, np.pi, 0.9, 0]])
def test_every_form_of_an_upright_oriented_box(extractor, frame, box):
    expected = extractor.get_features([20, 30, 84, 158, 0.9, 0], frame)
    np.testing.assert_allclose(extractor.get_features([box], frame), expected, atol=1e-3)


def test_an_oriented_box_is_turned_upright(frame):
    turned = np.array(Image.fromarray(frame).rotate(-25, Image.Resampling.BILINEAR, center=(52, 94)))  # clockwise
    crop, outside, huge = crop_boxes(
        [[52, 94, 64, 128, np.radians(25)], [-90, 5, 9, 9, 1], [0, 0, 1e9, 1e9, 0]], turned
    )
    assert np.abs(np.array(crop, float) - frame[30:158, 20:84, ::-1])[10:-10].mean() < 5
    assert outside is None and max(huge.size) <= 400


def test_grey_and_bgra_frames(extractor, frame):
    box = [20, 30, 84, 158]
    with_alpha = np.dstack([frame, np.zeros(frame.shape[:2], np.uint8)])
    np.testing.assert_array_equal(extractor.get_features(box, with_alpha), extractor.get_features(box, frame))
    expected = extractor.get_features(box, frame[..., [1, 1, 1]])
    for grey in (frame[..., 1], frame[..., 1:2]):
        np.testing.assert_array_equal(extractor.get_features(box, grey), expected)


def test_a_mistyped_path_is_an_error(tmp_path):
    with pytest.raises(InputError, match="is not a file"):
        Extractor.load(tmp_path / "model.safetensors")
