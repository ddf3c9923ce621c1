import pytest
import torch
from torch import nn

from reid_sparse import Bilinear, bilinear, core_product


def twins(*arguments, **options):
    """Ours and torch's, from the same seed."""
    layers = []
    for kind in (Bilinear, nn.Bilinear):
        torch.manual_seed(3)
        layers.append(kind(*arguments, **options))
    return layers


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"dtype": torch.float64}])
@pytest.mark.parametrize("leading", [(), (1,), (40,), (2, 3, 4), (0,), (3, 0)])
def test_it_is_torchs_layer(options, leading):
    ours, theirs = twins(20, 17, 7, **options)
    assert isinstance(ours, nn.Bilinear) and repr(ours) == repr(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    inputs = [torch.randn(*leading, size, dtype=ours.weight.dtype, requires_grad=True) for size in (20, 17)]
    outputs = [layer(input1=inputs[0], input2=inputs[1]) for layer in (ours, theirs)]
    torch.testing.assert_close(*outputs)
    if outputs[0].numel():
        found = torch.autograd.grad(outputs[0].square().sum(), [*inputs, *ours.parameters()])
        expected = torch.autograd.grad(outputs[1].square().sum(), [*inputs, *theirs.parameters()])
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shapes", [((4,), (4,)), ((2, 2), (2, 2)), ((4, 1), (3,))])
def test_the_output_can_be_changed_in_place(bias, shapes):
    layer = Bilinear(5, 6, 7, bias)
    f, g = torch.randn(*shapes[0], 5), torch.randn(*shapes[1], 6)
    expected = torch.autograd.grad(layer(f, g).relu().sum(), layer.weight)
    torch.testing.assert_close(torch.autograd.grad(layer(f, g).relu_().sum(), layer.weight), expected)


def test_under_autocast_it_multiplies_in_half_precision_and_returns_torchs_dtype():
    ours, theirs = twins(20, 17, 7, bias=False)
    f, g = torch.randn(4, 20).bfloat16(), torch.randn(4, 17)
    with torch.autocast("cpu"):
        found = ours(f, g)
        assert found.dtype == theirs(f.float(), g).dtype
        assert torch.equal(found, core_product(f, ours.weight.transpose(0, 1), g).float())
        assert ours(f.double(), g).dtype == torch.float64
    torch.testing.assert_close(found, theirs(f.float(), g), atol=0.05, rtol=0)
    assert torch.autograd.grad(found.sum(), ours.weight)[0].dtype == torch.float32


def test_the_function_takes_torchs_arguments():
    f, g, weight, bias = torch.randn(4, 5), torch.randn(4, 6), torch.randn(7, 5, 6), torch.randn(7)
    torch.testing.assert_close(bilinear(f, g, weight), nn.functional.bilinear(f, g, weight))
    named = {"input1": f, "input2": g, "weight": weight, "bias": bias}
    torch.testing.assert_close(bilinear(**named), nn.functional.bilinear(**named))
    torch.testing.assert_close(torch.jit.script(bilinear)(f, g, weight), nn.functional.bilinear(f, g, weight))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bias": torch.zeros(1)}, r"bias must have shape \[7\], not \[1\]"),
        ({"bias": torch.zeros(4, 7)}, "bias must have shape"),
        ({"bias": torch.zeros(7).double()}, "bias has dtype torch.float64"),
        ({"bias": torch.zeros(7, device="meta")}, "bias is on meta"),
        ({"bias": 1.0}, "bias must be a tensor"),
        ({"weight": torch.zeros(7, 30)}, "weight must have shape"),
        ({"weight": None}, "weight must be a tensor"),
    ],
)
def test_a_wrong_weight_or_bias_is_refused(change, message):
    arguments = {"input1": torch.randn(4, 5), "input2": torch.randn(4, 6), "weight": torch.randn(7, 5, 6)}
    with pytest.raises((TypeError, ValueError), match=message):
        bilinear(**arguments | change)


@pytest.mark.parametrize("shapes", [((2,), (2,)), ((30,), (30,)), ((2, 1), (2, 3))])
def test_neither_the_weight_nor_its_gradient_is_copied(shapes):
    layer = Bilinear(120, 110, 100)
    f, g = torch.randn(*shapes[0], 120), torch.randn(*shapes[1], 110)
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(f.requires_grad_(), g.requires_grad_()).sum().backward()
    large = [event for event in profile.events() if event.self_cpu_memory_usage >= layer.weight.nbytes]
    assert len(large) == 1 and layer.weight.grad.is_contiguous()


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (torch.randn(4, 6), r"input1 must have shape \[..., 5\], not \[4, 6\]"),
        (torch.randn(3, 5), r"input1 of shape \[3, 5\] and input2 of shape \[4, 6\] do not broadcast"),
        (torch.randn(4, 5).double(), "input1 has dtype torch.float64, but the weight has torch.float32"),
        (torch.randn(4, 5, device="meta"), "input1 is on meta"),
        ([1.0] * 5, "input1 must be a tensor"),
    ],
)
def test_errors_name_the_argument(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Bilinear(5, 6, 7)(f, torch.randn(4, 6))
