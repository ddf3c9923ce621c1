from dataclasses import replace

import numpy as np
import pytest
import torch

from reid_sparse import LiveSlices
from reid_sparse.files import read_tensors
from reid_sparse.model import load_model
from reid_sparse.retrieval import similarity
from reid_sparse.training import refit, train


def changed_after_training(out):
    model, checkpoint = (read_tensors(out / f"{name}.safetensors")[0] for name in ("model", "checkpoint"))
    weights = [name for name in model if not name.startswith(("record/", "identity_classifier", "fusion.factor_out"))]
    return {name for name in weights if not torch.equal(model[name], checkpoint[f"model/{name}"])}


def flat_error(run):
    found = run.evaluation.gallery
    return (similarity(found.flat, found.flat) - similarity(found.two_part, found.two_part)).norm()


def only_whitened(*args):
    """A run whose two-part embedding is a refitted one's, and whose core is not fitted to it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reid_sparse.model.heads.tucker.project_core", lambda *_: None)
        return train(*args)


def test_a_run_ends_with_a_refit_that_is_saved_and_can_be_repeated(crowd, tiny_recipe, tmp_path):
    recipe = replace(tiny_recipe, epochs=1)
    run, _ = (train(crowd, replace(recipe, refit=on), tmp_path / str(on), "cpu") for on in (True, False))
    plain = only_whitened(crowd, recipe, tmp_path / "whitened", "cpu")
    touched = {"fusion.core", "fusion.factor_u", "fusion.norm_u.running_mean", "fusion.norm_u.running_var"}
    assert (changed_after_training(tmp_path / "True"), changed_after_training(tmp_path / "False")) == (touched, set())
    assert flat_error(run) < 0.9 * flat_error(plain)
    saved = load_model(tmp_path / "True" / "model.safetensors")
    assert LiveSlices.of(saved.fusion.core).sparsity == (0.25, 0.5, 0.25)
    (tmp_path / "True" / "model.safetensors").unlink()
    again = train(crowd, recipe, tmp_path / "True", "cpu", resume=True)
    torch.testing.assert_close(again.model.state_dict(), run.model.state_dict(), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_refit_on_the_gpu(crowd, tiny_recipe, tmp_path):
    run = train(crowd, replace(tiny_recipe, epochs=1), tmp_path / "refitted", "cuda")
    plain = only_whitened(crowd, replace(tiny_recipe, epochs=1), tmp_path / "whitened", "cuda")
    assert run.metrics["device"] == "cuda:0"
    assert flat_error(run) < 0.9 * flat_error(plain)


def test_few_people_get_no_refit(tiny_run):
    assert tiny_run[0].config["recipe"]["refit"]
    assert not changed_after_training(tiny_run[1])


@pytest.mark.parametrize("people", [50, 100_000])
def test_a_large_set_gives_a_bounded_sample_with_several_images_of_each_person(people):
    identities = np.arange(1_000_000) % people
    rows = refit._sample_rows(identities)
    assert 2500 < len(rows) <= 3072
    assert np.unique(identities[rows], return_counts=True)[1].min() >= 4
