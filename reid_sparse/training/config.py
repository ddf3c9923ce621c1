"""A run's config.json: its command, its settings, its data, and where that is."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from reid_sparse import migrations
from reid_sparse.data import Dataset
from reid_sparse.errors import InputError
from reid_sparse.files import newer_format
from reid_sparse.setting import Command
from reid_sparse.training.recipe.recipes import Recipe

Config = dict[str, Any]

VERSION = 2  # a new setting does not raise it
READER_VERSION = 2  # of the rules by which data is read and split


def describe_data(dataset: Dataset) -> dict[str, Any]:
    """Returns what a config and a model keep of their data."""
    return {
        "name": dataset.name,
        "training_images": len(dataset.train),
        "queries": len(dataset.query),
        "gallery_images": len(dataset.gallery),
        "attributes": list(dataset.attribute_values),
        "fingerprint": dataset.fingerprint(),
        "reading": READER_VERSION,
    }


def json_round_trip(value: Any) -> Any:
    """Returns the value as it comes back from JSON."""
    return json.loads(json.dumps(value))


def make_config(
    command: Command, recipe: Recipe, data: Mapping[str, Any], source: Mapping[str, Any] | None = None, **extras: Any
) -> Config:
    """Returns a config. `source` says where the inputs are, and `extras` are what else decides the run's result."""
    config = {"version": VERSION, "command": command, "recipe": asdict(recipe), "data": data, "source": source or {}}
    return json_round_trip(config | extras)


def completed_recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the recipe of a model's header, with every setting."""
    return migrations.upgraded_recipe(stored)


def completed_config(config: Config, path: Path) -> Config:
    """Returns the config that was read from `path`, in today's form."""
    config = migrations.upgraded_config(config)
    if config["version"] != VERSION:
        raise newer_format(path, config["version"], VERSION)
    return config


def lasting_settings(recipe: Recipe) -> dict[str, Any]:
    """Returns the settings in a form that stays the same when a setting is added to `Recipe`."""
    return migrations.without_implied_settings(asdict(recipe))


def read_config(path: Path) -> Config | None:
    """Reads a config.json. Returns None if no run has got as far as writing it."""
    if not path.exists():
        return None
    try:
        config = completed_config(dict(json.loads(path.read_bytes())), path)
        tables = {key: dict(config[key]) for key in ("recipe", "data", "source")}
        return config | tables | {"command": Command(config["command"])}
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or is not a run's ({type(error).__name__}: {error})") from error


def differences(stored: Any, given: Any, name: str = "") -> list[str]:
    """Names each value in which two nested tables differ."""
    if isinstance(stored, dict) and isinstance(given, dict):
        keys = sorted(stored.keys() | given.keys())
        return [line for key in keys for line in differences(stored.get(key), given.get(key), key)]
    return [] if stored == given else [f"{name} was {stored} and is now {given}"]
