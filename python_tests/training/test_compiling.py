"""Compiled streams, alone and under DDP. AOTAutograd on the CPU stands in for Inductor: its backward is as lazy."""

from dataclasses import replace

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from python_tests.forked import run_forked
from reid_sparse.data.image_store import ImageStore
from reid_sparse.processes import World
from reid_sparse.training import RECIPES, override
from reid_sparse.training.engine.compiling import CompiledStreams, should_compile
from reid_sparse.training.engine.loop import Trainer
from reid_sparse.training.start import start_model
from reid_sparse.training.tasks import identities

COMPILE = torch.compile


@pytest.mark.parametrize(
    ("processes", "batch_size", "changes", "device", "expected"),
    [
        (1, 16, {}, "cuda", True),
        (2, 64, {}, "cuda", True),
        (2, 63, {}, "cuda", False),
        (1, 64, {}, "cpu", False),
        (1, 64, {"epochs": 29}, "cuda", False),
        (1, 64, {"compile": False}, "cuda", False),
    ],
)
def test_which_runs_are_compiled(processes, batch_size, changes, device, expected):
    recipe = replace(RECIPES["default"], **changes)
    assert should_compile(recipe, 100, batch_size, torch.device(device), World(size=processes)) == expected


def compile_with_a_fault(patch, fault):
    """Returns a list that gets "forward" or "backward" whenever such a compiled graph runs."""
    runs = []

    def compiler(direction):
        def compile_graph(graph, _):
            if fault == f"compiling {direction}":
                raise RuntimeError("no C compiler\nand a long story")

            def run(*inputs):
                runs.append(direction)
                if fault == f"recording {direction}" and runs.count(direction) == 2:
                    raise RuntimeError("no C compiler")
                return graph(*inputs)

            return make_boxed_func(run)

        return compile_graph

    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=compiler("forward"), bw_compiler=compiler("backward"))
    patch.setattr(torch, "compile", lambda function, mode: COMPILE(function, backend=backend))
    patch.setattr(identities, "should_compile", lambda *_: True)
    return runs


def trained(recipe, data):
    recipe, model = start_model(override(recipe, {"epochs": 1, "last_stage": 1, "shared_stages": 1}), data)
    images = ImageStore([sample.path for sample in data.train], recipe.architecture.image_size)
    task = identities.IdentityTask(model, recipe, World.current(), identities.TrainingSet.of(data, images))
    trainer = Trainer(task)
    trainer.fit()
    return trainer


def assert_same_losses(found, expected):
    for point, wanted in zip(found.history, expected.history, strict=True):
        assert point["losses"] == pytest.approx(wanted["losses"], rel=1e-3)


@pytest.mark.parametrize("fault", ["compiling forward", "compiling backward", "recording backward"])
def test_if_compiling_fails_the_run_says_so_and_goes_on(fault, tiny_data, tiny_recipe, monkeypatch, caplog):
    expected = trained(tiny_recipe, tiny_data)
    compile_with_a_fault(monkeypatch, fault)
    found = trained(tiny_recipe, tiny_data)
    assert caplog.text.count("the run goes on uncompiled") == 1
    torch.testing.assert_close(found.task.state_dict(), expected.task.state_dict(), rtol=0, atol=0)


def test_the_trial_leaves_the_random_state_and_a_fault_of_the_model_is_raised(tiny_data, tiny_recipe, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, mode: function)
    _, model = start_model(tiny_recipe, tiny_data)
    model.identity_stream.append(torch.nn.Dropout())
    images = torch.rand(4, 3, 32, 16)
    with torch.random.fork_rng([]):
        expected = model.pooled_streams(images)
    assert torch.equal(CompiledStreams(model)(images, ()), expected)
    with pytest.raises(RuntimeError, match="must match"):
        CompiledStreams(model)(images[:, :2], ())


def train_on_large_shares(folder, recipe, data):
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reid_sparse.processes._batch_norm_of_all", lambda *_, **__: pytest.fail("synchronised"))
        eager = trained(recipe, data)
        runs = compile_with_a_fault(patch, "compiling backward" if rank else None)
        compiled = trained(recipe, data)
    assert_same_losses(compiled, eager)
    assert compiled.task.run_streams.has_failed == (rank == 1)
    assert runs.count("backward") == (0 if rank else 3 + compiled.steps)
    torch.save(compiled.task.state_dict(), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_of_32_images_compile_and_end_with_one_model(tiny_data, tiny_recipe, tmp_path):
    """Batch norm is each one's own. Compiling fails in the second process alone."""
    recipe = override(tiny_recipe, {"batch_images": 8})
    assert run_forked(train_on_large_shares, tmp_path, recipe, tiny_data, processes=2) == [0, 0]
    torch.testing.assert_close(*(torch.load(tmp_path / f"{rank}.pt") for rank in range(2)), rtol=0, atol=0)
