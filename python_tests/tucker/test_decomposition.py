import numpy as np
import pytest
import torch

from reid_sparse import SparseTuckerFusion
from reid_sparse.model import decompose
from reid_sparse.training import override, train
from reid_sparse.tucker import hooi, hosvd

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def error(tensor, core, factors):
    parts = [torch.as_tensor(part).cpu().double() for part in (core, *factors)]
    return float((torch.einsum("ikj,ai,bk,cj->abc", *parts) - tensor).norm() / tensor.norm())


@pytest.mark.parametrize(
    ("shape", "ranks"), [((30, 21, 8), (7, 5, 3)), ((600, 9, 70), (5, 9, 4)), ((40, 3, 4), (5, 2, 3))]
)
def test_the_same_error_as_tensorly(shape, ranks):
    tucker = pytest.importorskip("tensorly.decomposition").tucker
    tensor = torch.randn(shape) * torch.linspace(1, 0.1, shape[0])[:, None, None]
    errors = []
    for ours, sweeps in ((hosvd, 0), (hooi, 100)):
        core, factors = ours(tensor.to(DEVICE), ranks)
        assert core.shape == ranks
        for factor in factors:
            torch.testing.assert_close((factor.T @ factor).cpu(), torch.eye(factor.shape[1]))
        errors.append(error(tensor, core, factors))
        theirs = tucker(tensor.double().numpy(), list(ranks), n_iter_max=sweeps)
        assert errors[-1] == pytest.approx(error(tensor, *theirs), abs=3e-4)
    assert errors[1] < errors[0]


@pytest.mark.parametrize("method", [hosvd, hooi])
def test_full_ranks_keep_every_digit(method):
    tensor = torch.randn(20, 3, 4) * torch.logspace(0, -5, 4)
    core, factors = method(tensor, (99, 99, 99))
    assert core.shape == tensor.shape
    assert error(tensor, core, factors) < 2e-6


@pytest.mark.parametrize("ranks", [np.array([3, 9, 2]), torch.tensor([3, 9, 2]), (np.int32(3), torch.tensor(9), 2)])
def test_ranks_of_numpy_and_torch_give_what_ints_give(ranks):
    tensor = torch.randn(6, 5, 4)
    for method in (hosvd, hooi):
        torch.testing.assert_close(method(tensor, ranks), method(tensor, (3, 9, 2)), atol=0, rtol=0)
    assert SparseTuckerFusion.from_dense(tensor, ranks).ranks == (3, 5, 2)
    with pytest.raises(ValueError, match="3 positive integers"):
        hooi(tensor, np.array([3.0, 9.0, 2.0]))


def test_wrong_input():
    with pytest.raises(ValueError, match="NaN"):
        hooi(torch.full((2, 2, 2), torch.nan), (1, 1, 1))
    with pytest.raises(ValueError, match="3 positive integers"):
        hosvd(torch.ones(2, 2, 2), (1, 0, 1))
    assert hooi(torch.zeros(3, 3, 3), (2, 2, 2))[0].eq(0).all()


@pytest.mark.parametrize("ranks", [None, (6, 5, 4)])
def test_a_bilinear_layer_converts_with_equal_outputs(ranks):
    bilinear, f, g = torch.nn.Bilinear(6, 4, 5), torch.randn(3, 6), torch.randn(3, 4)
    layer = SparseTuckerFusion.from_bilinear(bilinear, ranks)
    torch.testing.assert_close(layer(f, g), bilinear(f, g))
    torch.testing.assert_close(layer.to_dense(), bilinear.weight.transpose(0, 1))


def test_from_dense_finds_a_low_rank_tensor():
    weight = SparseTuckerFusion((12, 7), 9, (4, 3, 2), normalize=False).to_dense().detach()
    layer = SparseTuckerFusion.from_dense(weight, (4, 3, 2))
    assert layer.ranks == (4, 3, 2)
    torch.testing.assert_close(layer.to_dense(), weight)


def test_a_trained_full_tensor_decomposes_and_trains_on(tiny_data, tiny_recipe, tmp_path):
    full, images = (
        train(tiny_data, override(tiny_recipe, {"fusion": "full"}), tmp_path, "cpu").model,
        torch.rand(40, 3, 32, 16),
    )
    whole = decompose(full, (16, 12), images)
    torch.testing.assert_close(whole.fusion.classify(whole(images).z), full(images).z, atol=1e-3, rtol=1e-3)
    cut = decompose(full, (5, 4), images)
    assert cut.fusion.ranks == (5, 4, 8)
    torch.testing.assert_close(cut(images).u.std(0), torch.ones(5), atol=0.01, rtol=0)


def test_a_rank_above_the_product_of_the_others_takes_no_square_matrix(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # the kernels have a workspace for each thread
    tensor = torch.rand(3000, 4, 4)
    with torch.profiler.profile(profile_memory=True) as profile:
        core, factors = hooi(tensor, (10, 3, 3), iterations=2)
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 4 * tensor.nbytes
    assert core.shape == (10, 3, 3)
    torch.testing.assert_close(factors[0].T @ factors[0], torch.eye(10))
