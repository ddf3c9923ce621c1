import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import reid_sparse
from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.errors import InputError
from reid_sparse.inference import export


@pytest.fixture(scope="module")
def exported(tiny_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert main(["export", str(tiny_run[1] / "model.safetensors"), "--out", str(path)]) == 0
    return path


@pytest.mark.parametrize("count", [0, 1, 2, 65])
def test_the_metadata_is_enough_to_get_pythons_embeddings(exported, tiny_run, tiny_data, count):
    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    about = session.get_modelmeta().custom_metadata_map
    assert (about["input_range"], about["channel_order"], about["input_layout"]) == ("0 to 1", "RGB", "NCHW")
    paths, width, height = (
        [s.path for s in tiny_data.train[:count]],
        int(about["input_width"]),
        int(about["input_height"]),
    )
    pixels = np.array(
        [Image.open(path).resize((width, height), Image.Resampling.BILINEAR) for path in paths], np.float32
    )
    found = session.run(None, {"images": pixels.reshape(count, height, width, 3).transpose(0, 3, 1, 2) / 255})
    expected = Extractor(tiny_run[0].model, "cpu").extract(paths)
    for one, other in zip(found, (expected.flat, *expected.two_part, expected.probabilities), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)
    assert list(json.loads(about["attributes"])) == list(tiny_data.attribute_values)


def test_standard_operators_a_compact_core_and_no_local_paths(exported):
    graph = onnx.load(exported).graph
    assert {node.domain for node in graph.node} == {""}
    shapes = {tuple(tensor.dims) for tensor in graph.initializer}
    assert shapes & {(12, 6, 6), (12, 36)} and not shapes & {(16, 12, 8), (16, 96)}
    assert str(Path(reid_sparse.__file__).parent).encode() not in exported.read_bytes()


def test_a_difference_fails_and_writes_nothing(exported, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_convert", lambda model: exported.read_bytes())
    other = reid_sparse.model.load_model(tiny_run[1] / "model.safetensors")
    other.mean += 0.01
    with pytest.raises(InputError, match="differs from PyTorch"):
        export.export_onnx(other, tmp_path / "x.onnx")
    assert not list(tmp_path.iterdir())
