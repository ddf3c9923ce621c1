"""The life cycle that `train`, `adapt` and `pretrain` share."""

import itertools
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import torch

from reid_sparse.cli.main import main
from reid_sparse.files import read_tensors
from reid_sparse.setting import Command
from reid_sparse.training.adaptation import adapting, gain
from reid_sparse.training.run_folder import RunFolder, RunState

from .test_kept_work import Killed, kill_at, state_of
from .test_run import signal_after

COMMANDS = [Command.TRAIN, Command.ADAPT, Command.MOCO, Command.FINETUNE]
PRETRAINING = COMMANDS[2:]


@pytest.fixture
def start(tiny_flags, tiny_run, tiny_data, label_table, tmp_path, monkeypatch):
    """Starts a run of two epochs. Its inputs have relative paths, and it has options that are not the default."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(adapting, "MIN_CROPS", 100)
    monkeypatch.setattr(gain, "MIN_HELD_OUT_PEOPLE", 2)
    monkeypatch.setattr(gain.HeldOutScores, "require_gain", lambda scores: None)
    shutil.copy(tiny_run[1] / "model.safetensors", "parent")
    shutil.copy(label_table, "labels.csv")
    Path("data").symlink_to(tiny_data.origin)
    Path("crops").symlink_to(tiny_data.train[0].path.parent)
    options = {
        Command.TRAIN: ["--data", "data", *tiny_flags[2:], "--set", "batch_identities=12", "batch_images=6"],
        Command.ADAPT: ["parent", "--data", "crops", "--set", "bfloat16=false"],
        Command.MOCO: ["--crops", "crops", "--batch", "72", "--queue", "80", *tiny_flags[2:]],
        Command.FINETUNE: ["labels.csv", "--stream", "parent", *tiny_flags[2:]],
    }

    def run(command, out, *more):
        return main([*command.split(), *options[command], "--epochs", "2", "--seed", "3", "--out", out, *more])

    return run


def stop(start, command, out):
    with pytest.MonkeyPatch.context() as patch:
        signal_after(patch, 3, signal.SIGTERM)
        assert start(command, out) == 128 + signal.SIGTERM


def weights(command, out):
    tensors, _ = read_tensors(RunFolder(command, out).model_file)
    return tensors


@pytest.mark.parametrize("command", COMMANDS)
def test_the_folder_alone_goes_on_from_anywhere_to_the_same_weights(command, start, tmp_path, monkeypatch, caplog):
    out = tmp_path / "my run"
    folder = RunFolder(command, out)
    assert folder.state() == RunState.NEW
    assert start(command, "whole") == 0
    stop(start, command, str(out))
    assert folder.state() == RunState.STOPPED
    _, _, advice = caplog.messages[-1].partition(": reid-sparse ")
    assert shlex.split(advice) == [*command.split(), "--resume", "--out", str(out)]

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert main(shlex.split(advice)) == 0
    assert folder.state() == RunState.FINISHED
    torch.testing.assert_close(weights(command, out), weights(command, tmp_path / "whole"), rtol=0, atol=0)
    assert folder.has_checkpoint() == (command == Command.TRAIN)

    before = state_of(tmp_path)
    assert main([*command.split(), "--resume", "--out", str(folder.path)]) == 0
    assert state_of(tmp_path) == before


@pytest.mark.parametrize("command", COMMANDS)
def test_a_stopped_run_refuses_other_settings_and_other_commands(command, start, tmp_path, capsys):
    stop(start, command, "run")
    before = state_of(tmp_path)
    (other,) = {*(PRETRAINING if command in PRETRAINING else COMMANDS[:2])} - {command}
    refusals = {
        "seed was 3 and is now 4": [*command.split(), "--resume", "--seed", "4"],
        f"reid-sparse {command} --resume": [*other.split(), "--resume"],
    }
    for message, words in refusals.items():
        assert main([*words, "--out", "run"]) == 1
        assert message in capsys.readouterr().err
    assert state_of(tmp_path) == before


@pytest.mark.parametrize("command", COMMANDS)
def test_resuming_nothing_is_refused(command, tmp_path, capsys):
    assert main([*command.split(), "--resume", "--out", str(tmp_path / "typo")]) == 1
    assert "there is no run to resume" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS[1:])
def test_a_new_run_needs_its_data(command, tmp_path, capsys):
    assert main([*command.split(), "--out", str(tmp_path / "run")]) == 1
    assert "is needed, unless --resume" in capsys.readouterr().err


@pytest.mark.parametrize("command", COMMANDS)
def test_an_input_that_is_gone_is_named(command, start, capsys):
    stop(start, command, "run")
    for name in ("data", "crops", "labels.csv"):
        Path(name).unlink()
    assert main([*command.split(), "--resume", "--out", "run"]) == 1
    assert "which is gone; if it has moved, name it again" in capsys.readouterr().err


def test_a_checkpoint_is_not_taken_for_a_run_that_has_not_begun(start, capsys, caplog):
    stop(start, Command.TRAIN, "run")
    assert main(["train", "--resume", "--out", "run/checkpoint.safetensors"]) == 1
    assert "is a file, not a folder" in capsys.readouterr().err
    assert "from the beginning" not in caplog.text


def test_inputs_that_have_moved_are_named_again_and_must_be_the_same(start, tiny_run, tmp_path, capsys):
    stop(start, Command.ADAPT, "run")
    Path("parent").rename("moved")
    Path("crops").rename("moved crops")
    resume = ["--resume", "--out", "run", "--data", "moved crops"]
    assert main(["adapt", *resume]) == 1
    assert "parent is not a file" in capsys.readouterr().err
    assert main(["adapt", str(Path(__file__).parents[1] / "released/0.2.0/models/tucker.safetensors"), *resume]) == 1
    assert "start_model was" in capsys.readouterr().err
    assert main(["adapt", "moved", *resume]) == 0


def test_after_a_kill_at_any_write_moco_ends_with_its_last_weights(start, tmp_path):
    assert start(Command.MOCO, "whole") == 0
    for number in itertools.count():
        try:
            with kill_at(number, tmp_path):
                start(Command.MOCO, str(number))
            break
        except Killed:
            assert start(Command.MOCO, str(number), "--resume") == 0
        ended, whole = (weights(Command.MOCO, tmp_path / name) for name in (str(number), "whole"))
        torch.testing.assert_close(ended, whole, rtol=0, atol=0)
        assert not list(tmp_path.glob(f"{number}.run/*checkpoint*"))
    assert number >= 6


def test_a_stream_that_was_deleted_is_not_taken_for_finished_after_one_epoch(start, tmp_path):
    assert start(Command.MOCO, "stream") == 0
    Path("stream").unlink()
    with pytest.MonkeyPatch.context() as patch:
        signal_after(patch, 3, signal.SIGTERM)
        assert main(["pretrain", "moco", "--resume", "--out", "stream"]) == 128 + signal.SIGTERM
    assert RunFolder(Command.MOCO, tmp_path / "stream").state() == RunState.STOPPED
