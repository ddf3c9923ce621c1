from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reid_sparse import LiveSlices, mode_product

from .helpers import (
    assert_accurate,
    check_mode_product,
    entries,
    every_backend,
    mode_operands,
    random_live,
    skip_unless_supported,
    with_gradients,
)

every_mode = pytest.mark.parametrize("mode", range(3))


@every_backend
@every_mode
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_error_is_at_most_twice_plain_pytorchs(backend, device, mode, dtype):
    skip_unless_supported(backend, device, dtype)
    live = random_live((13, 18, 21), device)
    check_mode_product(mode_operands(9, (13, 18, 21), mode, device, dtype), mode, live, backend)


@every_backend
@settings(max_examples=15)
@given(rows=st.integers(0, 9), mode=st.integers(0, 2), masks=st.tuples(*[st.lists(st.booleans(), max_size=9)] * 3))
def test_any_shape_and_masks(backend, device, rows, mode, masks):
    torch.manual_seed(rows)
    live = LiveSlices.from_masks(*(torch.tensor(mask, dtype=torch.bool, device=device) for mask in masks))
    check_mode_product(mode_operands(rows, tuple(map(len, masks)), mode, device), mode, live, backend)


@every_backend
@every_mode
def test_strided_inputs_with_nothing_dead(backend, device, mode):
    core, factor, dout = mode_operands(8, (8, 8, 8), mode, device)
    tensors = core.permute(2, 0, 1)[::2, 4:, :4], factor.T[1::2, :4], dout[:1, :4, :1].expand(4, 4, 4)
    check_mode_product(tensors, mode, None, backend)


@every_backend
@every_mode
def test_dead_entries_are_never_used_and_their_gradients_are_zero(backend, device, mode):
    live = random_live((5, 6, 7), device, dead=0.4)
    clean = mode_operands(4, (5, 6, 7), mode, device)
    expected = check_mode_product(clean, mode, live, backend)
    masks = entries(live), live.masks[mode], entries(live).any(mode, keepdim=True)
    dirty = (tensor.where(mask, torch.nan) for tensor, mask in zip(clean, masks, strict=True))
    found = with_gradients(partial(mode_product, mode=mode, live=live, backend=backend), *dirty)
    for ours, right, mask in zip(found, expected, (masks[2], *masks[:2]), strict=True):
        assert torch.equal(ours, right)
        assert torch.equal(ours != 0, mask.expand_as(ours))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@every_mode
def test_first_and_second_derivatives(backend, mode):
    inputs = [tensor.requires_grad_() for tensor in mode_operands(3, (3, 4, 3), mode, dtype=torch.float64)[:2]]
    function = partial(mode_product, mode=mode, live=random_live((3, 4, 3), dead=0.4), backend=backend)
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_compiles_as_one_graph_under_autocast():
    live, tensors = random_live((5, 6, 7)), mode_operands(4, (5, 6, 7), 1)
    ours, plain = (partial(mode_product, mode=1, live=live, backend=backend) for backend in ("auto", "reference"))
    cast = torch.autocast("cpu", torch.bfloat16)
    found = with_gradients(cast(torch.compile(ours, backend="aot_eager", fullgraph=True)), *tensors)
    exact = with_gradients(plain, *(tensor.double() for tensor in tensors))
    assert_accurate(found, with_gradients(cast(plain), *tensors), exact)
