"""A backbone gets rates that suit it, whichever backbone the recipe `cpu` has."""

from dataclasses import asdict, replace

import pytest

from reid_sparse.cli.main import make_parser
from reid_sparse.cli.train import _read_request
from reid_sparse.model import TwoStreamModel, save_model
from reid_sparse.training import RECIPES, override, recipe_for_adapting
from reid_sparse.training.recipe.overrides import changed_settings, flat_settings


def recipe_of(*words):
    args = make_parser().parse_args(["train", "--data", "crops.csv", *words])
    return _read_request(args, on_gpu=False).recipe


@pytest.fixture
def resnet_of_the_recipe_cpu(tmp_path):
    """As release 0.2.0 stored it: that had no settings for the optimizer's kind or the layers' decay."""
    recipe = override(replace(RECIPES["small"], name="cpu"), {"learning_rate": 1e-3, "ranks": (8, 4, 4), "seed": 5})
    stored = recipe.shareable()
    del stored["optimizer"], stored["layer_decay"]
    save_model(TwoStreamModel(recipe.architecture, 4, {}), tmp_path / "model.safetensors", recipe=stored)
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ([], "cpu"),
        (["--set", "backbone=dinov2_small"], "cpu"),
        (["--set", "backbone=resnet34"], "small"),
        (["--set", "backbone=resnet34", "--recipe", "cpu"], "cpu"),
    ],
)
def test_the_recipe_for_a_cpu(words, name):
    assert recipe_of(*words).name == name


@pytest.mark.parametrize("words", [[], ["--recipe", "cpu"]])
def test_fine_tuning_keeps_the_rates_of_a_model_with_another_backbone(resnet_of_the_recipe_cpu, words):
    recipe = recipe_of("--finetune", str(resnet_of_the_recipe_cpu), *words)
    assert (recipe.architecture.backbone, recipe.architecture.image_size) == ("resnet18", (128, 64))
    assert (recipe.optimizer, recipe.learning_rate, recipe.head_rate, recipe.layer_decay) == ("adam", 1e-3, 4, 1)
    assert (recipe.epochs, recipe.seed) == (8, 0)


def test_adapting_keeps_them_too(resnet_of_the_recipe_cpu):
    recipe = recipe_for_adapting(RECIPES["small"], resnet_of_the_recipe_cpu)
    assert recipe.learning_rate == pytest.approx(4e-4)
    assert (recipe.layer_decay, recipe.weight_decay) == (1, 0)


def saved_with(recipe, path, **records):
    save_model(TwoStreamModel(recipe.architecture, 4, {}), path, recipe=recipe.shareable(), **records)
    return path


def test_fine_tuning_and_adapting_keep_the_same_settings(tmp_path):
    tuned = {"frozen_stages": 1, "layer_decay": 0.5, "weight_decay": 0.125, "clip_gradients": 3, "shift": 7}
    of_that_run = {"seed": 5, "warmup": 0.5, "sparsity": 0.5}
    model = saved_with(override(RECIPES["demo"], tuned, of_that_run), tmp_path / "model")
    for recipe in (recipe_of("--finetune", str(model)), recipe_for_adapting(RECIPES["small"], model)):
        settings = flat_settings(asdict(recipe))
        assert {name: settings[name] for name in tuned} == tuned
        assert not {*of_that_run} & {*changed_settings(recipe)}


def test_what_adapting_changed_for_itself_is_not_passed_on(tmp_path):
    trained = override(RECIPES["demo"], {"name": "small", "learning_rate": 0.01})
    adapting = recipe_for_adapting(RECIPES["small"], saved_with(trained, tmp_path / "trained"))
    adapted = saved_with(adapting, tmp_path / "adapted", adapted_from_model=True)
    fine_tuning = recipe_of("--finetune", str(adapted))
    assert (fine_tuning.learning_rate, fine_tuning.head_rate) == (pytest.approx(0.01), RECIPES["small"].head_rate)
    assert recipe_for_adapting(RECIPES["small"], adapted).learning_rate == adapting.learning_rate == 0.004
