import numpy as np
import pytest
import torch
from torch import nn
from torch.profiler import profile

from reid_sparse import LiveSlices, SparseTuckerFusion


def pruned_layer(**options):
    layer = SparseTuckerFusion((12, 10), 9, (8, 6, 5), **options)
    layer(torch.randn(16, 12) + 1, torch.randn(16, 10) * 2)  # moves the running statistics
    layer.prune(LiveSlices.from_masks(*(torch.arange(rank) % 3 != 1 for rank in layer.ranks)))
    return layer


def test_without_normalisation_it_is_the_bilinear_form_of_its_tucker_tensor():
    layer, f, g = pruned_layer(normalize=False), torch.randn(7, 12), torch.randn(7, 10)
    full = torch.einsum("ikj,ai,ck,bj->cab", layer.core, layer.factor_u, layer.factor_out, layer.factor_v)
    torch.testing.assert_close(layer(f, g), torch.nn.functional.bilinear(f, g, full))


def test_ranks_are_clamped_to_the_sizes():
    assert SparseTuckerFusion(in_features=(4, 3), out_features=2, ranks=(512, 256, 64)).ranks == (4, 2, 3)


def test_scale_cannot_escape_into_a_factor():
    layer, f, g = pruned_layer(), torch.randn(32, 12), torch.randn(32, 10)
    before = layer(f, g)
    with torch.no_grad():
        for factor in (layer.factor_u, layer.factor_out, layer.factor_v):
            factor *= 1 + 4 * torch.rand(factor.shape[1])
    torch.testing.assert_close(layer(f, g), before, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"normalize": False}, {"constant": 2.0}])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("first_dead", [False, True])
def test_compact_is_smaller_with_the_same_outputs(options, training, first_dead):
    layer, f, g = pruned_layer(**options).train(training), torch.randn(7, 12), torch.randn(7, 10)
    layer.live_2[0] = not first_dead
    small = layer.compact()
    assert small.live.counts == (5, 4, 3 - first_dead)
    assert small.ranks == ((5, 4, 3) if layer.constant else small.live.counts)
    assert layer.ranks == (8, 6, 5)
    for ranks in (small.ranks, layer.ranks):
        loaded = SparseTuckerFusion((12, 10), 9, ranks, **options).train(training)
        loaded.load_state_dict(small.state_dict())
        assert loaded.live.counts == small.live.counts
        torch.testing.assert_close(loaded(f, g), layer(f, g))
    torch.testing.assert_close(small(f, g), layer(f, g))


def test_a_state_dict_of_another_layer_is_still_refused():
    for other in (SparseTuckerFusion((12, 10), 9, (9, 6, 4)), SparseTuckerFusion((11, 10), 9, (4, 4, 4))):
        with pytest.raises(RuntimeError, match="size mismatch"):
            pruned_layer().load_state_dict(other.state_dict())


def test_compact_with_a_mode_all_dead():
    layer = pruned_layer().eval()
    layer.live_0.fill_(False)
    assert layer.compact().ranks == (1, 4, 3)
    assert torch.equal(layer.compact()(torch.randn(2, 12), torch.randn(2, 10)), torch.zeros(2, 9))


def test_masks_travel_in_the_state_dict():
    layer, other = pruned_layer().eval(), SparseTuckerFusion((12, 10), 9, (8, 6, 5)).eval()
    other.load_state_dict(layer.state_dict())
    f, g = torch.randn(3, 12), torch.randn(3, 10)
    assert other.live.counts == (5, 4, 3)
    assert torch.equal(other(f, g), layer(f, g))


def test_compiles_as_one_graph_under_autocast():
    layer, f, g = pruned_layer(constant=2.0), torch.randn(7, 12), torch.randn(7, 10)
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = torch.compile(layer, backend="aot_eager", fullgraph=True)(f, g), layer(f, g)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), layer.core) for out in (found, expected)))


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        torch.tensor,
        torch.Size,
        lambda sizes: [np.uint8(size) for size in sizes],
        lambda sizes: [np.array(size) for size in sizes],
        lambda sizes: [torch.tensor([size]) for size in sizes],
    ],
)
def test_sizes_of_numpy_and_torch_are_stored_as_ints(convert):
    (outputs,) = convert([7])
    nn.Linear(3, outputs)
    layer = SparseTuckerFusion(convert([20, 12]), outputs, convert([30, 5, 6]))
    stored = [*layer.in_features, layer.out_features, *layer.ranks, layer.norm_u.num_features]
    assert stored == [20, 12, 7, 20, 5, 6, 20]
    assert {type(size) for size in stored} == {int}
    assert layer(torch.randn(4, 20), torch.randn(4, 12)).shape == (4, 7)


def test_an_array_of_ranks_may_hold_none():
    layer = SparseTuckerFusion((20, 12), np.int64(7), np.array([8, None, 6]))
    assert layer.ranks == (8, 7, 6)
    assert layer.factor_out is None


@pytest.mark.parametrize(
    "size",
    [3.0, True, "3", np.float32(3), np.True_, np.int64(0), np.array([3, 3]), torch.tensor(3.0), torch.tensor([True])],
    ids=repr,
)
def test_a_size_must_be_a_positive_integer(size):
    with pytest.raises(ValueError, match="out_features must be a positive integer"):
        SparseTuckerFusion((4, 4), size, (2, 2, 2))
    with pytest.raises(ValueError, match="ranks must be 3 positive integers"):
        SparseTuckerFusion((4, 4), 3, (2, size, 2))


@pytest.mark.parametrize("sizes", [np.array([4.0, 4.0]), torch.ones(2, dtype=torch.bool), np.array(4), {4, 5}])
def test_sizes_must_be_a_sequence_of_integers(sizes):
    with pytest.raises(ValueError, match="in_features must be 2 positive integers"):
        SparseTuckerFusion(sizes, 3, (2, 2, 2))


def test_errors_name_the_argument():
    with pytest.raises(ValueError, match="ranks must be 3 positive"):
        SparseTuckerFusion((4, 4), 3, (2, 0, 2))
    with pytest.raises(ValueError, match="in_features must be 2"):
        SparseTuckerFusion(4, 3, (2, 2, 2))
    with pytest.raises(ValueError, match=r"g must have shape \[..., 10\]"):
        pruned_layer()(torch.randn(3, 12), torch.randn(3, 11))
    with pytest.raises(ValueError, match=r"f of shape \[3, 12\] and g of shape \[2, 4, 10\] do not broadcast"):
        pruned_layer()(torch.randn(3, 12), torch.randn(2, 4, 10))
    with pytest.raises(TypeError, match="transform_u must be a module"):
        SparseTuckerFusion((4, 4), 3, (2, 2, 2), transform_u=torch.tanh)


@pytest.mark.parametrize("dead", [0.75, 1])
def test_dead_columns_of_the_factors_are_skipped_with_the_same_results(dead, monkeypatch):
    def results():
        layer.zero_grad()
        with profile(with_flops=True) as profiler:
            logits = layer(f, g)
        logits.square().sum().backward()
        flops = sum(event.flops for event in profiler.events() if event.name in ("aten::mm", "aten::addmm"))
        return [logits, *(parameter.grad.clone() for parameter in layer.parameters())], flops

    layer = SparseTuckerFusion((40, 30), 20, (16, 12, 8), constant=2.0, bias=True)
    layer.prune(LiveSlices.from_masks(*(torch.randperm(rank) >= dead * rank for rank in layer.ranks)))
    f, g = torch.randn(9, 40), torch.randn(9, 30)
    expected, whole = results()
    monkeypatch.setattr("reid_sparse.tucker.factors._MIN_MULTIPLY_ADDS", 0)
    found, skipping = results()
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert skipping < whole / 3


def test_batch_norm_sees_each_distinct_row_once():
    layer = SparseTuckerFusion((12, 10), 9, (8, 6, 5), constant=2.0)
    f, g = torch.randn(2, 3, 12), torch.randn(2, 4, 10)
    scores = layer(f[:, :, None], g[:, None])
    for norm, features, factor in ((layer.norm_u, f, layer.factor_u), (layer.norm_v, g, layer.factor_v)):
        rows = features.flatten(0, 1) @ factor
        torch.testing.assert_close(norm.running_var, 0.9 + 0.1 * rows.var(0))  # which depends on the count of rows
    pairs = f[:, :, None].expand(2, 3, 4, 12).flatten(0, 2), g[:, None].expand(2, 3, 4, 10).flatten(0, 2)
    torch.testing.assert_close(scores, layer(*pairs).view(2, 3, 4, 9))


def test_transforms_act_on_u_and_v_but_not_on_dead_channels_or_the_constant():
    plain = pruned_layer(constant=2.0).eval()
    layer = pruned_layer(constant=2.0, transform_u=nn.Sigmoid(), transform_v=nn.Dropout(1)).eval()
    layer.load_state_dict(plain.state_dict())
    f, g = torch.randn(7, 12), torch.randn(7, 10)
    u, v = plain.project(f, g)
    torch.testing.assert_close(layer.project(f, g), (u.sigmoid() * plain.live.masks[0], v))
    torch.testing.assert_close(layer.compact()(f, g), layer(f, g))
    assert layer.train().project(f, g)[1].tolist() == [[2, 0, 0, 0, 0]] * 7


@pytest.mark.parametrize("transform", [nn.PReLU(8), nn.Sequential(nn.LayerNorm(8, elementwise_affine=False))])
def test_a_transform_that_knows_its_channels_is_not_compacted(transform):
    with pytest.raises(ValueError, match="transform_u must treat each channel alike"):
        pruned_layer(transform_u=transform).compact()


@pytest.mark.parametrize("options", [{}, {"constant": 2.0}, {"constant": 2.0, "normalize": False}])
def test_with_batch_norm_or_a_constant_the_dense_tensor_takes_inputs_that_end_in_1(options):
    layer = pruned_layer(**options).eval()
    f, g = torch.randn(7, 12), torch.randn(7, 10)
    longer_f, longer_g = (torch.cat([features, torch.ones(7, 1)], dim=1) for features in (f, g))
    torch.testing.assert_close(torch.einsum("bi,ikj,bj->bk", longer_f, layer.to_dense(), longer_g), layer(f, g))


def test_what_is_no_dense_tensor():
    with pytest.raises(ValueError, match=r"call eval\(\) first"):
        pruned_layer().to_dense()
    with pytest.raises(ValueError, match="transform_u or transform_v"):
        pruned_layer(transform_v=nn.Tanh()).eval().to_dense()


def test_from_bilinear_keeps_the_mode_and_what_is_frozen():
    bilinear = nn.Bilinear(5, 4, 3).eval()
    bilinear.weight.requires_grad_(False)
    layer = SparseTuckerFusion.from_bilinear(bilinear)
    assert not layer.training
    assert [name for name, parameter in layer.named_parameters() if parameter.requires_grad] == ["bias"]
