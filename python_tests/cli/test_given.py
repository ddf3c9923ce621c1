"""What a user hands in is used, refused or named; and what a user passes on holds no private path."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest

from reid_sparse.cli.main import main
from reid_sparse.data.csv_dataset import load_labels
from reid_sparse.model import load_model, read_model
from reid_sparse.training.engine import optimizers
from reid_sparse.training.recipe.overrides import read_settings

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def finetune(tiny_run, tiny_flags, tmp_path, monkeypatch):
    home = tmp_path / "private-folder"
    home.mkdir()
    monkeypatch.chdir(home)
    shutil.copy(tiny_run[1] / "model.safetensors", "start.safetensors")
    return ["train", *tiny_flags[:2], "--finetune", "start.safetensors", "--epochs", "1", "--out", "run"]


@pytest.mark.parametrize("size", [[48, 24], [64, 32]])  # the second is also the named recipe's own
def test_fine_tuning_takes_another_image_size(finetune, size):
    assert main([*finetune, "--set", "image_size={},{}".format(*size)]) == 0
    assert list(load_model("run/model.safetensors").architecture.image_size) == size


@pytest.mark.parametrize("setting", ["stripes=1", "ranks=4,4,4", "backbone=resnet18", "fusion=concat"])
def test_fine_tuning_refuses_what_its_weights_do_not_fit(finetune, capsys, setting):
    assert main([*finetune, "--set", setting]) == 1
    assert f"start.safetensors has {setting.partition('=')[0]}" in capsys.readouterr().err


def test_what_has_no_effect_is_named(finetune, caplog):
    assert main([*finetune, "--epochs", "2", "--weights", "imagenet", "--set", "threshold=0.5", "sparsity=0"]) == 0
    for words in ("1 is left out", "fine-tunes a model: weights", "steered: threshold", "stay dead: sparsity"):
        assert words in caplog.text


def test_files_to_pass_on_hold_no_folder(finetune):
    assert main(finetune) == 0
    shutil.copytree(Path(finetune[2], "gallery"), "crops")
    assert main(["search", "index", "index", "crops", "--model", "run/model.safetensors"]) == 0
    image = str(next(Path("crops").absolute().iterdir()))
    assert main(["search", "query", "index", "--image", image, "--html", "found.html"]) == 0
    for name in ("found.html", "run/report.html", "run/model.safetensors", "run/metrics.json"):
        assert b"private-folder" not in Path(name).read_bytes(), name


def test_every_config_file_counts(tiny_flags, tmp_path):
    (tmp_path / "more.toml").write_text("shrink = 0.5\n[recipe]\nepochs = 1\n")
    assert main(["train", *tiny_flags, "--config", str(tmp_path / "more.toml"), "--out", str(tmp_path / "run")]) == 0
    recipe = json.loads((tmp_path / "run/config.json").read_text())["recipe"]
    assert (recipe["batch_identities"], recipe["shrink"], recipe["epochs"]) == (8, 0.5, 1)


def test_the_config_of_the_first_release_has_the_newer_settings_off():
    settings = read_settings(RELEASED / "0.1.0/run/config.json")
    assert (settings["refit"], settings["objective"]["rescale_logits"]) == (False, False)


def test_moco_uses_its_settings_and_refuses_others(tiny_flags, tmp_path, monkeypatch, capsys):
    groups = []
    set_rates = optimizers.WarmupCosineSchedule.set

    def record(schedule, step):
        set_rates(schedule, step)
        groups.append(dict(schedule._peaks[0][0]))

    monkeypatch.setattr(optimizers.WarmupCosineSchedule, "set", record)
    moco = ["pretrain", "moco", *tiny_flags, "--batch", "48", "--out", str(tmp_path / "moco"), "--set", "epochs=1"]
    assert main([*moco, "triplet=1"]) == 1 and "no use for triplet" in capsys.readouterr().err
    assert main([*moco, "learning_rate=0.5", "weight_decay=0.25", "beta2=0.75", "cosine=false", "warmup=0"]) == 0
    assert [(g["lr"], g["weight_decay"], g["betas"][1]) for g in groups] == [(0.5, 0.25, 0.75)] * 3
    assert len(read_model(tmp_path / "moco")[0].provenance.pictures) == 144


def test_odd_file_names_stay_text_and_are_read_back(tiny_data, tiny_flags, tmp_path):
    names = [b"a;=1+1;b.jpg", b"caf\xe9.jpg", b"x\t@y.jpg", b'q"|,+1.jpg', b"line\n=2.jpg", b"50%20.jpg", b"a\\b.jpg"]
    paths = {shutil.copy(s.path, tmp_path / os.fsdecode(name)) for s, name in zip(tiny_data.train, names, strict=False)}
    table = tmp_path / "labels.csv"
    pick = ["pretrain", "pick", "--crops", str(tmp_path), *tiny_flags[2:], "--out", str(table), "--columns"]
    assert main([*pick, "a;=1"]) == 1
    assert main([*pick, "hat"]) == 0
    header, *rows = table.read_text("utf-8-sig").splitlines()
    for separator in ";\t|":
        assert {len(cells) for cells in csv.reader(rows, delimiter=separator)} == {1}
    table.write_text("\n".join([header, *(row + ("yes", "no")[n % 2] for n, row in enumerate(rows))]))
    assert {sample.path for sample in load_labels(table).train} == paths


def test_a_name_cannot_steer_the_terminal(tmp_path, capsys):
    assert main(["check-data", str(tmp_path / os.fsdecode(b"\x1b[2J\xe9"))]) == 1
    assert "\\x1b[2J" in capsys.readouterr().err
