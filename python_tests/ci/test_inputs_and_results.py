"""What goes to the GPU's machine, and how its figures reach the docs."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from gpu_check import pack, prepare
from gpu_check.stand_ins import empty_wheel
from gpu_check.steps import Runner
from gpu_check.workspace import MARKET, PACKAGES, RESNET, TRANSFER, Workspace
from safetensors.torch import load_file, save_file

from benchmarks import publish, record
from benchmarks.op import gpu_shapes
from reid_sparse.data import load_dataset
from reid_sparse.errors import InputError


def described(samples):
    return sorted((sample.identity, str(sample.camera), sample.path.read_bytes()) for sample in samples)


def unpacked(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return load_dataset(folder)


def test_the_inputs_hold_what_is_read_and_no_more(market_folder, tiny_data, tmp_path, monkeypatch):
    shutil.copy(tiny_data.train[0].path, market_folder / "bounding_box_test/-1_c1s1_000001_00.jpg")
    save_file({"small": torch.ones(2), "large": torch.full((2,), 1e6), "count": torch.tensor(3)}, tmp_path / "weights")
    for name in ("config.json", "preprocessor_config.json"):
        (tmp_path / name).write_text("{}")
    weights = str(tmp_path / "weights")
    sources = pack.InputSources(market_folder, Path(tiny_data.origin), weights, weights, str(tmp_path), [], "3.12")
    pack.pack(sources, tmp_path / "inputs")

    market = unpacked(tmp_path / "inputs" / MARKET, tmp_path / "first")
    assert list(map(described, market.splits)) == list(map(described, load_dataset(market_folder).splits))
    assert not list(tmp_path.glob("first/*/-1_*"))
    transfer = unpacked(tmp_path / "inputs" / TRANSFER, tmp_path / "second")
    assert list(map(described, transfer.splits)) == [[], described(tiny_data.query), described(tiny_data.gallery)]
    dtypes = {name: tensor.dtype for name, tensor in load_file(tmp_path / "inputs" / RESNET).items()}
    assert dtypes == {"small": torch.float16, "large": torch.float32, "count": torch.int64}

    monkeypatch.setattr(pack, "MAX_INPUT_BYTES", 10_000)
    with pytest.raises(InputError, match="must be under"):
        pack.pack(sources, tmp_path / "inputs")


def test_a_package_arrives_with_its_dependency_for_the_other_python(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    empty_wheel(tmp_path, "toy", requires="toy_core")
    empty_wheel(tmp_path, "toy_core", tag="cp39-cp39-manylinux2014_x86_64")  # no Python that runs these tests
    workspace = Workspace(tmp_path / "gpu")
    archive = workspace.inputs / PACKAGES
    archive.parent.mkdir(parents=True)
    with pytest.raises(InputError, match=r"could not fetch wheels of toy for Python 3\.12"):
        pack.pack_packages(["toy"], "3.12", archive)
    pack.pack_packages(["toy"], "3.9", archive)

    workspace.site.mkdir()  # so that nothing is built
    runner = Runner(workspace, seconds=600)
    imports = sys.executable, "-c", "import toy, toy_core"
    assert not runner.run("before", imports, 60)
    prepare.prepare(runner)
    assert runner.run("after", imports, 60)


def call(monkeypatch, module, *words):
    monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, words)])
    module.main()


def test_a_wrong_backend_is_named_and_the_others_reach_the_docs(tmp_path, monkeypatch):
    def wrong_on_the_cpu(u, core, v, live, backend):
        return product(u, core, v, live, backend=backend) * (2 if backend == "cpu" else 1)

    product = gpu_shapes.rivals.core_product
    monkeypatch.setattr(gpu_shapes.rivals, "core_product", wrong_on_the_cpu)
    monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda _: None)  # it would outlast the test
    monkeypatch.setattr("benchmarks.harness.timing._BURST_MILLISECONDS", 0)
    (tmp_path / "results/parts").mkdir(parents=True)
    flags = "--device", "cpu", "--small", "--no-compile", "--seconds", 0, "--backends", "cpu", "matmul"
    with pytest.raises(SystemExit, match=r"these failed: cpu$"):
        call(monkeypatch, gpu_shapes, *flags, "--json", tmp_path / "results/parts/shapes.json")
    archive = shutil.make_archive(tmp_path / "piece", "gztar", tmp_path / "results")
    call(monkeypatch, record, tmp_path / "toy.json", "--title", "Toy", "--archives", archive)

    stored = json.loads((tmp_path / "toy.json").read_text())
    rows = stored["shapes"]["rows"]
    assert [row["shape"] for row in rows] == list("ABCABC")
    assert list(rows[0]["entries"]) == ["stock dense", "stock pruned", "matmul"]
    assert all(entry["kernel_microseconds"] for row in rows for entry in row["entries"].values())
    results = publish.load_results()
    assert f"| {rows[0]['entries']['matmul']['time']['median']:.3g} | failed |" in publish.gpu({"toy": stored})
    assert publish.headline(results | {"toy": stored}) == publish.headline(results)
    assert "No time is measured" in publish.gpu({})

    (tmp_path / "results" / record.REHEARSAL_MARK).touch()
    archive = shutil.make_archive(tmp_path / "piece", "gztar", tmp_path / "results")
    with pytest.raises(SystemExit):
        call(monkeypatch, record, tmp_path / "rehearsal.json", "--title", "Toy", "--archives", archive)
    assert not (tmp_path / "rehearsal.json").exists()


def test_a_runs_scores_are_shown_with_its_epochs():
    scores = {"rank1": 0.5, "mAP": 0.25}
    run = {"name": "long", "epochs": 7, "planned_epochs": 10, "dataset": "Set", "flat": {"rank1": 1, "mAP": 0}} | scores
    stored = {"title": "Toy", "run-long": run, "transfer-long": {"dataset": "Other"} | scores}
    line = "| Toy | `long` | 7 of 10 | Set | 50.0 / 25.0 | 100.0 / 0.0 |  | Other: 50.0 / 25.0 |"
    assert publish.gpu_training({"toy": stored}).endswith(line)
