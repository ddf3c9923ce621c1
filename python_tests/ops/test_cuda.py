import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
import torch

from reid_sparse import core_product
from reid_sparse.ops import backends
from reid_sparse.ops.first_use import first_use_fault

from .helpers import (
    CUDA,
    GPU,
    TRITON,
    check_mode_product,
    check_product,
    dense,
    mode_operands,
    operands,
    random_live,
    with_gradients,
)

CSRC = Path(__file__).parents[2] / "csrc"
on_cuda = pytest.mark.parametrize(("backend", "device"), CUDA)
on_gpu_kernels = pytest.mark.parametrize(("backend", "device"), CUDA + TRITON)


# Several row tiles; several column tiles and more rows than one tile of the core's gradient; a long mask.
@on_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("batch", "ranks"), [(290, (4, 10, 6)), (20, (3, 400, 140)), (3, (300, 3, 2))])
def test_problems_of_many_tiles(backend, device, dtype, batch, ranks):
    live = random_live(ranks, device, dead=0.34)
    check_product(partial(core_product, live=live, backend=backend), operands(batch, ranks, device, dtype), live)


@on_cuda
@pytest.mark.parametrize(("rows", "ranks", "mode"), [(300, (4, 3, 5), 0), (5, (20, 4, 30), 1), (3, (3, 4, 400), 2)])
def test_mode_products_of_many_tiles(backend, device, rows, ranks, mode):
    check_mode_product(mode_operands(rows, ranks, mode, device), mode, random_live(ranks, device), backend)


@pytest.fixture
def matmul_settings():
    before = torch.backends.cuda.matmul.fp32_precision
    yield torch.backends.cuda.matmul
    torch.backends.cuda.matmul.fp32_precision = before


@on_cuda
def test_float32_follows_torchs_tf32_switch(backend, device, matmul_settings):
    live, tensors = random_live((9, 40, 50), device), operands(33, (9, 40, 50), device)
    exact = with_gradients(dense(live), *(tensor.double() for tensor in tensors))
    for precision, low, high in (("ieee", 0, 1e-6), ("tf32", 1e-4, 6e-4)):
        matmul_settings.fp32_precision = precision
        found = with_gradients(partial(core_product, live=live, backend=backend), *tensors)
        for ours, right in zip(found, exact, strict=True):
            assert low < (ours - right).norm() / right.norm() < high


@on_gpu_kernels
def test_the_first_use_check_passes_and_leaves_the_random_state(backend, device):
    before = torch.get_rng_state()
    assert first_use_fault(backends.launcher(backend), torch.device(device), torch.float16) is None
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@on_gpu_kernels
def test_runs_on_the_current_stream(backend, device):
    u, core, v, _ = operands(64, (30, 40, 50), device)
    expected = core_product(u, core, v, backend=backend)
    late = torch.zeros_like(u)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a kernel on any other stream would still see the zeros
        found = core_product(late.copy_(u), core, v, backend=backend)
    torch.cuda.synchronize()
    assert torch.equal(found, expected)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_kernels_compile_for_sm80_and_sm90_on_tensor_cores_without_spills(tmp_path):
    targets = "--generate-code=arch=compute_80,code=[sm_80,sm_90]"
    command = ["nvcc", "-std=c++17", "-O3", f"-I{CSRC}", targets, "-Xptxas=-v", "--keep", "--fatbin"]
    log = subprocess.run([*command, CSRC / "cuda/kernels.cu"], cwd=tmp_path, check=True, capture_output=True, text=True)
    usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log.stderr)
    assert usage == [("0", "0")] * 2 * (4 * 4 + 3)
    (ptx,) = tmp_path.glob("*.ptx")
    kernels = {body.split("(")[0]: body for body in ptx.read_text().split(".entry ")[1:]}
    for name, body in kernels.items():
        assert ("mma.sync" in body) == ("HalfMath" in name or "Tf32Math" in name), name
        assert ("cp.async.ca" in body) == ("Math" in name and "CoreGrad" not in name), name
        assert "atom." not in body and "\tred." not in body, name
