import json
import shutil
import signal

import numpy as np
import pytest
import torch

from python_tests.forked import run_forked
from python_tests.onnx_models import WEIGHT, write_model
from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.data import all_for_training, load_dataset
from reid_sparse.data.composites import COMPOSITE_DRAWS, make_composites
from reid_sparse.errors import InputError, Stopped
from reid_sparse.model import load_model
from reid_sparse.training import RECIPES, override, train
from reid_sparse.training.start import fit_to_data
from reid_sparse.training.teacher import Teacher

from .test_run import assert_same_weights, signal_after


@pytest.fixture
def peer(tmp_path):
    return write_model(tmp_path / "peer.onnx")


def student_recipe(tiny_recipe, teacher, **settings):
    return override(tiny_recipe, {"teacher": str(teacher), "composites": 8, "seed": 1}, settings)


def test_a_student_ranks_new_people_as_its_teacher_does(tiny_data, tiny_recipe, peer, tmp_path):
    paths = [sample.path for sample in tiny_data.test]
    taught = Extractor.load(peer).embed(paths)
    correlations = []
    for weight in (0, 30):
        recipe = student_recipe(tiny_recipe, peer, distillation=weight, epochs=10)
        learned = Extractor(train(tiny_data, recipe, tmp_path / str(weight), "cpu").model).embed(paths)
        correlations.append(np.corrcoef(torch.pdist(learned), torch.pdist(taught))[0, 1])
    assert correlations[1] > correlations[0] + 0.2


def test_with_no_labels_a_student_learns_the_teachers_attributes(tiny_run, tiny_data, tiny_recipe, tmp_path):
    teacher = load_model(tiny_run[1] / "model.safetensors")
    recipe = student_recipe(tiny_recipe, tiny_run[1] / "model.safetensors", shared_stages=3, epochs=8, attributes=10)
    student = train(tiny_data.without_attributes(), recipe, tmp_path, "cpu").model
    assert student.attributes == teacher.attributes
    assert student.architecture.shared_stages == 3
    paths = [sample.path for sample in tiny_data.test]
    learned, taught = (Extractor(model).extract(paths).probabilities for model in (student, teacher))
    assert np.corrcoef((learned - learned.mean(0)).flatten(), (taught - taught.mean(0)).flatten())[0, 1] > 0.4


def test_attributes_are_matched_by_their_names_and_values(tiny_run, tiny_recipe):
    teacher = Teacher(student_recipe(tiny_recipe, tiny_run[1] / "model.safetensors"), torch.device("cpu"))
    asked = {"sleeves": ("short", "long"), "hat": ("no", "cap"), "scarf": ("no", "yes")}
    assert teacher.columns_of(asked) == {"sleeves": [20, 19]}


def test_people_whom_the_teacher_saw_are_not_scored(tiny_data, tiny_recipe, tmp_path):
    train(all_for_training(tiny_data), override(tiny_recipe, {"epochs": 1}), tmp_path / "teacher", "cpu")
    recipe = student_recipe(tiny_recipe, tmp_path / "teacher" / "model.safetensors", epochs=1)
    metrics = train(tiny_data, recipe, tmp_path / "student", "cpu").metrics
    assert metrics["left_out_people"] == 6 and "mAP" not in metrics


def test_a_run_resumes_to_the_same_weights_and_only_with_its_teacher(tiny_data, tiny_recipe, peer, tmp_path):
    recipe = student_recipe(tiny_recipe, peer, epochs=6)
    train(tiny_data, recipe, tmp_path / "whole", "cpu")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        signal_after(patch, 6, signal.SIGTERM)
        train(tiny_data, recipe, tmp_path / "stopped", "cpu")
    moved = shutil.move(peer, tmp_path / "moved.onnx")
    write_model(peer, weight=-WEIGHT)
    with pytest.raises(InputError, match="teacher_model was"):
        train(tiny_data, recipe, tmp_path / "stopped", "cpu", resume=True)
    peer.unlink()
    recipe = override(recipe, {"teacher": str(moved)})
    train(tiny_data, recipe, tmp_path / "stopped", "cpu", resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "stopped")
    moved.unlink()
    assert train(tiny_data, recipe, tmp_path / "stopped", "cpu", resume=True).metrics["mAP"] > 0


@pytest.mark.parametrize("settings", [["composites=0"], ["fusion=identity"], ["fusion=attributes"], ["fusion=concat"]])
def test_the_command_takes_a_teacher_and_stores_no_path(settings, tiny_flags, peer, tmp_path):
    flags = ["--teacher", str(peer), "--epochs", "1", "--out", str(tmp_path / "run"), "--set", *settings]
    assert main(["train", *tiny_flags, *flags]) == 0
    assert "teacher_features" in json.loads((tmp_path / "run" / "metrics.json").read_text())["history"][0]["losses"]
    for name in ("model.safetensors", "report.html"):
        assert str(tmp_path).encode() not in (tmp_path / "run" / name).read_bytes()


def test_a_bad_teacher_is_refused_before_the_run_starts(tiny_flags, tmp_path, capsys):
    teacher = write_model(tmp_path / "classifier.onnx", after="output = Softmax (rows)")
    assert main(["train", *tiny_flags, "--teacher", str(teacher), "--out", str(tmp_path / "run")]) == 1
    assert "classifier" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_two_processes_learn_from_a_teacher_as_one_does(tiny_run, tiny_flags, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    teacher = tiny_run[1] / "model.safetensors"
    words = ["train", *tiny_flags, "--teacher", str(teacher), "--epochs", "1", "--set", "composites=5", "--out"]
    assert main([*words, str(tmp_path / "one")]) == 0
    run_forked(main, [*words, str(tmp_path / "two")], processes=2)
    one, two = (json.loads((tmp_path / name / "metrics.json").read_text())["history"] for name in ("one", "two"))
    assert two[1]["losses"] == pytest.approx(one[1]["losses"], rel=1e-2)


def test_fast_keeps_its_one_backbone_on_data_with_no_attribute_labels(market_folder):
    dataset = load_dataset(market_folder, attributes=False)
    assert fit_to_data(RECIPES["fast"], dataset).architecture == RECIPES["fast"].architecture


def test_a_composite_is_the_top_of_one_crop_on_the_bottom_of_another_at_any_size():
    draws = torch.rand(20, COMPOSITE_DRAWS)
    means = []
    for size in ((64, 32), (128, 48)):
        dark, light = (torch.full((20, *size, 3), level, dtype=torch.uint8) for level in (20, 230))
        composites = make_composites(dark, light, draws).float()
        means.append(torch.stack([part.mean((1, 2)) for part in composites.chunk(4, dim=1)]))
    assert (means[0][0] + 50 < means[0][-1]).all()
    torch.testing.assert_close(*means, atol=5, rtol=0)
