"""The CPU kernels use a gradient's memory again."""

import gc
import weakref
from functools import partial

import pytest
import torch

from reid_sparse import core_product
from reid_sparse.ops.backends import gradient_memory

from .helpers import dense, operands, random_live, with_gradients

RANKS = (64, 64, 64)


class Problem:
    def __init__(self):
        self.u, self.core, self.v, self.dz = operands(3, RANKS)
        self.core.requires_grad_()
        self.live = random_live(RANKS, dead=0.5)
        assert self.core.nbytes >= gradient_memory.MIN_CACHED_BYTES

    def gradient(self):
        self.core.grad = None
        core_product(self.u, self.core, self.v, self.live, "cpu").backward(self.dz)
        return self.core.grad

    def check(self):
        expected = with_gradients(dense(self.live), self.u, self.core, self.v, self.dz)[2]
        torch.testing.assert_close(self.gradient(), expected)
        assert torch.equal(self.core.grad == 0, expected == 0)


def test_memory_is_used_again_only_when_nothing_holds_it():
    problem = Problem()
    row = problem.gradient()[0]
    expected = row.clone()
    problem.u *= 2
    address = problem.gradient().data_ptr()
    assert address != row.data_ptr()
    assert torch.equal(row, expected)
    assert problem.gradient().data_ptr() == address


def test_a_storage_holds_it_too():
    problem = Problem()
    storage = problem.gradient().untyped_storage()
    assert problem.gradient().data_ptr() != storage.data_ptr()


def test_memory_that_was_shared_with_other_processes_is_not_used_again():
    problem = Problem()
    problem.gradient().share_memory_()
    assert not problem.gradient().is_shared()


def test_a_gradient_can_be_freed_and_grown_again():
    problem = Problem()
    gradient = problem.gradient()
    saved = gradient.clone()
    gradient.untyped_storage().resize_(0)
    gradient.untyped_storage().resize_(saved.nbytes)
    assert torch.equal(gradient.copy_(saved), saved)
    del gradient
    problem.check()


@pytest.mark.parametrize(
    "write",
    [
        lambda grad: grad.add_(1),
        lambda grad: grad.data.add_(1),
        lambda grad: grad.numpy().fill(1),
        lambda grad: grad.view(-1).fill_(torch.nan),
        lambda grad: grad.untyped_storage().fill_(1),
        lambda grad: grad.untyped_storage().resize_(0),
        lambda grad: torch._foreach_add_([grad], 1),
        lambda grad: torch.from_dlpack(grad).add_(1),
    ],
)
def test_zeros_are_written_again_after_any_write(write):
    problem = Problem()
    write(problem.gradient())
    problem.check()


def test_slices_that_die_or_come_back():
    problem = Problem()
    for dead in (0.5, 0.9, 0, 1, 0.3):
        problem.live = random_live(RANKS, dead=dead)
        problem.check()


@pytest.mark.parametrize(
    "make_optimizer",
    [
        partial(torch.optim.SGD, momentum=0.9, nesterov=True, foreach=True, weight_decay=0.1),
        partial(torch.optim.SGD, momentum=0.9, fused=True),
        partial(torch.optim.Adagrad, fused=True),
        partial(torch.optim.AdamW, fused=True),
        torch.optim.Adam,
        torch.optim.RMSprop,
    ],
)
def test_torchs_optimizers_on_several_threads(make_optimizer, threads):
    problem = Problem()
    optimizer = make_optimizer([problem.core])
    for _ in range(3):
        problem.check()
        optimizer.step()


def test_the_memory_goes_with_the_core():
    problem = Problem()
    storage = weakref.ref(problem.gradient().untyped_storage())
    problem.core.grad = None
    assert storage() is not None
    del problem
    gc.collect()
    assert storage() is None
