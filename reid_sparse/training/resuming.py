"""What `train` takes from a stored run: its data, its architecture and its model as they were."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from reid_sparse import migrations
from reid_sparse.data import Dataset
from reid_sparse.model import Architecture, Provenance, TwoStreamModel, read_model
from reid_sparse.training.config import Config, describe_data
from reid_sparse.training.engine.checkpoint import START_PICTURES, Checkpoint
from reid_sparse.training.recipe.recipes import Recipe, has_moved


def read_data_as_stored(config: Config, path: Path, attributes: bool, validate: bool) -> Dataset | None:
    """Reads `path` by the rules that the run started with. Returns None if those are the rules of `load_dataset`."""
    return migrations.read_data_of_run(config["data"], path, attributes=attributes, validate=validate)


def dataset_as_stored(config: Config, given: Dataset) -> tuple[Dataset, dict[str, Any]]:
    """Returns `given` as the run split it, and its description: the stored one, unless it is other data."""
    dataset, is_same = migrations.dataset_of_run(config["data"], given)
    return dataset, config["data"] if is_same else config["data"] | describe_data(dataset)


def with_stored_architecture(config: Config, recipe: Recipe) -> Recipe:
    """Returns the recipe with what the run's parent model decided of its architecture. That model may be gone."""
    stored = Architecture(**config["recipe"]["architecture"])
    architecture = stored if has_moved(recipe.finetune) else recipe.architecture
    if recipe.finetune:
        architecture = replace(architecture, ranks=stored.ranks)
    if recipe.parent_file:
        architecture = replace(architecture, shared_stages=stored.shared_stages)
    return replace(recipe, architecture=architecture)


def _read_header(path: Path) -> dict[str, Any]:
    _, header = read_model(path)
    return header


def model_for_checkpoint(checkpoint: Checkpoint, recipe: Recipe, dataset: Dataset) -> TwoStreamModel:
    """Returns a model that the checkpoint's weights fit into, with the provenance that the run started from."""
    start = migrations.start_of_run(checkpoint.header, checkpoint.tensors, dataset, recipe.parent_file, _read_header)
    model = TwoStreamModel(recipe.architecture, start["classes"], start["attributes"])
    model.provenance = Provenance(**start["provenance"])
    if START_PICTURES in checkpoint.tensors:
        model.provenance = model.provenance.with_pictures(checkpoint.tensors[START_PICTURES].numpy())
    model.freeze(recipe.frozen_stages, attribute_stream=recipe.freezes_attribute_stream(dataset.has_attribute_labels))
    return model


def progress_in_checkpoint(path: Path) -> dict[str, Any]:
    """Returns the entries of metrics.json that cannot be measured again, as far as the checkpoint is there."""
    if not path.exists():
        return {"history": []}
    header = Checkpoint.read(path).header
    return header["start"]["scores"] | {"seconds": header["seconds"], "history": header["history"]}
