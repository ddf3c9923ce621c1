from itertools import pairwise

import pytest
import torch

from reid_sparse import LiveSlices, SparseTuckerFusion
from reid_sparse.tucker import SparsitySchedule, prune_weak_slices, ssl_penalty


def steer(layer, sparsity, steps, learning_rate=1e-2):
    """Trains on noise, and yields the optimizer after each step."""
    optimizer = torch.optim.Adam(layer.parameters(), learning_rate)
    schedule = SparsitySchedule(layer, optimizer, sparsity, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        (layer(torch.randn(8, 20), torch.randn(8, 20)) - torch.randn(8, 10)).square().mean().backward()
        optimizer.step()
        schedule.step()
        yield optimizer


def new_layer(**options):
    return SparseTuckerFusion((20, 20), 10, (20, 10, 8), **options)


def test_penalty_sums_every_slices_norm_and_has_a_finite_gradient_at_zero():
    core = torch.randn(3, 4, 5)
    core[1] = 0
    expected = sum(piece.norm() for mode in range(3) for piece in core.unbind(mode))
    penalty = ssl_penalty(core.requires_grad_())
    torch.testing.assert_close(penalty, expected)
    assert torch.autograd.grad(penalty, core)[0].isfinite().all()


@pytest.mark.parametrize("steps", [1, 2, 7, 60])
def test_the_target_is_reached_as_exact_zeros(steps):
    layer = new_layer()
    *_, optimizer = steer(layer, (0.25, 0.5, 0.99), steps)
    assert layer.live.counts == (15, 5, 1)
    for tensor in (layer.core, optimizer.state[layer.core]["exp_avg"], optimizer.state[layer.core]["exp_avg_sq"]):
        assert all(map(torch.equal, LiveSlices.of(tensor).masks, layer.live.masks))


def test_slices_die_between_15_and_60_percent_and_stay_dead():
    layer = new_layer()
    masks = torch.stack([layer.live_0.clone() for _ in steer(layer, 0.5, 100)])
    counts = masks.sum(1).tolist()
    assert counts[14] == 20 and 10 < counts[29] < 15 and counts[59:] == [10] * 41
    assert not (masks[1:] & ~masks[:-1]).any()


def test_the_weakest_fade_out_but_never_the_constant_channel():
    layer = new_layer(constant=100.0)
    with torch.no_grad():
        layer.core[[3, 7]] *= 0.1
    norms = [float(layer.core.detach()[3].norm()) for _ in steer(layer, (0.1, 0, 0.5), 200, learning_rate=0)]
    assert (~layer.live_0).nonzero().flatten().tolist() == [3, 7]
    assert layer.live_2[0] and layer.live.counts[2] == 4
    assert max(before - after for before, after in pairwise(norms)) < norms[0] / 5


def test_slices_that_were_dead_before_count_towards_the_target():
    layer = new_layer()
    layer.live_0[:2] = False
    list(steer(layer, 0.25, 20))
    assert layer.live.counts[0] == 15 and not layer.core[:2].any()


def test_threshold():
    layer = new_layer()
    with torch.no_grad():
        layer.core[:, 4] *= 1e-3
    prune_weak_slices(layer, 0.01)
    assert layer.live.counts == (20, 9, 8) and not layer.core[:, 4].any()


@pytest.mark.parametrize("sparsity", [1, -0.1, 22, float("nan"), (0.1, 0.2)])
def test_a_wrong_sparsity(sparsity):
    with pytest.raises(ValueError, match="sparsity must be"):
        next(steer(new_layer(), sparsity, 5))
