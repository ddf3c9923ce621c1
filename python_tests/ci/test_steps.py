"""How `.ci/gpu` deals with steps that fail or hang. `.ci/gpu rehearse` runs the real ones."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
import torch
from gpu_check import background, main, pieces, prepare, steps, tests, training
from gpu_check.steps import PASSED, Runner
from gpu_check.without_kernels import switch_off
from gpu_check.workspace import ROOT, Workspace

from reid_sparse.ops.backends import registry

HANG_WITH_A_CHILD = "trap '' INT; sleep 600 & echo $! > $0; wait"


@pytest.fixture
def runner(tmp_path):
    return Runner(Workspace(tmp_path), seconds=780)


def test_a_step_that_fails_hangs_or_is_missing_stops_no_other(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "_GRACE_SECONDS", 0.1)
    runner.together(
        lambda: runner.run("hangs", ["sh", "-c", HANG_WITH_A_CHILD, tmp_path / "pid"], 1),
        lambda: runner.run("fails", ["sh", "-c", "echo why; exit 3"], 60),
        lambda: runner.run("missing", [tmp_path / "no program"], 60),
        lambda: 1 / 0,
    )
    assert runner.run("passes", ["true"], 60)
    assert sorted(runner.failures) == ["fails", "hangs", "missing", "script"]
    assert "hangs: stopped at its time limit" in (tmp_path / "results/summary.txt").read_text()
    assert runner.log_of("fails").read_text().endswith("\nwhy\n")
    child = int((tmp_path / "pid").read_text())
    assert runner.wait(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie", 5)


def test_a_piece_ends_in_its_time_with_one_archive(tmp_path, monkeypatch):
    def two_slow_steps(runner):
        for name in ("first", "second"):
            runner.run(name, ["sleep", "600"], 600)

    monkeypatch.setattr(main, "prepare", lambda _: None)
    monkeypatch.setattr(Runner, "stop_on_signals", lambda _: None)
    monkeypatch.setattr(pieces, "time_kernels", two_slow_steps)
    assert main._archive_piece(Workspace(tmp_path), 2, 0.01, 0, tmp_path / "out") == 1
    (path,) = (tmp_path / "out").iterdir()
    with tarfile.open(path) as archive:
        first, second = archive.extractfile("./summary.txt").read().decode().splitlines()
    assert "time limit" in first and "no time was left" in second


def pretend(runner, monkeypatch, failing=(), seconds_per_epoch=5):
    """Stands in for the steps' commands. Returns each step's command line and variables, by its name."""
    calls = {}

    def outcome(name, words, seconds, variables):
        calls[name] = " ".join([*words, *(f"{key}={value}" for key, value in variables.items())])
        runner.log_of(name).touch()
        if name.startswith("pace"):
            is_compiled = int(words[words.index("--epochs") + 1]) >= 15
            pace = {"seconds_per_epoch": seconds_per_epoch, "fewest_compiled_epochs": 15}
            if not is_compiled:
                pace = {"seconds_per_epoch": 2 * seconds_per_epoch, "fewest_compiled_epochs": 0}
            Path(words[-1]).write_text(json.dumps(pace))
        return "failed" if name in failing else PASSED

    monkeypatch.setattr(runner, "_outcome", outcome)
    monkeypatch.setattr(training, "_record", lambda *_: None)
    return calls


def test_if_the_cuda_kernels_do_not_compile_the_rest_is_built(runner, monkeypatch):
    calls = pretend(runner, monkeypatch, failing=["build"])
    prepare.prepare(runner)
    assert [line.split()[-1] for line in calls.values()] == ["REID_SPARSE_CUDA=1", "REID_SPARSE_CUDA=0"]


@pytest.mark.parametrize(("seconds_per_epoch", "epochs"), [(1, 60), (10, 52), (50, 5), (1000, None)])
def test_the_epochs_are_those_that_fit(runner, monkeypatch, seconds_per_epoch, epochs):
    calls = pretend(runner, monkeypatch, seconds_per_epoch=seconds_per_epoch)
    training.train_in_time(runner, training.DEFAULT)
    if epochs:
        assert f"--epochs {epochs} " in calls["train-default"]
    else:
        assert "train-default" in runner.failures and "train-default" not in calls


@pytest.mark.parametrize("failed", [None, "cuda", "triton"])
def test_training_does_without_the_kernels_if_their_tests_failed(runner, monkeypatch, failed):
    calls = pretend(runner, monkeypatch, failing=[f"tests-{failed}"])
    for backend in tests.KERNELS:
        tests.test_kernels(runner, backend)
    training.train_in_time(runner, training.DEFAULT)
    assert ("-m gpu_check.without_kernels" in calls["train-default"]) == bool(failed)
    assert "train-default-plain" not in calls


def test_a_run_that_fails_is_tried_again_plain(runner, monkeypatch):
    calls = pretend(runner, monkeypatch, failing=["train-default"])
    training.train_in_time(runner, training.DEFAULT)
    assert "compile=false" in calls["train-default-plain"] and "compile=false" not in calls["train-default"]


def test_with_the_kernels_switched_off_matmul_is_left(monkeypatch):
    gpu = torch.device("cuda", 0)
    monkeypatch.setattr(registry, "_faults", {})
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    pytest.importorskip("triton")
    assert "triton" in registry.candidates("auto", gpu, torch.float32)
    with pytest.warns(UserWarning, match="did not pass its tests"):
        switch_off(gpu)
    assert registry.candidates("auto", gpu, torch.float32) == ["matmul"]


def test_the_background_run_is_started_once_and_waited_for(runner, capsys):
    """It ends at once, for lack of time."""
    with background._open_lock(runner.workspace) as lock:
        assert background._acquire(lock)
        background.start(runner, -background.OVERRUN_SECONDS)
        background.wait(runner, 0)
    assert "still running" in capsys.readouterr().out
    background.start(runner, -background.OVERRUN_SECONDS)
    background.wait(runner, 60)
    assert capsys.readouterr().out.count("train-default: not run") == 1


def test_the_sanitizer_is_given_our_kernels_and_files_that_exist():
    assert {"kernel_substring=reid_sparse", "kernel_name=update_kernel"} <= set(tests.kernel_filters())
    assert all((ROOT / path).is_file() for path in tests._SANITIZED_FILES)


def test_a_piece_starts_with_the_standard_library_alone():
    subprocess.run([sys.executable, "-S", ROOT / ".ci/gpu", "piece", "--help"], check=True, capture_output=True)
