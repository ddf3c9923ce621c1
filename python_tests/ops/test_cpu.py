import math
import random
import re
import subprocess
from functools import partial
from itertools import permutations
from pathlib import Path

import pytest
import torch

from reid_sparse import core_product
from reid_sparse.ops.backends import cpu, native

from .helpers import (
    assert_accurate,
    check_mode_product,
    check_product,
    dense,
    entries,
    mode_operands,
    operands,
    random_live,
    with_gradients,
)

# Between them: every tile height and width; several blocks of samples; depths that are cut into pieces; few samples,
# on several threads too; and each mode short, which changes its role.
SHAPES = [
    (1, (9, 31, 35)),
    (3, (5, 20, 200)),
    (7, (12, 17, 16)),
    (17, (3, 7, 5)),
    (40, (19, 11, 9)),
    (60, (2, 420, 13)),
    (64, (5, 13, 600)),
    (531, (23, 19, 27)),
    (2, (50, 61, 70)),
    (800, (40, 1, 50)),
    (90, (1, 300, 40)),
    (90, (70, 300, 1)),
    (90, (300, 1, 1)),
    (33, (60, 3, 290)),
    (70, (40, 50, 3)),
]
# Some of their results are a few long sums, whose error is too much a matter of luck to be set against PyTorch's.
FEW_SAMPLES_AND_A_SHORT_MODE = [
    (2, (40, 50, 2)),
    (1, (1, 300, 300)),
    (2, (300, 2, 170)),
    (3, (300, 200, 1)),
    (1, (70, 1, 1)),
    (1, (200, 190, 3)),
]


@pytest.fixture(params=list(native.module().cpu))
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("REID_SPARSE_CPU_ISA", request.param)
    cpu.instruction_set.cache_clear()
    assert cpu.instruction_set() == request.param
    yield
    cpu.instruction_set.cache_clear()


@pytest.mark.usefixtures("instruction_set", "threads")
@pytest.mark.parametrize("dead", [0, 0.3])
def test_every_instruction_set(dead):
    for batch, ranks in SHAPES:
        live = random_live(ranks, dead=dead)
        product = partial(core_product, live=live, backend="cpu")
        check_product(product, operands(batch, ranks), live)
        check_product(product, operands(batch, ranks, dtype=torch.bfloat16), live)
        doubles = operands(batch, ranks, dtype=torch.float64)
        found, expected = with_gradients(product, *doubles), with_gradients(dense(live), *doubles)
        torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.usefixtures("instruction_set", "threads")
@pytest.mark.parametrize("dead", [0, 0.3])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 2e-6), (torch.bfloat16, 1e-2)]
)
def test_few_samples_and_a_short_mode(dead, dtype, tolerance):
    for batch, ranks in FEW_SAMPLES_AND_A_SHORT_MODE:
        live = random_live(ranks, dead=dead)
        tensors = [tensor.abs() for tensor in operands(batch, ranks, dtype=dtype)]  # so that nothing cancels
        found = with_gradients(partial(core_product, live=live, backend="cpu"), *tensors)
        exact = with_gradients(dense(live), *(tensor.double() for tensor in tensors))
        torch.testing.assert_close(found, exact, rtol=tolerance, atol=0, check_dtype=False)


@pytest.mark.usefixtures("instruction_set", "threads")
@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("batch", [2, 45])
def test_a_core_in_any_order_under_autocast(order, batch):
    live = random_live((37, 41, 35))
    u, core, v, dz = operands(batch, (37, 41, 35))
    stored = (
        core.permute(order)
        .clone(memory_format=torch.contiguous_format)
        .permute([order.index(mode) for mode in range(3)])
    )
    masks = live.masks[0], entries(live), live.masks[2], live.masks[1]
    dirty = [
        x.masked_fill_(~mask, torch.nan)
        for x, mask in zip((u.clone(), stored, v.clone(), dz.clone()), masks, strict=True)
    ]
    cast = torch.autocast("cpu", torch.bfloat16)
    found = with_gradients(cast(partial(core_product, live=live, backend="cpu")), *dirty)
    exact = with_gradients(dense(live), u.double(), core.double(), v.double(), dz.double())
    assert_accurate(found, with_gradients(cast(dense(live)), u, core, v, dz), exact)


@pytest.mark.usefixtures("instruction_set", "threads")
@pytest.mark.parametrize("dead", [0, 0.3])
def test_mode_product_on_every_instruction_set(dead):
    for rows, ranks, mode in [
        (37, (200, 20, 70), 0),
        (1100, (3, 9, 5), 1),
        (70, (30, 31, 33), 2),
        (9, (20, 30, 200), 2),
    ]:
        check_mode_product(mode_operands(rows, ranks, mode), mode, random_live(ranks, dead=dead), "cpu")


def assert_near_float64(tensors, live):
    found = with_gradients(partial(core_product, live=live, backend="cpu"), *tensors)
    exact = with_gradients(partial(core_product, live=live, backend="reference"), *(x.double() for x in tensors))
    for ours, right in zip(found, exact, strict=True):
        assert (ours - right).norm() <= (1e-2 if ours.dtype == torch.bfloat16 else 1e-5) * (right.norm() + 1)
        assert not ours[right == 0].any()


@pytest.mark.usefixtures("instruction_set", "threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_random_sizes_layouts_and_masks(dtype):
    rng = random.Random(0)

    def size(most):
        return round(math.exp(rng.uniform(0, math.log(most))))

    for _ in range(60):
        groups, u_rows, v_rows = rng.choice([(size(1500), 1, 1), (size(9), size(70), size(70))])
        ranks = [size(most) for most in rng.sample([600, 90, 20], 3)]
        order = rng.sample(range(3), 3)
        u, v = torch.randn(groups, u_rows, 1, ranks[0]), torch.randn(groups, 1, v_rows, ranks[2])
        if rng.random() < 0.3:
            u, v = (x.movedim(-1, 0).contiguous().movedim(0, -1) for x in (u, v))
        tensors = u, torch.empty_permuted(ranks, order).normal_(), v, torch.randn(groups, u_rows, v_rows, ranks[1])
        live = rng.choice([None, random_live(ranks, dead=0.25), random_live(ranks, dead=0.8)])
        assert_near_float64([x.to(dtype) for x in tensors], live)


@pytest.mark.usefixtures("instruction_set", "threads")
@pytest.mark.parametrize("dead", [0, 0.2])
@pytest.mark.parametrize("batch", [1, 6, 20])
def test_a_core_that_is_larger_than_the_cache(dead, batch):
    """With nn.Bilinear's order and round sizes, its blocks are copied while they are fetched."""
    ranks = (64, 160, 64)
    u, core, v, dz = operands(batch, ranks)
    assert_near_float64((u, core.transpose(0, 1).contiguous().transpose(0, 1), v, dz), random_live(ranks, dead=dead))


@pytest.mark.usefixtures("instruction_set")
def test_a_gradient_that_is_written_around_the_caches():
    u, core, v, dz = operands(2, (130, 257, 260))
    core_product(u, core.requires_grad_(), v, backend="cpu").backward(dz)
    expected = (u[0, :, None] * dz[0])[..., None] * v[0] + (u[1, :, None] * dz[1])[..., None] * v[1]
    assert (core.grad - expected).abs().max() < 1e-4


@pytest.mark.skipif("avx2" not in native.module().cpu, reason="needs x86")
def test_the_avx2_kernels_load_whole_vectors():
    """Loads in halves through the stack give the right values, several times slower."""
    library = Path(native.module().__file__)
    if b"__asan_report" in library.read_bytes():
        pytest.skip("the sanitizer's own code moves half vectors")
    code = subprocess.check_output(["objdump", "--disassemble", "--no-show-raw-insn", library], text=True)
    functions = [text for text in code.split("\n\n") if re.match(r"\w+ <_Z\w*multiply_tiles", text)]
    tiles = "".join(text for text in functions if "ymm" in text and "zmm" not in text)  # those of avx2
    assert len(re.findall(r"vmovdq[au].*xmm", tiles)) < len(re.findall(r"vfmadd.*ymm", tiles)) / 10


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("REID_SPARSE_CPU_ISA", "mmx")
    with pytest.raises(RuntimeError, match="'mmx', but this processor runs only"):
        cpu.instruction_set.__wrapped__()


def test_a_stale_binary_is_refused(monkeypatch):
    monkeypatch.setattr(native, "INTERFACE_VERSION", native.INTERFACE_VERSION + 1)
    with pytest.raises(RuntimeError, match=r"interface version.*pip install"):
        native.module.__wrapped__()
