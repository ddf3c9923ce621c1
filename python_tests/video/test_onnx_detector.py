import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from reid_sparse.errors import InputError
from reid_sparse.tracking import Detector

from .scenes import RED, SIDE, FindsRed, export
from .test_commands import run

BOXES = np.array([[300, 40, 360, 200], [40, 100, 80, 220]])


@pytest.fixture
def picture():
    picture = Image.new("RGB", (512, 256), "grey")
    for box in BOXES.tolist():
        picture.paste(RED, box)
    return picture


class Changed(torch.nn.Module):
    """The detector of red, with something done to its input and to its output."""

    def __init__(self, after=lambda output: output, before=lambda images: images, is_rows=False):
        super().__init__()
        self.finds_red = FindsRed(is_rows)
        self.before = before
        self.after = after

    def forward(self, images):
        return self.after(self.finds_red(self.before(images)))


ANY_SIZE = {"dynamic_axes": {"images": {0: "batch", 2: "height", 3: "width"}}}
GOOD = {
    "columns": (Changed(), {}),
    "rows": (Changed(is_rows=True), {}),
    "each box thrice": (Changed(lambda output: output.repeat(1, 1, 3)), {}),
    "names as a list": (Changed(), {"names": "['cat', 'pedestrian']"}),
    "no names": (Changed(lambda output: output[:, [0, 1, 2, 3, 5, 4]]), {"names": None}),
    "a batch of two": (Changed(), {"example": torch.zeros(2, 3, SIDE, SIDE)}),
    "any batch": (Changed(), {"dynamic_axes": {"images": {0: "batch"}}}),
    "float16": (Changed(torch.Tensor.half, torch.Tensor.float), {"example": torch.zeros(1, 3, SIDE, SIDE).half()}),
}


@pytest.mark.parametrize("form", GOOD)
def test_each_common_form_gives_the_boxes(form, picture, tmp_path):
    module, options = GOOD[form]
    detections = Detector(export(module, tmp_path / "A.ONNX", **options), "cpu").detect([picture] * 3)
    assert len(detections) == 3
    for corners, scores in detections:
        assert corners * np.tile(picture.size, 2) == pytest.approx(BOXES, abs=2) and (scores > 0.8).all()


def test_an_input_of_any_size_gets_that_of_the_metadata(tmp_path):
    model = onnx.load(export(Changed(), tmp_path / "a.onnx", **ANY_SIZE))
    onnx.helper.set_model_props(model, {"imgsz": f"[{SIDE}, {SIDE}]"})
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert Detector(tmp_path / "a.onnx", "cpu").input_size == (SIDE, SIDE)


BAD = {
    "YOLOv5": (Changed(lambda output: output.repeat(1, 2, 1).transpose(1, 2)), {}, r"gives \[1, 16, 12\]\. It must"),
    "one class of YOLOv5": (Changed(lambda output: output + 0.5, is_rows=True), {}, "no probability and class"),
    "two outputs": (Changed(lambda output: (output[:, :4], output[:, 4:])), {}, r"gives .*4, 16\] and .*2, 16\]"),
    "shares": (Changed(lambda output: output / SIDE), {}, "not in pixels"),
    "logits": (Changed(lambda output: output - 3), {}, "are no classes"),
    "an embedder": (Changed(lambda output: output.flatten(1)), {}, r"gives \[1, 96\]"),
    "channels last": (
        Changed(before=lambda images: images.permute(0, 3, 1, 2)),
        {"example": torch.zeros(1, SIDE, SIDE, 3)},
        r"takes images \[1, 256, 256, 3\]",
    ),
    "no people": (Changed(), {"names": "{0: 'cat', 1: 'dog'}"}, "no class named person"),
    "NaN": (Changed(lambda output: output * float("nan")), {}, "NaN"),
}


@pytest.mark.parametrize("form", BAD)
def test_any_other_form_is_named(form, tmp_path):
    module, options, words = BAD[form]
    with pytest.raises(InputError, match=words):
        Detector(export(module, tmp_path / "a.onnx", **options), "cpu").check()


@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_file_that_is_no_model_leaves_no_index(content, door, model, tmp_path, capsys):
    if content is not None:
        (tmp_path / "a.onnx").write_bytes(content)
    assert run("search", "index", tmp_path / "index", door, "--model", model, "--detector", tmp_path / "a.onnx") == 1
    assert "cannot load the detector" in capsys.readouterr().err and not (tmp_path / "index").exists()
