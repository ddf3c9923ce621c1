"""Each benchmark of re-ID on crops runs at a toy size. Nothing here depends on how fast."""

import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from benchmarks.harness import timing
from benchmarks.reid import adapting_check, adapting_memory, scoring, verdicts
from python_tests.benchmarks.reid_scripts import (
    assert_fills_the_page,
    fork_python_commands,
    peak_gb,
    raise_peak,
    rows_where,
    run_script,
)
from reid_sparse.data import Sample
from reid_sparse.model.heads import HEADS
from reid_sparse.retrieval import TwoPart
from reid_sparse.training import RECIPES, override


@pytest.fixture
def run(monkeypatch, tmp_path):
    return partial(run_script, monkeypatch, tmp_path)


def test_scoring_gives_each_job_its_own_score_and_peak(run):
    peaks = []

    def evaluate(*arguments, rerank):
        peaks.append(raise_peak(0.03))
        return real_evaluate(*arguments, rerank=rerank)

    real_evaluate = scoring.evaluate
    size = scoring.SetSize(queries=20, gallery=90, people=9)
    constants = {"SET_SIZES": {"toy": size}, "_NOISE_STD": 3, "find_spec": lambda _: None}
    rows = run("scoring", evaluate=evaluate, in_new_process=timing._with_peak, **constants)["rows"]
    test_set = scoring.generate_set(size, torch.device("cpu"))
    scores = [100 * real_evaluate(*test_set, rerank=rerank).mAP for rerank in (False, True)]
    assert [row["job"] for row in rows] == ["Scoring", "Re-ranking"]
    assert [row["mAP"] for row in rows] == pytest.approx(scores)
    assert min(scores) > 50
    assert scores[0] != pytest.approx(scores[1])
    assert [row["peak_gb"] for row in rows] == pytest.approx(peaks, abs=0.01)
    assert_fills_the_page("scoring", rows, but=["scorer"])


def test_search(run):
    rows = run("search", "--items", 300, in_new_process=timing._with_peak)["rows"]
    assert {"Search by image", "Add one item", "Erase one item"} < {row["job"] for row in rows}
    assert_fills_the_page("search", rows)


def test_feedback(run, tiny_run, tiny_data):
    words = "feedback", tiny_run[1] / "model.safetensors", tiny_data.origin
    (few,) = run(*words, _PAGE_HITS=1)["rows"]
    (everything,) = run(*words, _PAGE_HITS=16)["rows"]
    assert 0 < few["both"] < everything["both"] == everything["confirming"] == everything["without"] == 100
    assert_fills_the_page("feedback", [few])


def test_verdicts(run, tiny_run, tiny_data):
    data = tiny_data.origin
    flags = "--home", data, "--deals", 1, "--false-accept-rate", 0.2
    rows = run("verdicts", tiny_run[1] / "model.safetensors", *flags)["rows"]
    assert {"all crops", "one crop of each person", "calibrated"} < {row["index"] for row in rows}
    assert all(row["present_absent"] == 0 for row in rows)  # so few people cannot show a rate of 5%
    assert_fills_the_page("verdicts", rows)


def test_verdicts_count_the_present_people_who_are_called_absent(monkeypatch):
    """Each person has a direction of their own. Three of the 30 in the index are disguised on the query's camera."""
    directions = iter(torch.eye(128))

    def view(person, camera, direction):
        sample = Sample(Path(f"{person}_{camera}.jpg"), str(person), camera, ())
        return [verdicts.EmbeddedCrop(sample, TwoPart(direction + 0.01 * torch.randn(1, 128), torch.ones(1, 1)))]

    people = [
        [view(person, camera, direction) for camera in range(4)]
        for person, direction in zip(range(70), directions, strict=False)
    ]
    calibrators, present, strangers = people[:30], people[30:60], people[60:]
    for number, person in enumerate(present[:3], start=30):
        person[0] = view(number, 0, next(directions))
    all_cases = verdicts.home_cases
    monkeypatch.setattr(verdicts, "_deal", lambda *_: (calibrators, present, strangers))
    monkeypatch.setattr(verdicts, "home_cases", lambda *arguments: {"all crops": all_cases(*arguments)["all crops"]})
    rows = verdicts.verdict_rates(people, people, SimpleNamespace(cohort=lambda: None), deals=1, rate=0.05)
    assert len(rows) == 2
    for row in rows:
        assert 10 <= row["present_absent"] < 25
        assert row["present_match"] + row["present_absent"] == pytest.approx(100, abs=11)
        assert row["strangers_absent"] >= 80
        assert row["strangers_match"] <= 20


def test_training(run, tiny_recipe, monkeypatch):
    monkeypatch.setitem(RECIPES, "demo", tiny_recipe)
    monkeypatch.setattr("os.cpu_count", lambda: 1)  # the plain loops' workers
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # the script sets it
    # `keep_freed_memory` cannot be undone, so the tests' process is spared it.
    figures = run("training", "--recipe", "demo", "--steps", 1, PEOPLE=8, keep_freed_memory=lambda: True)
    assert (figures["batch"], len(figures["step_ms"]), list(figures["fusion_share"])) == (32, 3, ["ours", "stock"])


def test_accuracy(run, tiny_flags, market_folder, tmp_path, monkeypatch):
    for rival in ("linear", "linear_identity"):  # the script registers them; this takes them out again
        monkeypatch.setitem(HEADS, rival, None)
    for image in sorted((market_folder / "query").iterdir())[::2]:  # so that it is another test set
        image.unlink()
    flags = "--epochs", 1, "--sparsities", "--test", market_folder, "--out", tmp_path / "out"
    figures = run("accuracy", *tiny_flags, *flags)
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("out/runs/*/metrics.json")]
    mean_ap = {(metrics["fusion"], metrics["sparsity"][0]): 100 * metrics["mAP"] for metrics in runs}
    leads = [margin["leads"] for margin in figures["margins"]]
    assert len(runs) == 5
    assert leads[0][0] == pytest.approx(mean_ap["tucker", 0.25] - mean_ap["linear", 0], abs=1e-3)
    assert leads[-1][0] == pytest.approx(mean_ap["tucker", 0.5] - mean_ap["tucker", 0], abs=1e-3)
    assert leads[0][1] != leads[0][0]
    home_rows = figures["rows"][::2]
    assert [row["epochs"] for row in home_rows] == ["1", "1", "2", "1", "1"]  # one stream is half the work
    assert home_rows[1]["mAP"] == pytest.approx(mean_ap["linear", 0])
    assert_fills_the_page("accuracy", figures["rows"], but=["mAP_std"])


def test_recipe_parts_trains_each_variant(run, tiny_flags, tmp_path):
    flags = "--epochs", 1, "--set", "optimizer=muon", "stripes=2", "--out", tmp_path / "out"
    rows = run("recipe_parts", *tiny_flags, *flags)["rows"]
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("out/runs/*/metrics.json")]
    assert sorted(row["mAP"] for row in rows) == sorted(100 * metrics["mAP"] for metrics in runs)
    assert len({row["mAP"] for row in rows}) == 5
    assert_fills_the_page("recipe_parts", rows)


def test_adapting_memory_is_the_peak_beside_the_images(run, monkeypatch):
    peaks = []

    def adapt(*arguments):
        result = real_adapt(*arguments)
        peaks.append(raise_peak(0.03))
        return result

    real_adapt = adapting_memory.adapt
    monkeypatch.setitem(
        RECIPES,
        "small",
        override(
            RECIPES["small"],
            {"backbone": "resnet10_narrow", "ranks": (16, 12, 8), "optimizer": "adam", "bfloat16": False},
        ),
    )
    rows = run("adapting_memory", "--crops", 300, adapt=adapt)["rows"]
    (row,) = rows
    assert row["images_gb"] == pytest.approx(300 * 32 * 32 * 3 / 1e9)
    assert peaks[0] - 1e-9 <= row["peak_gb"] + row["images_gb"] <= peak_gb() + 1e-9
    assert_fills_the_page("adapting_memory", rows)


def test_adapting_check_gives_the_range_of_each_outcome():
    trials = [
        {"cameras": "one", "outcome": "written", "gain": 2.0, "gain_across": -5.0},
        {"cameras": "several", "outcome": "refused", "gain": -1.0},
        {"cameras": "several", "outcome": "refused", "gain": 3.0},
        {"cameras": "any", "outcome": "refused before training"},
    ]
    rows = [{"model": "toy"} | row for row in adapting_check.summarise_trials(trials)]
    (refused,) = rows_where(rows, outcome="refused")
    assert [refused[key] for key in ("runs", "least_gain", "most_gain", "runs_that_lost")] == [2, -1, 3, 1]
    assert_fills_the_page("adapting_check", rows)


def test_large_set(run, tiny_recipe, monkeypatch):
    fork_python_commands(monkeypatch)
    monkeypatch.setitem(RECIPES, "demo", tiny_recipe)
    rows = run("large_set", "--identities", 10, "--seconds", 0.1, _SOURCE_PEOPLE=4)["rows"]
    assert rows[0]["steps"] >= 1
    assert_fills_the_page("large_set", rows)
