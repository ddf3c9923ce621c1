import pytest
import torch
from torch.nn import functional

from reid_sparse import LiveSlices, SparseTuckerFusion
from reid_sparse.tucker.refit import project_core, whiten_u


def pruned_layer(ranks=(10, 8, 4), **options):
    """With inputs that lie near three directions each, as trained streams give them."""
    layer = SparseTuckerFusion((20, 12), 9, ranks, **options)
    layer.prune(LiveSlices.from_masks(*(torch.arange(rank) != 1 for rank in layer.ranks)))
    f, g = (torch.randn(400, 3) @ torch.randn(3, size) + 0.1 * torch.randn(400, size) + 1 for size in (20, 12))
    with torch.no_grad():
        for _ in range(60):
            layer(f, g)
    return layer.eval().requires_grad_(False), f, g


def cosines(x):
    return functional.normalize(x, dim=1) @ functional.normalize(x, dim=1).T


def kronecker(layer, f, g):
    u, v = layer.project(f, g)
    return (u[:, :, None] * v[:, None]).flatten(1)


@pytest.mark.parametrize("options", [{"constant": 2.0}, {"normalize": False}, {"ranks": (10, None, 4)}])
def test_whitening_keeps_the_outputs_and_the_dead_slices(options):
    layer, f, g = pruned_layer(**options)
    before, u = layer(f, g), layer.project(f, g)[0]
    whiten_u(layer, f, g)
    whitened = layer.project(f, g)[0]
    torch.testing.assert_close(layer(f, g), before, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(whitened.square().mean(0), layer.live_0.float(), rtol=1e-3, atol=1e-3)
    assert not torch.allclose(whitened, u, atol=0.01)
    assert LiveSlices.of(layer.core).counts == layer.live.counts


def test_whitening_damps_a_direction_that_drowns_the_rest():
    layer = SparseTuckerFusion((40, 4), 4, (40, 4, 4), normalize=False).eval()
    identities = torch.arange(400) // 4
    same = identities[:, None] == identities
    f = torch.randn(100, 40).repeat_interleave(4, 0) + 2 * torch.randn(400, 1) * torch.randn(40)
    before = cosines(layer.project(f, f[:, :4])[0])[same].mean()
    whiten_u(layer, f, f[:, :4])
    assert cosines(layer.project(f, f[:, :4])[0])[same].mean() > before + 0.1


def test_the_core_keeps_nearly_as_much_as_the_best_projection():
    layer, f, g = pruned_layer(constant=2.0)
    product, trained = kronecker(layer, f, g), layer.fuse(*layer.project(f, g))
    directions = torch.linalg.svd(functional.normalize(product, dim=1), full_matrices=False).Vh[: layer.live.counts[1]]
    project_core(layer, f, g)
    z = layer.fuse(*layer.project(f, g))
    before, after, best = ((cosines(x) - cosines(product)).norm() for x in (trained, z, product @ directions.T))
    assert after < 1.2 * best < 0.7 * before
    assert functional.cosine_similarity(z, trained).mean() > 0.7  # so the classifier still fits
    assert LiveSlices.of(layer.core).counts == layer.live.counts


def test_a_core_with_room_for_the_whole_product_gives_its_cosines():
    layer, f, g = pruned_layer((3, 8, 3))
    project_core(layer, f, g)
    z = layer.fuse(*layer.project(f, g))
    torch.testing.assert_close(cosines(z), cosines(kronecker(layer, f, g)), rtol=0, atol=1e-4)


@pytest.mark.parametrize("count", [1, 3])
def test_a_sample_with_no_variety_leaves_a_whole_layer(count):
    layer, f, g = pruned_layer(constant=2.0)
    whiten_u(layer, f[:count], g[:count])
    project_core(layer, f[:count], g[:count])
    assert torch.linalg.matrix_rank(layer.fuse(*layer.project(f, g)), rtol=1e-4) == layer.live.counts[1]
