"""Changes to a recipe, from flags or from a file."""

import difflib
import json
import math
import tomllib
import typing
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from reid_sparse.data.table import read_text
from reid_sparse.errors import InputError
from reid_sparse.training.recipes import Recipe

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
        yield from ((f"{key}.{k}", v) for k, v in value.items()) if isinstance(value, Mapping) else [(key, value)]


def override(recipe: Recipe, *changes: Mapping[str, Any]) -> Recipe:
    """Later changes win. A key is a setting's name, alone or under its part: "stripes" or "architecture.stripes"."""
    places = _places(recipe)
    by_part: dict[str, dict[str, Any]] = {"": {}}
    for key, value in chain.from_iterable(map(_flattened, changes)):
        part, _, name = key.rpartition(".")
        if name not in places or part not in ("", places[name][0]):
            near = difflib.get_close_matches(name, places, 1)
            raise InputError(f"there is no setting {key!r}" + (f"; did you mean {near[0]}?" if near else ""))
        by_part.setdefault(places[name][0], {})[name] = _converted(name, value, places[name][1])
    top = by_part.pop("")
    return replace(recipe, **top, **{part: replace(getattr(recipe, part), **new) for part, new in by_part.items()})


def parse_setting(text: str) -> dict[str, Any]:
    """KEY=VALUE, where the value is a number, true, false, numbers between commas, or else text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"a setting is KEY=VALUE; got {text!r}")
    try:
        items = json.loads(f"[{value.lower().strip('[]()')}]")
    except ValueError:
        return {key: value}
    return {key: items[0] if len(items) == 1 else items or ""}


def read_settings(path: Path) -> dict[str, Any]:
    """TOML, or JSON such as a run's config.json."""
    try:
        settings = (json.loads if path.suffix.lower() == ".json" else tomllib.loads)(read_text(path))
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(
            f"{path} is not valid {'JSON' if path.suffix.lower() == '.json' else 'TOML'}: {error}"
        ) from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold a table of settings")
    return settings["recipe"] if isinstance(settings.get("recipe"), dict) else settings
