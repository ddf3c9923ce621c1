"""Settings that are added must not orphan what is stored."""

import json
from dataclasses import asdict, replace
from itertools import cycle, islice
from pathlib import Path

import pytest

from reid_sparse.errors import InputError
from reid_sparse.training import RECIPES, override
from reid_sparse.training.config import json_round_trip, lasting_settings, read_config
from reid_sparse.training.recipe.overrides import flat_settings
from reid_sparse.training.recipe.recipes import SETTINGS
from reid_sparse.training.start import fit_to_data

FIRST_CONFIG = Path(__file__).parents[1] / "released/0.1.0/run/config.json"


def test_every_setting_since_the_first_release_has_its_older_value():
    today = flat_settings(asdict(RECIPES["demo"]))
    assert flat_settings(read_config(FIRST_CONFIG)["recipe"]).keys() == today.keys(), "add it to SETTINGS_BEFORE"
    assert SETTINGS.keys() == today.keys()


def test_a_study_knows_a_run_by_the_settings_that_do_something_new():
    stored = json.loads(FIRST_CONFIG.read_text())["recipe"]
    recipe = override(RECIPES["demo"], read_config(FIRST_CONFIG)["recipe"])
    assert json_round_trip(lasting_settings(recipe)) == stored
    assert lasting_settings(override(recipe, {"layer_decay": 0.9}))["layer_decay"] == 0.9


def test_a_config_of_a_newer_version_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(json.loads(FIRST_CONFIG.read_text()) | {"version": 3}))
    with pytest.raises(InputError, match="has format version 3"):
        read_config(tmp_path / "config.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer_decay": 0}, "layer_decay must be above 0 and at most 1; got 0.0"),
        ({"ranks": (8, 0, 8)}, r"ranks must be at least 1; got \(8, 0, 8\)"),
        ({"optimizer": "sgd"}, "optimizer must be one of adam, adamw"),
        ({"epochs": True}, "epochs must be a whole number; got True"),
        ({"learning_rate": float("nan")}, "learning_rate must be a finite number"),
        ({"sparsity": "half"}, "sparsity takes finite numbers, or none"),
        ({"fusion": "sum"}, "fusion must be one of tucker, full"),
        ({"flip": 2}, "flip must be at least 0 and at most 1"),
    ],
)
def test_a_setting_past_its_limits(change, message):
    with pytest.raises(InputError, match=message):
        override(RECIPES["demo"], change)


@pytest.mark.parametrize(
    ("copies", "changes", "epochs"),
    [(1, {}, 8), (200, {}, 2), (500, {}, 1), (200, {"epochs": 8}, 8), (200, {"epochs": 5, "enough_steps": 600}, 3)],
)
def test_a_large_set_gets_fewer_epochs_unless_they_are_set(tiny_data, copies, changes, epochs):
    data = replace(tiny_data, train=tiny_data.train[:64] * copies)
    recipe = override(RECIPES["cpu"], {"batch_identities": 2, "batch_images": 32}, changes)
    as_run = fit_to_data(recipe, data)
    assert as_run.epochs == epochs
    assert fit_to_data(as_run, replace(data, train=data.train[:64])) == as_run


@pytest.mark.parametrize(("images", "epochs"), [(640, 120), (12_936, 60), (32_621, 24)])
def test_the_length_of_default_suits_the_set(tiny_data, images, epochs):
    data = replace(tiny_data, train=list(islice(cycle(tiny_data.train), images)))
    recipe = override(RECIPES["default"], {"batch_identities": 2, "batch_images": 32})
    assert fit_to_data(recipe, data).epochs == epochs


@pytest.mark.parametrize("name", RECIPES)
def test_random_weights_are_frozen_only_on_request(name):
    assert override(RECIPES[name], {"weights": "none"}).frozen_stages == 0
    assert override(RECIPES[name], {"frozen_stages": 1}, {"weights": "none"}).frozen_stages == 1
