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
    names = {"model.safetensors", "checkpoint.safetensors", "metrics.json", "config.json", "report.html", "tensorboard"}
    assert {path.name for path in Path("runs/demo").glob("[!.]*")} == names
    assert read("runs/demo-2/metrics.json")["sparsity"] == [0.5, 0, 0.25]
    Path("runs/demo-2/metrics.json").unlink()
    assert main(["train", "--resume"]) == 0
    assert read("runs/demo-2/metrics.json")["dataset"] == "market (validation split)"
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
        (["--recipe", "best"], "choose from default, paper, cpu, long, small, fast, demo"),
        (["--sparsity", "22"], "at least 0 and under 1"),
        (["--epochs", "0"], "epochs must be at least 1"),
        (["--device", "cuda:99"], "cuda:99 cannot be used"),
        (["--weights", "typo"], "typo is not a file"),
        (["--set", "learning_rat=1"], "no setting 'learning_rat'; did you mean learning_rate?"),
        (["--set", "ranks=1,2"], "ranks takes 3 numbers"),
        (["--set", "cosine=maybe"], "cosine must be true or false"),
        (["--set", "learning_rate=-1"], "learning_rate must be at least 0"),
        (["--set", "stripes=100000"], "stripes must be at most the image's height"),
        (["--set", "ranks=100000000,100000000,100000000"], "must be at most 4096"),
        (["--set", "backbone=resnet50", "stripes=32", "ranks=99999,4096,99999"], "lower ranks or stripes"),
        (["--config", "typo.toml"], "typo.toml is not a file"),
        (["--finetune", "typo"], "typo is not a file"),
        (["--resume"], "no run to resume"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(command, capsys, flags, message):
    assert main(command + flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()


def test_settings_from_a_file_then_set_then_flags(command):
    Path("mine.toml").write_text("epochs = 9\nwarmup = 0\nshrink = 0.5\n[architecture]\nranks = [6, 5, 4]\n")
    assert main([*command, "--config", "mine.toml", "--set", "shrink=0", "objective.triplet=2", "sparsity=none"]) == 0
    recipe = read("runs/demo/config.json")["recipe"]
    assert [recipe[key] for key in ("epochs", "warmup", "shrink", "sparsity")] == [1, 0, 0, None]
    assert (recipe["architecture"]["ranks"], recipe["objective"]["triplet"]) == ([6, 5, 4], 2)


@pytest.mark.parametrize("camera", ["", "door"])
def test_five_people_of_four_images_with_no_cameras_to_tell_apart(tiny_data, tiny_flags, tmp_path, camera, caplog):
    for n, sample in enumerate(tiny_data.train[:60:3]):
        (folder := tmp_path / "people" / sample.identity / camera).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.jpg").write_bytes(sample.path.read_bytes())
    assert main(["train", *tiny_flags[2:], "--data", str(tmp_path / "people"), "--out", str(tmp_path / "run")]) == 0
    metrics = read(tmp_path / "run/metrics.json")
    assert (metrics["queries"], metrics["skipped_queries"], metrics["gallery"]) == (2, 0, 6)
    assert "Batches hold 3 identities, not 8" in caplog.text


def test_evaluate_repeats_the_runs_scores_from_the_table(tiny_run, tiny_flags, tmp_path, capsys):
    flags = [str(tiny_run[1] / "model.safetensors"), *tiny_flags[:2], "--json", str(tmp_path / "x.json")]
    assert main(["evaluate", *flags, "--rerank", "--streams", "--device", "cpu"]) == 0
    found, expected = read(tmp_path / "x.json"), tiny_run[0].metrics
    assert (found["mAP"], found["flat"]["mAP"]) == pytest.approx((expected["mAP"], expected["flat"]["mAP"]))
    assert (
        found["attributes"]["by_attribute"]["upper"]["accuracy"]
        == expected["attributes"]["by_attribute"]["upper"]["accuracy"]
    )
    out = capsys.readouterr().out
    assert all(word in out for word in ("synthetic", "re-ranked", "concat 0.5", "balanced", "0 with no possible match"))
    assert main(["evaluate", *flags]) == 1


def test_check_data_names_every_problem(market_folder, capsys):
    flags = ["check-data", str(market_folder), "--no-attributes"]
    assert main(flags) == 0
    image = next((market_folder / "query").iterdir()).read_bytes()
    (market_folder / "query/0999_c1s1_000001_00.jpg").write_bytes(image)
    (market_folder / "bounding_box_test/0001_c1s1_000001_00.jpg").write_bytes(image[:900])
    assert main(flags) == 1
    out = capsys.readouterr().out
    assert "1 queries have no possible match and are left out: 0999_c1s1" in out
    assert "1 identities are in both train and test: 0001" in out
    assert "0001_c1s1_000001_00.jpg: image file is truncated" in out


def test_check_data_shows_the_balance_of_attributes(tiny_data, tiny_flags, capsys):
    assert main(["check-data", tiny_flags[1]]) == 0
    share = sum(sample.labels[-1] for sample in tiny_data.train) / len(tiny_data.train)
    assert f"no {1 - share:.1%}, yes {share:.1%}" in capsys.readouterr().out


def test_info(capsys):
    assert main(["info"]) == 0
    assert "cpu        built" in capsys.readouterr().out


def test_the_module_runs_from_another_folder(tmp_path):
    assert b"--recipe" in subprocess.check_output([sys.executable, "-m", "reid_sparse.train", "--help"], cwd=tmp_path)
