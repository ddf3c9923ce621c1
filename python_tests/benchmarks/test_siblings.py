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
        ("batch", "forward", 1920),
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
