import pytest
import torch
from torch import nn

from reid_sparse.training import muon
from reid_sparse.training.muon import Muon, evened, matrices_in


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_tall", [False, True])
def test_singular_values_are_drawn_together_and_directions_stay(dtype, is_tall):
    left, _, right = torch.linalg.svd(torch.randn(8, 20), full_matrices=False)
    matrix = left * torch.logspace(0, -1.3, 8) @ right
    even = evened(matrix.T, dtype).T if is_tall else evened(matrix, dtype)
    in_its_directions = left.T @ even @ right.T
    values = in_its_directions.diagonal()
    torch.testing.assert_close(in_its_directions, values.diag(), rtol=0, atol=0.2)
    assert values.max() < 2 * values.min()
    assert even.square().mean() == pytest.approx(1)


def test_its_steps_have_the_direction_of_torchs(monkeypatch):
    monkeypatch.setattr(muon, "_ITERATIONS", 5)
    ours = torch.zeros(6, 4, 3, 3).to(memory_format=torch.channels_last).requires_grad_()
    theirs = torch.zeros(6, 36, requires_grad=True)
    optimizers = Muon([{"params": [ours], "lr": 0.1}], torch.float32), torch.optim.Muon([theirs], 0.1, 0, momentum=0.9)
    for _ in range(3):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.flatten(1)
        for optimizer in optimizers:
            optimizer.step()
    assert torch.cosine_similarity(ours.flatten(), theirs.flatten(), dim=0) > 0.995


def test_it_takes_no_depthwise_convolution_norm_or_bias():
    layers = [nn.Conv2d(4, 4, 3), nn.Linear(4, 4), nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4)]
    assert matrices_in([nn.Sequential(*layers)]) == {layers[0].weight, layers[1].weight}
