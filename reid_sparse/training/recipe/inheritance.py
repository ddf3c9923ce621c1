"""Which of a model's settings a new run keeps: the name of its recipe, and the settings that are marked `inherited`.

Those are tuned to the model's backbone and image size. A rate that suits one backbone can be ten times too high or too
low for another.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reid_sparse.model import read_model
from reid_sparse.training.config import completed_recipe
from reid_sparse.training.recipe.overrides import flat_settings, override
from reid_sparse.training.recipe.recipes import RECIPES, SETTINGS, Recipe

_ADAPT_SETTINGS = {
    "epochs": 12,
    "batch_identities": 32,
    "batch_images": 2,
    "head_rate": 1,
    "temperature": 0.07,
    "erase": 0.5,
    "optimizer": "muon",
}
_ADAPT_EPOCHS_FROM_A_MODEL = 8
_ADAPT_RATE_SHARE = 0.4  # of the rate at which the starting model was trained


def inherited_settings(header: Mapping[str, Any]) -> dict[str, Any]:
    """Takes a model file's header. Returns the settings that a run from that model keeps.

    What `adapt` has changed for its own run is not passed on.
    """
    if "recipe" not in header:
        return {}
    stored = flat_settings(completed_recipe(header["recipe"]))
    inherited = {name: stored[name] for name in SETTINGS if SETTINGS[name].spec.inherited and name in stored}
    if "adapted_from_model" in header:  # every model of `adapt` has this key
        inherited = {name: value for name, value in inherited.items() if name not in _ADAPT_SETTINGS}
    if header.get("adapted_from_model"):
        inherited["learning_rate"] /= _ADAPT_RATE_SHARE
    return inherited


def recipe_for_adapting(base: Recipe, model: str | Path | None = None) -> Recipe:
    """Returns the settings of `adapt`: for a model file, or else for `base`'s architecture and starting weights."""
    if model is None:
        return override(base, _ADAPT_SETTINGS)
    parent, header = read_model(model)
    inherited = inherited_settings(header)
    named = RECIPES.get(inherited.pop("name", ""), base)
    file = str(Path(model).expanduser().absolute())
    recipe = replace(named, architecture=parent.architecture, frozen_stages=0, finetune=file, attribute_weights="")
    rate = _ADAPT_RATE_SHARE * inherited.get("learning_rate", named.learning_rate)
    return override(recipe, inherited, _ADAPT_SETTINGS, {"learning_rate": rate, "epochs": _ADAPT_EPOCHS_FROM_A_MODEL})
