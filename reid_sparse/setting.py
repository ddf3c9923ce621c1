"""A setting is a field of a recipe that carries its own help and limits. The page of settings is made from them."""

import operator
from collections.abc import Collection
from dataclasses import Field, dataclass, field, fields
from typing import Any

from reid_sparse.errors import InputError

_COMPARISONS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Rule:
    help: str
    bounds: dict[str, float]  # by the words of `_COMPARISONS`; they hold for each number of a tuple
    choices: Collection[str] = ()

    def limits(self) -> str:
        """Says in words what the setting may be. Empty if it has no limits."""
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        return " and ".join(f"{words} {bound:,}" for words, bound in self.bounds.items())

    def allows(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        numbers = value if isinstance(value, tuple) else (value,)
        return all(_COMPARISONS[words](number, bound) for number in numbers for words, bound in self.bounds.items())


def setting(
    default: Any,
    help: str,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    under: float | None = None,
    choices: Collection[str] = (),
) -> Any:
    """Returns the field of a dataclass. The class calls `check_settings` after it is made."""
    given = dict(zip(_COMPARISONS, (least, above, most, under), strict=True))
    bounds = {words: bound for words, bound in given.items() if bound is not None}
    return field(default=default, metadata={Rule: Rule(help, bounds, choices)})


def rule_of(setting: Field) -> Rule | None:
    """None for a field that is no setting."""
    return setting.metadata.get(Rule)


def check_settings(group: Any) -> None:
    """Refuses the first setting of a dataclass that is past its limits."""
    for own in fields(group):
        rule = rule_of(own)
        value = getattr(group, own.name)
        if rule and not rule.allows(value):
            raise InputError(f"{own.name} must be {rule.limits()}; got {value!r}")


def as_typed(value: Any) -> str:
    """Returns a setting's value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_typed, value))
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else str(value).lower()
