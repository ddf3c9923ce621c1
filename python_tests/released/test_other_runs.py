"""Runs of `adapt` and `pretrain` as release 0.3.0 stopped them."""

import json
import shutil
from pathlib import Path

import pytest

from reid_sparse.cli.main import main
from reid_sparse.data import Dataset

from .store_other_runs import FOLDERS, STOPS, draw_inputs

STORED = Path(__file__).with_name("0.3.0")


@pytest.mark.parametrize("name", FOLDERS)
def test_a_stopped_run_asks_for_its_data_and_goes_on_with_the_same_losses(name, tmp_path, monkeypatch, capsys):
    words = draw_inputs(tmp_path)[name]
    folder = shutil.copytree(STORED / "runs" / FOLDERS[name], tmp_path / FOLDERS[name])
    resume = ["--resume", "--out", str(tmp_path / name)]
    command = ["adapt"] if name == "adapt" else ["pretrain", name]
    assert main([*command, *resume]) == 1
    assert "has not recorded where its data is" in capsys.readouterr().err
    if name == "finetune":  # its fingerprint holds the images' absolute paths, which are others here
        stored = json.loads((folder / "config.json").read_text())["data"]["fingerprint"]
        monkeypatch.setattr(Dataset, "fingerprint", lambda _: stored)
    assert main([*words, *resume]) == 0
    history = json.loads((folder / "metrics.json").read_text())["history"]
    history_then = json.loads((STORED / "other_runs.json").read_text())[name]
    assert len(history) == len(history_then)
    # The epochs that `adapt` has yet to train hold out some people, to measure the gain.
    same_steps = STOPS[name] if name == "adapt" else len(history)
    for point, then in zip(history[:same_steps], history_then, strict=False):
        assert point["losses"] == pytest.approx(then["losses"], rel=2e-3, abs=1e-4)
    assert main([*command, *resume]) == 0
