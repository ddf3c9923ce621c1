"""Why a command has no GPU. Stand-ins give what torch and NVIDIA's driver would report."""

import json
import subprocess

import pytest
import torch

from reid_sparse import devices
from reid_sparse.cli.main import main
from reid_sparse.devices import default_device, driver_cuda_version, pick_device
from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


@pytest.fixture
def machine(monkeypatch):
    def describe(driver=(13, 0), built_for="13.0", capability=(9, 0)):
        is_available = bool(driver and built_for and driver[0] >= int(built_for[:2]))
        monkeypatch.setattr(devices, "driver_cuda_version", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", built_for)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(bool(driver)))  # NVML counts under any driver
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla")

    monkeypatch.setattr(devices, "default_device", default_device)
    default_device.cache_clear()
    yield describe
    default_device.cache_clear()


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"driver": (12, 4)}, "runs CUDA 12.4 at most; install driver 580 or newer"),
        ({"capability": (7, 0)}, "Tesla is sm_70, and torch"),
        ({"built_for": None}, "built without CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_explained(machine, facts, reason, caplog, capsys, monkeypatch):
    machine(**facts)
    assert [pick_device(None).type for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count(reason) == 1
    with pytest.raises(InputError, match=reason):
        pick_device("cuda")
    monkeypatch.setattr("reid_sparse.ops.describe_backends", dict)
    assert main(["info"]) == 0
    assert reason in capsys.readouterr().out


@pytest.mark.parametrize(
    ("facts", "kind"),
    [({"driver": None}, "cpu"), ({"capability": (7, 5)}, "cuda"), ({"driver": (12, 0), "built_for": "12.8"}, "cuda")],
)
def test_nothing_is_said_of_a_sound_gpu_or_of_none(machine, facts, kind, caplog):
    machine(**facts)
    assert pick_device(None).type == kind
    assert not caplog.text


def test_the_drivers_version_is_read_from_its_library(tmp_path, monkeypatch):
    source = "int cuDriverGetVersion(int* version) { *version = 12040; return 0; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=source, text=True, check=True)
    load = devices.ctypes.CDLL
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: load(str(tmp_path / name)))
    assert driver_cuda_version() == (12, 4)
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: load(str(tmp_path / "missing")))
    assert driver_cuda_version() is None


def test_a_test_that_names_no_device_runs_on_the_cpu_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "_installation_problem", lambda _: None)
    assert (default_device.__wrapped__(), pick_device(None).type) == ("cuda", "cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_each_device_scores_and_searches_nearly_as_the_cpu(device, tiny_run, tiny_data, tiny_flags, tmp_path):
    run, out = tiny_run
    model = out / "model.safetensors"
    flags = *tiny_flags[:2], "--rerank", "--json", tmp_path / "scores.json", "--device", device
    assert main(["evaluate", *map(str, (model, *flags))]) == 0
    assert json.loads((tmp_path / "scores.json").read_text())["mAP"] == pytest.approx(run.metrics["mAP"], abs=5e-3)

    Gallery(tmp_path / "index", model, device).add(tiny_data.gallery[0].path.parent)
    answers = (Gallery(tmp_path / "index", device=name).search(tiny_data.query[0].path) for name in (device, "cpu"))
    scores, expected = ([hit.score for hit in answer.hits] for answer in answers)
    assert scores == pytest.approx(expected, abs=1e-3)
