"""The model that a run starts from, and what the data and the starting weights change in its recipe."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from reid_sparse.data import Dataset
from reid_sparse.data.checks import label_matrix
from reid_sparse.errors import InputError
from reid_sparse.model import TwoStreamModel, load_model, read_model
from reid_sparse.model.streams import imagenet_file, load_stage_weights
from reid_sparse.training.recipes import Recipe

log = logging.getLogger(__name__)

_SHAPE_OF_A_STREAM = ("backbone", "last_stage", "last_stride", "stripes", "normalize")


def new_model(
    recipe: Recipe, classes: int, attributes: Mapping[str, Sequence[str]], weights: bool = True
) -> TwoStreamModel:
    """Seeded, and with the recipe's `weights` in its streams."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        model = TwoStreamModel(recipe.architecture, classes, attributes)
    if weights and recipe.weights != "none":
        named = recipe.weights != "imagenet"
        load_stage_weights(model.stages, Path(recipe.weights) if named else imagenet_file(recipe.architecture.backbone))
    return model


@torch.no_grad()
def _copy_predictors(source: TwoStreamModel, model: TwoStreamModel) -> None:
    """Of the attributes that both have, by the names of their values."""
    rows = {pair: n for n, pair in enumerate((a, v) for a, values in source.attributes.items() for v in values)}
    first = 0
    for name, values in model.attributes.items():
        if all((name, value) in rows for value in values):
            mine, theirs = slice(first, first + len(values)), [rows[name, value] for value in values]
            model.attribute_weight[mine] = source.attribute_weight[theirs]
            model.attribute_bias[mine] = source.attribute_bias[theirs]
        first += len(values)


def _fine_tuned(recipe: Recipe, dataset: Dataset, fingerprint: str) -> tuple[TwoStreamModel, TwoStreamModel]:
    source, header = read_model(recipe.finetune)
    same_people = header.get("data", {}).get("fingerprint") == fingerprint
    architecture, classes = source.architecture, source.classes if same_people else len(dataset.train_identities)
    if source.fusion and architecture.fusion == "tucker":  # spare classes keep the core whole on few identities
        r1, r2, r3 = source.fusion.ranks
        architecture, classes = replace(architecture, ranks=(r1, r2, r3)), max(classes, r2)
    attributes = dataset.attribute_values if dataset.taught else source.attributes
    model = new_model(replace(recipe, architecture=architecture), classes, attributes, weights=False)
    fresh = {"attribute_weight", "attribute_bias"}
    if not same_people:
        fresh |= {"identity_classifier", "fusion.factor_out"}
        fresh |= {"fusion.core", "fusion.live_1"} if architecture.fusion == "full" else set()
    model.load_state_dict(model.state_dict() | {k: x for k, x in source.state_dict().items() if k not in fresh})
    log.info("Fine-tuning %s, with its architecture%s.", recipe.finetune, "" if same_people else " and new classifiers")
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
    shape = len(dataset.train_identities), dataset.attribute_values if dataset.taught else source.attributes
    # The streams can share only stages that are frozen, and that the given stream has left as they were.
    leading = new_model(recipe, *shape).shared[: recipe.frozen_stages]
    shared = next((n for n, stage in enumerate(leading) if not _equal(stage, stages[n])), len(leading))
    model = new_model(replace(recipe, architecture=replace(architecture, shared_stages=shared)), *shape)
    for mine, theirs in zip(
        [*model.attribute_stream, model.attribute_neck], [*stages[shared:], source.attribute_neck], strict=True
    ):
        mine.load_state_dict(theirs.state_dict())
    return model, source


def start_model(
    recipe: Recipe, dataset: Dataset, fingerprint: str, resuming: bool = False
) -> tuple[Recipe, TwoStreamModel]:
    """Returns the recipe as it will run, and says where that differs. `fingerprint` is the dataset's.

    A resumed run needs no starting weights, unless its data is generated and the untrained model is scored.
    """
    if (people := len(dataset.train_identities)) < recipe.batch_identities:
        log.info("Batches hold %d identities, not %d: the data has no more.", people, recipe.batch_identities)
        recipe = replace(recipe, batch_identities=people)
    taught = dataset.taught
    if recipe.architecture.fusion == "attributes" and not (taught and recipe.objective.attributes):
        raise InputError(
            "fusion 'attributes' learns from attribute labels alone, and there are none, or their weight is 0"
        )
    source = None
    if recipe.finetune:
        model, source = _fine_tuned(recipe, dataset, fingerprint)
    elif recipe.attribute_weights:
        model, source = _with_attribute_stream(recipe, dataset)
    else:
        if not taught and recipe.architecture.fusion != "identity":  # a frozen stream cannot share what is trained
            shared = min(recipe.architecture.shared_stages, recipe.frozen_stages)
            recipe = replace(recipe, architecture=replace(recipe.architecture, shared_stages=shared))
        model = new_model(
            recipe, people, dataset.attribute_values if taught else {}, weights=dataset.synthetic or not resuming
        )
    if taught and model.attributes:
        model.start_attributes_at_prior(torch.from_numpy(label_matrix(dataset.train)))
    if source:
        _copy_predictors(source, model)
    if not taught and len(model.attribute_stream):
        start = recipe.finetune or recipe.attribute_weights or recipe.weights
        log.info("No attribute labels: the attribute stream stays frozen at its starting weights (%s).", start)
    model.freeze(recipe.frozen_stages, attribute_stream=not taught)
    return replace(recipe, architecture=model.architecture), model
