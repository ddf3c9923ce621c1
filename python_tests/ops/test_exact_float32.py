"""Exact float32 on the GPU kernels, which split each operand. With no GPU, the tensor cores are models."""

from functools import partial

import pytest
import torch

from reid_sparse import core_product, mode_product

from .helpers import (
    CUDA,
    TRITON,
    assert_accurate,
    check_mode_product,
    check_product,
    dense,
    mode_operands,
    operands,
    random_live,
    with_gradients,
)

pytestmark = [
    pytest.mark.parametrize(("backend", "device"), CUDA + TRITON),
    pytest.mark.filterwarnings("ignore::RuntimeWarning:triton"),  # NumPy's, of infinities in the interpreter
]

FLT_MAX = torch.finfo(torch.float32).max
short_and_long = pytest.mark.parametrize(("batch", "ranks"), [(9, (9, 2, 9)), (17, (17, 17, 5))])
each_operand = pytest.mark.parametrize("which", range(4))  # of u, core, v and dz


@pytest.fixture(autouse=True)
def truncating_interpreter(backend, monkeypatch):
    if backend == "triton":
        from . import tensor_cores

        tensor_cores.install(monkeypatch)


def positive(tensors):
    return [tensor.abs() + 0.25 for tensor in tensors]


def assert_like_plain(product, plain, tensors):
    """Infinities and NaN are where plain PyTorch has them, and all else is accurate, however large or small."""
    found = with_gradients(product, *tensors)
    theirs = with_gradients(plain, *tensors)
    exact = with_gradients(plain, *(tensor.double() for tensor in tensors))
    for results in zip(found, theirs, exact, strict=True):
        is_finite = results[1].isfinite()
        torch.testing.assert_close(results[0][~is_finite], results[1][~is_finite], equal_nan=True)
        # `assert_accurate` allows an absolute error, so the largest entry is brought near 1, by a power of two.
        _, exponent = results[2].where(is_finite, 0).abs().max().frexp()
        scaled = [(result.where(is_finite, 0).double() * 2.0 ** -int(exponent)).to(result.dtype) for result in results]
        assert_accurate(*([result] for result in scaled))
    return found


def assert_near_the_largest_number(product, plain, tensors):
    """Its high part is rounded down, which doubles its low part, and so costs a bit."""
    exact = with_gradients(plain, *(tensor.double() for tensor in tensors))
    for ours, right in zip(with_gradients(product, *tensors), exact, strict=True):
        assert (ours - right).norm() <= 4 * torch.finfo(torch.float32).eps * right.norm()


def check_like_plain(backend, tensors):
    return assert_like_plain(partial(core_product, backend=backend), dense(None), tensors)


@pytest.mark.parametrize(("batch", "ranks"), [(8192, (8, 2, 8)), (17, (256, 4, 2)), (17, (4, 128, 4))])
def test_long_sums_of_one_sign(backend, device, batch, ranks):
    check_product(partial(core_product, backend=backend), positive(operands(batch, ranks, device)), None)


def test_long_sums_of_one_sign_in_a_mode_product(backend, device):
    check_mode_product(positive(mode_operands(9, (256, 3, 3), 0, device)), 0, None, backend)


def test_a_sum_of_one_term_has_only_its_last_rounding(backend, device):
    """Truncation errs twice as much as rounding to nearest. Three products alone would err three times as much."""
    u, core, v, dz = operands(1, (32, 1, 32), device)
    dcore = with_gradients(partial(core_product, backend=backend), u, core, v, torch.ones_like(dz))[2]
    exact = u.double().T * v.double()
    assert (dcore[:, 0] - exact).norm() <= 2.3 * (u.T * v - exact).norm()


@short_and_long
def test_pruned(backend, device, batch, ranks):
    live = random_live(ranks, device)
    check_product(partial(core_product, live=live, backend=backend), operands(batch, ranks, device), live)


@short_and_long
@each_operand
def test_tiny_inputs_keep_their_low_parts(backend, device, batch, ranks, which):
    tensors = positive(operands(batch, ranks, device))
    tensors[which] *= 1e-36
    check_like_plain(backend, tensors)


@short_and_long
@each_operand
@pytest.mark.parametrize("special", [-torch.inf, torch.nan])
def test_an_infinity_or_nan_spreads_as_in_plain_pytorch(backend, device, batch, ranks, which, special):
    tensors = positive(operands(batch, ranks, device))
    for tensor in tensors:
        tensor[..., ::2] = tensor[..., ::2].half()  # their low parts are 0
    tensors[which].view(-1)[0] = special
    found = check_like_plain(backend, tensors)
    assert not all(result.isfinite().all() for result in found)


def test_a_signalling_nan_does_not_become_infinite(backend, device):
    u, core, v, _ = positive(operands(2, (3, 2, 2), device))
    u.view(torch.int32)[0, 0] = 0x7F800001
    assert core_product(u, core, v, backend=backend)[0].isnan().all()


@short_and_long
@each_operand
def test_the_largest_number_does_not_round_up_to_infinity(backend, device, batch, ranks, which):
    tensors = [tensor / 64 for tensor in positive(operands(batch, ranks, device))]
    tensors[which][0] = FLT_MAX
    assert_near_the_largest_number(partial(core_product, backend=backend), dense(None), tensors)


def test_huge_numbers_are_as_accurate_as_any(backend, device):
    u, core, v, dz = operands(17, (17, 17, 5), device)
    huge = core / core.abs().max() * 3.4e38
    assert all(result.isfinite().all() for result in check_like_plain(backend, [u / 64, huge, v / 64, dz / 64]))


@short_and_long
def test_products_that_overflow_are_infinite_with_their_sign(backend, device, batch, ranks):
    u, core, v, _ = positive(operands(batch, ranks, device))
    assert core_product(u * 1e30, core * -1e30, v, backend=backend).isneginf().all()


@pytest.mark.parametrize(("scale", "special"), [(1e-36, 1e-36), (1, FLT_MAX), (1, torch.inf), (1, torch.nan)])
def test_extreme_values_in_a_mode_product(backend, device, scale, special):
    core, factor, dout = positive(mode_operands(9, (17, 3, 3), 0, device))
    core *= scale
    core[0, 0, 0] = special
    product = partial(mode_product, mode=0, backend=backend)
    check = assert_near_the_largest_number if special == FLT_MAX else assert_like_plain
    check(product, partial(torch.einsum, "ikj,di->dkj"), [core, factor / 8, dout / 8])
