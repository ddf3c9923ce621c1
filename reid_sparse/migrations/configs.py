"""The config of a run or a study, and the recipe in it."""

from typing import Any

# Each setting that came after release 0.1.0, by its part of the recipe ("" is the top), with the value that gives what
# runs did before it. A stored run that lacks a setting has this value.
SETTINGS_BEFORE: dict[str, dict[str, Any]] = {
    "": {
        "refit": False,
        "optimizer": "adam",
        "layer_decay": 1.0,
        "clip_gradients": 0.0,
        "enough_steps": 0,
        "teacher": "",
        "composites": 32,
        "freeze_attribute_stream": True,
    },
    "architecture": {"drop_path": 0.0},
    "objective": {"rescale_logits": False, "distillation": 30.0},
}


def upgraded_recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a stored recipe with the settings that it is too old to hold."""
    recipe = SETTINGS_BEFORE[""] | stored
    for part, settings in SETTINGS_BEFORE.items():
        if part:
            recipe[part] = settings | recipe.get(part, {})
    return recipe


def _keys_of_version_2(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys that version 2 added. Version 1 had the hash of a starting model in `source`, and no paths."""
    source = config.get("source", {})
    if "adapted" in source:
        return {"command": "adapt", "source": {}, "start_model": source["adapted"]}
    if "stream" in source:
        return {"command": "pretrain finetune", "source": {}, "start_model": source["stream"]}
    if "moco" in config:
        return {"command": "pretrain moco"}
    return {"command": "train", "source": source, "losses": config.get("losses", [])}


def upgraded_config(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a stored config with all that it is too old to hold. One of a later version is returned as it is."""
    if stored.get("version", 1) == 1:
        stored = stored | _keys_of_version_2(stored) | {"version": 2, "data": {"reading": 1} | stored["data"]}
    return stored | {"recipe": upgraded_recipe(stored["recipe"])} if stored["version"] == 2 else stored


def without_implied_settings(recipe: dict[str, Any]) -> dict[str, Any]:
    """Deletes the settings that `upgraded_recipe` would put back, and returns the recipe."""
    for part, before in SETTINGS_BEFORE.items():
        group = recipe[part] if part else recipe
        for name, value in before.items():
            if group[name] == value:
                del group[name]
    return recipe
