"""The model that a run starts from, and what the data and the starting weights change in its recipe."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import torch
from torch import nn

from reid_sparse.data import Dataset
from reid_sparse.data.checks import label_matrix
from reid_sparse.data.sampler import batches_per_epoch
from reid_sparse.errors import InputError
from reid_sparse.model import (
    ATTRIBUTES,
    HEADS,
    IDENTITY,
    Architecture,
    Provenance,
    TwoStreamModel,
    find_backbone,
    read_model,
)
from reid_sparse.tables import abbreviate
from reid_sparse.training.engine.memory import check_model_fits
from reid_sparse.training.recipe.recipes import Recipe

log = logging.getLogger(__name__)

_SHAPE_OF_A_STREAM = ("backbone", "last_stage", "last_stride", "stripes", "normalize")
# No weight depends on these, but for the position embeddings of a transformer.
_FREE_IN_FINETUNING = ("image_size", "last_stride", "concat_weight", "isolate_attributes", "drop_path")
_STAGE_PREFIXES = ("shared.", "identity_stream.", "attribute_stream.")


@dataclass(frozen=True)
class Source:
    """The model that a run starts from, as a whole or with its attribute stream."""

    model: TwoStreamModel
    provenance: Provenance  # as far as the run takes it over
    data_fingerprint: str | None

    @classmethod
    def of(cls, recipe: Recipe) -> "Source | None":
        """Returns None if the recipe starts from no model."""
        if not (recipe.finetune or recipe.attribute_weights):
            return None
        model, header = read_model(recipe.finetune or recipe.attribute_weights)
        provenance = model.provenance if recipe.finetune else replace(model.provenance, whitened=False)
        return cls(model, provenance, header.get("data", {}).get("fingerprint"))


def new_model(
    recipe: Recipe, classes: int, attributes: Mapping[str, Sequence[str]], with_weights: bool = True
) -> TwoStreamModel:
    """Makes a model from the recipe's seed, with the recipe's `weights` in its streams."""
    check_model_fits(recipe.architecture, classes)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        model = TwoStreamModel(recipe.architecture, classes, attributes)
    if with_weights and recipe.weights != "none":
        unused = model.backbone.load([model.stages_of(stream) for stream in model.streams], recipe.weights)
        if unused and recipe.weights != "imagenet":
            parts = abbreviate(unused)
            log.info("These parts of %s are not in the streams, and are left out: %s.", recipe.weights, parts)
    return model


def _classes(architecture: Architecture, dataset: Dataset) -> int:
    return max(len(dataset.train_identities), HEADS[architecture.fusion].least_classes(architecture))


def _attribute_rows(model: TwoStreamModel) -> dict[tuple[str, str], int]:
    """Returns the row of `attribute_weight` for each attribute's name and value."""
    pairs = ((name, value) for name, values in model.attributes.items() for value in values)
    return {pair: row for row, pair in enumerate(pairs)}


@torch.no_grad()
def _copy_attribute_classifiers(source: TwoStreamModel, model: TwoStreamModel) -> None:
    """Copies that of each attribute for whose values the source has one, by their names."""
    their_rows = _attribute_rows(source)
    own_rows = _attribute_rows(model)
    copied = set()
    for name, values in model.attributes.items():
        if all((name, value) in their_rows for value in values):
            mine = [own_rows[name, value] for value in values]
            theirs = [their_rows[name, value] for value in values]
            model.attribute_weight[mine] = source.attribute_weight[theirs]
            model.attribute_bias[mine] = source.attribute_bias[theirs]
            copied.add(name)
    if lost := [name for name in source.attributes if name not in copied]:
        log.info(
            "The data has these attributes with other values, or not at all, so their classifiers are left out: %s.",
            abbreviate(lost, 20),
        )


def _check_finetuning(recipe: Recipe, source: TwoStreamModel) -> None:
    fitted = source.fusion.fitted(source.architecture)
    for name, theirs in asdict(source.architecture).items():
        mine = getattr(recipe.architecture, name)
        is_free = name in _FREE_IN_FINETUNING or (name == "shared_stages" and mine < theirs)
        if mine not in (theirs, getattr(fitted, name)) and not is_free:
            raise InputError(
                f"{recipe.finetune} has {name} {theirs}, and its weights do not fit {mine}; leave that setting out"
            )


def _copy_weights(module: nn.Module, state: Mapping[str, torch.Tensor], file: str) -> None:
    own = module.state_dict()
    for name, tensor in state.items():
        if tensor.shape != own[name].shape:
            raise InputError(f"the tensor {name} of {file} does not fit another image_size; use that model's")
    module.load_state_dict(own | dict(state))


def _attributes_to_train(dataset: Dataset, source: TwoStreamModel | None) -> Mapping[str, Sequence[str]]:
    if dataset.has_attribute_labels:
        return dataset.attribute_values
    return source.attributes if source else {}


def _fine_tuned(recipe: Recipe, dataset: Dataset, source: TwoStreamModel, has_same_data: bool) -> TwoStreamModel:
    _check_finetuning(recipe, source)
    architecture = source.fusion.fitted(recipe.architecture)
    has_classifiers = bool(source.identity_classifier.any())  # a finished run erases them
    has_same_people = has_classifiers and has_same_data and source.classes >= len(dataset.train_identities)
    classes = source.classes if has_same_people else _classes(architecture, dataset)
    attributes = _attributes_to_train(dataset, source)
    model = new_model(replace(recipe, architecture=architecture), classes, attributes, with_weights=False)
    fresh = {"attribute_weight", "attribute_bias"}
    if not has_same_people:
        fresh |= {"identity_classifier", *(f"fusion.{name}" for name in model.fusion.per_person)}
    after_streams = {name: own for name, own in source.state_dict().items() if not name.startswith(_STAGE_PREFIXES)}
    kept = {name: own for name, own in after_streams.items() if name not in fresh}
    _copy_weights(model, kept, recipe.finetune)
    for stream in model.streams:  # stage by stage, since the new model may share fewer
        for own_stage, their_stage in zip(model.stages_of(stream), source.stages_of(stream), strict=True):
            _copy_weights(own_stage, their_stage.state_dict(), recipe.finetune)
    log.info("Fine-tuning %s%s.", recipe.finetune, "" if has_same_people else ", with new classifiers")
    return model


def _are_equal(one: nn.Module, other: nn.Module) -> bool:
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def _with_attribute_stream(recipe: Recipe, dataset: Dataset, source: TwoStreamModel) -> TwoStreamModel:
    architecture = recipe.architecture
    file = recipe.attribute_weights
    if not (source.has_attribute_stream and ATTRIBUTES in HEADS[architecture.fusion].streams):
        raise InputError(f"attribute_weights needs an attribute stream, in {file} and in the recipe")
    for name in _SHAPE_OF_A_STREAM:
        theirs = getattr(source.architecture, name)
        mine = getattr(architecture, name)
        if theirs != mine:
            raise InputError(f"{file} has {name} {theirs}, but the recipe has {mine}")
    classes = _classes(architecture, dataset)
    attributes = _attributes_to_train(dataset, source)
    their_stages = source.stages_of(ATTRIBUTES)

    # The streams can share only stages that are frozen, and that the given stream has left as they were.
    model = new_model(recipe, classes, attributes)
    frozen = list(model.shared)[: model.backbone.whole_frozen_stages(recipe.frozen_stages)]
    shared = next((n for n, stage in enumerate(frozen) if not _are_equal(stage, their_stages[n])), len(frozen))
    model = new_model(replace(recipe, architecture=replace(architecture, shared_stages=shared)), classes, attributes)
    for own_stage, their_stage in zip(model.attribute_stream, their_stages[shared:], strict=True):
        _copy_weights(own_stage, their_stage.state_dict(), file)
    model.attribute_neck.load_state_dict(source.attribute_neck.state_dict())
    return model


def _shortened(recipe: Recipe, images: int) -> Recipe:
    """Returns the recipe with no more epochs than `enough_steps` needs."""
    if not recipe.enough_steps:
        return recipe
    steps_per_epoch = batches_per_epoch(images, recipe.batch_identities * recipe.batch_images)
    epochs = min(recipe.epochs, math.ceil(recipe.enough_steps / steps_per_epoch))
    return replace(recipe, epochs=epochs, enough_steps=0)


def adapt_recipe(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Returns the recipe with what the data changes in it."""
    architecture = recipe.architecture
    streams = HEADS[architecture.fusion].streams
    if IDENTITY not in streams and not (dataset.has_attribute_labels and recipe.objective.attributes):
        raise InputError(
            f"fusion {architecture.fusion!r} learns from attribute labels alone, and there are none, "
            "or their weight is 0"
        )
    recipe = replace(recipe, batch_identities=min(recipe.batch_identities, len(dataset.train_identities)))
    recipe = _shortened(recipe, len(dataset.train))
    if recipe.attribute_weights or dataset.has_attribute_labels or streams != (IDENTITY, ATTRIBUTES):
        return recipe
    frozen = find_backbone(architecture).whole_frozen_stages(recipe.frozen_stages)
    shared = min(architecture.shared_stages, frozen)  # the attribute stream is frozen, so it shares nothing trained
    return replace(recipe, architecture=replace(architecture, shared_stages=shared))


def _log_changes(asked: Recipe, recipe: Recipe, model: TwoStreamModel) -> None:
    if recipe.epochs < asked.epochs:
        log.info("The run has %d epoch(s), since they make enough_steps, %d.", recipe.epochs, asked.enough_steps)
    if recipe.batch_identities < asked.batch_identities:
        counts = recipe.batch_identities, asked.batch_identities
        log.info("Batches hold %d identities, not %d: the data has no more.", *counts)
    if model.architecture.shared_stages < asked.architecture.shared_stages:
        counts = model.architecture.shared_stages, asked.architecture.shared_stages
        log.info("The streams share %d stages, not %d: the attribute stream keeps its own.", *counts)
    if len(model.streams) > 1 and len(model.shared) == model.backbone.stage_count:
        log.info("Both streams share the whole backbone. With shared_stages=0 each has its own.")
    ranks = model.fusion.describe()["ranks"]
    if ranks and tuple(ranks[::2]) != asked.architecture.ranks[::2]:
        log.info("The core is %s, since the streams give no more numbers.", " x ".join(map(str, ranks)))


def start_model(
    recipe: Recipe, dataset: Dataset, source: Source | None = None, fingerprint: str = ""
) -> tuple[Recipe, TwoStreamModel]:
    """Returns the recipe as it will run, and the model. It logs where that differs. `fingerprint` is the dataset's."""
    asked = recipe
    recipe = adapt_recipe(recipe, dataset)
    if source is None:
        model = new_model(recipe, _classes(recipe.architecture, dataset), _attributes_to_train(dataset, None))
    elif recipe.finetune:
        model = _fine_tuned(recipe, dataset, source.model, has_same_data=source.data_fingerprint == fingerprint)
    else:
        model = _with_attribute_stream(recipe, dataset, source.model)
    if dataset.has_attribute_labels and model.attributes:
        model.start_attributes_at_prior(torch.from_numpy(label_matrix(dataset.train)))
    if source:
        _copy_attribute_classifiers(source.model, model)
    if model.has_attribute_stream and not dataset.has_attribute_labels:
        start = recipe.finetune or recipe.attribute_weights or recipe.weights
        log.info("No attribute labels: the attribute stream stays frozen at its starting weights (%s).", start)
    _log_changes(asked, recipe, model)
    model.freeze(recipe.frozen_stages, attribute_stream=not dataset.has_attribute_labels)
    return replace(recipe, architecture=model.architecture), model
