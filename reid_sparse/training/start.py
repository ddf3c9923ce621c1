"""The model that a run starts from, and what the data and the starting weights change in its recipe."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import nn

from reid_sparse.data import Dataset
from reid_sparse.data.checks import label_matrix
from reid_sparse.errors import InputError
from reid_sparse.model import Architecture, TwoStreamModel, load_model, read_model
from reid_sparse.model.provenance import Provenance
from reid_sparse.model.streams import imagenet_file, load_stage_weights
from reid_sparse.tables import abbreviate
from reid_sparse.training.memory import check_model_fits
from reid_sparse.training.recipes import Recipe

log = logging.getLogger(__name__)

_SHAPE_OF_A_STREAM = ("backbone", "last_stage", "last_stride", "stripes", "normalize")
_FREE_IN_FINETUNING = ("image_size", "last_stride", "concat_weight", "isolate_attributes")  # no weight depends on them


def new_model(
    recipe: Recipe, classes: int, attributes: Mapping[str, Sequence[str]], weights: bool = True
) -> TwoStreamModel:
    """Seeded, and with the recipe's `weights` in its streams."""
    check_model_fits(recipe.architecture, classes)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        model = TwoStreamModel(recipe.architecture, classes, attributes)
    if weights and recipe.weights == "imagenet":
        load_stage_weights(model.stages, imagenet_file(recipe.architecture.backbone))
    elif weights and recipe.weights != "none":
        unused = load_stage_weights(model.stages, Path(recipe.weights))
        if unused:
            log.info(
                "These parts of %s are not in the streams, and are left out: %s.", recipe.weights, abbreviate(unused)
            )
    return model


def _classes(architecture: Architecture, dataset: Dataset) -> int:
    """The classes bound the size of the flat embedding, so few people get spare ones beside them."""
    people = len(dataset.train_identities)
    return max(people, architecture.ranks[1]) if architecture.fusion in ("tucker", "full") else people


@torch.no_grad()
def _copy_predictors(source: TwoStreamModel, model: TwoStreamModel) -> None:
    """Of the attributes that both have, by the names of their values."""
    rows = {pair: n for n, pair in enumerate((a, v) for a, values in source.attributes.items() for v in values)}
    first = 0
    copied = set()
    for name, values in model.attributes.items():
        if all((name, value) in rows for value in values):
            mine = slice(first, first + len(values))
            theirs = [rows[name, value] for value in values]
            model.attribute_weight[mine] = source.attribute_weight[theirs]
            model.attribute_bias[mine] = source.attribute_bias[theirs]
            copied.add(name)
        first += len(values)
    if lost := [name for name in source.attributes if name not in copied]:
        log.info(
            "The data has these attributes with other values, or not at all, so their predictors are left out: %s.",
            abbreviate(lost, 20),
        )


def _check_finetuning(recipe: Recipe, source: TwoStreamModel) -> None:
    for name, theirs in asdict(source.architecture).items():
        mine = getattr(recipe.architecture, name)
        is_actual = name == "ranks" and source.fusion and mine == source.fusion.ranks
        if mine != theirs and not is_actual and name not in _FREE_IN_FINETUNING:
            raise InputError(
                f"{recipe.finetune} has {name} {theirs}, and its weights do not fit {mine}; leave that setting out"
            )


def _fine_tuned(recipe: Recipe, dataset: Dataset, fingerprint: str) -> tuple[TwoStreamModel, TwoStreamModel]:
    source, header = read_model(recipe.finetune)
    _check_finetuning(recipe, source)
    architecture = recipe.architecture
    if source.fusion and architecture.fusion == "tucker":
        architecture = replace(architecture, ranks=source.fusion.ranks)  # type: ignore[arg-type]
    same_people = header.get("data", {}).get("fingerprint") == fingerprint
    same_people &= source.classes >= len(dataset.train_identities)
    classes = source.classes if same_people else _classes(architecture, dataset)
    attributes = dataset.attribute_values if dataset.taught else source.attributes
    model = new_model(replace(recipe, architecture=architecture), classes, attributes, weights=False)
    fresh = {"attribute_weight", "attribute_bias"}
    if not same_people:
        fresh |= {"identity_classifier", "fusion.factor_out"}
        fresh |= {"fusion.core", "fusion.live_1"} if architecture.fusion == "full" else set()
    model.load_state_dict(model.state_dict() | {k: x for k, x in source.state_dict().items() if k not in fresh})
    log.info("Fine-tuning %s%s.", recipe.finetune, "" if same_people else ", with new classifiers")
    return model, source


def _equal(one: nn.Module, other: nn.Module) -> bool:
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def _with_attribute_stream(recipe: Recipe, dataset: Dataset) -> tuple[TwoStreamModel, TwoStreamModel]:
    source, architecture = load_model(recipe.attribute_weights), recipe.architecture
    if not len(source.attribute_stream) or architecture.fusion == "identity":
        raise InputError(
            f"attribute_weights needs an attribute stream, in {recipe.attribute_weights} and in the recipe"
        )
    for name in _SHAPE_OF_A_STREAM:
        if (theirs := getattr(source.architecture, name)) != (mine := getattr(architecture, name)):
            raise InputError(f"{recipe.attribute_weights} has {name} {theirs}, but the recipe has {mine}")
    stages = [*source.shared, *source.attribute_stream]
    shape = _classes(architecture, dataset), dataset.attribute_values if dataset.taught else source.attributes
    # The streams can share only stages that are frozen, and that the given stream has left as they were.
    leading = new_model(recipe, *shape).shared[: recipe.frozen_stages]
    shared = next((n for n, stage in enumerate(leading) if not _equal(stage, stages[n])), len(leading))
    model = new_model(replace(recipe, architecture=replace(architecture, shared_stages=shared)), *shape)
    for mine, theirs in zip(
        [*model.attribute_stream, model.attribute_neck], [*stages[shared:], source.attribute_neck], strict=True
    ):
        mine.load_state_dict(theirs.state_dict())
    return model, source


def start_provenance(recipe: Recipe) -> Provenance:
    """Returns what the models that the run starts from have been through."""
    if recipe.attribute_weights:
        return replace(load_model(recipe.attribute_weights).provenance, whitened=False)
    return load_model(recipe.finetune).provenance if recipe.finetune else Provenance()


def adapt_recipe(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Returns the recipe with what the data changes in it."""
    if recipe.architecture.fusion == "attributes" and not (dataset.taught and recipe.objective.attributes):
        raise InputError(
            "fusion 'attributes' learns from attribute labels alone, and there are none, or their weight is 0"
        )
    recipe = replace(recipe, batch_identities=min(recipe.batch_identities, len(dataset.train_identities)))
    if recipe.finetune or recipe.attribute_weights or dataset.taught or recipe.architecture.fusion == "identity":
        return recipe
    shared = min(recipe.architecture.shared_stages, recipe.frozen_stages)  # a frozen stream shares nothing trained
    return replace(recipe, architecture=replace(recipe.architecture, shared_stages=shared))


def _log_changes(asked: Recipe, recipe: Recipe, model: TwoStreamModel) -> None:
    if recipe.batch_identities < asked.batch_identities:
        log.info(
            "Batches hold %d identities, not %d: the data has no more.", recipe.batch_identities, asked.batch_identities
        )
    if (shared := model.architecture.shared_stages) < asked.architecture.shared_stages:
        log.info(
            "The streams share %d stages, not %d: the attribute stream keeps its own.",
            shared,
            asked.architecture.shared_stages,
        )
    if model.fusion and model.fusion.ranks[::2] != asked.architecture.ranks[::2]:
        log.info("The core is %s, since the streams give no more numbers.", " x ".join(map(str, model.fusion.ranks)))


def start_model(recipe: Recipe, dataset: Dataset, fingerprint: str) -> tuple[Recipe, TwoStreamModel]:
    """Returns the recipe as it will run, and the model. It logs where that differs. `fingerprint` is the dataset's."""
    asked = recipe
    recipe = adapt_recipe(recipe, dataset)
    taught = dataset.taught
    source = None
    if recipe.finetune:
        model, source = _fine_tuned(recipe, dataset, fingerprint)
    elif recipe.attribute_weights:
        model, source = _with_attribute_stream(recipe, dataset)
    else:
        model = new_model(recipe, _classes(recipe.architecture, dataset), dataset.attribute_values if taught else {})
    if taught and model.attributes:
        model.start_attributes_at_prior(torch.from_numpy(label_matrix(dataset.train)))
    if source:
        _copy_predictors(source, model)
    if not taught and len(model.attribute_stream):
        start = recipe.finetune or recipe.attribute_weights or recipe.weights
        log.info("No attribute labels: the attribute stream stays frozen at its starting weights (%s).", start)
    _log_changes(asked, recipe, model)
    model.freeze(recipe.frozen_stages, attribute_stream=not taught)
    return replace(recipe, architecture=model.architecture), model
