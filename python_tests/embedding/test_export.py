import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import reid_sparse
from reid_sparse import Extractor, LiveSlices
from reid_sparse.cli.main import main
from reid_sparse.data.images import open_image, resized
from reid_sparse.embedding import export
from reid_sparse.errors import InputError
from reid_sparse.model import Architecture, TwoStreamModel
from reid_sparse.model.heads import HEADS, TuckerHead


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


@pytest.mark.parametrize(
    ("tracker", "mean", "std"), [("boxmot", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), ("ultralytics", 0, 1)]
)
def test_a_trackers_file_takes_its_input_and_gives_one_output(tiny_run, tiny_data, tmp_path, tracker, mean, std):
    assert main(["export", str(tiny_run[1] / "model.safetensors"), "--for", tracker, "--out", str(tmp_path / "x")]) == 0
    paths = [sample.path for sample in tiny_data.query[:4]]
    pixels = (np.array([resized(open_image(path), (32, 16)) for path in paths]) / 255 - mean) / std
    session = onnxruntime.InferenceSession(tmp_path / "x", providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {"images": pixels.transpose(0, 3, 1, 2).astype(np.float32)})
    np.testing.assert_allclose(found, Extractor(tiny_run[0].model, "cpu").embed(paths), atol=1e-5)


@pytest.mark.parametrize("fusion", HEADS)
def test_no_kind_of_model_needs_what_opencv_4_lacks(fusion, tmp_path):
    """Three stripes do not divide the map's eight rows."""
    architecture = Architecture("resnet10_narrow", (32, 16), last_stage=1, stripes=3, fusion=fusion, ranks=(8, 4, 4))
    model = TwoStreamModel(architecture, 5, {"hat": ("no", "yes"), "upper": ("a", "b", "c")})
    if isinstance(model.fusion, TuckerHead):
        model.fusion.prune(LiveSlices.from_masks(*(torch.arange(rank) != 1 for rank in model.fusion.ranks)))
    export.export_onnx(model, tmp_path / "x.onnx")
    graph = onnx.load(tmp_path / "x.onnx").graph
    assert not {node.op_type for node in graph.node} & {"Expand", "Where", "Shape", "Gather", "GatherND", "Einsum"}
    assert onnx.TensorProto.BOOL not in {tensor.data_type for tensor in graph.initializer}


def test_a_difference_fails_and_writes_nothing(exported, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_convert", lambda model, target: exported.read_bytes())
    other = reid_sparse.model.load_model(tiny_run[1] / "model.safetensors")
    other.mean += 0.01
    with pytest.raises(InputError, match="differs from PyTorch"):
        export.export_onnx(other, tmp_path / "x.onnx")
    assert not list(tmp_path.iterdir())
