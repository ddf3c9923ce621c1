"""Where a setting applies: reads what each `setting()` says, and finds the conditions that hold in a run."""

import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import fields

from reid_sparse.model import Architecture, ConcatHead, ResNet, TuckerHead, TwoStreamModel, find_backbone
from reid_sparse.setting import Command, Condition
from reid_sparse.training.recipe.recipes import SETTINGS, Recipe

log = logging.getLogger(__name__)

ARCHITECTURE_SETTINGS = tuple(setting.name for setting in fields(Architecture))


def settings_of(command: Command, has_start_model: bool = False) -> list[str]:
    """Returns the names of the settings that a command uses. A start model brings its architecture and its weights."""
    names = [name for name, setting in SETTINGS.items() if command in setting.spec.commands]
    return [name for name in names if not (has_start_model and name in (*ARCHITECTURE_SETTINGS, "weights"))]


def backbone_conditions(architecture: Architecture) -> list[Condition]:
    """Returns the conditions that hold for the architecture's backbone."""
    backbone = find_backbone(architecture)
    holds = {
        Condition.NOT_A_RESNET: not isinstance(backbone, ResNet),
        Condition.NO_STAGE_4: architecture.last_stage < 4,
        Condition.NO_DROP_PATH: not backbone.has_drop_path,
    }
    return [condition for condition in holds if holds[condition]]


def _is_already_sparser(model: TwoStreamModel, recipe: Recipe) -> bool:
    if not isinstance(model.fusion, TuckerHead) or recipe.sparsity is None:
        return False
    modes = zip(model.fusion.live.sparsity, recipe.sparsity, model.fusion.ranks, strict=True)
    return any(dead > target + 1 / rank for dead, target, rank in modes)


def training_conditions(recipe: Recipe, model: TwoStreamModel, has_attribute_labels: bool) -> list[Condition]:
    """Returns the conditions that hold in a run of `train` that starts with this model."""
    holds = {
        Condition.NO_FUSION_LAYER: not isinstance(model.fusion, TuckerHead),
        Condition.NOT_CONCATENATED: not isinstance(model.fusion, ConcatHead),
        Condition.NO_IDENTITY_STREAM: not model.has_identity_stream,
        Condition.SPARSITY_STEERED: recipe.sparsity is not None,
        Condition.SPARSITY_NOT_STEERED: recipe.sparsity is None,
        Condition.ALREADY_SPARSER: _is_already_sparser(model, recipe),
        Condition.NO_ATTRIBUTES: not (model.attributes and (has_attribute_labels or recipe.teacher)),
        Condition.NO_SOFTMAX_PAIRS: not recipe.objective.softmax_pairs,
        Condition.NO_CONTRASTIVE: not recipe.objective.contrastive,
        Condition.FINETUNING: bool(recipe.finetune),
        Condition.NO_TEACHER: not recipe.teacher,
        Condition.ATTRIBUTE_LABELS: has_attribute_labels,
    }
    return [condition for condition in holds if holds[condition]] + backbone_conditions(model.architecture)


def warn_of_ignored(
    names: Collection[str], command: Command, conditions: Collection[Condition], has_start_model: bool = False
) -> None:
    """Logs those of the named settings that have no effect in a run, with the reason."""
    used = settings_of(command, has_start_model)
    names_by_reason = defaultdict(list)
    for name in names:
        if name not in used:
            names_by_reason[f"{command} has no use for them"].append(name)
        elif reasons := [condition for condition in SETTINGS[name].spec.ignored_if if condition in conditions]:
            names_by_reason[reasons[0]].append(name)
    for reason, ignored in names_by_reason.items():
        log.warning("Left out, since %s: %s.", reason, ", ".join(ignored))


def explanation(name: str) -> str:
    """Returns a setting's help, its limits, and where it applies."""
    spec = SETTINGS[name].spec
    sentences = [spec.help]
    if spec.limits():
        sentences.append(f"It must be {spec.limits()}.")
    if spec.ignored_if:
        sentences.append(f"It has no effect if {', or if '.join(spec.ignored_if)}.")
    if other_commands := [f"`{command}`" for command in spec.commands if command != Command.TRAIN]:
        sentences.append(f"Also for {', '.join(other_commands)}.")
    if spec.inherited:
        sentences.append("Inherited from a starting model.")
    return " ".join(sentences)
