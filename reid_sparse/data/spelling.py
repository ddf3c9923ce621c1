"""One value, however a table or a folder spells it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal

MISSING_VALUES = frozenset(("", "-", "?", "na", "n/a", "<na>", "nan", "null", "unknown"))
MISSING_VALUES |= {"#n/a", "#div/0!", "#name?", "#num!", "#ref!", "#value!"}  # a spreadsheet's errors

# As pandas writes a whole number, and as NumPy does.
_WHOLE_FLOAT = re.compile(r"-?\d{1,18}[.,]0+|-?\d(\.\d+)?[eE][-+]\d\d")
_INTEGER = re.compile(r"[-+]?\d{1,18}")
_WORD_SEPARATORS = re.compile(r"[\s_]+|(?<=\D)-|-(?=\D)|\.$")
_SYNONYMS = {"grey": "gray"}


def normalize_text(text: str) -> str:
    """Composes accents, and writes a whole number that was saved as a float, such as 7.0 or 7.0e+00, as 7."""
    text = unicodedata.normalize("NFC", text)
    if not _WHOLE_FLOAT.fullmatch(text):
        return text
    number = Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else text


def essence(text: str) -> str:
    """Returns a form of the text that ignores letter case and width, separators, and how a whole number is written."""
    visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", text)))
    text = normalize_text(visible).casefold()
    if _INTEGER.fullmatch(text):
        return str(int(text))
    letters = _WORD_SEPARATORS.sub("", text)
    return _SYNONYMS.get(letters, letters)


def group_spellings(texts: Iterable[str], key: Callable[[str], str] = essence) -> dict[str, list[str]]:
    """Groups the distinct texts by their key. Each group is sorted."""
    groups = defaultdict(list)
    for text in sorted(set(texts)):
        groups[key(text)].append(text)
    return groups
