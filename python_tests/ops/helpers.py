"""Operands, and an oracle that shares no code with the product."""

from functools import partial
from importlib.util import find_spec

import pytest
import torch

from reid_sparse import LiveSlices, mode_product
from reid_sparse.ops.backends import native

GPU = torch.cuda.is_available()
TRITON = [("triton", "cuda" if GPU else "cpu")] if find_spec("triton") else []
CUDA = [("cuda", "cuda" if GPU and native.module().cuda else "cpu")]  # on "cpu", conftest.py emulates it
MATMUL = [("matmul", "cpu")] + ([("matmul", "cuda")] if GPU else [])
KERNELS = [("cpu", "cpu"), *MATMUL, *CUDA, *TRITON]
BACKENDS = [("reference", "cpu"), *KERNELS] + ([("reference", "cuda")] if GPU else [])

every_backend = pytest.mark.parametrize(("backend", "device"), BACKENDS)
every_kernel = pytest.mark.parametrize(("backend", "device"), KERNELS)


def skip_unless_supported(backend, device, dtype):
    if (backend, device, dtype) == ("triton", "cpu", torch.bfloat16):
        pytest.skip("Triton's interpreter has no bfloat16")


def operands(batch, ranks, device="cpu", dtype=torch.float32):
    """u, core, v, dz."""
    shapes = (batch, ranks[0]), ranks, (batch, ranks[2]), (batch, ranks[1])
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


def random_live(ranks, device="cpu", dead=0.3):
    return LiveSlices.from_masks(*(torch.randperm(rank) >= int(dead * rank) for rank in ranks)).to(device)


def mode_operands(rows, ranks, mode, device="cpu", dtype=torch.float32):
    """core, factor, dout."""
    shapes = ranks, (rows, ranks[mode]), [rows if n == mode else rank for n, rank in enumerate(ranks)]
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


def with_gradients(product, *tensors):
    """The product of all tensors but the last, which is its gradient; then their gradients."""
    inputs = [tensor.detach().requires_grad_() for tensor in tensors[:-1]]
    out = product(*inputs)
    return [out.detach(), *torch.autograd.grad(out, inputs, tensors[-1].to(out.dtype))]


def entries(live):
    i, k, j = live.masks
    return i.view(-1, 1, 1) & k.view(1, -1, 1) & j.view(1, 1, -1)


def dense(live):
    """Plain PyTorch on a core whose dead slices are multiplied by zero."""
    return lambda u, core, v: torch.einsum("bi,ikj,bj->bk", u, core if live is None else core * entries(live), v)


def assert_accurate(found, plain, exact):
    """The error against float64 is at most twice plain PyTorch's in that dtype.

    A few roundings are allowed on top, since on a tiny problem plain PyTorch can be exact by luck.
    """
    for n, (ours, theirs, right) in enumerate(zip(found, plain, exact, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), n
        slack = torch.finfo(ours.dtype).eps * (right.norm() / 2 if right.numel() > 64 else 4 * (right.norm() + 4))
        assert (ours - right).norm() <= 2 * (theirs - right).norm() + slack, n


def _check(product, plain, tensors):
    found = with_gradients(product, *tensors)
    exact = with_gradients(plain, *(tensor.double() for tensor in tensors))
    assert_accurate(found, with_gradients(plain, *tensors), exact)
    return found


def check_product(product, tensors, live):
    return _check(product, dense(live), tensors)


def check_mode_product(tensors, mode, live, backend):
    def plain(core, factor):
        formula = ("ikj,di->dkj", "ikj,dk->idj", "ikj,dj->ikd")[mode]
        return torch.einsum(formula, core if live is None else core * entries(live), factor)

    return _check(partial(mode_product, mode=mode, live=live, backend=backend), plain, tensors)
