import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn

import reid_sparse
from reid_sparse import Extractor, LiveSlices
from reid_sparse.cli.main import main
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import open_image, resized, to_model_input
from reid_sparse.embedding import export
from reid_sparse.errors import InputError
from reid_sparse.model import Architecture, TwoStreamModel
from reid_sparse.model.heads import HEADS, TuckerHead

ATTRIBUTES = {"hat": ("no", "yes"), "upper": ("a", "b", "c")}
MISSING_FROM_OPENCV_4 = {"Expand", "Where", "Shape", "Gather", "GatherND", "Einsum"}


@pytest.fixture(scope="module")
def exported(tiny_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert main(["export", str(tiny_run[1] / "model.safetensors"), "--out", str(path)]) == 0
    return path


@pytest.mark.parametrize("count", [0, 1, 2, 65])
def test_the_metadata_is_enough_to_get_pythons_embeddings(exported, tiny_run, tiny_data, count):
    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["input_range"], metadata["channel_order"], metadata["input_layout"]) == ("0 to 1", "RGB", "NCHW")
    paths = [sample.path for sample in tiny_data.train[:count]]
    width = int(metadata["input_width"])
    height = int(metadata["input_height"])
    pixels = np.array(
        [Image.open(path).resize((width, height), Image.Resampling.BILINEAR) for path in paths], np.float32
    )
    outputs = session.run(None, {"images": pixels.reshape(count, height, width, 3).transpose(0, 3, 1, 2) / 255})
    expected = Extractor(tiny_run[0].model, "cpu").extract(paths)
    for output, expected_output in zip(outputs, expected.tensors(), strict=True):
        np.testing.assert_allclose(output, expected_output, atol=1e-5)
    assert list(json.loads(metadata["attributes"])) == list(tiny_data.attribute_values)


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
    (embeddings,) = session.run(None, {"images": pixels.transpose(0, 3, 1, 2).astype(np.float32)})
    np.testing.assert_allclose(embeddings, Extractor(tiny_run[0].model, "cpu").embed(paths), atol=1e-5)


def randomize(model, paths):
    """Makes new weights as uneven as trained ones, and fits the batch norms so that images get distinct embeddings."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(0.1 * torch.randn_like(parameter))
        for module in model.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.momentum = 1.0
        model.train()(to_model_input(ImageStore(paths, model.architecture.image_size)[range(len(paths))]))
    return model.eval()


def assert_runs_in_opencv(file, model, paths):
    """The operators are checked too, since OpenCV 5 runs some that OpenCV 4 does not."""
    graph = onnx.load(file).graph
    assert not {node.op_type for node in graph.node} & MISSING_FROM_OPENCV_4
    assert onnx.TensorProto.BOOL not in {tensor.data_type for tensor in graph.initializer}

    cv2 = pytest.importorskip("cv2", exc_type=ImportError)  # the extra `video` brings it, and it needs libGL
    network = cv2.dnn.readNetFromONNX(str(file))
    extractor = Extractor(model, "cpu")
    images = [resized(open_image(path), extractor.image_size) for path in paths]
    expected = extractor.extract(paths)
    assert torch.pdist(expected.flat).min() > 100 * export.TOLERANCE, "the model does not tell these images apart"
    output_count = len(export.OUTPUTS) if model.attributes else len(export.OUTPUTS) - 1
    for count in (1, len(paths)):
        network.setInput(cv2.dnn.blobFromImages(images[:count], scalefactor=1 / 255))
        outputs = network.forward(export.OUTPUTS[:output_count])
        for output, expected_output in zip(outputs, expected.tensors()[:output_count], strict=True):
            np.testing.assert_allclose(output, expected_output[:count], rtol=0, atol=export.TOLERANCE, strict=True)


@pytest.fixture
def people(tiny_data):
    """One image of each of six people."""
    return [sample.path for sample in tiny_data.query[::4]]


def test_a_trained_resnet_runs_in_opencv(exported, tiny_run, people):
    assert_runs_in_opencv(exported, tiny_run[0].model, people)


@pytest.mark.parametrize("fusion", HEADS)
def test_every_head_runs_in_opencv(fusion, people, tmp_path):
    """Three stripes do not divide the map's eight rows."""
    architecture = Architecture("resnet10_narrow", (32, 16), last_stage=0, stripes=3, fusion=fusion, ranks=(8, 4, 4))
    model = randomize(TwoStreamModel(architecture, 5, ATTRIBUTES), people)
    if isinstance(model.fusion, TuckerHead):
        model.fusion.prune(LiveSlices.from_masks(*(torch.arange(rank) != 1 for rank in model.fusion.ranks)))
    export.export_onnx(model, tmp_path / "x.onnx")
    assert_runs_in_opencv(tmp_path / "x.onnx", model, people)


def test_dinov2_runs_in_opencv(people, tmp_path):
    model = TwoStreamModel(Architecture("dinov2_small", (42, 28), stripes=2, fusion="identity"), 5, {})
    for stage in model.stages_of("identity")[1:-1]:  # their blocks are like the last stage's
        stage.blocks.clear()
    export.export_onnx(randomize(model, people), tmp_path / "x.onnx")
    assert_runs_in_opencv(tmp_path / "x.onnx", model, people)


def test_a_convolutional_network_of_timm_runs_in_opencv(people, tmp_path):
    model = TwoStreamModel(Architecture("timm:test_efficientnet", (128, 64), fusion="identity"), 5, {})
    export.export_onnx(randomize(model, people), tmp_path / "x.onnx")
    assert_runs_in_opencv(tmp_path / "x.onnx", model, people)


def test_a_difference_fails_and_writes_nothing(exported, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_convert", lambda model, target: exported.read_bytes())
    other = reid_sparse.model.load_model(tiny_run[1] / "model.safetensors")
    other.mean += 0.01
    with pytest.raises(InputError, match="differs from PyTorch"):
        export.export_onnx(other, tmp_path / "x.onnx")
    assert not list(tmp_path.iterdir())
