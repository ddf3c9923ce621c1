"""Files as each release stored them. They are never made again."""

import json
import shutil
from pathlib import Path

import pytest

from reid_sparse.cli.main import main
from reid_sparse.inference import Gallery
from reid_sparse.model import read_model

from .store import answers, draw_people


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"])
def stored(request, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")
    return folder, json.loads((folder / "expected.json").read_text())


def test_a_model_an_index_and_a_calibration_give_the_same_answers(stored, tmp_path):
    folder, expected = stored
    draw_people(tmp_path)
    for name, value in answers(Gallery(folder / "index", device="cpu"), tmp_path).items():
        assert value == pytest.approx(expected[name], abs=1e-4), name


def test_a_stopped_run_goes_on_with_the_same_losses(stored, tmp_path):
    folder, expected = stored
    flags = ["--out", str(folder / "run"), "--data", str(draw_people(tmp_path)), "--device", "cpu"]
    had_refit = json.loads((folder / "run" / "config.json").read_text())["recipe"].get("refit", False)
    assert main(["train", "--resume", *flags]) == 0
    assert read_model(folder / "run" / "model.safetensors")[1]["recipe"]["refit"] == had_refit
    history = json.loads((folder / "run" / "metrics.json").read_text())["history"]
    for point, then in zip(history, expected["history"], strict=True):
        assert point["losses"] == pytest.approx(then["losses"], rel=2e-3, abs=1e-4)
        assert point["sparsity"] == then["sparsity"]
