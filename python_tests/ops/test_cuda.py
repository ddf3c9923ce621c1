"""What is particular to the GPU kernels. test_cuda_counts.py counts their work."""

from functools import partial

import pytest
import torch

from reid_sparse import core_product

from . import emulation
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

on_cuda = pytest.mark.parametrize(("backend", "device"), CUDA)
on_gpu_kernels = pytest.mark.parametrize(("backend", "device"), CUDA + TRITON)

# Several blocks of samples; several tiles of j and pieces of the depth; a long mask; every count of groups of j.
MANY_TILES = [(290, (4, 10, 6)), (20, (3, 400, 140)), (3, (300, 3, 2)), (65, (50, 70, 97))]
MANY_TILES += [(9, (5, 5, 12 * groups)) for groups in range(1, 9)]


@pytest.fixture(params=[1, emulation.H100_PROCESSORS])
def processors(request, monkeypatch):
    """With one, no sum is cut into shares. A real GPU keeps its own count."""
    monkeypatch.setattr(emulation.EmulatedLauncher, "processors", request.param)


@on_cuda
@pytest.mark.usefixtures("processors")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_problems_of_many_tiles(backend, device, dtype):
    for batch, ranks in MANY_TILES:
        live = random_live(ranks, device, dead=0.34)
        check_product(partial(core_product, live=live, backend=backend), operands(batch, ranks, device, dtype), live)


@pytest.mark.parametrize(("backend", "device"), TRITON)
def test_triton_on_problems_of_many_tiles(backend, device):
    for batch, ranks in [(70, (130, 9, 3)), (5, (3, 140, 70))]:
        live = random_live(ranks, device, dead=0.34)
        tensors = operands(batch, ranks, device, torch.float16)
        check_product(partial(core_product, live=live, backend=backend), tensors, live)


@on_cuda
@pytest.mark.parametrize("dead", [0.6, 0.98])
def test_tiles_of_j_with_nothing_live(backend, device, dead):
    live = random_live((40, 9, 200), device, dead)
    check_product(partial(core_product, live=live, backend=backend), operands(7, (40, 9, 200), device), live)


@on_cuda
@pytest.mark.usefixtures("processors")
@pytest.mark.parametrize(("rows", "ranks", "mode"), [(300, (4, 3, 5), 0), (5, (20, 4, 130), 1), (3, (3, 4, 400), 2)])
def test_mode_products_of_many_tiles(backend, device, rows, ranks, mode):
    check_mode_product(mode_operands(rows, ranks, mode, device), mode, random_live(ranks, device), backend)


@on_gpu_kernels
def test_float32_follows_torchs_tf32_switch_and_rounds_to_nearest(backend, device, matmul_settings):
    live = random_live((9, 40, 50), device)
    tensors = [tensor.abs() for tensor in operands(33, (9, 40, 50), device)]  # errors of cutting off would add up
    exact = with_gradients(dense(live), *(tensor.double() for tensor in tensors))
    for precision, low, high in (("ieee", 0, 1e-6), ("tf32", 1e-5, 3e-4)):
        matmul_settings.fp32_precision = precision
        found = with_gradients(partial(core_product, live=live, backend=backend), *tensors)
        for ours, right in zip(found, exact, strict=True):
            assert low < (ours - right).norm() / right.norm() < high


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@on_gpu_kernels
@pytest.mark.parametrize("batch", [64, 256])
def test_the_recipes_shape_under_autocast(backend, device, batch):
    live = random_live((512, 256, 64), device, dead=0.226)
    tensors = operands(batch, (512, 256, 64), device)
    product = torch.autocast(device, torch.bfloat16)(partial(core_product, live=live, backend=backend))
    exact = with_gradients(dense(live), *(tensor.double() for tensor in tensors))
    for ours, right in zip(with_gradients(product, *tensors), exact, strict=True):
        assert (ours - right).norm() < 6e-3 * right.norm()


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
