"""One value, however a table or a folder spells it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

BLANKS = frozenset(("", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown"))

_WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0+")
_INTEGER = re.compile(r"[-+]?\d{1,18}")
_SYNONYMS = {"grey": "gray"}


def plain(text: str) -> str:
    """Composes accents, and drops the ".0" that pandas gives the whole numbers of a column with a gap."""
    text = unicodedata.normalize("NFC", text)
    match = _WHOLE_FLOAT.fullmatch(text)
    return match[1] if match else text


def essence(text: str) -> str:
    """What stays the same whatever the letter case, the word separators, or the way a whole number is written."""
    text = plain(text).casefold()
    if _INTEGER.fullmatch(text):
        return str(int(text))
    letters = re.sub(r"[\s_]+|(?<=\D)-|-(?=\D)", "", text)
    return _SYNONYMS.get(letters, letters)


def spellings(texts: Iterable[str], key: Callable[[str], str] = essence) -> dict[str, list[str]]:
    """Groups the distinct texts by their key. Each group is sorted."""
    groups = defaultdict(list)
    for text in sorted(set(texts)):
        groups[key(text)].append(text)
    return groups
