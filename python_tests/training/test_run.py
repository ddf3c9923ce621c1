import json
import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.overrides import TorchFunctionMode

from reid_sparse import LiveSlices
from reid_sparse.data import load_dataset
from reid_sparse.errors import InputError, Stopped, TrainingError
from reid_sparse.files import locked, read_tensors
from reid_sparse.model import load_model
from reid_sparse.ops.backends import cpu
from reid_sparse.ops.dispatch import plans
from reid_sparse.training import RECIPES, override, train
from reid_sparse.training.engine.checkpoint import CHECKPOINT_FORMAT, check_finite
from reid_sparse.training.engine.loop import Trainer


def signal_after(patch, steps, number):
    original = Trainer.step

    def step(self, batch):
        original(self, batch)
        if self.steps == steps:
            signal.raise_signal(number)

    patch.setattr(Trainer, "step", step)


def assert_same_weights(first, second):
    one, other = (read_tensors(folder / "model.safetensors")[0] for folder in (first, second))
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_a_run_learns(tiny_data, tiny_recipe, tmp_path):
    metrics = train(tiny_data, replace(tiny_recipe, epochs=8), tmp_path, "cpu").metrics
    assert metrics["mAP"] > metrics["untrained_mAP"] + 0.15


def test_a_run_saves_its_sparsity_as_exact_zeros(tiny_run):
    _, out = tiny_run
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["sparsity"] == [0.25, 0.5, 0.25]
    assert LiveSlices.of(load_model(out / "model.safetensors").fusion.core).sparsity == (0.25, 0.5, 0.25)


@pytest.mark.parametrize(("steps", "number"), [(1, signal.SIGINT), (6, signal.SIGTERM), (8, signal.SIGINT)])
def test_a_signal_saves_first_and_the_resumed_run_ends_alike(tiny_run, tiny_data, tiny_recipe, tmp_path, steps, number):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        signal_after(patch, steps, number)
        train(tiny_data, tiny_recipe, tmp_path, "cpu")
    assert CHECKPOINT_FORMAT.read(tmp_path / "checkpoint.safetensors")[1]["steps"] == steps
    resumed = train(tiny_data, tiny_recipe, tmp_path, "cpu", resume=True)
    assert_same_weights(tmp_path, tiny_run[1])
    assert resumed.metrics["history"] == tiny_run[0].metrics["history"]
    files = (tmp_path / "tensorboard").iterdir()  # one by one: two from the same second have no order by name
    logged = [event.step for file in files for event in EventAccumulator(str(file)).Reload().Scalars("loss/identity")]
    assert sorted(logged) == [point["step"] for point in resumed.metrics["history"]]


def test_a_run_is_saved_every_two_minutes_and_at_its_end(tiny_data, tiny_recipe, tmp_path, monkeypatch):
    def slow_step(trainer, batch):
        step(trainer, batch)
        clock.monotonic = lambda: 25 * trainer.steps

    step = Trainer.step
    clock = SimpleNamespace(monotonic=lambda: 0)
    saved = []
    monkeypatch.setattr(Trainer, "step", slow_step)
    monkeypatch.setattr("reid_sparse.training.engine.loop.time", clock)
    monkeypatch.setattr(
        "reid_sparse.training.run_folder.save_checkpoint", lambda _, trainer, *__: saved.append(trainer.steps)
    )
    train(tiny_data, replace(tiny_recipe, epochs=2, batch_identities=4), tmp_path, "cpu")
    assert saved == [5, 10, 15, 18]  # an epoch has 9 steps


class Reads(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("__bool__", "item", "tolist", "cpu")
        return function(*args, **(kwargs or {}))


def test_the_check_of_a_checkpoint_waits_once_and_names_the_tensor():
    tensors = {str(n): torch.ones(n) for n in range(9)} | {"mask": torch.ones(2, dtype=torch.bool)}
    with Reads() as reads:
        check_finite(tensors, 7)
    assert reads.count == 1
    tensors["5"][2] = torch.inf
    with pytest.raises(TrainingError, match="5 is not finite after step 7"):
        check_finite(tensors, 7)


def test_a_failed_save_keeps_the_last_checkpoint(tiny_run, tiny_data, tiny_recipe, tmp_path):
    def fsync(descriptor):
        if (tmp_path / "checkpoint.safetensors").exists():
            raise OSError("No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", fsync)
        patch.setattr("reid_sparse.training.engine.loop._SAVE_SECONDS", 0)
        train(tiny_data, tiny_recipe, tmp_path, "cpu")
    train(tiny_data, tiny_recipe, tmp_path, "cpu", resume=True)
    assert_same_weights(tmp_path, tiny_run[1])


def test_an_earlier_run_is_left_alone(tiny_run, tiny_data, tiny_recipe, tmp_path):
    out = shutil.copytree(tiny_run[1], tmp_path / "run")
    before = {path: path.read_bytes() for path in out.glob("[!.]*.*")}
    with pytest.raises(InputError, match="already holds a run"):
        train(tiny_data, tiny_recipe, out)
    with pytest.raises(InputError, match="epochs was 4 and is now 5"):
        train(tiny_data, replace(tiny_recipe, epochs=5), out, resume=True)
    with pytest.raises(InputError, match="fingerprint was"):
        train(replace(tiny_data, train=tiny_data.train[1:]), tiny_recipe, out, resume=True)
    broken = replace(tiny_data, gallery=(*tiny_data.gallery, replace(tiny_data.gallery[0], path=out / "config.json")))
    with pytest.raises(InputError, match="cannot read the image"):
        train(broken, tiny_recipe, out, overwrite=True)
    with locked(out), pytest.raises(InputError, match="another process is writing"):
        train(tiny_data, tiny_recipe, out, overwrite=True)
    with pytest.raises(InputError, match="cannot be its result too"):
        train(tiny_data, replace(tiny_recipe, finetune=str(out / "model.safetensors")), out, overwrite=True)
    assert {path: path.read_bytes() for path in out.glob("[!.]*.*")} == before


def test_a_non_finite_loss_stops_the_run(tiny_data, tiny_recipe, tmp_path):
    recipe = replace(tiny_recipe, objective=replace(tiny_recipe.objective, attributes=1e300))
    with pytest.raises(TrainingError, match="not finite"):
        train(tiny_data, recipe, tmp_path)
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_on_the_native_kernel(name, tiny_data, tmp_path, monkeypatch):
    calls = []
    memory_for = cpu.LAUNCHER.core_gradient_memory
    monkeypatch.setattr(cpu.LAUNCHER, "core_gradient_memory", lambda core: calls.append(1) or memory_for(core))
    monkeypatch.setattr("reid_sparse.ops.dispatch.amx.may_pay", lambda _: False)
    plans.forget()
    recipe = RECIPES[name]
    architecture = replace(recipe.architecture, backbone="resnet10_narrow", image_size=(64, 32))
    metrics = train(
        tiny_data, replace(recipe, architecture=architecture, weights="none", epochs=1), tmp_path, "cpu"
    ).metrics
    assert len(calls) == 3
    assert metrics["sparsity_source"] == ("learned" if name == "paper" else "steered")
    assert {"classification", "contrastive", "attributes"} <= metrics["history"][0]["losses"].keys()


def test_without_labels_the_attribute_stream_stays_frozen(market_folder, tiny_recipe, tmp_path, caplog):
    caplog.set_level("INFO")
    recipe = replace(tiny_recipe, architecture=replace(tiny_recipe.architecture, shared_stages=2))
    data = load_dataset(market_folder, attributes=False)
    short, long = (train(data, replace(recipe, epochs=n), tmp_path / str(n), "cpu") for n in (1, 2))
    torch.testing.assert_close(*(run.model.attribute_stream.state_dict() for run in (short, long)), rtol=0, atol=0)
    assert not torch.equal(*(run.model.identity_stream[0].conv1.weight for run in (short, long)))
    assert long.metrics["attributes"] is None
    assert "attribute stream stays frozen" in caplog.text


@pytest.mark.parametrize("fusion", ["full", "concat", "identity", "attributes"])
def test_each_other_model_trains_and_loads(fusion, tiny_data, tiny_recipe, tmp_path):
    run = train(tiny_data, override(tiny_recipe, {"fusion": fusion}), tmp_path, "cpu")
    first, last = (sum(point["losses"].values()) for point in (run.metrics["history"][0], run.metrics["history"][-1]))
    assert last < first
    assert run.metrics["sparsity"] == ([0.25, 0, 0.25] if fusion == "full" else [])
    images = torch.rand(2, 3, 32, 16)
    torch.testing.assert_close(load_model(tmp_path / "model.safetensors")(images).z, run.model(images).z)


def test_65_images_at_batch_64(tiny_data, tiny_recipe, tmp_path):
    stranger = tuple(replace(sample, identity="x") for sample in tiny_data.train[-17:])
    data = replace(tiny_data, train=tiny_data.train[:65], gallery=tiny_data.gallery + stranger)
    run = train(data, override(tiny_recipe, {"batch_identities": 4, "batch_images": 16, "epochs": 1}), tmp_path, "cpu")
    assert len(run.evaluation.gallery.flat) == run.metrics["gallery"] == 65


def test_a_batch_that_cannot_fit_is_refused_at_once(tiny_data, tiny_recipe, tmp_path):
    with pytest.raises(TrainingError, match="does not fit in memory; lower batch_identities"):
        train(tiny_data, replace(tiny_recipe, batch_images=10**9), tmp_path / "run", "cpu")
    assert not (tmp_path / "run").exists()


def test_running_out_of_memory_says_what_to_lower(tiny_data, tiny_recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda *_: torch.empty(1 << 50))
    with pytest.raises(TrainingError, match="--set batch_identities=4"):
        train(tiny_data, tiny_recipe, tmp_path, "cpu")


def test_fine_tuning_on_few_new_people_keeps_the_core_and_the_predictors(tiny_run, tiny_data, tiny_recipe, tmp_path):
    data = replace(tiny_data, train=tiny_data.train[:36]).without_attributes()
    changes = {"finetune": str(tiny_run[1] / "model.safetensors"), "learning_rate": 1e-5}
    old, new = tiny_run[0].model, train(data, override(tiny_recipe, changes), tmp_path, "cpu").model
    torch.testing.assert_close(new.fusion.core, old.fusion.core, rtol=0, atol=1e-3)
    assert new.fusion.live.sparsity == old.fusion.live.sparsity
    assert not torch.equal(new.identity_stream[0].conv1.weight, old.identity_stream[0].conv1.weight)
    images = torch.rand(2, 3, 32, 16)
    torch.testing.assert_close(new(images).attribute_logits, old(images).attribute_logits)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_run_on_the_gpu(tiny_data, tiny_recipe, tmp_path):
    metrics = train(tiny_data, replace(tiny_recipe, epochs=8), tmp_path, "cuda").metrics
    assert metrics["device"] == "cuda:0" and metrics["backend"] != "reference"
    assert metrics["mAP"] > metrics["untrained_mAP"] + 0.1


def test_fine_tuning_with_no_attribute_labels_trains_the_stages_that_were_shared(tiny_data, tiny_recipe, tmp_path):
    recipe = override(tiny_recipe, {"shared_stages": 2, "frozen_stages": 1, "epochs": 1})
    old = train(tiny_data, recipe, tmp_path / "old", "cpu").model
    tuning = override(recipe, {"finetune": str(tmp_path / "old/model.safetensors"), "learning_rate": 1e-5})
    new = train(tiny_data.without_attributes(), tuning, tmp_path / "new", "cpu").model
    assert new.architecture.shared_stages == 1
    before, after = (model.stages_of("identity")[1].layer1[0].conv1.weight for model in (old, new))
    assert 0 < (after - before).abs().max() < 1e-3
    images = torch.rand(2, 3, 32, 16)
    torch.testing.assert_close(new(images).attribute_logits, old(images).attribute_logits)
    assert (
        train(tiny_data.without_attributes(), tuning, tmp_path / "new", "cpu", resume=True).model.classes == new.classes
    )
