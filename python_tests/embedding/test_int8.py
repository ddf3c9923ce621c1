import logging
from itertools import cycle

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.embedding import bulk, export, int8
from reid_sparse.embedding.samples import sample_crops
from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery
from reid_sparse.model import Architecture, TwoStreamModel, save_model


@pytest.fixture(scope="module")
def files(tiny_run, tmp_path_factory):
    """A trained ResNet and a short transformer, each with its export in int8."""
    folder = tmp_path_factory.mktemp("int8")
    torch.manual_seed(0)
    transformer = TwoStreamModel(Architecture("dinov2_small", (42, 28), stripes=3, fusion="identity"), 5, {})
    save_model(tiny_run[0].model, folder / "resnet.safetensors")
    assert main(["export", str(folder / "resnet.safetensors"), "--int8"]) == 0
    for stage in transformer.stages_of("identity")[1:-1]:  # their blocks are like the last stage's
        stage.blocks.clear()
    export.export_onnx(transformer.eval(), folder / "transformer.int8.onnx", int8=True)
    models = {"resnet": tiny_run[0].model, "transformer": transformer}
    return {name: (model, folder / f"{name}.int8.onnx") for name, model in models.items()}


@pytest.mark.parametrize("name", ["resnet", "transformer"])
def test_the_weights_have_8_bits_and_the_embeddings_stay(name, files, tiny_data):
    model, file = files[name]
    graph = onnx.load(file).graph
    assert {node.domain for node in graph.node} == {""}
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer]
    in_int8 = [weight for weight in weights if weight.dtype == np.int8]
    assert sum(weight.size for weight in in_int8) > 0.5 * sum(weight.size for weight in weights)
    assert max(np.abs(weight).max() for weight in in_int8) <= 64, "two products could overflow 16 bits without VNNI"
    paths = [sample.path for sample in tiny_data.test]
    found, expected = (extractor.embed(paths) for extractor in (Extractor.load(file), Extractor(model)))
    assert 0 < (found - expected).norm(dim=1).max() < 0.5 * torch.pdist(expected).median()


@pytest.mark.parametrize("name", ["resnet", "transformer"])
def test_a_crop_is_embedded_alike_in_any_batch(name, files):
    model, file = files[name]
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    crop = (sample_crops(1, model.image_size).permute(0, 3, 1, 2) / 255).numpy()
    others = np.concatenate([0 * crop, 0 * crop + 1, np.random.default_rng(0).integers(2, size=crop.shape)])
    alone = session.run(None, {"images": np.ascontiguousarray(crop)})
    among_others = session.run(None, {"images": np.concatenate([crop, others]).astype(np.float32)})
    for one, other in zip(alone, among_others, strict=True):
        np.testing.assert_allclose(one, other[:1], atol=1e-6)


def test_a_result_that_differs_is_not_written(tiny_run, tmp_path, monkeypatch, caplog):
    quantised = int8.quantised
    monkeypatch.setattr(int8, "quantised", lambda content, batches: quantised(content, (300 * one for one in batches)))
    with pytest.raises(InputError, match="does not keep its embeddings in int8"):
        export.export_onnx(tiny_run[0].model, tmp_path / "model.onnx", int8=True)
    assert not list(tmp_path.iterdir())
    assert "pre-processing" not in caplog.text


def test_an_index_of_the_model_refuses_its_int8_file(files, tmp_path):
    _, file = files["resnet"]
    Gallery(tmp_path, file.with_name("resnet.safetensors"))
    with pytest.raises(InputError, match="made by another model"):
        Gallery(tmp_path, file)


@pytest.mark.parametrize(
    ("seconds", "limit", "uses_int8"),
    [([100, 1], 0.02, True), ([0.01, 0.001], 0.02, False), ([100, 99], 0.02, False), ([100, 1], 1e-6, False)],
    ids=["faster", "a short job", "no faster", "too far from float32"],
)
def test_indexing_takes_int8_only_if_it_is_faster_and_compares(
    seconds, limit, uses_int8, files, tiny_data, tmp_path, monkeypatch, caplog
):
    model, file = files["resnet"]
    times = cycle(seconds)
    monkeypatch.setattr(bulk, "_timed", lambda extractor, crops: (extractor.extract_resized(crops), next(times)))
    monkeypatch.setattr(bulk, "onnx_bytes", lambda *_, **__: (file.read_bytes(), 0))
    monkeypatch.setattr(bulk, "MAX_COSINE_DISTANCE", limit)
    monkeypatch.setattr("reid_sparse.search.adding._IMAGES_PER_TRANSACTION", 64)
    gallery = Gallery(tmp_path, file.with_name("resnet.safetensors"))
    with caplog.at_level(logging.INFO, "reid_sparse"):
        assert gallery.add(tiny_data.train[0].path.parent) == (144, [])
    assert ("Embedding in int8" in caplog.text) == uses_int8

    query = tiny_data.query[0].path
    hits = gallery.search(query, top=144).hits
    stored = (Extractor.load(file) if uses_int8 else Extractor(model)).embed_two_part([hit.path for hit in hits])
    asked = Extractor(model).embed_two_part(query)
    expected = (stored.u @ asked.u.T) * (stored.v @ asked.v.T)
    np.testing.assert_allclose([hit.score for hit in hits], expected[:, 0], atol=1e-3)


def test_copying_an_index_chooses_int8_once_by_the_size_of_the_whole(files, tiny_data, tmp_path, monkeypatch, caplog):
    _, file = files["resnet"]
    old, new = (Gallery(tmp_path / name, file.with_name("resnet.safetensors")) for name in ("old", "new"))
    old.add(tiny_data.train[0].path.parent)
    times = cycle([bulk.MIN_SECONDS / 2, 1])  # for 64 crops, so only all 144 together are worth converting for
    monkeypatch.setattr(bulk, "_timed", lambda extractor, crops: (extractor.extract_resized(crops), next(times)))
    monkeypatch.setattr(bulk, "onnx_bytes", lambda *_, **__: (file.read_bytes(), 0))
    monkeypatch.setattr(bulk, "MAX_COSINE_DISTANCE", 0.02)
    monkeypatch.setattr("reid_sparse.search.gallery._COPY_BATCH_CROPS", 64)
    with caplog.at_level(logging.INFO, "reid_sparse"):
        assert new.add_index(old.folder) == (144, [])
    assert caplog.text.count("Embedding in int8") == 1
