"""Each benchmark runs at a toy size. Nothing here depends on how fast."""

import importlib
import json
import sys

import pytest


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(name, *flags, **constants):
        module = importlib.import_module(name)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        flags = "--device", "cpu", "--json", tmp_path / "x.json", *flags
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        module.main()
        return json.loads((tmp_path / "x.json").read_text())

    return run


def test_sweep(run, tmp_path):
    small = {"DEFAULT_RANKS": {"cpu": (12, 10, 16)}, "CORES": {"cpu": [(9, 7, 5)]}}
    flags = "--seconds", 0, "--no-compile", "--plot", tmp_path / "x.png"
    rows = run("sweep", *flags, **small, SPARSITIES=[0.9], BATCHES=[1])["rows"]
    assert [(row["sweep"], row["pass"], row["core_entries"]) for row in rows] == [
        ("sparsity", "forward + backward", 1920),
        ("batch", "inference", 1920),
        ("rank", "forward + backward", 315),
    ]
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")


def test_update(run):
    (row,) = run("update", "--seconds", 0, CORES=[(20, 12, 9)])["rows"]
    assert row["speedup"] == row["stock"]["median"] / row["ours"]["median"]


def test_a_wrong_update_is_not_timed(run, monkeypatch):
    monkeypatch.setattr("reid_sparse.tucker.CoreAdam.step", lambda self: None)
    with pytest.raises(SystemExit, match="differ"):
        run("update", CORES=[(20, 12, 9)])


@pytest.fixture
def in_this_process(monkeypatch):
    for name in ("scoring", "search"):
        monkeypatch.setattr(f"{name}.in_new_process", importlib.import_module("timing")._with_peak)


@pytest.mark.usefixtures("in_this_process")
def test_scoring(run):
    rows = run("scoring", SIZES={"toy": (20, 90, 9)})["rows"]
    assert [(row["rerank"], row["mAP"] > 0.5, row["peak_bytes"] > 1e7) for row in rows] == [
        (False, True, True),
        (True, True, True),
    ]


@pytest.mark.usefixtures("in_this_process")
def test_search(run):
    assert list(run("search", "--items", 300)["times"]) == ["by image", "by attributes", "by both"]


def test_decomposition(run):
    ours, *theirs = (
        row["relative_error"] for row in run("decomposition", SHAPE=(30, 20, 8), RANKS=(6, 5, 3))["rows"].values()
    )
    assert theirs == pytest.approx([ours, ours], abs=1e-4)


def test_training(run):
    found = run("training", "--recipe", "demo", "--steps", 1, PEOPLE=16)
    assert (found["batch"], len(found["step_ms"]), list(found["fusion_share"])) == (64, 3, ["ours", "stock"])


def test_accuracy(run, tiny_flags, tmp_path):
    found = run("accuracy", *tiny_flags, "--epochs", 1, "--out", tmp_path / "out")
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("out/runs/*/metrics.json")]
    mean_ap = {(metrics["fusion"], *metrics["sparsity"][:1]): 100 * metrics["mAP"] for metrics in runs}
    margins = [margin["mAP"] for margin in found["margins"]]
    assert len(runs) == 5
    assert margins[0] == pytest.approx(mean_ap["tucker", 0.25] - mean_ap["identity",])
    assert margins[-1] == pytest.approx(mean_ap["tucker", 0.5] - mean_ap["tucker", 0])


def test_large_set(run):
    assert run("large_set", "--identities", 20, "--seconds", 1)["steps"] >= 1
