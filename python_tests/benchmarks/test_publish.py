"""From a command, through its stored figures, to the page."""

import argparse
import importlib
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from benchmarks import measure, publish
from benchmarks.publishing.measurements import MEASUREMENTS_FOLDER, CommandRun, load_measurements, read_runs, store_run
from benchmarks.publishing.pivot import Pivot, tables_with_commands
from benchmarks.publishing.processor_results import MAIN_PROCESSOR
from benchmarks.publishing.readers import reader_of
from python_tests.benchmarks.reid_scripts import (
    assert_fills_the_page,
    calibrate_briefly,
    fork_python_commands,
    rows_where,
)
from python_tests.benchmarks.test_speedup import QUICK
from reid_sparse.studies.runner import STUDIES

README, RESULTS_PAGE = publish.PAGES


def stored_blocks(results=None):
    return publish.make_blocks(results or publish.load_results(), load_measurements(MEASUREMENTS_FOLDER))


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_the_docs_hold_the_stored_figures(page):
    text = page.read_text("utf-8")
    assert publish.with_blocks(text, stored_blocks()) == text, "run python -m benchmarks.publish"


def test_each_block_is_on_a_page_once():
    names = [name for page in publish.PAGES for name in re.findall(r"<!-- (\w+) -->", page.read_text("utf-8"))]
    assert sorted(name for name in names if name != "end") == sorted(stored_blocks())


def test_a_changed_figure_of_the_op_reaches_the_readme():
    results = publish.load_results()
    results[MAIN_PROCESSOR]["op"]["rows"][0]["speedup"]["stock dense"] = 99
    assert "99.0x" in publish.with_blocks(README.read_text("utf-8"), stored_blocks(results))


def test_each_stored_command_is_shown_and_can_be_measured_again():
    page = RESULTS_PAGE.read_text("utf-8")
    commands = [run.command for runs in load_measurements(MEASUREMENTS_FOLDER).values() for run in runs if run.command]
    assert commands
    for command in commands:
        assert f"\n{command}\n" in page
        assert reader_of(command.split()), command


class ParsedError(Exception):
    """Ends a script once it has parsed its arguments."""


def test_the_scripts_accept_the_pages_commands(monkeypatch, tmp_path):
    """python_tests/test_docs.py parses those of `reid-sparse`."""

    def parse_and_stop(parser, *arguments):
        parse_args(parser, *arguments)
        raise ParsedError

    parse_args = argparse.ArgumentParser.parse_args
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "benchmarks/results").mkdir(parents=True)
    commands = re.findall(r"^python (?:-m )?((?:benchmarks|examples)\S+)(.*)", RESULTS_PAGE.read_text("utf-8"), re.M)
    assert len(commands) > 40
    for script, options in commands:
        if script == "benchmarks.publish" or (script == "benchmarks.op.host_time" and not find_spec("triton")):
            continue  # the first has no options, and the second imports Triton
        expanded = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {script}{options}"], text=True)
        monkeypatch.setattr(sys, "argv", expanded.splitlines())
        module = importlib.import_module(script.removesuffix(".py").replace("/", "."))
        with pytest.raises(ParsedError):
            module.main()


def toy_run(command, *rows, cores=1):
    return CommandRun(command, "Toy", cores, None, "a test", list(rows))


def test_a_new_row_replaces_only_one_with_its_labels(tmp_path):
    path = tmp_path / "toy.json"
    store_run(path, toy_run("both", {"set": "a", "mAP": 1}, {"set": "b", "mAP": 2}), replaces_command=True)
    store_run(path, toy_run("one", {"set": "b", "mAP": 3}), replaces_command=True)
    store_run(path, toy_run("one", {"set": "c", "mAP": 4}), replaces_command=False)
    assert [[row["mAP"] for row in run.rows] for run in read_runs(path)] == [[1], [3], [4]]
    store_run(path, toy_run("both", {"set": "d", "mAP": 5}), replaces_command=True)
    assert [[row["mAP"] for row in run.rows] for run in read_runs(path)] == [[5], [3], [4]]


def test_a_table_joins_rows_and_names_the_runs_that_it_shows():
    pivot = Pivot({"Model": "{model}", "Size": "{size}"}, {"{set}": ("{mAP} ± {std}", "{mAP}")})
    labels = {"model": "m", "size": "1"}
    runs = [
        toy_run("first", labels | {"set": "a", "mAP": 1234.5}, labels | {"set": "b", "mAP": 1.2345, "std": 0.5}),
        toy_run("second", labels | {"size": "2", "set": "b", "mAP": 7}, cores=2),
        toy_run("not shown", {"size": "3", "set": "a", "mAP": 9}),
    ]
    assert tables_with_commands([pivot], runs).split("\n\n") == [
        "```bash\n# On 1 core of Toy\nfirst\n# On 2 cores of Toy\nsecond\n```",
        "Model: m.",
        "| Size | a | b |\n|---|---|---|\n| 1 | 1,234 | 1.23 ± 0.5 |\n| 2 |  | 7 |",
    ]
    assert pivot.markdown(runs[1:]) == "Model: m. Size: 2. b: 7."
    assert replace(pivot, implied_labels=["Model", "Size"]).markdown(runs).startswith("| Size |")
    with pytest.raises(ValueError, match="two stored rows"):
        pivot.markdown([*runs, replace(runs[1], rows=[runs[1].rows[0] | {"mAP": 8}])])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Stands in for benchmarks/results/measurements."""
    (tmp_path / "measurements").mkdir()
    for module in (measure, publish):
        monkeypatch.setattr(module, "MEASUREMENTS_FOLDER", tmp_path / "measurements")
    return tmp_path / "measurements"


@pytest.fixture
def run_measure(folder, monkeypatch, tmp_path):
    """Runs `measure`, and returns all that is then stored."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["measure", *map(str, words)])
        measure.main()
        return {name: [row for run in runs for row in run.rows] for name, runs in load_measurements(folder).items()}

    fork_python_commands(monkeypatch)
    calibrate_briefly(monkeypatch)
    monkeypatch.chdir(tmp_path)
    return run


def test_a_scripts_figures_reach_the_page(run_measure, folder, tiny_run, tiny_data, tmp_path, monkeypatch):
    shutil.copytree(MEASUREMENTS_FOLDER, folder, dirs_exist_ok=True)
    (tmp_path / "docs/images").mkdir(parents=True)
    monkeypatch.setattr(publish, "ROOT", tmp_path)
    monkeypatch.setattr(publish, "PAGES", [shutil.copy(RESULTS_PAGE, tmp_path / "docs/results.md")])
    run, run_folder = tiny_run
    shutil.copytree(run_folder, "runs/small")
    (tmp_path / "cuhk01.csv").symlink_to(tiny_data.origin)
    script = "-m benchmarks.reid.transfer runs/small/model.safetensors --data cuhk01.csv --device cpu"
    run_measure("--processor", "Toy", sys.executable, *script.split())
    publish.main()

    page = (tmp_path / "docs/results.md").read_text("utf-8")
    flat = run.metrics["flat"]
    assert f"| `small` | 83.5 / 67.7 | {100 * flat['rank1']:.1f} / {100 * flat['mAP']:.1f} | 26.0 / 24.9 |" in page
    assert re.search(rf"# On \d+ cores? of Toy\n.* {script}\n", page)
    *earlier, new = read_runs(folder / "transfer.json")
    assert [run.origin for run in earlier] == [run.origin for run in read_runs(MEASUREMENTS_FOLDER / "transfer.json")]
    assert (new.processor, new.origin.split()[0]) == ("Toy", "written")
    assert sorted(path.name for path in (tmp_path / "docs/images").iterdir()) == ["speedup.png", "sweep.png"]


def test_the_scores_of_train_and_evaluate_are_stored(run_measure, tiny_flags, tmp_path):
    rows = run_measure("reid-sparse", "train", *tiny_flags, "--epochs", 1)["train"]
    (metrics_file,) = tmp_path.glob("runs/*/metrics.json")
    metrics = json.loads(metrics_file.read_text())
    assert [row["mAP"] for row in rows[:2]] == [100 * metrics["mAP"], 100 * metrics["flat"]["mAP"]]
    assert [rows[0]["identity_size"], rows[1]["size"], rows[0]["attribute_size"]] == [12, 6, 6]
    assert_fills_the_page("train", rows, but=["seconds", "tpr_at_fpr_0_001", "untrained_mAP"])

    evaluate = "reid-sparse", "evaluate", metrics_file.with_name("model.safetensors"), *tiny_flags[:2]
    (row,) = run_measure("--label", "stage=Adapted", "--label", "start=cpu", *evaluate)["adapt"]
    assert (row["start"], row["stage"], row["mAP"]) == ("cpu", "Adapted", pytest.approx(100 * metrics["mAP"], abs=0.1))


def test_the_speedup_of_a_models_masks_is_stored(run_measure, tiny_run, monkeypatch):
    monkeypatch.chdir(publish.ROOT)
    command = sys.executable, "benchmarks/speedup.py", "--model", tiny_run[1] / "model.safetensors"
    rows = run_measure(*command, *QUICK)["model_speedup"]
    assert {(row["dead_0"], row["dead_1"], row["dead_2"]) for row in rows} == {(25, 50, 25)}
    assert_fills_the_page("model_speedup", rows)


def test_the_studies_are_stored(run_measure, tiny_flags, tmp_path, monkeypatch):
    monkeypatch.setattr(STUDIES["sparsity"], "LEVELS", [0.5])
    monkeypatch.setattr(STUDIES["lambdas"], "VALUES", [1])
    monkeypatch.setattr(STUDIES["few-labels"], "EPOCHS", 1)
    names = "ablation", "attributes", "roc", "confidence", "sparsity", "lambdas", "few-labels"
    rows = run_measure("reid-sparse", "study", *names, *tiny_flags, "--epochs", 1)["study"]
    assert {row["study"] for row in rows} == {*names, "lambdas, chosen"}
    (run,) = json.loads((tmp_path / "runs/studies/ablation.json").read_text())["results"]["models"]["whole model"][
        "runs"
    ]
    assert rows_where(rows, variant="whole model")[0]["mAP"] == 100 * run["mAP"]
    assert_fills_the_page("study", rows, but=["least_lead", "most_lead"])


def test_a_printed_score_is_stored(run_measure, knowledge_graph, monkeypatch, capsys):
    monkeypatch.chdir(publish.ROOT)
    command = sys.executable, "examples/link_prediction.py", knowledge_graph, "--epochs", 1, "--size", 8
    rows = run_measure(*command)["link_prediction"]
    assert f"test MRR {rows[0]['mrr']:.3f}" in capsys.readouterr().out
    assert_fills_the_page("link_prediction", rows)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give a command"),
        ("python -m benchmarks.op.sweep", "benchmarks.record"),
        ("reid-sparse evaluate model --data data", "needs --label stage"),
        ("--label stage pip install .", "expected KEY=TEXT"),
        ("./nowhere/pip install .", "cannot run"),
        ("./pip install .", "status 3"),
    ],
)
def test_a_bad_command_stores_nothing(run_measure, folder, words, message, tmp_path, capsys):
    (tmp_path / "pip").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "pip").chmod(0o700)
    with pytest.raises(SystemExit) as stop:
        run_measure(*words.split())
    assert message in capsys.readouterr().err + str(stop.value)
    assert not any(folder.iterdir())
