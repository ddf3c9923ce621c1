"""Changes to a recipe, from flags or from a file."""

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

from reid_sparse.data.csv_table import read_text
from reid_sparse.errors import InputError
from reid_sparse.model import load_model
from reid_sparse.setting import validated
from reid_sparse.training.config import completed_config
from reid_sparse.training.recipe.recipes import RECIPES, SETTINGS, Recipe


def _converted(name: str, value: Any) -> Any:
    """Returns a value in its setting's type. The sparsity may also be one number, or "none"."""
    if name == "sparsity" and value in (None, "none"):
        return None
    if name == "sparsity" and not isinstance(value, list | tuple):
        value = (value,)
    return validated(SETTINGS[name].field, value)


def _flattened(changes: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in changes.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield key, value


def flat_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Takes a recipe as a table with parts. Returns every setting by its name alone."""
    return {key.rpartition(".")[2]: value for key, value in _flattened(settings)}


def changed_settings(recipe: Recipe) -> list[str]:
    """Returns the names of the settings that differ from those of the named recipe that it comes from."""
    usual = flat_settings(asdict(RECIPES.get(recipe.name, Recipe())))
    return [name for name, value in flat_settings(asdict(recipe)).items() if value != usual[name]]


def _architecture_to_finetune(recipe: Recipe, file: str, given: dict[str, Any]) -> dict[str, Any]:
    """Returns the model's architecture, under the settings that were asked for: now, or by an earlier change."""
    path = Path(file).expanduser()
    is_whole = len(given) == len(fields(recipe.architecture))
    if is_whole or not path.is_file():  # a run that is resumed needs no such file, and any other will say so
        return given
    model = load_model(path)
    of_model = asdict(model.architecture)
    changed = changed_settings(recipe)
    asked = {name: value for name, value in asdict(recipe.architecture).items() if name in changed} | given
    if asked.get("ranks", of_model["ranks"]) == of_model["ranks"]:  # streams and classes may have cut them
        asked["ranks"] = model.fusion.actual_architecture(model.architecture).ranks
    return of_model | asked


def override(recipe: Recipe, *changes: Mapping[str, Any]) -> Recipe:
    """Returns a copy of the recipe with other settings. Later changes win.

    A key is a setting's name, alone or under its part: "stripes" or "architecture.stripes". Setting `finetune` also
    takes that model's architecture, but for those of its settings that have been changed.
    """
    by_part: dict[str, dict[str, Any]] = {"": {}}
    for key, value in chain.from_iterable(map(_flattened, changes)):
        part, _, name = key.rpartition(".")
        if name not in SETTINGS or part not in ("", SETTINGS[name].part):
            near = difflib.get_close_matches(name, SETTINGS, 1)
            raise InputError(f"there is no setting {key!r}" + (f"; did you mean {near[0]}?" if near else ""))
        by_part.setdefault(SETTINGS[name].part, {})[name] = _converted(name, value)
    top = by_part.pop("")
    if "epochs" in top:
        top.setdefault("enough_steps", 0)
    if top.get("weights") == "none":
        top.setdefault("frozen_stages", 0)
    if top.get("finetune") and not recipe.finetune:
        by_part["architecture"] = _architecture_to_finetune(recipe, top["finetune"], by_part.get("architecture", {}))
    parts = {part: replace(getattr(recipe, part), **settings) for part, settings in by_part.items()}
    return replace(recipe, **top, **parts)


def parse_setting(text: str) -> dict[str, Any]:
    """Reads KEY=VALUE, where the value is a number, true, false, numbers between commas, or else text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"a setting is KEY=VALUE; got {text!r}")
    try:
        items = json.loads(f"[{value.lower().strip('[]()')}]")
    except (RecursionError, ValueError):
        return {key: value}
    return {key: items[0] if len(items) == 1 else items or ""}


def read_settings(path: Path) -> dict[str, Any]:
    """Reads TOML, or JSON such as a run's config.json."""
    is_json = path.suffix.lower() == ".json"
    try:
        settings = json.loads(read_text(path)) if is_json else tomllib.loads(read_text(path))
    except (json.JSONDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold a table of settings")
    if not isinstance(settings.get("recipe"), dict):
        return settings
    if "data" in settings:  # a run's config.json
        return completed_config(settings, path)["recipe"]
    return settings.pop("recipe") | settings
