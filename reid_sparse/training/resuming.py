"""A run that is in its folder already: whether it is the one that is asked for, and how it goes on."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from reid_sparse.data import Dataset
from reid_sparse.errors import InputError
from reid_sparse.migrations.reading_1 import read_as_before
from reid_sparse.model import TwoStreamModel, load_model
from reid_sparse.model.provenance import Provenance
from reid_sparse.training import folder
from reid_sparse.training.checkpoint import START_PICTURES, Checkpoint
from reid_sparse.training.config import EARLIER_READING, Config, as_stored, describe_data, differences, read_config
from reid_sparse.training.recipes import FILE_SETTINGS, Recipe
from reid_sparse.training.settings import override
from reid_sparse.training.start import adapt_recipe


def stored_config(out: Path) -> Config | None:
    """Returns the config of the run in `out`: from config.json, or from the checkpoint if that is lost or damaged."""
    if not (out / folder.CHECKPOINT).exists():
        return read_config(out / folder.CONFIG)
    with suppress(InputError):
        if config := read_config(out / folder.CONFIG):
            return config
    return Checkpoint.read(out / folder.CHECKPOINT).header["config"]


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
        is_finished = (out / folder.MODEL).exists()
        if not is_finished and (out / folder.CHECKPOINT).exists():
            checkpoint = Checkpoint.read(out / folder.CHECKPOINT)
            return cls(out, checkpoint.header["config"], checkpoint, is_finished)
        config = stored_config(out)
        if config is None and is_finished:
            raise InputError(f"{out} holds a model, but no {folder.CONFIG} or checkpoint; there is nothing to resume")
        return cls(out, config, None, is_finished) if config else None

    @property
    def is_earlier(self) -> bool:
        """Whether it read its data by the rules of release 0.2.0 or older."""
        return self.config["data"]["reading"] == EARLIER_READING

    def own_dataset(self, given: Dataset) -> Dataset:
        """Returns the data as the run read it."""
        if self.is_earlier and given.origin and given.fingerprint() != self.config["data"]["fingerprint"]:
            with suppress(InputError):
                return read_as_before(given.origin)
        return given

    def own_recipe(self, given: Recipe, dataset: Dataset, losses: list[str]) -> Recipe:
        """Returns the recipe as the run ran it. Other data, settings or names of own losses are refused.

        The files that the run started from may have moved or gone, with what they decided of its architecture.
        """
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
        if dataset.fingerprint() != self.config["data"]["fingerprint"]:
            described = describe_data(dataset) | {key: self.config["data"][key] for key in ("name", "reading")}
            changes += differences(self.config["data"], described)
        if changes:
            raise InputError(f"cannot resume {self.out} with other data or settings: {'; '.join(changes)}")
        return override(given, expected)

    def _attributes(self, recipe: Recipe, dataset: Dataset) -> dict[str, Any]:
        """A checkpoint before version 3 does not name them."""
        assert self.checkpoint is not None
        if len(self.checkpoint.tensors["model/attribute_bias"]) == 0:
            return {}
        if dataset.has_attribute_labels:
            return dataset.attribute_values
        start = Path(recipe.finetune or recipe.attribute_weights)
        if not start.is_file():
            raise InputError(
                f"the checkpoint in {self.out} is of an older format, which takes the names of its attributes from "
                f"{start}; put that model back, or name it again where it is now"
            )
        return load_model(start).attributes

    def empty_model(self, recipe: Recipe, dataset: Dataset) -> TwoStreamModel:
        """Returns a model that the checkpoint's weights fit into, with the provenance that the run started from."""
        assert self.checkpoint is not None
        tensors = self.checkpoint.tensors
        start = self.checkpoint.header["start"]
        if start["classes"] is None:
            classes = len(tensors["model/identity_classifier"]) or len(dataset.train_identities)
            model = TwoStreamModel(recipe.architecture, classes, self._attributes(recipe, dataset))
            if Path(recipe.finetune).is_file():
                model.provenance = load_model(recipe.finetune).provenance
        else:
            model = TwoStreamModel(recipe.architecture, start["classes"], start["attributes"])
            model.provenance = Provenance(tensors[START_PICTURES].numpy(), **start["provenance"])
        model.freeze(recipe.frozen_stages, attribute_stream=not dataset.has_attribute_labels)
        return model
