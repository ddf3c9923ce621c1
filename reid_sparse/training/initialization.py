"""Makes the model that a run starts with: from pretrained weights, or from a parent model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import torch
from torch import nn

from reid_sparse.data import Dataset
from reid_sparse.data.checks import label_matrix
from reid_sparse.errors import InputError
from reid_sparse.model import (
    ATTRIBUTES,
    Architecture,
    Provenance,
    TwoStreamModel,
    find_head,
    read_model,
    value_positions,
)
from reid_sparse.tables import abbreviate
from reid_sparse.training.engine.memory import check_model_fits
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.teacher import Teacher

log = logging.getLogger(__name__)

_STREAM_SETTINGS = ("backbone", "last_stage", "last_stride", "stripes", "normalize")
# No weight depends on these, but for the position embeddings of a transformer.
_FREE_IN_FINETUNING = ("image_size", "last_stride", "concat_weight", "isolate_attributes", "drop_path")
_STAGE_PREFIXES = ("shared.", "identity_stream.", "attribute_stream.")


@dataclass(frozen=True)
class ParentModel:
    """The model that a run starts from, as a whole or with its attribute stream."""

    model: TwoStreamModel
    provenance: Provenance  # as far as the run takes it over
    data_fingerprint: str | None

    @classmethod
    def of(cls, recipe: Recipe) -> "ParentModel | None":
        """Returns None if the recipe starts from no model."""
        if not recipe.parent_file:
            return None
        model, header = read_model(recipe.parent_file)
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


def _class_count(architecture: Architecture, dataset: Dataset) -> int:
    return max(len(dataset.train_identities), find_head(architecture).min_classes(architecture))


@torch.no_grad()
def _copy_attribute_classifiers(parent: TwoStreamModel, model: TwoStreamModel) -> None:
    """Copies the classifier of each attribute whose values the parent knows, by their names."""
    parent_rows = value_positions(parent.attributes)
    new_rows = value_positions(model.attributes)
    copied = set()
    for name, values in model.attributes.items():
        if all((name, value) in parent_rows for value in values):
            targets = [new_rows[name, value] for value in values]
            sources = [parent_rows[name, value] for value in values]
            model.attribute_weight[targets] = parent.attribute_weight[sources]
            model.attribute_bias[targets] = parent.attribute_bias[sources]
            copied.add(name)
    if lost := [name for name in parent.attributes if name not in copied]:
        log.info(
            "The data has these attributes with other values, or not at all, so their classifiers are left out: %s.",
            abbreviate(lost, 20),
        )


def _check_finetuning(recipe: Recipe, parent: TwoStreamModel) -> None:
    actual = parent.fusion.actual_architecture(parent.architecture)
    for name, of_parent in asdict(parent.architecture).items():
        asked = getattr(recipe.architecture, name)
        is_free = name in _FREE_IN_FINETUNING or (name == "shared_stages" and asked < of_parent)
        if asked not in (of_parent, getattr(actual, name)) and not is_free:
            raise InputError(
                f"{recipe.finetune} has {name} {of_parent}, and its weights do not fit {asked}; leave that setting out"
            )


def _copy_weights(module: nn.Module, state: Mapping[str, torch.Tensor], file: str) -> None:
    current = module.state_dict()
    for name, tensor in state.items():
        if tensor.shape != current[name].shape:
            raise InputError(f"the tensor {name} of {file} does not fit another image_size; use that model's")
    module.load_state_dict(current | dict(state))


def _attributes_to_train(dataset: Dataset, source: TwoStreamModel | Teacher | None) -> Mapping[str, Sequence[str]]:
    if dataset.has_attribute_labels:
        return dataset.attribute_values
    return source.attributes if source else {}


def _fine_tuned(recipe: Recipe, dataset: Dataset, parent: TwoStreamModel, has_same_data: bool) -> TwoStreamModel:
    _check_finetuning(recipe, parent)
    architecture = parent.fusion.actual_architecture(recipe.architecture)
    has_classifiers = bool(parent.identity_classifier.any())  # a finished run erases them
    has_same_people = has_classifiers and has_same_data and parent.classes >= len(dataset.train_identities)
    classes = parent.classes if has_same_people else _class_count(architecture, dataset)
    attributes = _attributes_to_train(dataset, parent)
    model = new_model(replace(recipe, architecture=architecture), classes, attributes, with_weights=False)
    fresh = {"attribute_weight", "attribute_bias"}
    if not has_same_people:
        fresh |= {"identity_classifier", *(f"fusion.{name}" for name in model.fusion.class_tensors)}
    state = parent.state_dict()
    after_streams = {name: state[name] for name in state if not name.startswith(_STAGE_PREFIXES) and name not in fresh}
    _copy_weights(model, after_streams, recipe.finetune)
    for stream in model.streams:  # stage by stage, since the new model may share fewer
        for stage, parent_stage in zip(model.stages_of(stream), parent.stages_of(stream), strict=True):
            _copy_weights(stage, parent_stage.state_dict(), recipe.finetune)
    log.info("Fine-tuning %s%s.", recipe.finetune, "" if has_same_people else ", with new classifiers")
    return model


def _are_equal(one: nn.Module, other: nn.Module) -> bool:
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def _with_attribute_stream(recipe: Recipe, dataset: Dataset, parent: TwoStreamModel) -> TwoStreamModel:
    architecture = recipe.architecture
    file = recipe.attribute_weights
    if not (parent.has_attribute_stream and ATTRIBUTES in find_head(architecture).streams):
        raise InputError(f"attribute_weights needs an attribute stream, in {file} and in the recipe")
    for name in _STREAM_SETTINGS:
        of_parent = getattr(parent.architecture, name)
        asked = getattr(architecture, name)
        if of_parent != asked:
            raise InputError(f"{file} has {name} {of_parent}, but the recipe has {asked}; give the file's with --set")
    classes = _class_count(architecture, dataset)
    attributes = _attributes_to_train(dataset, parent)
    parent_stages = parent.stages_of(ATTRIBUTES)

    # The streams can share only stages that are frozen, and that the given stream has left as they were.
    model = new_model(recipe, classes, attributes)
    frozen = list(model.shared)[: model.backbone.whole_frozen_stages(recipe.frozen_stages)]
    shared = next((n for n, stage in enumerate(frozen) if not _are_equal(stage, parent_stages[n])), len(frozen))
    model = new_model(replace(recipe, architecture=replace(architecture, shared_stages=shared)), classes, attributes)
    for stage, parent_stage in zip(model.attribute_stream, parent_stages[shared:], strict=True):
        _copy_weights(stage, parent_stage.state_dict(), file)
    model.attribute_neck.load_state_dict(parent.attribute_neck.state_dict())
    return model


def start_provenance(dataset: Dataset, parent: ParentModel | None, teacher: Teacher | None) -> Provenance:
    """Returns what a run's model takes over from the models that it learns from, and from the data's labels."""
    provenance = parent.provenance if parent else Provenance()
    if dataset.has_attribute_labels:
        provenance = replace(provenance, labelled_by=dataset.labelled_by)
    return teacher.passed_on(provenance) if teacher else provenance


def initial_model(
    recipe: Recipe, dataset: Dataset, parent: ParentModel | None, fingerprint: str, teacher: Teacher | None = None
) -> TwoStreamModel:
    """Returns the model of `train` before its first step, with its frozen parts frozen. `fingerprint` is the data's."""
    if parent is None:
        model = new_model(recipe, _class_count(recipe.architecture, dataset), _attributes_to_train(dataset, teacher))
    elif recipe.finetune:
        model = _fine_tuned(recipe, dataset, parent.model, has_same_data=parent.data_fingerprint == fingerprint)
    else:
        model = _with_attribute_stream(recipe, dataset, parent.model)
    if dataset.has_attribute_labels and model.attributes:
        model.start_attributes_at_prior(torch.from_numpy(label_matrix(dataset.train)))
    if parent:
        _copy_attribute_classifiers(parent.model, model)
    model.provenance = start_provenance(dataset, parent, teacher)
    is_frozen = recipe.freezes_attribute_stream(dataset.has_attribute_labels)
    if model.has_attribute_stream and is_frozen:
        weights = recipe.parent_file or recipe.weights
        log.info("No attribute labels: the attribute stream stays frozen at its starting weights (%s).", weights)
    model.freeze(recipe.frozen_stages, attribute_stream=is_frozen)
    return model
