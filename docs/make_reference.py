"""Writes the pages of settings, commands and the API from the code. A test checks that they are current."""

import argparse
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from reid_sparse.cli.main import make_parser
from reid_sparse.setting import as_typed
from reid_sparse.training import RECIPES
from reid_sparse.training.recipe.overrides import flat_settings
from reid_sparse.training.recipe.recipes import SETTINGS
from reid_sparse.training.recipe.scope import explanation

DOCS = Path(__file__).parent
GENERATED_MARKER = "<!-- made by docs/make_reference.py from here on -->\n"

_PART_TITLES = {"": "Training", "architecture": "The model", "objective": "The loss", "augmentation": "Augmentation"}

# The public names of each module. A method follows its class.
_PUBLIC_NAMES = {
    "reid_sparse": """
        Bilinear bilinear core_product mode_product
        LiveSlices LiveSlices.of LiveSlices.from_masks LiveSlices.counts LiveSlices.sparsity LiveSlices.to
        SparseTuckerFusion SparseTuckerFusion.live SparseTuckerFusion.prune SparseTuckerFusion.compact
        SparseTuckerFusion.project SparseTuckerFusion.fuse SparseTuckerFusion.classify
        SparseTuckerFusion.from_bilinear SparseTuckerFusion.from_dense SparseTuckerFusion.to_dense
        Extractor.load Extractor.embed Extractor.embed_two_part Extractor.attributes Extractor.extract
        Extractor.get_features""",
    "reid_sparse.tucker": """
        SparsitySchedule SparsitySchedule.step CoreAdam ssl_penalty slice_norms prune_weak_slices hosvd hooi""",
    "reid_sparse.data": "load_dataset Dataset Dataset.protocol Sample holdout mix all_for_training load_unlabelled",
    "reid_sparse.retrieval": """
        evaluate Scores Scores.rank Scores.cmc roc Roc.tpr_at Roc.can_show similarity TwoPart score_attributes""",
    "reid_sparse.training": "train override Run Run.evaluation adapt recipe_for_adapting Adapted",
    "reid_sparse.model": "load_model save_model Outputs register_backbone decompose",
    "reid_sparse.inference": """
        Gallery Gallery.add Gallery.add_index Gallery.search Gallery.sighting Gallery.erase Gallery.erase_sightings
        Gallery.erase_missing Gallery.erase_before Gallery.would_erase Gallery.calibrate Gallery.items Gallery.page
        Gallery.info
        Crop Answer Hit Sighting Still Info CameraInfo VideoInfo Gap""",
    "reid_sparse.video": "add_videos TrackingSettings export_sightings Export ExportedClip",
}


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _code(text: str) -> str:
    return f"`{text}`" if text else "empty"


def settings() -> str:
    """Returns a table for each part of a recipe. A recipe's cell is empty where it has the default's value."""
    rows: dict[str, list[list[str]]] = {part: [] for part in _PART_TITLES}
    recipes = [flat_settings(asdict(recipe)) for recipe in RECIPES.values()]
    for name, setting in SETTINGS.items():
        default, *others = (values[name] for values in recipes)
        differing = ["" if value == default else _code(as_typed(value)) for value in others]
        rows[setting.part].append([_code(name), explanation(name), _code(as_typed(default)), *differing])
    header = ["Setting", "Meaning", *map(_code, RECIPES)]
    return "\n\n".join(f"## {title}\n\n{_table(header, rows[part])}" for part, title in _PART_TITLES.items())


def _leaf_parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """Yields the parsers that have no subcommands."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for subparser in group.choices.values():
            yield from _leaf_parsers(subparser)


def _argument_row(action: argparse.Action) -> list[str]:
    choices = "|".join(map(str, action.choices or ()))
    metavar = " ".join(action.metavar) if isinstance(action.metavar, tuple) else action.metavar
    value = metavar or choices or action.dest.upper()
    if action.nargs in ("+", "*"):
        value += " ..."
    words = [*action.option_strings, *([] if action.nargs == 0 else [value])]
    if not action.help:
        raise ValueError(f"{words[0]} has no help")
    required = " (required)" if action.required and action.option_strings else ""
    return [_code(" ".join(words)), action.help % vars(action) + required]


def commands() -> str:
    sections = []
    for parser in _leaf_parsers(make_parser()):
        rows = [_argument_row(action) for action in parser._actions if action.dest != "help"]
        table = [_table(["Argument", "Meaning"], rows)] if rows else []
        sections.append("\n\n".join([f"## `{parser.prog}`", inspect.cleandoc(parser.description or ""), *table]))
    return "\n\n".join(sections)


def _signature(member: Any) -> str:
    if isinstance(member, property):
        return ""
    signature = inspect.signature(member)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def _api_row(module: str, name: str) -> list[str]:
    member = import_module(module)
    for part in name.split("."):
        member = getattr(member, part)
    if not member.__doc__ or member.__doc__.startswith(f"{name}("):  # a dataclass's automatic docstring
        raise ValueError(f"{module}.{name} has no docstring")
    first_paragraph = " ".join(inspect.cleandoc(member.__doc__).split("\n\n")[0].split())
    return [_code(name + _signature(member)), first_paragraph]


def api() -> str:
    tables = {module: [_api_row(module, name) for name in names.split()] for module, names in _PUBLIC_NAMES.items()}
    return "\n\n".join(f"## `{module}`\n\n{_table(['Name', 'Does'], rows)}" for module, rows in tables.items())


PAGES = {DOCS / "settings.md": settings, DOCS / "commands.md": commands, DOCS / "api.md": api}


def current_text(page: Path) -> str:
    """Returns what the page should hold: its own opening, and then what is made from the code."""
    opening, _, _ = page.read_text().partition(GENERATED_MARKER)
    return f"{opening}{GENERATED_MARKER}\n{PAGES[page]()}\n"


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current_text(page))
