from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from reid_sparse import core_product
from reid_sparse.ops.dispatch.library import (
    backward_op,
    forward_op,
    mode_backward_op,
    mode_forward_op,
    pairs_backward_op,
    pairs_forward_op,
)

from .helpers import GPU, KERNELS, check_product, every_kernel, operands, random_live, with_gradients

RANKS = (6, 7, 9)


@every_kernel
def test_opcheck(backend, device):
    u, core, v, dz = operands(5, RANKS, device)
    masks = list(random_live(RANKS, device).masks) if backend != "cuda" else []
    results = [torch.library.opcheck(forward_op, (u, core, v, masks, backend))]
    for wanted in ((True, True), (True, False), (False, True)):
        results.append(torch.library.opcheck(backward_op, (dz, u, core, v, masks, backend, *wanted)))
    results.append(torch.library.opcheck(mode_forward_op, (core, u, 0, masks, backend)))
    for for_core in (True, False):
        results.append(
            torch.library.opcheck(mode_backward_op, (core[:5].clone(), core, u, 0, masks, backend, for_core))
        )
    assert {outcome for result in results for outcome in result.values()} == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["cpu", "matmul"])
@pytest.mark.parametrize("v_rows_first", [False, True])
def test_opcheck_of_pairs(backend, v_rows_first):
    u, core, v = torch.randn(2, 3, 6), torch.randn(7, 6, 9).transpose(0, 1), torch.randn(2, 4, 9)
    forward = u, core, v, [], backend, v_rows_first
    z, half = pairs_forward_op(*forward)
    backward = z, u, core, v, half, [], backend, [True] * 3
    results = [torch.library.opcheck(pairs_forward_op, forward), torch.library.opcheck(pairs_backward_op, backward)]
    assert {outcome for result in results for outcome in result.values()} == {"SUCCESS"}


@pytest.mark.parametrize(("backend", "device"), [("auto", "cpu"), *KERNELS])
@pytest.mark.usefixtures("quick_inductor")
def test_fullgraph_follows_a_new_live_set_without_recompiling(backend, device):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(core_product, backend=counter, fullgraph=True)
    for dead in (0.2, 0.6):
        live = random_live(RANKS, device, dead)
        with torch.profiler.profile() as profile:
            check_product(partial(compiled, live=live, backend=backend), operands(5, RANKS, device), live)
    assert counter.frame_count == 1
    operators = {event.name for event in profile.events() if event.name.startswith("reid_sparse::")}
    product = "pairs" if (backend, device) == ("matmul", "cuda") else "core_product"
    assert operators == {f"reid_sparse::{product}", f"reid_sparse::{product}_backward"}


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("backend", [backend for backend, device in KERNELS if device == "cuda"])
def test_a_cuda_graph_follows_the_masks(backend):
    live, tensors = random_live(RANKS, "cuda", 0), operands(5, RANKS, "cuda")
    product = partial(core_product, live=live, backend=backend)
    with_gradients(product, *tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # a host sync would fail the capture
        captured = with_gradients(product, *tensors)
    for mask in live.masks:
        mask[1] = False
    graph.replay()
    torch.testing.assert_close(captured, check_product(product, tensors, live))


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("backend", ["auto", *(backend for backend, device in KERNELS if device == "cuda")])
def test_reduce_overhead_follows_the_masks(backend):
    torch.use_deterministic_algorithms(False)
    torch.compiler.reset()
    compiled = torch.compile(core_product, mode="reduce-overhead", fullgraph=True)
    for dead in (0, 0.2, 0.4, 0.6):  # a warm-up, a recording, and replays
        torch.compiler.cudagraph_mark_step_begin()
        live = random_live(RANKS, "cuda", dead)
        check_product(partial(compiled, live=live, backend=backend), operands(5, RANKS, "cuda"), live)
