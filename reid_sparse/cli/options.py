"""Options that several commands have, and what they stand for."""

import argparse
import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.errors import InputError
from reid_sparse.tables import printable

if TYPE_CHECKING:
    from reid_sparse.training import Recipe

log = logging.getLogger(__name__)

DATA_HELP = "Market-1501, DukeMTMC-reID, PETA, MSMT17 or CUHK03; a folder of identity folders; or a CSV"


class _StoreOnce(argparse.Action):
    """Takes the last value of an option that is given twice, and says so."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("given_options", {})
        if given.get(self.dest, values) != values:
            log.warning("%s is given more than once, so %s is left out.", option, given[self.dest])
        given[self.dest] = values
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnce)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number; got {text!r}")
    return int(text)


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def add_steps(parser: argparse.ArgumentParser, steps: dict[str, Callable]) -> list[argparse.ArgumentParser]:
    """Adds a subcommand for each function, whose docstring is its help. The chosen one becomes `args.step`."""
    commands = parser.add_subparsers(required=True)
    parsers = []
    for name, step in steps.items():
        parsers.append(commands.add_parser(name, help=step.__doc__, description=step.__doc__))
        parsers[-1].set_defaults(step=step)
    return parsers


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an output file that exists")


class _Escaping(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, record.message.split("\n")))


def log_to_console() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Escaping())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("reid_sparse").setLevel(logging.INFO)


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
        help="default, paper, cpu, long, small or demo "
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

    flags = {key: getattr(args, key, None) for key in ("epochs", "seed", "weights", "finetune", "attribute_weights")}
    flags["sparsity"] = [share for group in getattr(args, "sparsity", None) or () for share in group] or None
    by_set = {key: value for text in args.set for key, value in parse_setting(text).items()}
    return by_set | {key: value for key, value in flags.items() if value is not None}


def refuse_unused(args: argparse.Namespace, used: Collection[str], command: str) -> None:
    if unused := [key for key in asked_settings(args) if key.rpartition(".")[2] not in used]:
        raise InputError(f"{command} has no use for {', '.join(unused)} here; it takes {', '.join(used)}")


def _recipe_for_a_cpu(*changes: dict[str, Any]) -> str:
    """The rates of `cpu` suit its own backbone alone, so a run that asks for another starts from `small`."""
    from reid_sparse.training import RECIPES
    from reid_sparse.training.recipe.overrides import flat_settings

    own = RECIPES["cpu"].architecture.backbone
    asked = {name: value for change in changes for name, value in flat_settings(change).items()}
    return "cpu" if asked.get("backbone", own) == own else "small"


def make_recipe(
    args: argparse.Namespace, generated: bool, on_gpu: bool, stored: dict[str, Any] | None = None
) -> "Recipe":
    """Returns the recipe that the options ask for. It starts from `stored`, unless --recipe names another."""
    from reid_sparse.training import RECIPES, override
    from reid_sparse.training.recipe.overrides import read_settings
    from reid_sparse.training.recipe.recipes import FILE_SETTINGS, named_recipe

    stored = stored if stored and args.recipe in (None, stored.get("name")) else {}
    layers = [stored, *map(read_settings, args.config)]
    named = (layer["name"] for layer in reversed(layers) if str(layer.get("name")) in RECIPES)
    changes = [*layers, asked_settings(args)]
    for_real_data = "default" if on_gpu else _recipe_for_a_cpu(*changes)
    name = args.recipe or next(named, "demo" if generated else for_real_data)
    recipe = override(named_recipe(name), *changes)
    files = {key: getattr(recipe, key) for key in FILE_SETTINGS}
    paths = {key: user_path(file).absolute() for key, file in files.items() if file not in ("", "none", "imagenet")}
    return override(recipe, {key: str(path) for key, path in paths.items()})
