import json
import shutil
from dataclasses import replace

import pytest
import torch

from reid_sparse import LiveSlices
from reid_sparse.data import load_dataset
from reid_sparse.errors import InputError, TrainingError
from reid_sparse.files import read_tensors
from reid_sparse.model import load_model
from reid_sparse.ops import cpu
from reid_sparse.training import RECIPES, train
from reid_sparse.training.loop import Trainer


def stop_after(patch, steps):
    original, calls = Trainer._step, iter(range(steps))

    def step(*args):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return original(*args)

    patch.setattr(Trainer, "_step", step)


def assert_same_weights(first, second):
    one, other = (read_tensors(folder / "model.safetensors")[0] for folder in (first, second))
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_a_run_learns_and_saves_its_sparsity_as_exact_zeros(tiny_run):
    _, out = tiny_run
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["mAP"] > metrics["untrained_mAP"] + 0.1
    assert metrics["sparsity"] == [0.25, 0.5, 0.25]
    assert LiveSlices.of(load_model(out / "model.safetensors").fusion.core).sparsity == (0.25, 0.5, 0.25)


@pytest.mark.parametrize("steps", [1, 5, 9])
def test_a_resumed_run_ends_with_the_same_weights(tiny_run, tiny_data, tiny_recipe, tmp_path, steps):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, steps)
        train(tiny_data, tiny_recipe, tmp_path, "cpu")
    assert (tmp_path / "checkpoint.safetensors").exists() == (steps > 4)
    resumed = train(tiny_data, tiny_recipe, tmp_path, "cpu", resume=True)
    assert_same_weights(tmp_path, tiny_run[1])
    assert resumed.metrics["history"] == tiny_run[0].metrics["history"]


def test_a_failed_save_keeps_the_last_checkpoint(tiny_run, tiny_data, tiny_recipe, tmp_path):
    def fsync(descriptor):
        if (tmp_path / "checkpoint.safetensors").exists():
            raise OSError("No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", fsync)
        train(tiny_data, tiny_recipe, tmp_path, "cpu")
    train(tiny_data, tiny_recipe, tmp_path, "cpu", resume=True)
    assert_same_weights(tmp_path, tiny_run[1])


def test_an_earlier_run_is_left_alone(tiny_run, tiny_data, tiny_recipe, tmp_path):
    out = shutil.copytree(tiny_run[1], tmp_path / "run")
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InputError, match="already holds a run"):
        train(tiny_data, tiny_recipe, out)
    with pytest.raises(InputError, match="epochs was 4 and is now 5"):
        train(tiny_data, replace(tiny_recipe, epochs=5), out, resume=True)
    with pytest.raises(InputError, match="fingerprint was"):
        train(replace(tiny_data, train=tiny_data.train[1:]), tiny_recipe, out, resume=True)
    broken = replace(tiny_data, gallery=(*tiny_data.gallery, replace(tiny_data.gallery[0], path=out / "config.json")))
    with pytest.raises(InputError, match="cannot read the image"):
        train(broken, tiny_recipe, out, overwrite=True)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_non_finite_loss_stops_the_run(tiny_data, tiny_recipe, tmp_path):
    recipe = replace(tiny_recipe, objective=replace(tiny_recipe.objective, attributes=float("inf")))
    with pytest.raises(TrainingError, match="not finite"):
        train(tiny_data, recipe, tmp_path)
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_on_the_native_kernel(name, tiny_data, tmp_path, monkeypatch):
    calls, backward = [], cpu.LAUNCHER.backward
    monkeypatch.setattr(cpu.LAUNCHER, "backward", lambda *args: calls.append(1) or backward(*args))
    recipe = RECIPES[name]
    architecture = replace(recipe.architecture, backbone="resnet10_narrow", image_size=(32, 16))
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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_run_on_the_gpu(tiny_data, tiny_recipe, tmp_path):
    metrics = train(tiny_data, tiny_recipe, tmp_path).metrics
    assert metrics["device"] == "cuda" and metrics["backend"] != "reference"
    assert metrics["mAP"] > metrics["untrained_mAP"] + 0.1
