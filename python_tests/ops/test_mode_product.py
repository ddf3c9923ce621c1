import pytest
import torch

from reid_sparse import mode_product

from .helpers import entries, random_live

RANKS = (5, 6, 7)
FORMULAS = ("ikj,di->dkj", "ikj,dk->idj", "ikj,dj->ikd")


@pytest.mark.parametrize("mode", range(3))
def test_equals_the_masked_formula_whatever_dead_entries_hold(mode):
    live = random_live(RANKS, dead=0.4)
    core, factor = torch.randn(RANKS).requires_grad_(), torch.randn(4, RANKS[mode]).requires_grad_()
    expected = torch.einsum(FORMULAS[mode], core * entries(live), factor)
    dirty = [
        x.detach().where(m, torch.nan).requires_grad_() for x, m in ((core, entries(live)), (factor, live.masks[mode]))
    ]
    found = mode_product(*dirty, mode, live)
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(found)
    gradients = torch.autograd.grad(found, dirty, upstream.where(expected != 0, torch.nan))
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, (core, factor), upstream))
    assert torch.equal(gradients[0] != 0, entries(live))


@pytest.mark.parametrize("mode", range(3))
def test_gradcheck(mode):
    inputs = torch.randn(3, 4, 2).double().requires_grad_(), torch.randn(3, (3, 4, 2)[mode]).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda core, factor: mode_product(core, factor, mode), inputs)
