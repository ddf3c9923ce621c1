"""Work that was good stays good."""

import itertools
import json
import shutil
import signal
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.errors import InputError, Stopped
from reid_sparse.files import write_atomically
from reid_sparse.model import read_model
from reid_sparse.report import summary
from reid_sparse.retrieval import similarity
from reid_sparse.setting import Command
from reid_sparse.training import RECIPES, override, run_files, run_folder, train
from reid_sparse.training.run_folder import ActiveRun, RunFolder

from .test_run import assert_same_weights, signal_after


def state_of(out):
    files = [path for path in out.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


class Killed(BaseException):
    pass


@contextmanager
def kill_at(number, root):
    """From this number on, each change to a file under `root` fails, as if the process had died."""
    changes = itertools.count()

    def mortal(change):
        def checked(path, *arguments, **options):
            if path.absolute().is_relative_to(root) and path.exists() and next(changes) >= number:
                raise Killed
            return change(path, *arguments, **options)

        return checked

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, mortal(getattr(Path, name)))
        yield


def write_run(out, text, overwrite=False):
    """Takes a run of no steps through its life cycle. Each of its files holds `text`."""
    recipe = replace(RECIPES["demo"], name=text)
    run = ActiveRun(Command.TRAIN, recipe, out, overwrite=overwrite)
    model = SimpleNamespace(backbone=None, state_dict=dict)
    task = SimpleNamespace(recipe=recipe, model=model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_folder, "Trainer", lambda task: SimpleNamespace(task=task, steps=0, history=[text]))
        patch.setattr(run_folder, "save_model", lambda _, path, *__, **___: write_atomically(path, text))
        with run.training(task, run.make_config(recipe, {})):
            work = run.folder.latest()
            (work / run_files.TENSORBOARD).mkdir(exist_ok=True)
            for name in (f"{run_files.TENSORBOARD}/events.out.tfevents.{text}", run_files.CHECKPOINT):
                (work / name).write_text(text)
            run.finish({}, {})


def test_a_kill_at_any_point_of_an_overwrite_leaves_one_whole_run(tmp_path):
    outcomes = []
    for number in itertools.count():
        out = tmp_path / str(number)
        write_run(out, "old")
        (out / run_files.REPORT).write_text("old")
        try:
            with kill_at(number, out):
                write_run(out, "new", overwrite=True)
            break
        except Killed:
            assert (out / run_files.MODEL).exists()
        RunFolder(Command.TRAIN, out).latest()
        outcomes.append((out / run_files.MODEL).read_text())
        files = [path for path in state_of(out) if run_files.REPLACEMENT not in path.parts]
        assert len(files) == {"old": 6, "new": 5}[outcomes[-1]]
        assert all(outcomes[-1] in path.read_text() for path in files)
    assert set(outcomes) == {"old", "new"}


@pytest.mark.parametrize("kind", ["train", "moco", "finetune"])
def test_an_overwritten_model_stays_until_the_new_one_is_whole(kind, tiny_flags, label_table, tmp_path, capsys):
    words = {
        "train": ["train", *tiny_flags],
        "moco": ["pretrain", "moco", *tiny_flags, "--batch", "48", "--queue", "64"],
        "finetune": ["pretrain", "finetune", str(label_table), *tiny_flags[2:]],
    }[kind]
    command = [*words, "--out", str(tmp_path / "out"), "--epochs"]
    model = tmp_path / "out" / run_files.MODEL if kind == "train" else tmp_path / "out"
    assert main([*command, "1"]) == 0
    before = state_of(tmp_path)
    assert main([*command, "3", "--overwrite", "--set", "learning_rate=1e30"]) == 1
    assert "not finite" in capsys.readouterr().err
    with pytest.MonkeyPatch.context() as patch:
        signal_after(patch, 5, signal.SIGTERM)
        assert main([*command, "6", "--overwrite"]) == 128 + signal.SIGTERM
    assert before.items() < state_of(tmp_path).items()
    assert main([*command, "6", "--resume"]) == 0
    assert read_model(model)[1]["recipe"]["epochs"] == 6
    assert not list(tmp_path.rglob(run_files.REPLACEMENT))
    assert not before.items() & state_of(tmp_path).items()


def test_fine_tuning_at_rate_0_does_not_drift(crowd, tiny_recipe, tmp_path):
    recipe = replace(tiny_recipe, epochs=2)
    cosines = []
    for turn in range(4):
        parts = train(crowd, recipe, tmp_path / str(turn), "cpu").evaluation.gallery.two_part
        cosines.append(similarity(parts, parts))
        recipe = override(recipe, {"finetune": str(tmp_path / f"{turn}/model.safetensors"), "learning_rate": 0})
    assert (cosines[3] - cosines[1]).abs().mean() < 0.005


def test_the_flat_embedding_of_few_people_has_its_full_size(tiny_data, tiny_recipe, tmp_path):
    few = replace(tiny_data, train=tiny_data.train[:36])
    run = train(few, override(tiny_recipe, {"epochs": 1, "sparsity": 0}), tmp_path, "cpu")
    assert Extractor(run.model, "cpu").embed([]).shape == (0, 12)


def test_fine_tuning_shows_the_scores_before(tiny_run, tiny_data, tiny_recipe, tmp_path):
    changes = {"finetune": str(tiny_run[1] / "model.safetensors"), "learning_rate": 3, "image_size": (16, 16)}
    metrics = train(tiny_data, override(tiny_recipe, changes, {"epochs": 1}), tmp_path, "cpu").metrics
    assert metrics["before"]["mAP"] == pytest.approx(tiny_run[0].metrics["mAP"])
    assert summary(metrics).count("before fine-tuning") == 2 and "got worse" in summary(metrics)


@pytest.mark.parametrize("keeps_checkpoint", [True, False])
def test_resuming_a_finished_run_changes_nothing(tiny_flags, tmp_path, keeps_checkpoint, capsys):
    command = ["train", *tiny_flags, "--epochs", "1", "--out", str(tmp_path), "--resume"]
    assert main(command) == 0
    said = capsys.readouterr().out
    if not keeps_checkpoint:
        (tmp_path / run_files.CHECKPOINT).unlink()
    before = state_of(tmp_path)
    assert main(command) == 0
    assert (state_of(tmp_path), capsys.readouterr().out) == (before, said)


def test_resume_with_overwrite_is_refused(tiny_run, tiny_data, tiny_recipe, tmp_path):
    out = shutil.copytree(tiny_run[1], tmp_path / "run")
    before = state_of(out)
    with pytest.raises(InputError, match="choose one"):
        train(tiny_data, tiny_recipe, out, resume=True, overwrite=True)
    assert state_of(out) == before


def test_two_runs_at_once_take_two_folders(tmp_path):
    with run_files.new_folder(tmp_path, "cpu") as first, run_files.new_folder(tmp_path, "cpu") as second:
        assert (first.name, second.name) == ("cpu", "cpu-2")


@pytest.mark.parametrize("start", ["--finetune", "--attribute-weights"])
def test_a_checkpoint_needs_only_itself_and_the_data(tiny_run, tiny_flags, tmp_path, start):
    model = shutil.copy(tiny_run[1] / "model.safetensors", tmp_path / "start")
    command = ["train", *tiny_flags, "--no-attributes", start, str(model), "--epochs", "2", "--out"]
    assert main([*command, str(tmp_path / "whole")]) == 0
    with pytest.MonkeyPatch.context() as patch:
        signal_after(patch, 3, signal.SIGTERM)
        assert main([*command, str(tmp_path / "stopped")]) == 128 + signal.SIGTERM
    model.unlink()
    (tmp_path / "alone").mkdir()
    shutil.copy(tmp_path / "stopped" / run_files.CHECKPOINT, tmp_path / "alone")
    assert main(["train", "--resume", "--device", "cpu", "--out", str(tmp_path / "alone")]) == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "alone")
    whole, alone = (json.loads((tmp_path / name / run_files.METRICS).read_text()) for name in ("whole", "alone"))
    assert alone | {"seconds": 0} == whole | {"seconds": 0}


def test_a_run_resumes_after_its_data_was_renamed(tiny_run, tiny_data, tiny_recipe, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        signal_after(patch, 3, signal.SIGTERM)
        train(tiny_data, tiny_recipe, tmp_path, "cpu")
    resumed = train(replace(tiny_data, name="renamed"), tiny_recipe, tmp_path, "cpu", resume=True)
    torch.testing.assert_close(resumed.model.state_dict(), tiny_run[0].model.state_dict(), rtol=0, atol=0)
