"""Real processes: two over gloo on loopback, and one that is killed."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
import torch.distributed.run

from python_tests.forked import run_forked, start_forked
from reid_sparse.cli.main import main
from reid_sparse.data.csv_dataset import load_labels
from reid_sparse.files import read_tensors
from reid_sparse.processes import process_group
from reid_sparse.setting import Command
from reid_sparse.training import override
from reid_sparse.training.engine import loop
from reid_sparse.training.pretraining import finetune_stream, pretrain_stream
from reid_sparse.training.run_folder import ActiveRun
from reid_sparse.training.tasks.moco import MocoSettings

TWO_ON_LOOPBACK = ["--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
TWO_ON_LOOPBACK += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", *TWO_ON_LOOPBACK, "-m", "reid_sparse.train"]
SAVE_OFTEN = """
from reid_sparse.cli.main import main
from reid_sparse.training.engine import loop
loop._SAVE_SECONDS = 0.5
raise SystemExit(main())
"""


@pytest.fixture(autouse=True)
def one_thread_on_loopback(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_two_processes_train_and_score_as_one_does(tiny_flags, tmp_path):
    """A batch of 21 and a test set of 24 + 48 do not divide evenly. Scoring comes before training too."""
    flags = [*tiny_flags, "--epochs", "1", "--set", "batch_identities=7", "batch_images=3", "triplet=1", "identity=0"]
    done = subprocess.run([*TORCHRUN, *flags, "--out", tmp_path / "two"], timeout=240, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Scores on") == 1
    assert len(list((tmp_path / "two/tensorboard").iterdir())) == 1
    assert main(["train", *flags, "--out", str(tmp_path / "one")]) == 0
    one, two = metrics(tmp_path / "one"), metrics(tmp_path / "two")
    for alone, together in zip(one["history"][:3], two["history"], strict=False):
        assert together["losses"] == pytest.approx(alone["losses"], rel=1e-3)
    assert (two["untrained_mAP"], two["sparsity"]) == (pytest.approx(one["untrained_mAP"]), one["sparsity"])

    rescore = ["evaluate", tmp_path / "two/model.safetensors", *tiny_flags[:2], "--json", tmp_path / "metrics.json"]
    assert main([*map(str, rescore), "--device", "cpu"]) == 0
    assert metrics(tmp_path)["mAP"] == pytest.approx(two["mAP"])


def test_two_processes_refit_as_one_does(tiny_flags, crowd, tmp_path):
    data = str(crowd.train[0].path.parents[1])
    flags = [*tiny_flags[2:], "--data", data, "--epochs", "1", "--set", "learning_rate=0"]
    assert run_forked(main, ["train", *flags, "--out", str(tmp_path / "two")], processes=2) == [0, 0]
    assert main(["train", *flags, "--out", str(tmp_path / "one")]) == 0
    one, two = (read_tensors(tmp_path / name / "model.safetensors")[0] for name in ("one", "two"))
    trained = read_tensors(tmp_path / "two/checkpoint.safetensors")[0]
    for name in ("fusion.factor_u", "fusion.core"):
        torch.testing.assert_close(two[name], one[name], rtol=0, atol=1e-3)
        assert (two[name] - trained[f"model/{name}"]).abs().max() > 0.01


def pretrain_both(out, paths, labels, recipe):
    with process_group(cpu := torch.device("cpu")):
        moco = MocoSettings(batch=32, queue=64)
        pretrain_stream(paths, recipe, moco, cpu, ActiveRun(Command.MOCO, recipe, f"{out} moco"))
        finetune_stream(load_labels(labels), recipe, cpu, ActiveRun(Command.FINETUNE, recipe, f"{out} labels"))


def test_two_processes_pretrain_as_one_does(tiny_data, tiny_recipe, label_table, tmp_path):
    """This backbone's batch norms hold an activation, which sharing their statistics must not lose."""
    recipe = override(tiny_recipe, {"backbone": "timm:test_efficientnet", "image_size": (64, 64), "epochs": 1})
    arguments = [sample.path for sample in tiny_data.train], label_table, recipe
    pretrain_both(tmp_path / "alone", *arguments)
    assert run_forked(pretrain_both, tmp_path / "together", *arguments, processes=2) == [0, 0]
    for task in ("moco", "labels"):
        alone, together = (metrics(tmp_path / f"{name} {task}.run")["history"] for name in ("alone", "together"))
        for expected, found in zip(alone[:3], together, strict=False):
            assert found["losses"] == pytest.approx(expected["losses"], rel=1e-3)


def test_when_one_process_dies_the_other_exits(tiny_flags, tmp_path):
    (tmp_path.parent / "save_often.py").write_text(SAVE_OFTEN)
    words = [tmp_path.parent / "save_often.py", "train", *tiny_flags, "--epochs", "100000", "--out", tmp_path]
    forking = ["--start-method", "fork", "--run-path"]  # so the workers need not import torch again
    launcher = start_forked(torch.distributed.run.main, [*TWO_ON_LOOPBACK, *forking, *map(str, words)])
    while not (tmp_path / "checkpoint.safetensors").exists():
        assert launcher.is_alive()
        time.sleep(0.1)
    workers = psutil.Process(launcher.pid).children()
    try:
        _, second = sorted(workers, key=lambda worker: worker.pid)
        second.kill()
        launcher.join(60)
        assert launcher.exitcode == 1
        assert not any(worker.is_running() for worker in workers)
    finally:
        launcher.terminate()
    assert read_tensors(tmp_path / "checkpoint.safetensors")[0]


def die_in_the_third_save(words):
    def fsync(descriptor):
        if next(syncs, None) is None:
            os.ftruncate(descriptor, 1000)
            os.kill(os.getpid(), signal.SIGKILL)

    syncs = iter(range(3))  # the config, and two checkpoints
    os.fsync = fsync
    loop._SAVE_SECONDS = 0
    main(words)


def test_a_kill_during_a_save_resumes_to_the_very_weights(tiny_flags, tmp_path):
    command = ["train", *tiny_flags, "--out"]
    out = tmp_path / "killed"
    assert run_forked(die_in_the_third_save, [*command, str(out)]) == [-signal.SIGKILL]
    assert list(out.glob(".checkpoint.safetensors*.partial"))
    for flags in ([str(out), "--resume"], [str(tmp_path / "whole")]):
        assert run_forked(main, [*command, *flags]) == [0]
    assert not list(out.glob("*.partial"))
    resumed, whole = (read_tensors(folder / "model.safetensors")[0] for folder in (out, tmp_path / "whole"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
