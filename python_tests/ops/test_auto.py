"""How `auto` chooses. The CPU kernels stand in for the GPU's."""

from functools import partial

import pytest
import torch
from torch.profiler import profile

from benchmarks.harness.timing import extra_bytes
from reid_sparse import core_product
from reid_sparse.ops import gpu
from reid_sparse.ops.backends import cpu, cuda, matmul, registry
from reid_sparse.ops.dispatch import choice, gpu_timing, kernel_check, plans
from reid_sparse.ops.dispatch.kernel_check import find_fault
from reid_sparse.ops.jobs import Backward, Contraction, Forward

from .helpers import GPU, check_product, operands, random_live, with_gradients

RANKS = (9, 33, 20)
BACKWARD = Backward(for_inputs=True, for_core=True)


class IgnoresTheMasks(cpu.CpuLauncher):
    def plan_backward(self, job, operands, masks):
        plan = super().plan_backward(job, operands, [])
        return lambda operands, masks: plan(operands, [])


class OldDriver(cpu.CpuLauncher):
    def target(self, device):
        raise RuntimeError("CUDA: CUDA driver version is insufficient for CUDA runtime version")


class TakesTf32ForFloat32(cpu.CpuLauncher):
    def plan_backward(self, job, operands, masks):
        plan = super().plan_backward(job, operands, masks)
        return lambda operands, masks: plan([operand.half().float() for operand in operands], masks)


class WrongForLargeValues(cpu.CpuLauncher):
    def plan_backward(self, job, operands, masks):
        plan = super().plan_backward(job, operands, masks)
        return lambda operands, masks: plan([operand.clamp(-100, 100) for operand in operands], masks)


class Track:
    """Launchers by name, the times that they are to take, and which were timed."""

    def __init__(self):
        self.launchers = {"cuda": cpu.LAUNCHER, "triton": cpu.LAUNCHER, "matmul": matmul.LAUNCHER}
        self.eager = {"cuda": 1, "triton": 2, "matmul": 3}
        self.in_graph = dict(self.eager)
        self.timed = []

    def launcher(self, name):
        self.last = name
        return self.launchers[name]

    def milliseconds(self, call, hide_host):
        call()
        self.timed.append(self.last)
        return (self.in_graph if hide_host else self.eager)[self.last]


@pytest.fixture
def track(monkeypatch):
    track = Track()
    monkeypatch.setattr(registry, "launcher", track.launcher)
    monkeypatch.setattr(registry, "_KERNELS", {"cpu": ("cuda", "triton")})
    monkeypatch.setattr(registry, "obstacle", lambda *where: registry._faults.get(where))
    monkeypatch.setattr(choice, "_fastest_backends", {})
    monkeypatch.setattr(gpu_timing, "milliseconds", track.milliseconds)
    torch.use_deterministic_algorithms(False)
    return track


def winner(batch=40, backend="auto", dtype=torch.float32, scale=1.0):
    u, core, v, dz = operands(batch, RANKS, dtype=dtype)
    return choice.autotune(BACKWARD, backend, (u * scale, core, v, dz), random_live(RANKS).masks)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("fastest", ["cuda", "triton", "matmul"])
def test_the_fastest_backend_wins(track, fastest, dtype):
    track.eager[fastest] = 0
    assert winner(dtype=dtype) == fastest


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (IgnoresTheMasks(), "is off by"),
        (OldDriver(), "driver version"),
        (TakesTf32ForFloat32(), "is off by"),
        (WrongForLargeValues(), "is off by"),
    ],
)
def test_a_faulty_backend_is_named_once_and_never_timed(track, broken, reason):
    track.launchers["cuda"] = broken
    with pytest.warns(UserWarning, match=f"will not use its cuda backend.*{reason}") as warnings:
        assert [winner(batch, scale=300) for batch in (40, 200)] == ["triton", "triton"]
    assert len(warnings) == 1
    assert "cuda" not in track.timed
    track.launchers["triton"] = broken
    with pytest.warns(UserWarning), pytest.raises(ValueError, match=reason):
        winner(backend="triton", scale=300)
    assert winner() == "matmul"


@pytest.mark.parametrize("scale", [0.0, torch.nan, torch.inf])
def test_operands_that_prove_nothing_neither_clear_nor_condemn(track, scale):
    track.launchers["cuda"] = IgnoresTheMasks()
    u, core, v, dz = operands(40, RANKS)
    masks = random_live(RANKS).masks
    random_state = torch.get_rng_state()
    with pytest.warns(UserWarning, match="cuda backend"):
        assert choice.autotune(BACKWARD, "auto", (u, core, v, dz * scale), masks) == "triton"
    assert torch.equal(torch.get_rng_state(), random_state)


def test_skipping_is_checked_before_any_slice_is_dead(track):
    track.launchers["cuda"] = IgnoresTheMasks()
    with pytest.warns(UserWarning, match="cuda backend"):
        assert choice.autotune(BACKWARD, "auto", operands(40, RANKS), random_live(RANKS, dead=0).masks) == "triton"


@pytest.mark.usefixtures("emulator")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_cuda_kernels_pass_where_a_result_cancels_by_chance(dtype):
    for _ in range(60):
        u, core, v, dz = operands(1, (30, 1, 1), dtype=dtype)
        for job, tensors in ((Forward(), (u, core, v)), (BACKWARD, (u, core, v, dz))):
            assert find_fault(lambda: cuda.LAUNCHER, job, tensors, []) is None


def test_a_named_backend_is_checked_alone(track):
    del track.launchers["triton"]
    assert winner(backend="cuda") == "cuda"
    assert (track.timed, registry._faults) == ([], {})


class WrongInOneEntry(cpu.CpuLauncher):
    """Spoils the last entry of one result."""

    def __init__(self, result):
        self.result = result

    def spoiled(self, plan):
        def run(operands, masks):
            results = plan(operands, masks)
            results[self.result].view(-1)[-1] += 30
            return results

        return run

    def plan_backward(self, job, operands, masks):
        return self.spoiled(super().plan_backward(job, operands, masks))

    def plan_contraction(self, job, operands, masks):
        return self.spoiled(super().plan_contraction(job, operands, masks))


def test_the_check_sees_every_result_in_every_piece(monkeypatch):
    monkeypatch.setattr(kernel_check, "_PIECE_ENTRIES", 1000)
    u, core, v, dz = operands(5, RANKS)
    masks = random_live(RANKS).masks
    factor_gradient = Contraction("idj", "ikj", "dk"), (core[:, :4], core)
    for job, tensors, results in [(BACKWARD, (u, core, v, dz), 3), (*factor_gradient, 1)]:
        assert find_fault(lambda: cpu.LAUNCHER, job, tensors, masks) is None
        for result in range(results):
            assert "is off by" in find_fault(partial(WrongInOneEntry, result), job, tensors, masks)


def test_the_check_holds_little_more_than_the_call_does(monkeypatch):
    monkeypatch.setattr(kernel_check, "_PIECE_ENTRIES", 1 << 13)
    tensors = operands(4, (200, 64, 64))
    check = partial(find_fault, lambda: cpu.LAUNCHER, BACKWARD, tensors, random_live((200, 64, 64)).masks)
    with_gradients(core_product, *tensors)  # the kernels keep the gradient's memory
    assert extra_bytes(check, torch.device("cpu")) < tensors[1].nbytes / 2


def test_the_chosen_backend_can_be_recorded():
    for backend, expected in (("auto", "cpu"), ("matmul", "matmul")):
        with plans.recording_backends() as names:
            with_gradients(partial(core_product, backend=backend), *operands(5, RANKS))
        assert set(names) == {expected}


def test_batches_up_to_64_share_one_race(track):
    winner(64)
    assert len(track.timed) == 6
    for batch in (1, 2, 7, 33):
        winner(batch)
    assert len(track.timed) == 6
    winner(65)
    assert len(track.timed) == 12


def test_a_graph_gets_the_winner_without_host_time_and_no_unchecked_kernel(track, monkeypatch):
    track.in_graph["triton"] = 0
    assert winner() == "cuda"
    track.timed.clear()
    monkeypatch.setattr(gpu, "is_capturing", lambda _: True)
    assert [winner(), winner(batch=200)] == ["triton", "matmul"]
    assert track.timed == []


def test_with_deterministic_algorithms_the_first_sound_backend_wins_untimed(track):
    track.eager["matmul"] = 0
    assert winner() == "matmul"
    track.timed.clear()
    torch.use_deterministic_algorithms(True)
    assert winner() == "cuda"
    assert track.timed == []


@pytest.mark.parametrize(
    ("has_amx", "batch", "dtype", "dead", "expected"),
    [
        (True, 64, torch.bfloat16, 0.1, "matmul"),
        (True, 64, torch.bfloat16, 0.3, "cpu"),
        (True, 8, torch.bfloat16, 0.1, "cpu"),
        (True, 64, torch.float32, 0.1, "cpu"),
        (False, 64, torch.bfloat16, 0.1, "cpu"),
    ],
)
def test_on_the_cpu_a_fixed_rule_gives_large_live_cores_to_amx(monkeypatch, has_amx, batch, dtype, dead, expected):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: has_amx)
    live = random_live((128, 128, 64), dead=dead)
    inputs = operands(batch, (128, 128, 64), dtype=dtype)[:3]
    z = core_product(*inputs, live)
    assert [name for name in ("cpu", "matmul") if torch.equal(z, core_product(*inputs, live, name))] == [expected]


def test_exporting_chooses_and_checks_nothing(monkeypatch):
    class Product(torch.nn.Module):
        def forward(self, u, core, v):
            return core_product(u, core, v)

    inputs = tuple(operands(5, RANKS)[:3])
    with monkeypatch.context() as patch:
        patch.setattr(plans, "choose", lambda *_: pytest.fail("a backend was chosen for stand-in tensors"))
        exported = torch.export.export(Product(), inputs)
    torch.testing.assert_close(exported.module()(*inputs), core_product(*inputs))


def test_a_plan_is_made_once_and_not_taken_for_other_strides(monkeypatch):
    planned = []
    monkeypatch.setattr(plans, "choose", lambda *call: planned.append(call) or ("cpu", cpu.LAUNCHER))
    u, core, v, dz = operands(9, (9, 9, 9))
    for tensors in ((u, core, v, dz), (v, core, u, dz), (u.T, core, v, dz), (u, core.mT, v, dz)):
        check_product(core_product, tensors, None)
    assert len(planned) == 3


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_auto_on_a_gpu_finds_no_fault_and_then_never_waits():
    torch.use_deterministic_algorithms(False)
    live = random_live(RANKS, "cuda")
    tensors = operands(40, RANKS, "cuda", torch.bfloat16)
    check_product(partial(core_product, live=live), tensors, live)
    assert registry._faults == {}
    live.masks[0].fill_(True)
    with profile() as profiler:
        core_product(*tensors[:3], live)
    assert "cudaStreamSynchronize" not in {event.name for event in profiler.events()}
