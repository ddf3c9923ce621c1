"""A run's config.json: its settings, its data, and where that is."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from reid_sparse.data import Dataset
from reid_sparse.errors import InputError
from reid_sparse.files import newer_format
from reid_sparse.training.recipes import Recipe

Config = dict[str, Any]

VERSION = 1  # a config without one is from before there were versions. A new setting does not raise it.

# Each setting that came after release 0.1.0, by its part of the recipe ("" is the top), with the value that gives what
# runs did before it. A stored run that lacks a setting has this value.
SETTINGS_BEFORE: dict[str, dict[str, Any]] = {
    "": {"refit": False, "optimizer": "adam", "layer_decay": 1.0, "clip_gradients": 0.0, "enough_steps": 0},
    "architecture": {"drop_path": 0.0},
    "objective": {"rescale_logits": False},
}

# The rules by which a run's data was read and split: those up to release 0.2.0, and today's.
EARLIER_READING = 1
READING = 2


def describe_data(dataset: Dataset) -> dict[str, Any]:
    """Returns what a config and a model keep of their data."""
    return {
        "name": dataset.name,
        "training_images": len(dataset.train),
        "queries": len(dataset.query),
        "gallery_images": len(dataset.gallery),
        "attributes": list(dataset.attribute_values),
        "fingerprint": dataset.fingerprint(),
        "reading": READING,
    }


def as_stored(value: Any) -> Any:
    """Returns the value as it comes back from JSON."""
    return json.loads(json.dumps(value))


def make_config(recipe: Recipe, data: Mapping[str, Any], **others: Any) -> Config:
    return as_stored({"version": VERSION, "recipe": asdict(recipe), "data": data, **others})


def completed_recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a stored recipe with the settings that it is too old to hold."""
    recipe = SETTINGS_BEFORE[""] | stored
    for part, settings in SETTINGS_BEFORE.items():
        if part:
            recipe[part] = settings | recipe.get(part, {})
    return recipe


def completed_config(config: Config, path: Path) -> Config:
    """Returns a stored config with all that it is too old to hold. `path` is its file."""
    version = config.get("version", VERSION)
    if version != VERSION:
        raise newer_format(path, version, VERSION)
    recipe = completed_recipe(config["recipe"])
    return config | {"version": VERSION, "recipe": recipe, "data": {"reading": EARLIER_READING} | config["data"]}


def lasting_settings(recipe: Recipe) -> dict[str, Any]:
    """Returns the settings without those that only do what runs always did. So a new setting does not change it."""
    settings = asdict(recipe)
    for part, before in SETTINGS_BEFORE.items():
        group = settings[part] if part else settings
        for name, value in before.items():
            if group[name] == value:
                del group[name]
    return settings


def read_config(path: Path) -> Config | None:
    """Returns None if no run has got as far as writing it."""
    if not path.exists():
        return None
    try:
        config = completed_config(dict(json.loads(path.read_bytes())), path)
        return config | {"source": dict(config["source"])}
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or is not a run's ({type(error).__name__}: {error})") from error


def differences(stored: Any, given: Any, name: str = "") -> list[str]:
    """Names each setting in which two configs differ."""
    if isinstance(stored, dict) and isinstance(given, dict):
        keys = sorted(stored.keys() | given.keys())
        return [line for key in keys for line in differences(stored.get(key), given.get(key), key)]
    return [] if stored == given else [f"{name} was {stored} and is now {given}"]
