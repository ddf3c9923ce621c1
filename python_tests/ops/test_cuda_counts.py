"""The work of the CUDA kernels at the recipes' core, counted in the emulator and in the machine code.

`pytest -n0 -s python_tests/ops/test_cuda_counts.py` prints the figures.
"""

import re
from dataclasses import dataclass

import pytest
import torch

from reid_sparse import LiveSlices, core_product
from reid_sparse.ops.backends import native

from . import emulation

RANKS = (512, 256, 64)
DEAD = 0.226
BLOCK_WARPS = 8
INSTRUCTIONS_PER_PRODUCT = {"BFloat16Math": 4, "ExactMath": 7.5}  # in the main loops, at most


@dataclass
class Work:
    launches: tuple[int, int]
    tensor_core_steps: int
    loaded_bytes: int
    multiplying_warps: float  # of a block that multiplies


def count_work(module, batch, dead):
    """Of the forward and the backward pass, in bfloat16 with a float32 core."""
    live = LiveSlices.from_masks(*(torch.randperm(rank) >= round(dead * rank) for rank in RANKS))
    u, dz, v = (torch.zeros(batch, rank, dtype=torch.bfloat16, requires_grad=True) for rank in RANKS)
    core = torch.zeros(RANKS, requires_grad=True)
    counts = emulation.cleared_counts(module)
    counts.only_counts = True
    with torch.autocast("cpu", torch.bfloat16):
        z = core_product(u, core, v, live, backend="cuda")
    forward_launches = counts.launches
    z.backward(dz)
    launches = forward_launches, counts.launches - forward_launches
    warps = counts.multiplying_warps / counts.multiplying_blocks
    return Work(launches, counts.tensor_core_steps, counts.loaded_bytes, warps)


@pytest.mark.usefixtures("emulator")
@pytest.mark.parametrize("batch", [64, 256])
def test_dead_slices_save_steps_and_bytes_in_five_launches(emulated_module, batch):
    whole = count_work(emulated_module, batch, dead=0)
    pruned = count_work(emulated_module, batch, DEAD)
    steps_saved = whole.tensor_core_steps / pruned.tensor_core_steps
    bytes_saved = whole.loaded_bytes / pruned.loaded_bytes
    print(f"\nbatch {batch}: {steps_saved:.2f}x fewer steps, {bytes_saved:.2f}x fewer bytes; {pruned}")
    assert whole.tensor_core_steps * 16 * 8 * 16 == 3 * batch * RANKS[0] * RANKS[1] * RANKS[2]
    assert steps_saved >= 1.8
    assert bytes_saved >= 1.5
    assert pruned.launches == (2, 3)
    assert whole.multiplying_warps == BLOCK_WARPS
    assert pruned.multiplying_warps > 0.98 * BLOCK_WARPS  # the last live block is not full


@pytest.mark.parametrize(("size", "products"), [(16, 6), (64, 3)])
def test_exact_float32_takes_three_products_and_six_in_a_short_sum(emulator, size, products):
    u, core, v = (torch.zeros(shape, requires_grad=True) for shape in ((size, size), (size, size, 64), (size, 64)))
    emulator.only_counts = True
    core_product(u, core, v, backend="cuda").sum().backward()
    multiplications = 3 * max(size, 32) * size * size * 64  # a tile has 32 rows
    assert emulator.tensor_core_steps * 16 * 8 * 8 == products * multiplications


@pytest.mark.skipif(native.module().cuda is None, reason="needs a build with nvcc")
def test_the_machine_code_for_sm80_and_sm90(tmp_path):
    pytest.importorskip("triton", reason="its tools read the machine code")
    from . import machine_code

    cubins = machine_code.extract_cubins(native.module().__file__, tmp_path)
    assert sorted(cubins) == [80, 90]
    for architecture, path in cubins.items():
        assert machine_code.spilled_bytes(path.read_bytes()) == 0
        kernels = machine_code.disassemble([path.read_bytes()], architecture)
        assert len(kernels) == 17
        for name, lines in kernels:
            assert bool(machine_code.tensor_core_count(lines)) == ("Math" in name), name
            assert not any(re.search(r"\b(ATOM|RED)", line) for line in lines), name
            limits = [limit for math, limit in INSTRUCTIONS_PER_PRODUCT.items() if math in name]
            if not limits:
                continue
            # Of the loops for each count of groups of j, the two widest.
            loops = sorted(machine_code.inner_loops(lines), key=machine_code.tensor_core_count)[-2:]
            ratios = [round(len(loop) / machine_code.tensor_core_count(loop), 1) for loop in loops]
            print(f"\nsm_{architecture} {name}: {ratios} instructions for each tensor-core one")
            assert max(ratios) <= limits[0], name
