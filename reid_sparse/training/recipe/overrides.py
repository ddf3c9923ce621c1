"""Changes to a recipe, from flags or from a file."""

import difflib
import json
import math
import tomllib
import typing
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from reid_sparse.data.table import read_text
from reid_sparse.errors import InputError
from reid_sparse.model import load_model, read_model
from reid_sparse.setting import rule_of
from reid_sparse.training.config import completed_config, completed_recipe
from reid_sparse.training.recipe.recipes import FILE_SETTINGS, RECIPES, Recipe

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def _converted(name: str, value: Any, kind: Any) -> Any:
    options = typing.get_args(kind)
    if type(None) in options:
        return None if value in (None, "none") else _converted(name, value, options[0])
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        if options[-1] is not ... and len(items) != len(options):
            raise InputError(f"{name} takes {len(options)} numbers; got {value!r}")
        return tuple(_converted(name, item, options[0]) for item in items)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise InputError(f"{name} must be {_KINDS[kind]}; got {value!r}")
    return value


def _places(recipe: Recipe) -> dict[str, tuple[str, Any]]:
    """Each setting's part of the recipe ("" for the top), and its type. No two have the same name."""
    places: dict[str, tuple[str, Any]] = {}
    for part, kind in typing.get_type_hints(Recipe).items():
        if is_dataclass(getattr(recipe, part)):
            places |= {field.name: (part, field.type) for field in fields(kind)}
        else:
            places[part] = "", kind
    return places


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


class Explained(NamedTuple):
    part: str  # of the recipe; "" is the top
    name: str
    value: Any
    explanation: str


def explained_settings(recipe: Recipe) -> Iterator[Explained]:
    """Yields every setting of the recipe, part by part."""
    parts = {own.name: getattr(recipe, own.name) for own in fields(recipe) if rule_of(own) is None}
    for part, group in {"": recipe, **parts}.items():
        for own in fields(group):
            if rule := rule_of(own):
                limits = f" It must be {rule.limits()}." if rule.limits() else ""
                yield Explained(part, own.name, getattr(group, own.name), rule.help + limits)


def _architecture_to_finetune(recipe: Recipe, file: str, given: dict[str, Any]) -> dict[str, Any]:
    """The model's architecture, under the settings that were asked for: now, or by an earlier change."""
    path = Path(file).expanduser()
    is_whole = len(given) == len(fields(recipe.architecture))
    if is_whole or not path.is_file():  # a run that is resumed needs no such file, and any other will say so
        return given
    model = load_model(path)
    own = asdict(model.architecture)
    changed = changed_settings(recipe)
    asked = {name: value for name, value in asdict(recipe.architecture).items() if name in changed} | given
    if asked.get("ranks", own["ranks"]) == own["ranks"]:  # they may have been cut to what streams and classes give
        asked["ranks"] = model.fusion.fitted(model.architecture).ranks
    return own | asked


def settings_to_finetune(file: str | Path) -> dict[str, Any]:
    """Returns the name of the recipe that made a model. If that is for another backbone, the run's settings come too.

    A rate that suits one backbone can be ten times too high or too low for another.
    """
    model, header = read_model(file)
    stored = header.get("recipe", {})
    name = stored.get("name", "default")
    if not stored or RECIPES.get(name, Recipe()).architecture.backbone == model.architecture.backbone:
        return {"name": name}
    left_out = ("architecture", "seed", *FILE_SETTINGS)
    return {key: value for key, value in completed_recipe(stored).items() if key not in left_out}


def override(recipe: Recipe, *changes: Mapping[str, Any]) -> Recipe:
    """Returns a copy of the recipe with other settings. Later changes win.

    A key is a setting's name, alone or under its part: "stripes" or "architecture.stripes". Setting `finetune` also
    takes that model's architecture, but for those of its settings that have been changed.
    """
    places = _places(recipe)
    by_part: dict[str, dict[str, Any]] = {"": {}}
    for key, value in chain.from_iterable(map(_flattened, changes)):
        part, _, name = key.rpartition(".")
        if name not in places or part not in ("", places[name][0]):
            near = difflib.get_close_matches(name, places, 1)
            raise InputError(f"there is no setting {key!r}" + (f"; did you mean {near[0]}?" if near else ""))
        by_part.setdefault(places[name][0], {})[name] = _converted(name, value, places[name][1])
    top = by_part.pop("")
    if "epochs" in top:
        top.setdefault("enough_steps", 0)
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
