"""Eager calls on the CPU hand the caller's own tensors to kernels that were described earlier."""

import pytest
import torch

from reid_sparse import core_product
from reid_sparse.ops.dispatch import plans

from .helpers import with_gradients
from .test_broadcast import expanded, operands

every_broadcast = pytest.mark.parametrize(
    "shapes", [((2, 3), (2, 3)), ((2, 3, 1), (2, 1, 4)), ((2, 1, 4), (2, 3, 1)), ((2, 4, 1), (2, 1, 3))]
)
RANKS = (5, 6, 7)


def reversed_in_memory(tensor):
    return torch.empty_permuted(tensor.shape, list(range(tensor.dim()))[::-1], dtype=tensor.dtype).copy_(tensor)


@every_broadcast
def test_the_graph_has_one_node(shapes):
    u, core, v, _ = (tensor.requires_grad_() for tensor in operands(*shapes, RANKS))
    z = core_product(u, core, v)
    nodes = z.grad_fn.next_functions
    assert [id(node.variable) for node, _ in nodes] == [id(u), id(core), id(v)]


@every_broadcast
def test_hooks_may_hand_saved_tensors_back_with_other_strides(shapes):
    tensors = operands(*shapes, RANKS)
    with torch.autograd.graph.saved_tensors_hooks(reversed_in_memory, lambda tensor: tensor):
        found = with_gradients(core_product, *tensors)
    torch.testing.assert_close(found, with_gradients(expanded(None), *tensors), atol=1e-4, rtol=1e-4)


@every_broadcast
def test_each_gradient_of_the_result_may_have_its_own_strides(shapes):
    *inputs, dz = operands(*shapes, RANKS)
    for laid_out in (dz, reversed_in_memory(dz), dz[:1, :1].expand_as(dz), torch._neg_view(dz)):
        found = with_gradients(core_product, *inputs, laid_out)
        torch.testing.assert_close(found, with_gradients(expanded(None), *inputs, laid_out), atol=1e-4, rtol=1e-4)


@every_broadcast
def test_plans_may_be_dropped_between_the_passes(shapes):
    *inputs, dz = (tensor.requires_grad_() for tensor in operands(*shapes, RANKS))
    z = core_product(*inputs)
    plans.forget()
    expected = with_gradients(expanded(None), *inputs, dz)[1:]
    torch.testing.assert_close(list(torch.autograd.grad(z, inputs, dz)), expected, atol=1e-4, rtol=1e-4)


def test_a_weight_that_was_replaced_by_a_smaller_one_is_not_read():
    u, core, v, dz = (tensor.requires_grad_() for tensor in operands((3,), (3,), RANKS))
    z = core_product(u, core, v)
    core.data = core.data[:2].clone()
    with pytest.raises(ValueError, match="u has 5 columns"):
        z.backward(dz)
