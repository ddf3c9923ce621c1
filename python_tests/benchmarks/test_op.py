"""Each benchmark of benchmarks/op, and record.py, runs at a toy size. Nothing here depends on how fast."""

import importlib
import json
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from benchmarks import record
from benchmarks.harness import timing
from benchmarks.op import comparison, points
from reid_sparse.tucker import CoreAdam, SparsitySchedule


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(name, *flags, **constants):
        module = importlib.import_module(f"benchmarks.{name}")
        for holder in (module, comparison):  # it cannot be undone, so the tests' process is spared it
            monkeypatch.setattr(holder, "keep_freed_memory", lambda: True, raising=False)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        flags = "--device", "cpu", "--json", tmp_path / "x.json", *flags
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        module.main()
        return json.loads((tmp_path / "x.json").read_text())

    return run


QUICK = "--seconds", 0, "--no-compile", "--precision", "float32", "bfloat16"


def test_the_harness_imports_no_benchmark():
    for path in Path(timing.__file__).parent.glob("*.py"):
        assert not re.search(r"^\s*(from|import) benchmarks\b(?!\.harness)", path.read_text(), re.MULTILINE), path.name


def test_sweep(run, tmp_path, monkeypatch):
    monkeypatch.setitem(comparison.DEFAULT_RANKS, "cpu", (12, 10, 16))
    toy = {"SPARSITIES": [0.9], "BATCHES": [256], "TRACKER_BATCHES": [1], "CORNERS": [(2, (3, 1, 5))]}
    for name, value in toy.items():
        monkeypatch.setattr(points, name, value)
    over = "--over", "paper", "sparsity", "batch", "inference", "corner"
    rows = run("op.sweep", *QUICK, *over, "--plot", tmp_path / "x.png")["rows"]
    assert [row["precision"] for row in rows] == ["float32"] * 7 + ["bfloat16"] * 7
    assert [(row["sweep"], row["timed"], row["live"]) for row in rows[2:7]] == [
        ("paper", "forward + backward", [9, 8, 12]),
        ("sparsity", "forward + backward", [1, 1, 2]),
        ("batch", "forward + backward", [9, 8, 12]),
        ("inference", "inference", [9, 8, 12]),
        ("corner", "forward + backward", [2, 1, 4]),
    ]
    assert rows[2]["entries"] == rows[4]["entries"]  # one problem, one timing
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")


def test_layer(run, monkeypatch):
    monkeypatch.setitem(comparison.DEFAULT_RANKS, "cpu", (12, 10, 16))
    rows = run("op.layer", *QUICK, FEATURES=20, SPARSITIES=[0.75])["rows"]
    assert [row["part"] for row in rows] == ["the core", "the whole layer"] * 2


def test_bilinear(run):
    (row,) = run("op.bilinear", "--point", 24, 40, "--seconds", 0)["rows"]
    assert list(row["milliseconds"]) == ["ours", "nn.Bilinear", "einsum", "any stock"]
    assert row["extra_bytes"]["einsum"] >= 40 * 24 * 24 * 4  # a matrix for each sample


def test_broadcast(run):
    from benchmarks.op.broadcast import BroadcastCase

    rows = run(
        "op.broadcast",
        *QUICK,
        CASES={"shared": BroadcastCase(3, 1, 4, (9, 8, 7)), "pairs": BroadcastCase(2, 3, 4, (9, 1, 7))},
    )["rows"]
    assert [(row["name"], len(row["milliseconds"])) for row in rows] == [("shared", 4), ("pairs", 4)] * 2


def test_tucker_epoch(run, knowledge_graph):
    rows = run("op.tucker_epoch", knowledge_graph, "--size", 8, "--no-compile")["rows"]
    assert [row["dead"] for row in rows] == [0, 0.25, 0.5]


def test_host_time_is_recorded_once(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setattr(record, "PARTS", {"host_time": ["op.host_time", "--seconds", "0"], "done": ["no such script"]})
    (tmp_path / "x.json").write_text('{"done": 1}')
    monkeypatch.setattr(sys, "argv", ["record.py", str(tmp_path / "x.json"), "--title", "Toy"])
    record.main()
    stored = json.loads((tmp_path / "x.json").read_text())
    assert (stored["title"], stored["done"]) == ("Toy", 1)
    assert [row["name"] for row in stored["host_time"]["rows"]][-2:] == ["cuda", "triton"]


def test_update_times_the_right_steps_on_each_side(run, monkeypatch):
    """The clock is a stand-in, which only the three kinds of step move, each by its own amount."""
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.seconds, monotonic=lambda: 0))

    def charge(owner, milliseconds):
        real_step = owner.step

        def step(*arguments):
            clock.seconds += milliseconds / 1e3
            return real_step(*arguments)

        monkeypatch.setattr(owner, "step", step)

    charge(CoreAdam, 2)
    charge(torch.optim.Adam, 3)
    charge(SparsitySchedule, 4)
    (row,) = run("op.update", "--seconds", 0, CORES=[(20, 12, 9)])["rows"]
    assert [row["ours"]["median"], row["stock"]["median"], row["speedup"]] == pytest.approx([2, 7, 3.5])


def test_a_wrong_update_is_not_timed(run, monkeypatch):
    monkeypatch.setattr("reid_sparse.tucker.CoreAdam.step", lambda self: None)
    with pytest.raises(SystemExit, match="differ"):
        run("op.update", CORES=[(20, 12, 9)])


def test_decomposition(run):
    pytest.importorskip("tensorly")
    ours, *theirs = (
        row["relative_error"] for row in run("op.decomposition", SHAPE=(30, 20, 8), RANKS=(6, 5, 3))["rows"].values()
    )
    assert theirs == pytest.approx([ours, ours], abs=1e-4)
