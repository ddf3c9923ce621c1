"""The TOML file that says which sentences stand for each value of each attribute."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Self

import pydantic

from reid_sparse.data import csv_dataset
from reid_sparse.data.attribute_columns import MAX_ATTRIBUTE_VALUES, AttributeColumns
from reid_sparse.data.csv_table import COLUMN_ALIASES, LIKELY_ALIASES, read_text
from reid_sparse.errors import InputError

DEFAULT_WORDS = Path(__file__).with_name("words.toml")

_MAX_SENTENCES = 2000  # of a file
_NAME = re.compile(r"[^\W\d_]\w*")
_VALUE = re.compile(r"[^\W_][\w -]*")
_OTHER_COLUMNS = {
    *csv_dataset.RESERVED_COLUMNS,
    *csv_dataset.TRACK_COLUMNS,
    csv_dataset.LABELLER_COLUMN,
    *COLUMN_ALIASES,
    *(alias for aliases in LIKELY_ALIASES.values() for alias in aliases),
}

_Share = Annotated[float, pydantic.Field(ge=0, le=1)]
_Texts = Annotated[
    list[Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]],
    pydantic.BeforeValidator(lambda texts: [texts] if isinstance(texts, str) else texts),
    pydantic.Field(min_length=1),
]


class AttributeWords(pydantic.BaseModel, extra="forbid", frozen=True):
    """One table of the file."""

    values: dict[str, _Texts] = pydantic.Field(min_length=2, max_length=MAX_ATTRIBUTE_VALUES)  # each with its phrases
    templates: _Texts = pydantic.Field(default=["a photo of {}."])  # a phrase takes the place of {}
    region: tuple[_Share, _Share] = (0, 1)  # the top and bottom of what is looked at, as shares of a crop's height
    confidence: _Share = 0.6  # the likeliest value must have this probability, or else the label is unknown

    @pydantic.field_validator("values", mode="before")
    @classmethod
    def _with_phrases(cls, values: object) -> object:
        """In a list, each value is its own phrase."""
        return {str(value): value for value in values} if isinstance(values, list) else values

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        top, bottom = self.region
        if top >= bottom:
            raise ValueError("the top of its region must be less than the bottom")
        if any("{}" not in template for template in self.templates):
            raise ValueError("each of its templates needs a {} for the phrase")
        return self

    def sentences(self, value: str) -> list[str]:
        return [template.replace("{}", phrase) for template in self.templates for phrase in self.values[value]]


def _check_fits_a_table(path: Path, name: str, values: list[str]) -> None:
    """Refuses a name or a value that a CSV of labels would not give back as it is."""
    if not _NAME.fullmatch(name):
        raise InputError(f"{path}: the name {name!r} must start with a letter, and hold only letters, digits and _")
    if name in _OTHER_COLUMNS:
        raise InputError(f"{path}: a column named {name} would not be read as an attribute; choose another name")
    if odd := [value for value in values if not _VALUE.fullmatch(value)]:
        raise InputError(f"{path}: the value {odd[0]!r} of {name} may hold only letters, digits, spaces, - and _")
    columns = AttributeColumns(path, [name])
    for value in values:
        columns.add({name: value})
    read_back = [value for attribute in columns.finish().attributes for value in attribute.values]
    if sorted(read_back) != sorted(value.lower() for value in values):
        raise InputError(
            f"{path}: a table would read the values of {name} as {', '.join(read_back) or 'unknown'}; "
            "spell them apart, and leave out any that means unknown"
        )


def read_words(path: Path = DEFAULT_WORDS) -> dict[str, AttributeWords]:
    """Returns each attribute's words, by its name in lower case."""
    try:
        tables = tomllib.loads(read_text(path))
        words = pydantic.TypeAdapter(dict[str, AttributeWords]).validate_python(tables)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except pydantic.ValidationError as error:
        first = error.errors()[-1]
        raise InputError(f"{path}, {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    by_name = {name.lower(): attribute for name, attribute in words.items()}
    if not by_name or len(by_name) < len(words):
        raise InputError(f"{path} must have one table for each attribute, and at least one")
    if (
        sum(len(one.templates) * len(phrases) for one in words.values() for phrases in one.values.values())
        > _MAX_SENTENCES
    ):
        raise InputError(f"{path} makes more than the limit of {_MAX_SENTENCES} sentences")
    for name, attribute in by_name.items():
        _check_fits_a_table(path, name, list(attribute.values))
    return by_name
