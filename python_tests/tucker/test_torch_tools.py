"""What torch's tools do with nn.Bilinear, they do with our layers."""

import copy
import io
import pickle

import onnxruntime
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.export import Dim
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, stack_module_state, vmap
from torch.nn.utils import parametrizations, prune, skip_init
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

from reid_sparse import Bilinear, LiveSlices, SparseTuckerFusion

pytestmark = pytest.mark.filterwarnings("error::torch.jit.TracerWarning")


def pruned_fusion(**options):
    layer = SparseTuckerFusion((12, 10), 9, (8, 6, 5), constant=2.0, bias=True, transform_u=nn.Tanh(), **options)
    layer(torch.randn(16, 12) + 1, torch.randn(16, 10) * 2)  # moves the running statistics
    layer.prune(LiveSlices.from_masks(*(torch.arange(rank) % 3 != 1 for rank in layer.ranks)))
    return layer.eval()


@pytest.fixture(params=["Bilinear", "SparseTuckerFusion"])
def make_layer(request):
    return (lambda: Bilinear(12, 10, 9)) if request.param == "Bilinear" else pruned_fusion


@pytest.fixture
def layer(make_layer):
    return make_layer()


@pytest.fixture(params=["rows", "all pairs"])
def make_inputs(request):
    def make(batch=3, length=4):
        if request.param == "rows":
            return torch.randn(batch, length, 12), torch.randn(batch, length, 10)
        return torch.randn(batch, length, 1, 12), torch.randn(batch, 1, length, 10)

    return make


def results(module, inputs):
    """The output, and the gradients of the inputs and of each parameter by its name."""
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = module(*inputs)
    parameters = {name.removeprefix("_orig_mod."): value for name, value in module.named_parameters()}
    grads = torch.autograd.grad(output.square().sum(), [*inputs, *parameters.values()])
    return output, grads[:2], dict(zip(parameters, grads[2:], strict=True))


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_per_sample_gradients(layer, make_inputs):
    def loss(parameters, f, g):
        return functional_call(layer, parameters, (f, g)).square().sum()

    f, g = make_inputs()
    found = vmap(grad(loss), (None, 0, 0))(dict(layer.named_parameters()), f, g)
    for n in range(len(f)):
        assert_close({name: value[n] for name, value in found.items()}, results(layer, (f[n], g[n]))[2])


def test_jacobians(layer, make_inputs):
    inputs = make_inputs(2, 2)
    expected = torch.autograd.functional.jacobian(layer, inputs)
    assert_close(jacrev(layer, (0, 1))(*inputs), expected)
    assert_close(jacfwd(layer, (0, 1))(*inputs), expected)
    assert_close(torch.autograd.functional.jacobian(layer, inputs, vectorize=True), expected)


def test_hessians(layer, make_inputs):
    def loss(f, g):
        return layer(f, g).sin().sum()

    inputs = make_inputs(1, 2)
    expected = torch.autograd.functional.hessian(loss, inputs)
    assert_close(hessian(loss, (0, 1))(*inputs), expected)
    assert_close(jacfwd(jacfwd(loss, (0, 1)), (0, 1))(*inputs), expected)


def test_forward_mode(layer, make_inputs):
    inputs = make_inputs()
    tangents = make_inputs()
    expected = torch.autograd.functional.jvp(layer, inputs, tangents)
    assert_close(jvp(layer, inputs, tangents), expected)
    with forward_ad.dual_level(), torch.no_grad():
        assert_close(tuple(forward_ad.unpack_dual(layer(*map(forward_ad.make_dual, inputs, tangents)))), expected)


def test_an_ensemble(make_layer, make_inputs):
    layers = [make_layer() for _ in range(3)]
    inputs = make_inputs()
    template = copy.deepcopy(layers[0]).to("meta")
    found = vmap(lambda state: functional_call(template, state, inputs))(stack_module_state(layers))
    assert_close(found, torch.stack([layer(*inputs) for layer in layers]))


def test_a_functional_call_with_a_state_dict(make_layer, make_inputs):
    layer = make_layer()
    inputs = make_inputs()
    assert_close(functional_call(make_layer(), dict(layer.state_dict()), inputs), layer(*inputs))


def dynamic_sizes(inputs):
    return [{dim: Dim.DYNAMIC for dim, size in enumerate(tensor.shape[:-1]) if size > 1} for tensor in inputs]


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_shapes(layer, make_inputs, strict):
    inputs = make_inputs()
    program = torch.export.export(layer, inputs, dynamic_shapes=dynamic_sizes(inputs), strict=strict)
    assert not any("reid_sparse" in str(node.target) for node in program.graph.nodes)  # so it loads anywhere
    file = io.BytesIO()
    torch.export.save(program, file)
    larger = make_inputs(5, 40)
    assert_close(results(torch.export.load(file).module(), larger)[0], layer(*larger))
    assert_close(results(program.module(), inputs), results(layer, inputs))


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_with_dynamic_shapes(layer, make_inputs, dynamo, tmp_path):
    inputs = make_inputs()
    sizes = dynamic_sizes(inputs)
    options = {"dynamic_shapes": sizes} if dynamo else {"dynamic_axes": {"f": list(sizes[0]), "g": list(sizes[1])}}
    torch.onnx.export(layer.eval(), inputs, tmp_path / "layer.onnx", input_names=["f", "g"], dynamo=dynamo, **options)
    f, g = make_inputs(2, 7)
    (found,) = onnxruntime.InferenceSession(tmp_path / "layer.onnx").run(None, {"f": f.numpy(), "g": g.numpy()})
    assert_close(torch.from_numpy(found), layer(f, g))


def test_compile_with_dynamic_shapes(layer, make_inputs):
    torch.compiler.reset()
    # Around our operators Inductor calls ATen's, since compiling C++ for them would take it seconds.
    options = {"fallback_by_default": True, "cpp.vec_isa_ok": False}
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, options=options)
    inputs = make_inputs()
    with torch.profiler.profile() as profile:
        found = results(compiled, inputs)
    assert_close(found, results(layer, inputs))
    assert any(event.name.startswith("reid_sparse::") for event in profile.events())
    larger = make_inputs(5, 7)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(results(compiled, larger), results(layer, larger))


def test_compile_around_torch_func(layer, make_inputs):
    torch.compiler.reset()
    per_sample = vmap(grad(lambda f, g: layer(f, g).square().sum()))
    inputs = make_inputs()
    assert_close(torch.compile(per_sample, backend="aot_eager", fullgraph=True)(*inputs), per_sample(*inputs))


@pytest.mark.parametrize("tool", ["trace", "script"])
def test_torchscript(layer, make_inputs, tool):
    module = torch.jit.trace(layer, make_inputs()) if tool == "trace" else torch.jit.script(layer)
    loaded = torch.jit.load(io.BytesIO(module.save_to_buffer()))
    inputs = make_inputs(2, 5)
    assert_close(results(loaded, inputs), results(layer, inputs))


def test_fx(layer, make_inputs):
    inputs = make_inputs()
    assert_close(results(torch.fx.symbolic_trace(layer), inputs), results(layer, inputs))


def test_flops_are_counted():
    layer = Bilinear(12, 10, 9)
    f = torch.randn(5, 12, requires_grad=True)
    g = torch.randn(5, 10, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        layer(f, g).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * 5 * (9 * 12 * 10 + 9 * 10)


@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {
            "use_reentrant": False,
            "context_fn": lambda: create_selective_checkpoint_contexts([torch.ops.aten.mm.default]),
        },
    ],
)
def test_activation_checkpoints(layer, make_inputs, options):
    inputs = [tensor.requires_grad_() for tensor in make_inputs()]
    checkpoint(layer, *inputs, **options).square().sum().backward()
    assert_close({name: value.grad for name, value in layer.named_parameters()}, results(layer, inputs)[2])


def test_copies_and_pickles(layer, make_inputs):
    inputs = make_inputs()
    expected = results(layer, inputs)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(results(twin, inputs), expected)


@pytest.mark.parametrize("convert", [lambda layer: layer.type(torch.float64), nn.Module.double])
@pytest.mark.parametrize("swaps", [False, True])
def test_conversion(layer, make_inputs, convert, swaps, monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", swaps)
    f, g = make_inputs()
    with torch.no_grad():
        expected = layer(f, g)
    layer.load_state_dict(copy.deepcopy(layer.state_dict()))
    assert_close(convert(layer)(f.double(), g.double()), expected.double())


def test_a_large_core_can_be_swapped_after_a_backward_pass(monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    layer = Bilinear(64, 64, 128)
    layer(torch.randn(4, 64), torch.randn(4, 64)).sum().backward()
    assert layer.double().weight.grad.dtype == torch.float64


def test_loading_through_the_meta_device(layer, make_inputs):
    inputs = make_inputs()
    empty = copy.deepcopy(layer).to("meta")
    assert empty(*(tensor.to("meta") for tensor in inputs)).shape == layer(*inputs).shape
    empty.load_state_dict(layer.state_dict(), assign=True)
    assert_close(empty(*inputs), layer(*inputs))


def test_device_and_dtype():
    arguments = (12, 10), 9, (8, 6, 5)
    layer = SparseTuckerFusion(*arguments, constant=1, bias=True, device="meta", dtype=torch.bfloat16)
    assert {tensor.device.type for tensor in layer.state_dict().values()} == {"meta"}
    assert {tensor.dtype for tensor in layer.state_dict().values()} == {torch.bfloat16, torch.bool, torch.int64}
    layer = skip_init(SparseTuckerFusion, *arguments, normalize=False)
    layer.reset_parameters()
    assert layer.live.counts == (8, 6, 5) and layer(torch.randn(12), torch.randn(10)).isfinite().all()


def test_a_default_device_keeps_the_kernels(layer, make_inputs):
    inputs = make_inputs()
    with torch.device("cpu"), torch.profiler.profile() as profile:
        found = results(layer, inputs)
    assert_close(found, results(layer, inputs))
    assert not any(event.name == "aten::einsum" for event in profile.events())


def test_inference_mode(layer, make_inputs):
    inputs = make_inputs()
    expected = layer(*inputs)
    with torch.inference_mode():
        assert_close(copy.deepcopy(layer)(*inputs), expected)


@pytest.mark.parametrize("average", [None, swa_utils.get_ema_multi_avg_fn(0.9), swa_utils.get_ema_multi_avg_fn(0.999)])
@pytest.mark.parametrize("use_buffers", [False, True])
def test_averaging_follows_the_masks(average, use_buffers):
    layer = pruned_fusion()
    averaged = swa_utils.AveragedModel(layer, multi_avg_fn=average, use_buffers=use_buffers)
    inputs = torch.randn(3, 12), torch.randn(3, 10)
    for _ in range(3):
        averaged.update_parameters(layer)
    assert_close(averaged(*inputs), layer(*inputs))
    layer.prune(0.6)
    averaged.update_parameters(layer)
    assert_close(averaged.module.live.masks, layer.live.masks)


@pytest.mark.parametrize(
    "change",
    [parametrizations.weight_norm, parametrizations.spectral_norm, lambda m: prune.l1_unstructured(m, "weight", 0.5)],
)
def test_parametrizations(change):
    def changed(kind):
        torch.manual_seed(1)
        return change(kind(12, 10, 9))

    inputs = torch.randn(3, 12), torch.randn(3, 10)
    assert_close(results(changed(Bilinear), inputs), results(changed(nn.Bilinear), inputs))
