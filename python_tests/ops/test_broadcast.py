"""Leading dimensions that broadcast."""

from functools import partial
from itertools import permutations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from reid_sparse import LiveSlices, core_product
from reid_sparse.ops.backends import cpu, native
from reid_sparse.ops.dispatch.library import pairs_backward_op, pairs_forward_op

from .helpers import (
    assert_accurate,
    entries,
    every_backend,
    every_kernel,
    random_live,
    skip_unless_supported,
    with_gradients,
)

# The leading dimensions of u and of v.
SHAPES = [
    ((), ()),
    ((2, 3), (2, 3)),
    ((1, 5), (5,)),
    ((), (7,)),
    ((3, 1), (3, 5)),
    ((3, 5), (3, 1)),
    ((2, 4, 1), (2, 1, 5)),
    ((2, 1, 4), (2, 5, 1)),
    ((3, 1, 2, 4), (5, 2, 1)),
    ((0, 1), (1, 3)),
    ((2, 1), (2, 0)),
]


def expanded(live):
    """Plain PyTorch, on a copy of each side for every row that it meets."""

    def product(u, core, v):
        shape = torch.broadcast_shapes(u.shape[:-1], v.shape[:-1])
        core = core if live is None else core * entries(live)
        return torch.einsum("...i,ikj,...j->...k", u.expand(*shape, -1), core, v.expand(*shape, -1))

    return product


def operands(u_shape, v_shape, ranks, device="cpu", dtype=torch.float32):
    """u, core, v, dz."""
    z_shape = torch.broadcast_shapes(u_shape, v_shape)
    shapes = (*u_shape, ranks[0]), ranks, (*v_shape, ranks[2]), (*z_shape, ranks[1])
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


def check(tensors, live, backend, product=core_product):
    found = with_gradients(partial(product, live=live, backend=backend), *tensors)
    exact = with_gradients(expanded(live), *(tensor.double() for tensor in tensors))
    assert_accurate(found, with_gradients(expanded(live), *tensors), exact)
    assert found[0].is_contiguous()
    return found


@every_backend
@pytest.mark.parametrize("pruned", [False, True])
def test_shapes(backend, device, pruned):
    ranks = (9, 6, 21)
    for shapes in SHAPES:
        check(operands(*shapes, ranks, device), random_live(ranks, device) if pruned else None, backend)


@every_backend
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_float32_core(backend, device, dtype):
    skip_unless_supported(backend, device, dtype)
    live = random_live((19, 20, 37), device)
    tensors = operands((3, 6, 1), (3, 1, 7), (19, 20, 37), device)
    cast = torch.autocast(device, dtype)
    found = with_gradients(cast(partial(core_product, live=live, backend=backend)), *tensors)
    exact = with_gradients(expanded(live), *(tensor.double() for tensor in tensors))
    assert [result.dtype for result in found] == [dtype] + [torch.float32] * 3
    for ours, right in zip(found, exact, strict=True):
        assert (ours - right).norm() < torch.finfo(dtype).eps * right.norm()


@every_backend
@pytest.mark.parametrize("shapes", [((3, 1), (3, 5)), ((2, 9, 1), (2, 1, 4))])
def test_dead_entries_are_never_used_and_their_gradients_are_zero(backend, device, shapes):
    live = random_live((19, 13, 21), device)
    clean = operands(*shapes, (19, 13, 21), device)
    masks = live.masks[0], entries(live), live.masks[2], live.masks[1]
    product = partial(core_product, live=live, backend=backend)
    found = with_gradients(product, *(x.where(mask, torch.nan) for x, mask in zip(clean, masks, strict=True)))
    for ours, right, mask in zip(found, with_gradients(product, *clean), (masks[3], *masks[:3]), strict=True):
        torch.testing.assert_close(ours, right)
        assert torch.equal(ours != 0, mask.expand_as(ours))


@pytest.fixture(params=list(native.module().cpu))
def instruction_set(request, monkeypatch):
    monkeypatch.setattr(cpu, "instruction_set", lambda: request.param)


@pytest.mark.usefixtures("instruction_set", "threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    ("rows", "ranks"),
    [
        ((1, 300, 2), (7, 3, 5)),  # several blocks of rows
        ((1, 5, 600), (3, 1, 40)),  # of columns
        ((2, 1, 3), (300, 5, 33)),  # pieces of the depth
        ((4, 1, 2), (20, 110, 90)),  # a depth that the threads share
    ],
)
def test_the_cpu_kernels_on_many_blocks(dtype, rows, ranks):
    groups, u_rows, v_rows = rows
    for live in (None, random_live(ranks)):
        tensors = operands((groups, u_rows, 1), (groups, 1, v_rows), ranks, dtype=dtype)
        found = with_gradients(partial(core_product, live=live, backend="cpu"), *tensors)
        exact = with_gradients(partial(core_product, live=live, backend="reference"), *(x.double() for x in tensors))
        for ours, right in zip(found, exact, strict=True):
            assert (ours - right).norm() < (1 if dtype == torch.bfloat16 else 32) * torch.finfo(
                dtype
            ).eps * right.norm()


@settings(max_examples=150)
@given(
    rows=st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20)),
    ranks=st.tuples(*[st.integers(1, 50)] * 3),
    dead=st.sampled_from([0, 0.2, 0.8, 1]),
    order=st.permutations(range(3)),
    step=st.sampled_from([1, 1, 2, 7]),
    v_rows_first=st.booleans(),
)
def test_the_cpu_kernels_on_any_sizes_strides_and_masks(rows, ranks, dead, order, step, v_rows_first):
    torch.manual_seed(sum(ranks))
    groups, u_rows, v_rows = rows
    shapes = [(groups, u_rows, 1), (groups, 1, v_rows)]
    u, core, v, dz = operands(*(shapes[::-1] if v_rows_first else shapes), ranks, dtype=torch.float64)
    stored = core.permute(order).repeat_interleave(step, 2)[..., ::step]
    core = stored.permute([order.index(mode) for mode in range(3)])
    tensors = u.repeat_interleave(step, -1)[..., ::step], core, v.mT.contiguous().mT, dz[:1].expand_as(dz)
    live = random_live(ranks, dead=dead)
    found = with_gradients(partial(core_product, live=live, backend="cpu"), *(x.float() for x in tensors))
    expected = with_gradients(expanded(live), *tensors)
    torch.testing.assert_close(found, expected, check_dtype=False, atol=2e-3, rtol=1e-4)
    torch.testing.assert_close(with_gradients(partial(core_product, live=live), *tensors), expected)


@every_kernel
@pytest.mark.parametrize("shapes", [((3,), (3,)), ((20,), (20,)), ((3, 1), (3, 4))])
def test_the_cores_gradient_has_the_cores_order_in_memory(backend, device, shapes):
    """Or autograd would copy it."""
    live = random_live((7, 18, 20), device)
    u, core, v, dz = operands(*shapes, (7, 18, 20), device)
    for order in permutations(range(3)):
        stored = torch.empty_permuted(core.shape, order, device=device).copy_(core)
        dcore = check((u, stored, v, dz), live, backend)[2]
        assert dcore.stride() == stored.stride()


@pytest.mark.parametrize("backend", ["cpu", "matmul"])
@pytest.mark.parametrize("which", range(3))
def test_one_gradient_alone(backend, which):
    live = random_live((3, 4, 5))
    *inputs, dz = operands((2, 3, 1), (2, 1, 4), (3, 4, 5))
    expected = with_gradients(expanded(live), *inputs, dz)[1 + which]
    inputs[which].requires_grad_()
    core_product(*inputs, live, backend).backward(dz)
    torch.testing.assert_close(inputs[which].grad, expected)


@pytest.mark.parametrize("backend", ["cpu", "matmul"])
@pytest.mark.parametrize("shapes", [((2, 3, 1), (2, 1, 2)), ((2, 1, 3), (2, 2, 1))])
def test_first_and_second_derivatives(backend, shapes):
    inputs = [tensor.requires_grad_() for tensor in operands(*shapes, (4, 3, 5), dtype=torch.float64)[:3]]
    product = partial(core_product, live=random_live((4, 3, 5), dead=0.4), backend=backend)
    assert torch.autograd.gradcheck(product, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(product, inputs)


@pytest.mark.parametrize("backend", ["cpu", "matmul"])
def test_a_mask_that_changes_before_backward_is_an_error(backend):
    live = random_live((4, 4, 5))
    u, core, v, _ = operands((2, 1), (3,), (4, 4, 5))
    z = core_product(u.requires_grad_(), core, v, live, backend)
    live.masks[0][0] = False
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        z.sum().backward()


@pytest.mark.parametrize(
    ("u_shape", "v_shape", "ranks", "multiplications"),
    [
        ((4, 1), (4, 36), (10, 7, 20), 4 * 10 * 7 * 20 + 4 * 36 * 7 * 20),
        ((4, 36), (4, 1), (10, 7, 20), 4 * 10 * 7 * 20 + 4 * 36 * 7 * 10),
        ((9, 1), (9,), (10, 7, 20), 9 * 10 * 7 * 20 + 81 * 7 * 10),
        ((9, 1), (9,), (20, 7, 10), 9 * 10 * 7 * 20 + 81 * 7 * 10),
    ],
)
def test_a_shared_side_is_contracted_once_in_the_cheaper_order(u_shape, v_shape, ranks, multiplications, monkeypatch):
    u, core, v, _ = operands(u_shape, v_shape, ranks)
    with FlopCounterMode(display=False) as counter:
        core_product(u, core, v)
    assert counter.get_total_flops() == 2 * multiplications

    def counting(u, core, v, *others):
        counts.append(u.shape[:2].numel() * (core.numel() + v.shape[1] * core[0].numel()))
        return describe(u, core, v, *others)

    counts = []
    describe = cpu.LAUNCHER.pairs_kernel
    monkeypatch.setattr(cpu.LAUNCHER, "pairs_kernel", counting)
    core_product(u, core, v, backend="cpu")
    assert counts == [multiplications]


@pytest.mark.parametrize("backend", ["cpu", "matmul"])
@pytest.mark.parametrize("empty", range(3))
def test_an_empty_mode_beside_dead_slices_gives_zeros(backend, empty):
    ranks = [0 if mode == empty else 4 for mode in range(3)]
    for shapes in SHAPES:
        tensors = operands(*shapes, ranks)
        found = with_gradients(partial(core_product, live=random_live(ranks), backend=backend), *tensors)
        torch.testing.assert_close(found, [torch.zeros_like(tensor) for tensor in (tensors[3], *tensors[:3])])


def test_shapes_that_do_not_broadcast_are_both_named():
    with pytest.raises(ValueError, match=r"u of shape \[2, 3, 4\] and v of shape \[5, 6\] do not broadcast: 3 meets 5"):
        core_product(torch.randn(2, 3, 4), torch.randn(4, 2, 6), torch.randn(5, 6))


@pytest.mark.parametrize(("backend", "device"), [("auto", "cpu"), ("matmul", "cpu")])
@pytest.mark.usefixtures("quick_inductor")
def test_compiles_once_for_all_sizes(backend, device):
    torch.compiler.reset()
    compiled = torch.compile(core_product, fullgraph=True, dynamic=True)
    live = random_live((6, 7, 9), device)
    check(operands((2, 3, 1), (2, 1, 4), (6, 7, 9), device), live, backend, compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(operands((5, 11, 1), (5, 1, 2), (6, 7, 9), device), live, backend, compiled)


def test_the_registered_operators_check_their_arguments():
    u, core, v = torch.randn(2, 3, 4), torch.randn(4, 5, 6), torch.randn(2, 7, 6)
    z, half = pairs_forward_op(u, core, v, [], "cpu", False)
    with pytest.raises(ValueError, match="same groups"):
        pairs_forward_op(u, core, v[:1], [], "cpu", False)
    with pytest.raises(ValueError, match="live has masks of sizes"):
        pairs_forward_op(u, core, v, list(LiveSlices.of(core[:2]).masks), "cpu", False)
    with pytest.raises(ValueError, match=r"half must be \[2, 3, 5, 6\]"):
        pairs_backward_op(z, u, core, v, half[:1], [], "cpu", [True] * 3)
    with pytest.raises(ValueError, match=r"dz must be \[2, 3, 7, 5\]"):
        pairs_backward_op(z[..., :2], u, core, v, half, [], "cpu", [True] * 3)
