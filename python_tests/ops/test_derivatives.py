"""Derivatives of every order run on the kernels."""

from functools import partial
from itertools import combinations

import pytest
import torch

from reid_sparse import core_product, mode_product
from reid_sparse.ops.dispatch import plans
from reid_sparse.ops.jobs import Backward

from .helpers import entries, every_kernel, operands, random_live

RANKS = (5, 7, 6)
PRODUCTS = {
    "rows": (core_product, "bi,ikj,bj->bk", [(9, 5), RANKS, (9, 6)], 1),
    "pairs": (
        lambda u, core, v, **options: core_product(u[:, :, None], core, v[:, None], **options),
        "gpi,ikj,gqj->gpqk",
        [(2, 3, 5), RANKS, (2, 4, 6)],
        1,
    ),
    "mode": (partial(mode_product, mode=1), "ikj,dk->idj", [RANKS, (4, 7)], 0),
}


def derivatives(function, inputs, order):
    """The gradients of a loss, then those of a loss of the gradients, and so on."""
    loss = function(*inputs).sin().sum()
    found = []
    for _ in range(order):
        grads = torch.autograd.grad(loss, [x for x in inputs if x.requires_grad], create_graph=True)
        found.append([grad.detach().double() for grad in grads])
        loss = sum(grad.tanh().sum() for grad in grads)
    return found


def check_derivatives(name, backend, device, order, frozen=()):
    ours, formula, shapes, core_position = PRODUCTS[name]
    live = random_live(RANKS, device)

    def plain(*inputs):
        return torch.einsum(formula, *(x * entries(live) if n == core_position else x for n, x in enumerate(inputs)))

    inputs = [(torch.randn(shape, device=device) / 2).requires_grad_(n not in frozen) for n, shape in enumerate(shapes)]
    with torch.profiler.profile() as profile:
        found = derivatives(partial(ours, live=live, backend=backend), inputs, order)
    expected = derivatives(plain, [x.detach().double().requires_grad_(x.requires_grad) for x in inputs], order)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    return {event.name for event in profile.events()}


@every_kernel
@pytest.mark.parametrize("name", PRODUCTS)
def test_second_derivatives(backend, device, name):
    check_derivatives(name, backend, device, order=2)


@pytest.mark.parametrize("name", PRODUCTS)
def test_third_derivatives_use_no_matrix_product_of_torch(name):
    assert not check_derivatives(name, "cpu", "cpu", order=3) & {"aten::mm", "aten::bmm", "aten::einsum"}


@pytest.mark.parametrize("backend", ["cpu", "matmul"])
@pytest.mark.parametrize("name", ["rows", "pairs"])
def test_any_inputs_may_be_frozen(backend, name):
    for frozen in [*combinations(range(3), 1), *combinations(range(3), 2)]:
        check_derivatives(name, backend, "cpu", order=3, frozen=frozen)


@pytest.mark.parametrize("ranks", [(4, 32, 32), (32, 32, 4)])
def test_forces_keep_only_the_operands_and_leave_out_the_cores_gradient(monkeypatch, ranks):
    u, core, v, dz = (tensor.requires_grad_() for tensor in operands(100, ranks))
    jobs = []
    run = plans.run_job
    monkeypatch.setattr(plans, "run_job", lambda job, *others: jobs.append(job) or run(job, *others))
    saved = set()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.add(x.data_ptr()) or x, lambda x: x):
        torch.autograd.grad(core_product(u, core, v), (u, v), dz, create_graph=True)
    assert saved == {tensor.data_ptr() for tensor in (u, core, v, dz)}
    assert jobs == [Backward(for_inputs=True, for_core=False)]


def test_a_gradient_that_can_be_differentiated_can_be_changed_in_place():
    u, core, v, dz = (tensor.requires_grad_() for tensor in operands(3, RANKS))
    (du,) = torch.autograd.grad(core_product(u, core, v), u, dz, create_graph=True)
    (dcore,) = torch.autograd.grad(du.sum(), core, create_graph=True)
    (found,) = torch.autograd.grad(dcore.mul_(2).sum(), v)
    torch.testing.assert_close(found, 2 * RANKS[0] * dz.sum(1, keepdim=True).expand_as(v))


def test_a_mask_that_changes_before_the_second_derivative_is_an_error():
    live = random_live(RANKS)
    u, core, v, dz = (tensor.requires_grad_() for tensor in operands(3, RANKS))
    (du,) = torch.autograd.grad(core_product(u, core, v, live), u, dz, create_graph=True)
    live.masks[0][0] = False
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        du.sum().backward()
