"""How `auto` chooses among GPU backends, with stand-ins for the GPU."""

import contextlib

import pytest
import torch

from reid_sparse import core_product
from reid_sparse.ops import backends, cpu, race
from reid_sparse.ops.first_use import first_use_fault

from .helpers import GPU, check_product, operands

CUDA_0 = torch.device("cuda", 0)


class Wrong(cpu.CpuLauncher):
    def backward(self, dz, u, core, v, masks, *wanted):
        return super().backward(dz, u, core, v, [], *wanted)


class OldDriver(cpu.CpuLauncher):
    def run(self, problem, device):
        raise RuntimeError("CUDA: CUDA driver version is insufficient for CUDA runtime version")


@pytest.fixture
def launchers(monkeypatch):
    chosen = {"cuda": cpu.LAUNCHER, "triton": cpu.LAUNCHER}
    monkeypatch.setattr(backends, "launcher", chosen.get)
    monkeypatch.setattr(backends, "obstacle", lambda *_: None)
    monkeypatch.setattr(backends, "_faults", {})
    monkeypatch.setattr(backends, "first_use_fault", lambda kernels, _, dtype: first_use_fault(kernels, "cpu", dtype))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return chosen


@pytest.mark.parametrize(
    ("broken", "reason"), [(Wrong(), "differs from the reference"), (OldDriver(), "driver version")]
)
def test_a_faulty_backend_is_named_once_and_the_next_is_taken(launchers, broken, reason):
    assert backends.candidates("auto", CUDA_0, torch.float16) == ["cuda", "triton"]
    launchers["cuda"] = broken
    with pytest.warns(UserWarning, match=f"will not use its cuda backend.*{reason}") as warnings:
        for _ in range(2):
            assert backends.candidates("auto", CUDA_0, torch.bfloat16) == ["triton"]
    assert len(warnings) == 1
    with pytest.raises(ValueError, match=reason):
        backends.candidates("cuda", CUDA_0, torch.bfloat16)
    launchers["triton"] = broken
    with pytest.warns(UserWarning):
        assert backends.candidates("auto", CUDA_0, torch.float32) == ["reference"]


def test_the_faster_backend_wins_and_is_timed_once_a_kind(monkeypatch):
    timed = []
    monkeypatch.setattr(race, "_winners", {})
    monkeypatch.setattr(race, "_milliseconds", lambda call: call())
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)

    def winner(kind, **times):
        return race.fastest(list(times), CUDA_0, kind, lambda name: timed.append(name) or times[name])

    assert (winner("large", cuda=2, triton=1), timed) == ("cuda", [])  # deterministic algorithms are on
    torch.use_deterministic_algorithms(False)
    assert [winner("large", cuda=2, triton=1), winner("large", cuda=1, triton=2)] == ["triton", "triton"]
    assert winner("small", cuda=1, triton=2) == "cuda"
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert [winner("new", cuda=2, triton=1), winner("large", cuda=1, triton=2)] == ["cuda", "triton"]
    assert len(timed) == 4


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_auto_on_a_gpu():
    torch.use_deterministic_algorithms(False)
    check_product(core_product, operands(40, (9, 33, 20), "cuda", torch.bfloat16), None)
    assert "reference" not in backends.candidates("auto", CUDA_0, torch.bfloat16)
