import pytest
import torch

from reid_sparse.ops.backends import cpu
from reid_sparse.ops.jobs import AdamStep
from reid_sparse.ops.update import update_core, update_fault

from .helpers import TRITON, entries, random_live


@pytest.mark.parametrize(("backend", "device"), [("reference", "cpu"), ("cpu", "cpu"), *TRITON])
@pytest.mark.parametrize("ranks", [(5, 70, 9), (7, 21, 150), (12, 40, 150)])
@pytest.mark.usefixtures("threads")
def test_equals_torchs_adam_then_the_scales(backend, device, ranks):
    live = random_live(ranks, device)
    core = torch.randn(ranks, device=device) * entries(live)
    theirs = core.clone().requires_grad_()
    adam, moments = torch.optim.Adam([theirs], 0.1, (0.8, 0.9), 1e-3), (torch.zeros_like(core), torch.zeros_like(core))
    for step in (1, 2, 3):
        theirs.grad = torch.randn_like(core) * entries(live)
        scales = [torch.rand(rank, device=device) + 0.5 for rank in ranks]
        if step == 3:
            for scale, mask in zip(scales, live.masks, strict=True):
                scale[mask.nonzero()[0]] = 0
        constants = AdamStep(0.8, 0.9, 0.1 / (1 - 0.8**step), (1 - 0.9**step) ** -0.5, 1e-3)
        norms = update_core(
            core, theirs.grad.where(entries(live), torch.nan), moments, live, scales, constants, backend
        )
        adam.step()
        theirs.detach().mul_(torch.einsum("i,k,j->ikj", *scales))
    torch.testing.assert_close(core, theirs.detach())
    torch.testing.assert_close(moments, [adam.state[theirs][key] * (core != 0) for key in ("exp_avg", "exp_avg_sq")])
    torch.testing.assert_close(norms, torch.stack([piece.norm() for n in range(3) for piece in core.unbind(n)]))
    assert torch.equal(core != 0, theirs != 0)


def test_wrong_arguments_are_named_and_autograd_sees_the_change():
    core, live, step = torch.ones(2, 3, 4, requires_grad=True), random_live((2, 3, 4)), AdamStep(0.9, 0.9, 1, 1, 1)
    grad, *moments = torch.ones(3, 2, 3, 4)
    scales = [torch.ones(rank) for rank in core.shape]
    with pytest.raises(ValueError, match=r"scales\[0\] must be \[2\]"):
        update_core(core, grad, moments, live, scales[::-1], step)
    with pytest.raises(TypeError, match="grad has dtype"):
        update_core(core, grad.half(), moments, live, scales, step)
    loss = core.square().sum()
    update_core(core, grad, moments, live, scales, step)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_check_of_a_gpus_kernel_finds_a_wrong_one_and_changes_nothing():
    def forgets_the_scales(tensors, masks, scales, step):
        return cpu.LAUNCHER.update(tensors, masks, [torch.ones_like(scale) for scale in scales], step)

    live = random_live((5, 6, 7))
    tensors = [torch.rand(5, 6, 7) * entries(live) for _ in range(4)]
    before = [tensor.clone() for tensor in tensors]
    arguments = (
        tensors,
        live.masks,
        [torch.full((rank,), 0.99) for rank in (5, 6, 7)],
        AdamStep(0.9, 0.9, 1e-3, 1, 1e-8),
    )
    assert update_fault(cpu.LAUNCHER.update, *arguments) is None
    assert "is off by" in update_fault(forgets_the_scales, *arguments)
    assert all(map(torch.equal, tensors, before))
