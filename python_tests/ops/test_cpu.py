from functools import partial

import pytest
import torch

from reid_sparse import core_product
from reid_sparse.ops import cpu, native

from .helpers import check_product, dense, operands, random_live, with_gradients

# Between them: every tile height and width, several batch blocks, and depths that are cut into pieces.
SHAPES = [
    (1, (9, 31, 35)),
    (3, (5, 20, 200)),
    (7, (12, 17, 16)),
    (17, (3, 7, 5)),
    (40, (19, 11, 9)),
    (60, (2, 420, 13)),
    (64, (5, 13, 600)),
    (531, (23, 19, 27)),
]


@pytest.fixture(params=native.module().cpu_instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("REID_SPARSE_CPU_ISA", request.param)
    cpu.instruction_set.cache_clear()
    assert cpu.instruction_set() == request.param
    yield
    cpu.instruction_set.cache_clear()


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def poisoned_allocations():
    """torch then fills new memory with NaN, which shows up an output that is not written."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("instruction_set", "threads", "poisoned_allocations")
@pytest.mark.parametrize("dead", [0, 0.3])
def test_every_instruction_set(dead):
    for batch, ranks in SHAPES:
        live = random_live(ranks, dead=dead)
        product = partial(core_product, live=live, backend="cpu")
        check_product(product, operands(batch, ranks), live)
        doubles = operands(batch, ranks, dtype=torch.float64)
        found, expected = with_gradients(product, *doubles), with_gradients(dense(live), *doubles)
        torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


def test_offsets_past_32_bits():
    storage = torch.empty(2**31 + 64)  # only the pages that are touched cost memory
    core = storage.as_strided((2, 3, 4), (2**31, 4, 1))
    u, values, v, dz = operands(20, (2, 3, 4))
    check_product(partial(core_product, backend="cpu"), (u, core.copy_(values), v, dz), None)


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("REID_SPARSE_CPU_ISA", "mmx")
    with pytest.raises(RuntimeError, match="'mmx', but this processor runs only"):
        cpu.instruction_set.__wrapped__()


def test_a_stale_binary_is_refused(monkeypatch):
    monkeypatch.setattr(native, "INTERFACE_VERSION", native.INTERFACE_VERSION + 1)
    with pytest.raises(RuntimeError, match=r"interface version.*pip install"):
        native.module.__wrapped__()
