"""A setting is a field of a recipe that carries its own help, its limits, and where it applies."""

from collections.abc import Collection
from dataclasses import Field, dataclass, field, fields
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, cast

import pydantic

from reid_sparse.errors import InputError


class Command(StrEnum):
    """A command that takes a recipe."""

    TRAIN = "train"
    ADAPT = "adapt"
    MOCO = "pretrain moco"
    FINETUNE = "pretrain finetune"
    PICK = "pretrain pick"


ALL_COMMANDS = tuple(Command)
TRAINING_COMMANDS = (Command.TRAIN, Command.ADAPT, Command.MOCO, Command.FINETUNE)
AUGMENTING_COMMANDS = (Command.TRAIN, Command.ADAPT, Command.FINETUNE)  # MoCo makes its views in its own way
REID_COMMANDS = (Command.TRAIN, Command.ADAPT)  # they train both streams to tell people apart


class Condition(StrEnum):
    """A fact about a run that leaves some settings with no effect."""

    NO_FUSION_LAYER = "the model has no fusion layer"
    NOT_CONCATENATED = "the streams are not concatenated"
    NO_IDENTITY_STREAM = "the model has no identity stream"
    NOT_A_RESNET = "the backbone is not a ResNet"
    NO_STAGE_4 = "the streams end before stage 4"
    NO_DROP_PATH = "the backbone is a ResNet or a module of your own"
    SPARSITY_STEERED = "the sparsity is steered"
    SPARSITY_NOT_STEERED = "the sparsity is not steered"
    ALREADY_SPARSER = "the starting model has more dead slices, which stay dead"
    NO_ATTRIBUTES = "no attributes are trained"
    NO_SOFTMAX_PAIRS = "softmax_pairs is 0"
    NO_CONTRASTIVE = "contrastive is 0"
    FINETUNING = "the run fine-tunes a model"
    NO_TEACHER = "the run has no teacher"
    ATTRIBUTE_LABELS = "the data has attribute labels"


_BOUND_WORDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "under"}
_TYPE_WORDS: dict[Any, str] = {
    bool: "must be true or false",
    int: "must be a whole number",
    float: "must be a finite number",
    str: "must be text",
    tuple[int, int]: "takes 2 numbers, which must be whole",
    tuple[int, int, int]: "takes 3 numbers, which must be whole",
    tuple[float, ...] | None: "takes finite numbers, or none",
}


@dataclass(frozen=True)
class SettingSpec:
    """What `setting` was told."""

    help: str
    bounds: dict[str, Any]  # by pydantic's keywords; they hold for each number of a tuple
    choices: Collection[str]
    commands: Collection[Command]
    ignored_if: Collection[Condition]
    inherited: bool

    def limits(self) -> str:
        """Says in words what the setting may be. Empty if it has no limits."""
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        return " and ".join(f"{_BOUND_WORDS[keyword]} {bound:,}" for keyword, bound in self.bounds.items())


def setting(
    default: Any,
    help: str,
    *,
    choices: Collection[str] = (),
    commands: Collection[Command] = (Command.TRAIN,),
    ignored_if: Collection[Condition] = (),
    inherited: bool = False,
    **bounds: float,
) -> Any:
    """Returns the field of a dataclass. The class calls `check_settings` after it is made.

    Args:
        commands: those that use the setting.
        ignored_if: the conditions under which it has no effect.
        inherited: it is tuned to a backbone and an image size, so a run that starts from a model keeps that model's.
        bounds: `ge`, `gt`, `le` and `lt`, as in pydantic.
    """
    spec = SettingSpec(help, bounds, choices, commands, ignored_if, inherited)
    return field(default=default, metadata={SettingSpec: spec})


def spec_of(setting: Field) -> SettingSpec | None:
    """Returns None for a field that is no setting."""
    return setting.metadata.get(SettingSpec)


@cache
def _adapter(kind: Any, **bounds: Any) -> pydantic.TypeAdapter:
    config = pydantic.ConfigDict(strict=True, allow_inf_nan=False)
    return pydantic.TypeAdapter(Annotated[kind, pydantic.Field(**bounds)], config=config)


def validated(setting: Field, value: Any) -> Any:
    """Returns the value in the setting's type. Refuses one of another type, or past the setting's limits."""
    spec: SettingSpec = setting.metadata[SettingSpec]
    try:
        value = _adapter(cast(Any, setting.type)).validate_python(tuple(value) if isinstance(value, list) else value)
    except pydantic.ValidationError:
        raise InputError(f"{setting.name} {_TYPE_WORDS[setting.type]}; got {value!r}") from None
    past_limits = InputError(f"{setting.name} must be {spec.limits()}; got {value!r}")
    if spec.choices and value not in spec.choices:
        raise past_limits
    if spec.bounds:
        try:
            for number in value if isinstance(value, tuple) else (value,):
                _adapter(float, **spec.bounds).validate_python(number)
        except pydantic.ValidationError:
            raise past_limits from None
    return value


def check_settings(group: Any) -> None:
    """Refuses the first setting of a dataclass that has a wrong type or is past its limits."""
    for setting in filter(spec_of, fields(group)):
        validated(setting, getattr(group, setting.name))


def as_typed(value: Any) -> str:
    """Returns a setting's value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_typed, value))
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else str(value).lower()
