"""Training in half precision, and what a GPU needs of a step. The CPU and the meta device stand in for it."""

import signal
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reid_sparse import Extractor, precision
from reid_sparse.data.image_store import ImageStore
from reid_sparse.errors import Stopped
from reid_sparse.processes import World
from reid_sparse.training import RECIPES, override, train
from reid_sparse.training.engine.checkpoint import CHECKPOINT_FORMAT
from reid_sparse.training.engine.loop import Trainer
from reid_sparse.training.start import start_model
from reid_sparse.training.tasks.identities import IdentityTask, TrainingSet

from .test_run import assert_same_weights, signal_after

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("capability", "dtype"), [((6, 1), torch.float32), ((7, 5), torch.float16), ((9, 0), torch.bfloat16)]
)
def test_the_dtype_follows_the_gpu(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert precision.fastest_dtype(GPU) == dtype


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_run_learns_and_resumes_exactly(tiny_data, tiny_recipe, tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(precision, "fastest_dtype", lambda _: dtype)
    recipe = replace(tiny_recipe, epochs=6, bfloat16=True)
    metrics = train(tiny_data, recipe, tmp_path / "whole", "cpu").metrics
    assert metrics["mAP"] > metrics["untrained_mAP"] + 0.1
    assert metrics["sparsity"] == [0.25, 0.5, 0.25]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        signal_after(patch, 11, signal.SIGTERM)
        train(tiny_data, recipe, tmp_path / "stopped", "cpu")
    scaler = CHECKPOINT_FORMAT.read(tmp_path / "stopped" / "checkpoint.safetensors")[1]["loss_scaler"]
    assert bool(scaler) == (dtype == torch.float16)
    train(tiny_data, recipe, tmp_path / "stopped", "cpu", resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "stopped")


@pytest.mark.parametrize("clip", [0, 1])
def test_float16_trains_when_an_optimizer_has_only_frozen_weights(clip, tiny_data, tiny_recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "fastest_dtype", lambda _: torch.float16)
    changes = {"optimizer": "muon", "last_stage": 0, "frozen_stages": 1, "bfloat16": True, "clip_gradients": clip}
    history = train(tiny_data, override(tiny_recipe, changes), tmp_path, "cpu").metrics["history"]
    assert history[-1]["losses"]["attributes"] < history[0]["losses"]["attributes"] - 0.05


def gradients_of_a_step(recipe, data, change=lambda task: None):
    recipe, model = start_model(recipe, data)
    images = ImageStore([sample.path for sample in data.train], recipe.architecture.image_size)
    task = IdentityTask(model, recipe, World(), TrainingSet.of(data, images)).train()
    change(task)
    torch.stack(list(task(**next(task.batches(0, 0))).values())).sum().backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def relative_errors(found, expected):
    """A bias before a batch norm has a gradient of rounding errors alone, and is left out."""
    return [float((found[name] - grad).norm() / grad.norm()) for name, grad in expected.items() if grad.norm() > 1e-4]


def test_a_step_in_bfloat16_has_nearly_the_gradients_of_float32(tiny_data, tiny_recipe, monkeypatch):
    monkeypatch.setattr(precision, "fastest_dtype", lambda _: torch.bfloat16)
    exact = gradients_of_a_step(tiny_recipe, tiny_data)
    errors = relative_errors(gradients_of_a_step(replace(tiny_recipe, bfloat16=True), tiny_data), exact)
    assert 1e-3 < np.median(errors) < 0.2 and max(errors) < 0.5


def test_compiled_streams_give_the_same_gradients(tiny_data, tiny_recipe):
    def compile_streams(task):
        task.run_streams = torch.compile(task.model.pooled_streams, backend="aot_eager", fullgraph=True)

    expected = gradients_of_a_step(tiny_recipe, tiny_data)
    assert max(relative_errors(gradients_of_a_step(tiny_recipe, tiny_data, compile_streams), expected)) < 1e-3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_run_in_cuda_graphs_has_the_losses_of_an_eager_one(tiny_data, tiny_recipe, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("reid_sparse.training.engine.compiling._MIN_STEPS", 0)
    eager, compiled = (
        train(tiny_data, replace(tiny_recipe, compile=on), tmp_path / str(on), "cuda") for on in (False, True)
    )
    assert "uncompiled" not in caplog.text
    for found, expected in zip(compiled.metrics["history"][:4], eager.metrics["history"], strict=False):
        assert found["losses"] == pytest.approx(expected["losses"], rel=0.05)


def test_float16_keeps_gradients_that_it_could_not_hold(monkeypatch):
    monkeypatch.setattr(precision, "fastest_dtype", lambda _: torch.float16)
    mixed = precision.MixedPrecision(torch.device("cpu"))
    weight = torch.zeros(1, 1, requires_grad=True)
    with mixed.autocast():
        output = torch.ones(1, 1) @ weight
    mixed.backward_and_step(output.float().sum() * 1e-8, [torch.optim.SGD([weight], lr=1e8)])
    assert weight.item() == pytest.approx(-1, rel=1e-2)


def test_tf32_is_off_for_inference_and_then_as_it_was():
    convolutions = torch.backends.cudnn.conv
    assert convolutions.fp32_precision == "tf32"
    with pytest.raises(KeyError), precision.exact_float32(GPU):
        assert convolutions.fp32_precision == "ieee"
        raise KeyError
    assert convolutions.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32  # it raises if the newer switches disagree


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_embeddings_and_chooses_nothing_after_loading(tiny_run, monkeypatch):
    on_cpu, on_gpu = (Extractor.load(tiny_run[1] / "model.safetensors", device) for device in ("cpu", "cuda"))
    monkeypatch.setattr("reid_sparse.ops.dispatch.choice._drop_faulty", lambda *_: pytest.fail("a race in mid-stream"))
    for count in (1, 3, 17, 64):
        images = list(np.random.default_rng(count).integers(0, 256, (count, 32, 16, 3), np.uint8))
        torch.testing.assert_close(on_gpu.embed(images), on_cpu.embed(images), rtol=0, atol=2e-5)


class OneDevice(TorchDispatchMode):
    """Refuses what a GPU would refuse or wait for. The meta device itself refuses to be read."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        devices = {leaf.device for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.dim()}
        assert len(devices) < 2, operator
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["default", "paper"])
def test_steps_keep_to_one_device_and_never_read_it(name, tiny_data, monkeypatch):
    monkeypatch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", lambda *_: None)
    recipe, model = start_model(replace(RECIPES[name], weights="none", epochs=1), tiny_data)
    model.to("meta").train()
    images = ImageStore([sample.path for sample in tiny_data.train], recipe.architecture.image_size)
    trainer = Trainer(IdentityTask(model, recipe, World(), TrainingSet.of(tiny_data, images)))
    for batch in trainer.remaining_batches():
        with OneDevice():
            trainer.step(batch)
    assert trainer.steps == 3
    assert model.fusion.core.grad.is_meta
