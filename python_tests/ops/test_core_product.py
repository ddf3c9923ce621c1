from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from reid_sparse import LiveSlices, core_product

from .helpers import (
    assert_accurate,
    check_product,
    dense,
    entries,
    every_backend,
    every_kernel,
    operands,
    random_live,
    skip_unless_supported,
    with_gradients,
)


def product(live, backend):
    return partial(core_product, live=live, backend=backend)


@every_backend
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("batch", "ranks"), [(1, (5, 9, 7)), (5, (7, 33, 70)), (70, (9, 101, 37))])
@pytest.mark.parametrize("pruned", [False, True])
def test_error_is_at_most_twice_plain_pytorchs(backend, device, dtype, batch, ranks, pruned):
    skip_unless_supported(backend, device, dtype)
    live = random_live(ranks, device) if pruned else None
    check_product(product(live, backend), operands(batch, ranks, device, dtype), live)


@every_backend
@given(batch=st.integers(0, 40), masks=st.tuples(*[st.lists(st.booleans(), min_size=0, max_size=20)] * 3))
def test_any_shape_and_masks(backend, device, batch, masks):
    torch.manual_seed(batch)
    live = LiveSlices.from_masks(*(torch.tensor(mask, dtype=torch.bool, device=device) for mask in masks))
    check_product(product(live, backend), operands(batch, tuple(map(len, masks)), device), live)


@every_backend
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("batch", [2, 19])
def test_dead_entries_are_never_used_and_their_gradients_are_zero(backend, device, poison, batch):
    ranks = (11, 13, 21)
    live = random_live(ranks, device)
    clean = operands(batch, ranks, device)
    masks = live.masks[0], entries(live), live.masks[2], live.masks[1]
    found = with_gradients(product(live, backend), *(x.where(m, poison) for x, m in zip(clean, masks, strict=True)))
    expected = with_gradients(product(live, backend), *clean)
    for ours, right, mask in zip(found, expected, (masks[3], *masks[:3]), strict=True):
        assert torch.equal(ours, right)
        assert torch.equal(ours != 0, mask.expand_as(ours))


@every_backend
@pytest.mark.parametrize("batch", [3, 19])
def test_nan_in_one_sample_reaches_only_that_sample_and_the_live_core(backend, device, batch):
    live = random_live((6, 7, 9), device)
    u, core, v, dz = operands(batch, (6, 7, 9), device)
    u[1] = torch.nan
    z, _, dcore, dv = with_gradients(product(live, backend), u, core, v, dz)
    row = torch.arange(batch, device=device)[:, None] == 1
    assert torch.equal(z.isnan(), row & live.masks[1])
    assert torch.equal(dv.isnan(), row & live.masks[2])
    assert torch.equal(dcore.isnan(), entries(live))


@every_backend
@pytest.mark.parametrize("mode", range(3))
def test_a_mode_with_nothing_live_gives_zeros(backend, device, mode):
    live = random_live((4, 5, 6), device)
    live.masks[mode].fill_(False)
    for result in with_gradients(product(live, backend), *operands(3, (4, 5, 6), device)):
        assert result.numel() and not result.any()


@every_backend
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
@pytest.mark.parametrize("batch", [2, 18])
def test_strided_inputs(backend, device, order, batch):
    u, core, v, dz = operands(2 * batch, (14, 14, 14), device)
    live = LiveSlices.from_masks(*(mask[::2] for mask in random_live((14, 14, 14), device).masks))
    tensors = (
        u[::2, 1::2],
        core.permute(order)[::2, 7:, 3:10],
        v.T.contiguous().T[:batch, :7],
        dz[:1, :7].expand(batch, 7),
    )
    check_product(product(live, backend), tensors, live)


@every_kernel
def test_sum_backward(backend, device):
    u, core, v, dz = operands(6, (3, 4, 5), device)
    core_product(u, core.requires_grad_(), v, backend=backend).sum().backward()
    torch.testing.assert_close(core.grad, with_gradients(dense(None), u, core, v, torch.ones_like(dz))[2])


@every_kernel
@pytest.mark.parametrize("which", range(3))
def test_one_gradient_alone(backend, device, which):
    *inputs, dz = operands(6, (3, 4, 5), device)
    expected = with_gradients(dense(None), *inputs, dz)[1 + which]
    inputs[which].requires_grad_()
    core_product(*inputs, backend=backend).backward(dz)
    torch.testing.assert_close(inputs[which].grad, expected)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_first_and_second_derivatives(backend):
    inputs = [tensor.requires_grad_() for tensor in operands(3, (4, 3, 5), dtype=torch.float64)[:3]]
    function = product(random_live((4, 3, 5), dead=0.4), backend)
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@every_kernel
def test_gradient_penalty(backend, device):
    def penalty_gradient(function):
        x, core = u.clone().requires_grad_(), weights.clone().requires_grad_()
        (dx,) = torch.autograd.grad(function(x, core, x).sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), (x, core))

    u, weights, _, _ = operands(3, (4, 5, 4), device)
    live = random_live((4, 5, 4), device)
    found, expected = penalty_gradient(product(live, backend)), penalty_gradient(dense(live))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@every_backend
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_float32_core(backend, device, dtype):
    skip_unless_supported(backend, device, dtype)
    live, tensors = random_live((9, 20, 17), device), operands(12, (9, 20, 17), device)
    cast = torch.autocast(device, dtype)
    found, plain = (with_gradients(cast(function), *tensors) for function in (product(live, backend), dense(live)))
    assert [result.dtype for result in found] == [dtype] + [torch.float32] * 3
    assert_accurate(found, plain, with_gradients(dense(live), *(tensor.double() for tensor in tensors)))


@every_kernel
@pytest.mark.parametrize(
    "scales", [(300, 1e-3, 300, 1e-2), (1e-4, 300, 1e-4, 1), (1e-4, 1, 10, 1e-4), (300, 1e-3, 1e-2, 300)]
)
def test_float16_inputs_whose_products_leave_its_range(backend, device, scales):
    """The results are within the range, and so is all that plain PyTorch forms on the way."""
    u, core, v, dz = (tensor * scale for tensor, scale in zip(operands(12, (9, 20, 17), device), scales, strict=True))
    tensors = u.half(), core, v.half(), dz.half()
    cast = torch.autocast(device, torch.float16)
    found = with_gradients(cast(product(None, backend)), *tensors)
    exact = with_gradients(dense(None), *(tensor.double() for tensor in tensors))
    assert all(result.isfinite().all() for result in found)
    assert_accurate(found, with_gradients(cast(dense(None)), *tensors), exact)


@every_kernel
def test_results_repeat_bit_for_bit(backend, device):
    live, tensors = random_live((40, 30, 20), device), operands(33, (40, 30, 20), device)
    first, second = (with_gradients(product(live, backend), *tensors) for _ in range(2))
    assert all(map(torch.equal, first, second))


@every_kernel
def test_a_mask_that_changes_before_backward_is_an_error(backend, device):
    live = random_live((3, 4, 5), device)
    u, core, v, _ = operands(2, (3, 4, 5), device)
    z = core_product(u.requires_grad_(), core, v, live, backend)
    live.masks[0][0] = False
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        z.sum().backward()


@every_kernel
def test_offsets_past_32_bits(backend, device):
    if (backend, device) == ("triton", "cpu"):
        pytest.skip("the interpreter would copy all 8 GB")
    storage = torch.UntypedStorage(4 * (2**31 + 64), device=device)  # on the host, only touched pages cost memory
    core = torch.empty(0, device=device).set_(storage, 0, (3, 3, 4), (2**30, 4, 1))
    u, values, v, dz = operands(20, (3, 3, 4), device)
    check_product(product(None, backend), (u, core.copy_(values), v, dz), None)
