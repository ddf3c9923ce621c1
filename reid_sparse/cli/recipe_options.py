"""The options that change a recipe, and the recipe that they stand for."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from reid_sparse.cli.options import user_path
from reid_sparse.errors import InputError

if TYPE_CHECKING:
    from reid_sparse.setting import Command
    from reid_sparse.training import Recipe


def _shares(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.22, or three; got {text!r}") from None


def add_recipe(parser: argparse.ArgumentParser, trains_fusion: bool = True) -> None:
    add = parser.add_argument_group("recipe", "Flags win over --set, and --set over --config.").add_argument
    add(
        "--recipe",
        metavar="NAME",
        help="default, paper, cpu, long, small, fast or demo "
        "(default: demo with no --data; else `default` on a GPU, `cpu` without)",
    )
    if trains_fusion:
        add("--epochs", type=int, metavar="N", help="length of a run (default: the recipe's)")
        add(
            "--sparsity",
            type=_shares,
            nargs="+",
            metavar="S",
            help="share of dead slices to steer to: one for all modes, or three (default: 0.22)",
        )
    add("--seed", type=int, metavar="N", help="of the starting weights, batches and augmentation (default: 0)")
    add(
        "--weights",
        metavar="W",
        help="the streams' start: imagenet (the backbone's own pretrained weights), none, or a safetensors file",
    )
    add(
        "--config",
        type=user_path,
        action="append",
        default=[],
        metavar="FILE",
        help="settings in TOML, or an earlier run's config.json; a later file wins",
    )
    add(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="any setting that `reid-sparse settings` lists, such as ranks=256,128,32",
    )


def asked_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the settings that --set and the flags give."""
    from reid_sparse.training.recipe.overrides import parse_setting

    names = "epochs", "seed", "weights", "finetune", "attribute_weights", "teacher"
    flags = {name: getattr(args, name, None) for name in names}
    flags["sparsity"] = [share for group in getattr(args, "sparsity", None) or () for share in group] or None
    by_set = {key: value for text in args.set for key, value in parse_setting(text).items()}
    return by_set | {key: value for key, value in flags.items() if value is not None}


def asked_names(args: argparse.Namespace) -> list[str]:
    """Returns the names of those settings, without their parts."""
    return [key.rpartition(".")[2] for key in asked_settings(args)]


def refuse_unused(args: argparse.Namespace, command: "Command", has_start_model: bool) -> None:
    """Refuses a setting on the command line that the command does not use."""
    from reid_sparse.training.recipe.scope import settings_of

    used = settings_of(command, has_start_model)
    if unused := [name for name in asked_names(args) if name not in used]:
        raise InputError(f"{command} has no use for {', '.join(unused)} here; it takes {', '.join(used)}")


def with_absolute_files(recipe: "Recipe") -> "Recipe":
    """Returns the recipe with absolute paths, so that it can be resumed from any folder."""
    from reid_sparse.training import override
    from reid_sparse.training.recipe.recipes import FILE_SETTINGS, NO_FILE

    files = {name: getattr(recipe, name) for name in FILE_SETTINGS}
    paths = {name: str(user_path(file).absolute()) for name, file in files.items() if file not in NO_FILE}
    return override(recipe, paths)


def _recipe_for_a_cpu(*changes: Mapping[str, Any]) -> str:
    """Returns `cpu`, or `small` for another backbone than its own, which alone its rates suit."""
    from reid_sparse.training import RECIPES
    from reid_sparse.training.recipe.overrides import flat_settings

    backbone = RECIPES["cpu"].architecture.backbone
    asked = {name: value for change in changes for name, value in flat_settings(change).items()}
    return "cpu" if asked.get("backbone", backbone) == backbone else "small"


def make_recipe(
    args: argparse.Namespace, generated: bool, on_gpu: bool, base: Mapping[str, Any] | None = None
) -> "Recipe":
    """Returns a named recipe under `base`, the files of --config, --set and the flags. A later one wins.

    `base` is a stored run's settings, or those that a model passes on. It is left out if --recipe names another.
    """
    from reid_sparse.training import RECIPES, override
    from reid_sparse.training.recipe.overrides import read_settings
    from reid_sparse.training.recipe.recipes import named_recipe

    base = base if base and args.recipe in (None, base.get("name")) else {}
    layers = [base, *map(read_settings, args.config)]
    names = (layer["name"] for layer in reversed(layers) if str(layer.get("name")) in RECIPES)
    changes = [*layers, asked_settings(args)]
    for_real_data = "default" if on_gpu else _recipe_for_a_cpu(*changes)
    name = args.recipe or next(names, "demo" if generated else for_real_data)
    return with_absolute_files(override(named_recipe(name), *changes))
