import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from reid_sparse.training.engine import muon
from reid_sparse.training.engine.muon import Muon, matrices_in, newton_schulz


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_tall", [False, True])
def test_singular_values_are_drawn_together_and_directions_stay(dtype, is_tall):
    left, _, right = torch.linalg.svd(torch.randn(8, 20), full_matrices=False)
    matrix = left * torch.logspace(0, -1.3, 8) @ right
    even = newton_schulz(matrix.T[None], dtype)[0].T if is_tall else newton_schulz(matrix[None], dtype)[0]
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


def test_weight_decay_shrinks_a_weight_by_its_rate_and_apart_from_the_step():
    start, grad = torch.randn(2, 4, 9)
    plain, decayed = start.clone(), start.clone()
    plain.grad = decayed.grad = grad
    groups = [{"params": [plain], "lr": 0.1}, {"params": [decayed], "lr": 0.1, "weight_decay": 0.5}]
    Muon(groups, torch.float32).step()
    torch.testing.assert_close(plain - decayed, 0.1 * 0.5 * start)


def test_it_takes_no_depthwise_convolution_norm_or_bias():
    layers = [nn.Conv2d(4, 4, 3), nn.Linear(4, 4), nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4)]
    assert matrices_in([nn.Sequential(*layers)]) == {layers[0].weight, layers[1].weight}


def optimizer_of_layers(count, device):
    """Each layer has a wide matrix, a tall one and a convolution, with a rate, a decay and a scale of its own."""
    torch.manual_seed(0)
    groups = []
    for layer in range(count):
        weights = [torch.randn(shape).to(device) for shape in ((4, 9), (9, 4), (5, 3, 2, 2))]
        weights[-1] = weights[-1].to(memory_format=torch.channels_last)
        for weight in weights:
            weight.grad = torch.randn_like(weight) * 10**layer
        groups.append({"params": weights, "lr": 0.1 * (layer + 1), "weight_decay": 0.2 * layer})
    return Muon(groups, torch.float32)


def test_a_batch_takes_the_steps_that_its_weights_take_alone(monkeypatch):
    alone, batched = (optimizer_of_layers(3, "cpu") for _ in range(2))
    for _ in range(2):
        alone.step()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert [len(batch) for batch in batched._batches()] == [3, 3, 3]
    for _ in range(2):
        batched.step()
    for found, expected in zip(batched.param_groups, alone.param_groups, strict=True):
        torch.testing.assert_close(found["params"], expected["params"])


class Products(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += operator.overloadpacket.__name__.endswith("mm")
        return operator(*args, **(kwargs or {}))


def test_off_the_cpu_more_layers_take_no_more_products():
    for layers in (1, 5):
        with Products() as products:
            optimizer_of_layers(layers, "meta").step()
        assert products.count == 3 * 9  # for each shape, three in each of three iterations
