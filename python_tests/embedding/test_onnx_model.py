import json
import pickle

import numpy as np
import onnx
import pytest
import torch

from python_tests.onnx_models import SIZE, WEIGHT, reference, write_model
from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.data.image_store import ImageStore
from reid_sparse.embedding import export_onnx, open_model
from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery
from reid_sparse.retrieval import evaluate

NORMALISE = "centred = Sub (images, mean) x = Div (centred, std)"
FORMS = {
    "torchreid": {},
    "a batch of one": {"takes": "float[1, 3, 32, 16] images", "gives": "float[1, 24] output"},
    "a batch of four": {"takes": "float[4, 3, 32, 16] images", "gives": "float[4, 24] output"},
    "boxmot's half": {
        "takes": "float16[n, 3, 32, 16] images",
        "before": "x = Cast <to = 1> (images)",
        "after": "output = Cast <to = 10> (rows)",
        "gives": "float16[n, 24] output",
    },
    "fast-reid": {"before": "centred = Sub (images, mean255) x = Div (centred, std255)"},
    "normalising 0 to 1": {"before": NORMALISE},
    "maps of one pixel": {
        "after": "output = Unsqueeze (rows, axes)",
        "gives": "float[n, 24, 1, 1] output",
        "axes": [2, 3],
    },
    "any size": {"takes": "float[n, 3, h, w] images", "metadata": {"input_height": "32", "input_width": "16"}},
    "bytes, channels last": {
        "takes": "uint8[n, 32, 16, 3] images",
        "before": "floats = Cast <to = 1> (images) planes = Transpose <perm = [0, 3, 1, 2]> (floats) "
        "centred = Sub (planes, mean255) x = Div (centred, std255)",
    },
    "BGR from 0 to 255, by its metadata": {
        "before": "rgb = Gather <axis = 1> (images, order) centred = Sub (rgb, mean255) x = Div (centred, std255)",
        "metadata": {"channel_order": "bgr", "input_range": "0 to 255"},
        "order": [2, 1, 0],
    },
    "a reshape to one image": {
        "after": "output = Reshape (rows, shape)",
        "gives": "float[a, b] output",
        "shape": [1, -1],
    },
    "statistics of the batch": {
        "after": "centre = ReduceMean <axes = [0]> (rows) output = Add (rows, centre)",
    },
}
NO_EMBEDDERS = {
    "and not one embedding for each": {
        "after": "output = Reshape (rows, shape)",
        "gives": "float[n, 6, 4] output",
        "shape": [-1, 6, 4],
    },
    "and not one embedding for each image": {"gives": "float[n, 24] output, float[n, 96] flat"},
    "probabilities of 24 classes": {"after": "output = Softmax (rows)"},
    "too few for an embedding": {"weight": WEIGHT[:, :2], "gives": "float[n, 2] output"},
    "the same numbers for every image": {"weight": 0 * WEIGHT},
    "NaN or infinity": {"weight": np.nan * WEIGHT},
    "classifier of ImageNet": {
        "takes": "float[n, 3, 16, 16] images",
        "weight": np.arange(48_000, dtype=np.float32).reshape(48, 1000),
        "gives": "float[n, 1000] output",
    },
    "and not images": {"takes": "float[n, 3, 32, 16] images, float[n] other"},
    "past the limit of 256": {"takes": "float[4096, 3, 32, 16] images"},
    "must be from 1 to 2048": {"takes": "float[n, 3, h, w] images", "metadata": {"input_height": "100000"}},
    "input_range '-1 to 1'": {"metadata": {"input_range": "-1 to 1"}},
    "upgrade reid_sparse": {"metadata": {"format": "reid_sparse onnx", "version": "2"}},
}


@pytest.fixture
def paths(tiny_data):
    return [sample.path for sample in tiny_data.test]


@pytest.fixture
def peer(tmp_path):
    return write_model(tmp_path / "Peer.ONNX")


def expected_embeddings(paths):
    return reference(ImageStore(paths, SIZE)[range(len(paths))].numpy())


@pytest.mark.parametrize("form", FORMS)
def test_each_toolkits_form_gives_the_same_embeddings(form, paths, tmp_path):
    extractor = Extractor.load(write_model(tmp_path / "model.onnx", **FORMS[form]), "cpu")
    np.testing.assert_allclose(extractor.embed(paths[:19]), expected_embeddings(paths[:19]), atol=1e-3)
    assert extractor.embed([]).shape == (0, 24)


@pytest.mark.parametrize("cause", NO_EMBEDDERS)
def test_a_file_that_is_no_embedder_is_refused_with_the_cause(cause, tmp_path):
    with pytest.raises(InputError, match=f"model.onnx.*{cause}"):
        Extractor.load(write_model(tmp_path / "model.onnx", **NO_EMBEDDERS[cause]), "cpu")


@pytest.mark.parametrize("content", [b"", b"<!DOCTYPE html>", b"version https://git-lfs.github.com/spec/v1\n", None])
def test_a_file_that_is_not_onnx_is_refused(content, peer):
    peer.write_bytes(peer.read_bytes()[:3000] if content is None else content)
    with pytest.raises(InputError, match="is not ONNX"):
        Extractor.load(peer, "cpu")


def test_a_pickle_or_another_name_is_refused_with_the_way_out(peer, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        Extractor.load(peer.rename(tmp_path / "osnet.bin"))
    torch.save({}, tmp_path / "osnet.pth")
    with pytest.raises(InputError, match="export it as ONNX"):
        Extractor.load(tmp_path / "osnet.pth")


@pytest.mark.parametrize("is_in_a_node", [False, True])
def test_a_file_that_names_another_is_refused(peer, is_in_a_node, monkeypatch):
    monkeypatch.chdir(peer.parent)
    model = onnx.load(peer)
    if is_in_a_node:
        weight = model.graph.initializer.pop()
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["weight"], value=weight))
    onnx.save(model, peer, "protobuf", save_as_external_data=True, location="weights.data", convert_attribute=True)
    with pytest.raises(InputError, match=r"names another file, 'weights\.data'"):
        Extractor.load(peer, "cpu")


def test_it_says_that_it_has_no_attributes_and_can_be_sent_to_a_worker(peer, paths, caplog):
    extractor = Extractor.load(peer, "cpu")
    assert extractor.attributes(paths[:2]) == [{}, {}]
    assert "no attributes and no calibration" in caplog.text
    pickled = pickle.dumps(extractor)
    peer.unlink()
    torch.testing.assert_close(pickle.loads(pickled).embed(paths), extractor.embed(paths))


def test_our_own_export_keeps_both_parts_and_its_attributes(tiny_run, paths, tmp_path):
    export_onnx(tiny_run[0].model, tmp_path / "model.onnx")
    model, _ = open_model(tmp_path / "model.onnx")
    assert model.attributes == tiny_run[0].model.attributes
    found, expected = (Extractor(one, "cpu").extract(paths).tensors() for one in (model, tiny_run[0].model))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_evaluate_scores_it(peer, tiny_data, paths, tmp_path, caplog):
    outputs = ["--json", tmp_path / "scores.json", "--html", tmp_path / "page.html", "--streams", "--rerank"]
    assert main(list(map(str, ["evaluate", peer, "--data", tiny_data.origin, *outputs]))) == 0
    query, gallery = torch.from_numpy(expected_embeddings(paths)).float().split(list(map(len, tiny_data.splits[1:])))
    expected = evaluate(query, gallery, *tiny_data.protocol()).mAP
    assert json.loads((tmp_path / "scores.json").read_text())["mAP"] == pytest.approx(expected, abs=1e-3)
    assert "no attributes and no calibration" in caplog.text


def test_an_index_keeps_its_own_copy_and_takes_no_other_model(peer, tiny_run, paths, tmp_path, caplog):
    index = tmp_path / "index"
    assert main(list(map(str, ["search", "index", index, paths[-1].parent, "--model", peer]))) == 0
    assert "no attributes and no calibration" in caplog.text
    other = write_model(tmp_path / "other.onnx", weight=-WEIGHT)
    for model in (other, tiny_run[1] / "model.safetensors"):
        with pytest.raises(InputError, match="made by another model"):
            Gallery(index, model)
    assert sorted(file.name for file in index.glob("[!.]*")) == ["index-model.onnx", "items.sqlite"]

    peer.rename(tmp_path / "moved.onnx")
    answer = Gallery(index).search(paths[-1])
    assert (answer.hits[0].path, answer.hits[0].score) == (paths[-1], pytest.approx(1, abs=1e-3))
    assert (answer.status, answer.threshold) == ("possible", None)
    with pytest.raises(InputError, match="has no attributes"):
        Gallery(index).search(attributes={"hat": "yes"})

    (index / "index-model.onnx").unlink()
    assert Gallery(index).info().attributes is None
    assert Gallery(index, tmp_path / "moved.onnx").info().attributes == {}


@pytest.mark.parametrize("command", [["export"], ["train", "--finetune"], ["adapt", "--data", ".", "--out", "x"]])
def test_a_command_that_needs_weights_says_so(command, peer, capsys, monkeypatch):
    monkeypatch.chdir(peer.parent)
    assert main([*command, str(peer)]) == 1
    assert "is ONNX, which can only embed" in capsys.readouterr().err
