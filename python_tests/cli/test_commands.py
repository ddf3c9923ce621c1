import json
import subprocess
import sys
from pathlib import Path

import pytest

from reid_sparse.cli.main import main
from reid_sparse.training import RECIPES


@pytest.fixture
def command(market_folder, tiny_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(RECIPES, "demo", tiny_recipe)
    return ["train", "--data", str(market_folder), "--no-attributes", "--recipe", "demo", "--epochs", "1"]


def read(path):
    return json.loads(Path(path).read_text())


def test_runs_get_new_folders_and_resume_finds_the_latest(command, capsys):
    assert main(command) == 0
    assert main([*command, "--sparsity", "0.5,0", "0.25", "--validate", "--seed", "3"]) == 0
    names = {"model.safetensors", "checkpoint.safetensors", "metrics.json", "config.json", "report.html"}
    assert {path.name for path in Path("runs/demo").iterdir()} == names
    assert read("runs/demo-2/metrics.json")["sparsity"] == [0.5, 0, 0.25]
    Path("runs/demo-2/metrics.json").unlink()
    assert main(["train", "--resume"]) == 0
    assert read("runs/demo-2/metrics.json")["dataset"] == "Market-1501 (validation split)"
    assert "mINP" in capsys.readouterr().out


def test_overwrite_replaces_only_the_runs_own_files(command):
    assert main([*command, "--out", "x"]) == 0
    Path("x/notes.txt").write_text("mine")
    assert main([*command, "--out", "x", "--seed", "1"]) == 1
    assert main([*command, "--out", "x", "--seed", "1", "--overwrite"]) == 0
    assert read("x/config.json")["recipe"]["seed"] == 1
    assert Path("x/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "is not a folder"),
        (["--recipe", "best"], "choose from default, paper, cpu, demo"),
        (["--sparsity", "22"], "at least 0 and under 1"),
        (["--epochs", "0"], "epochs must be at least 1"),
        (["--device", "cuda:99"], "is not here"),
        (["--weights", "typo"], "typo is not a file"),
        (["--resume"], "no run to resume"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(command, capsys, flags, message):
    assert main(command + flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()


def test_info(capsys):
    assert main(["info"]) == 0
    assert "cpu        built" in capsys.readouterr().out


def test_the_module_runs_from_another_folder(tmp_path):
    assert b"--recipe" in subprocess.check_output([sys.executable, "-m", "reid_sparse.train", "--help"], cwd=tmp_path)
