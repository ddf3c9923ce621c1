"""A run that is in its folder already: whether it is the one that is asked for, and how it goes on."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from reid_sparse import migrations
from reid_sparse.data import Dataset
from reid_sparse.errors import InputError
from reid_sparse.model import Provenance, TwoStreamModel, read_model
from reid_sparse.training import run_files
from reid_sparse.training.config import Config, as_stored, describe_data, differences, read_config
from reid_sparse.training.engine.checkpoint import START_PICTURES, Checkpoint
from reid_sparse.training.initialization import adapt_recipe
from reid_sparse.training.recipe.overrides import override
from reid_sparse.training.recipe.recipes import FILE_SETTINGS, Recipe


def stored_config(out: Path) -> Config | None:
    """Returns the config of the run in `out`: from config.json, or from the checkpoint if that is lost or damaged."""
    if not (out / run_files.CHECKPOINT).exists():
        return read_config(out / run_files.CONFIG)
    with suppress(InputError):
        if config := read_config(out / run_files.CONFIG):
            return config
    return Checkpoint.read(out / run_files.CHECKPOINT).header["config"]


def read_data_for(config: Config, path: Path, attributes: bool, validate: bool) -> Dataset | None:
    """Reads `path` by the rules that the run started with. Returns None if those are the rules of `load_dataset`."""
    return migrations.read_data_of_run(config["data"], path, attributes=attributes, validate=validate)


def _model_header(path: Path) -> dict[str, Any]:
    return read_model(path)[1]


def _has_moved(stored_file: str) -> bool:
    return stored_file not in ("", "none", "imagenet") and not Path(stored_file).exists()


@dataclass(frozen=True)
class StoredRun:
    out: Path
    config: Config
    checkpoint: Checkpoint | None  # None if the run is finished, or stopped before its first
    is_finished: bool

    @classmethod
    def read(cls, out: Path) -> "StoredRun | None":
        """Returns None if `out` holds no run."""
        is_finished = (out / run_files.MODEL).exists()
        if not is_finished and (out / run_files.CHECKPOINT).exists():
            checkpoint = Checkpoint.read(out / run_files.CHECKPOINT)
            return cls(out, checkpoint.header["config"], checkpoint, is_finished)
        config = stored_config(out)
        if config is None and is_finished:
            raise InputError(
                f"{out} holds a model, but no {run_files.CONFIG} or checkpoint; there is nothing to resume"
            )
        return cls(out, config, None, is_finished) if config else None

    def as_it_ran(self, given_data: Dataset, given: Recipe, losses: list[str]) -> tuple[Dataset, Recipe]:
        """Returns the data and the recipe as the run had them. Other data, settings or names of losses are refused.

        The files that the run started from may have moved or gone, with what they decided of its architecture.
        """
        dataset, is_same_data = migrations.dataset_of_run(self.config["data"], given_data)
        stored = self.config["recipe"]
        asked = as_stored(asdict(adapt_recipe(given, dataset)))
        moved = [name for name in FILE_SETTINGS if asked[name] and _has_moved(stored[name])]
        expected = stored | {name: asked[name] for name in moved}
        if _has_moved(given.finetune):
            asked["architecture"] = stored["architecture"]
        if given.finetune:
            asked["architecture"]["ranks"] = stored["architecture"]["ranks"]
        if given.finetune or given.attribute_weights:
            asked["architecture"]["shared_stages"] = stored["architecture"]["shared_stages"]
        changes = differences(expected, asked) + differences(self.config.get("losses", []), losses, "losses")
        if not is_same_data:
            described = self.config["data"] | describe_data(dataset)
            described |= {key: self.config["data"][key] for key in ("name", "reading")}
            changes += differences(self.config["data"], described)
        if changes:
            raise InputError(f"cannot resume {self.out} with other data or settings: {'; '.join(changes)}")
        return dataset, override(given, expected)

    def empty_model(self, recipe: Recipe, dataset: Dataset) -> TwoStreamModel:
        """Returns a model that the checkpoint's weights fit into, with the provenance that the run started from."""
        assert self.checkpoint is not None
        tensors = self.checkpoint.tensors
        start_file = recipe.finetune or recipe.attribute_weights
        start = migrations.start_of_run(self.checkpoint.header, tensors, dataset, start_file, _model_header)
        model = TwoStreamModel(recipe.architecture, start["classes"], start["attributes"])
        model.provenance = Provenance(**start["provenance"])
        if START_PICTURES in tensors:
            model.provenance = model.provenance.with_pictures(tensors[START_PICTURES].numpy())
        model.freeze(recipe.frozen_stages, attribute_stream=not dataset.has_attribute_labels)
        return model
