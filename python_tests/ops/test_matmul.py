"""What is particular to the `matmul` backend. The tests of every backend run on it too."""

import itertools
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from reid_sparse import core_product
from reid_sparse.ops.backends import matmul, selection
from reid_sparse.ops.dispatch import tracing
from reid_sparse.ops.jobs import Backward, Forward

from .helpers import check_mode_product, check_product, entries, mode_operands, operands, random_live, with_gradients

RANKS = (32, 48, 16)


def product(live):
    return partial(core_product, live=live, backend="matmul")


def flops(launcher, masks):
    tensors = operands(10, RANKS)
    with FlopCounterMode(display=False) as counter:
        for job, given in ((Forward(), tensors[:3]), (Backward(for_inputs=True, for_core=True), tensors)):
            job.plan(launcher, given, masks)(given, masks)
    return counter.get_total_flops()


def test_dead_slices_are_not_multiplied():
    assert flops(matmul.LAUNCHER, []) / flops(matmul.LAUNCHER, random_live(RANKS, dead=0.5).masks) > 7


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_only_candidate", [False, True])
def test_masking_as_on_a_gpu_keeps_the_contract(monkeypatch, dtype, is_only_candidate):
    monkeypatch.setattr(selection, "is_host_readable", lambda _: False)
    monkeypatch.setattr("reid_sparse.ops.function.has_only_matmul", lambda *_: is_only_candidate)
    live = random_live(RANKS)
    clean = operands(7, RANKS, dtype=dtype)
    expected = check_product(product(live), clean, live)
    masks = live.masks[0], entries(live), live.masks[2], live.masks[1]
    dirty = [tensor.where(mask, torch.nan) for tensor, mask in zip(clean, masks, strict=True)]
    assert all(map(torch.equal, with_gradients(product(live), *dirty), expected))
    assert all(tensor.isnan().any() for tensor in dirty)
    for mode in range(3):
        check_mode_product(mode_operands(5, RANKS, mode, dtype=dtype), mode, live, "matmul")


def test_it_runs_on_a_device_that_the_host_cannot_read():
    tensors = operands(7, RANKS, "meta")
    masks = random_live(RANKS, "meta").masks
    job = Backward(for_inputs=True, for_core=True)
    grads = job.plan(matmul.LAUNCHER, tensors, masks)(tensors, masks)
    assert [grad.shape for grad in grads] == [(7, 32), (7, 16), RANKS]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_long_batch_is_taken_in_pieces(monkeypatch, dtype):
    monkeypatch.setattr(matmul, "MAX_TEMPORARY_ENTRIES", 3000)
    u, core, v, dz = operands(100, RANKS, dtype=dtype)
    for live, order in itertools.product((None, random_live(RANKS)), itertools.permutations(range(3))):
        stored = torch.empty_permuted(RANKS, order, dtype=dtype).copy_(core)
        check_product(product(live), (u, stored, v, dz), live)


def test_backward_under_autocast_keeps_the_precision_of_forward():
    u, core, v, dz = operands(7, RANKS)
    expected = with_gradients(product(None), u, core, v, dz)[2]
    z = core_product(u, core.requires_grad_(), v, backend="matmul")
    with torch.autocast("cpu", torch.bfloat16):
        z.backward(dz)
    assert torch.equal(core.grad, expected)


class Traffic(TorchDispatchMode):
    """Counts the operations that are no views, and the bytes of their arguments and results."""

    operations = 0
    bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view and "empty" not in function.__name__ and "_unsafe_view" not in function.__name__:
            self.operations += 1
            self.bytes += sum(leaf.nbytes for leaf in tree_leaves((args, result)) if isinstance(leaf, torch.Tensor))
        return result


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_under_autocast_it_moves_no_more_bytes_than_stock(monkeypatch, order):
    def traffic(function, core):
        with Traffic() as counter:
            with_gradients(torch.autocast("cpu", torch.bfloat16)(function), u, core, v, dz)
        return counter

    def stock(u, core, v):
        return torch.bmm((u @ core.flatten(1)).view(len(u), *core.shape[1:]), v[:, :, None]).squeeze(2)

    monkeypatch.setattr(tracing, "is_subclass_like", lambda _: False)  # or counting would bring on plain PyTorch
    u, core, v, dz = operands(32, (64, 32, 64), dtype=torch.bfloat16)
    ours = traffic(product(None), torch.empty_permuted(core.shape, order).copy_(core))
    theirs = traffic(stock, core.float())
    assert (ours.operations, ours.bytes) == (theirs.operations, theirs.bytes)


def test_with_no_compiled_module_auto_takes_it_and_says_so_once():
    script = """
import sys, torch, warnings
sys.modules["_reid_sparse_C"] = None
warnings.simplefilter("always")
from reid_sparse import Bilinear, SparseTuckerFusion
from reid_sparse.ops import describe_backends
from reid_sparse.tucker import CoreAdam
f, g = torch.randn(4, 5), torch.randn(4, 6)
layer = Bilinear(5, 6, 7)
torch.testing.assert_close(layer(f, g), torch.nn.functional.bilinear(f, g, layer.weight, layer.bias))
fusion = SparseTuckerFusion((5, 6), 7, (4, 4, 4))
fusion(f[:, None], g).sum().backward()
CoreAdam(fusion).step()
assert "do not load" in describe_backends()["cpu"]
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert finished.stderr.count("Warning: reid_sparse runs without its compiled kernels") == 1
