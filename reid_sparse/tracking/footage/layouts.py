"""Reads a recording's camera and start from its path. A layout is a pattern for the end of such paths."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from reid_sparse.errors import InputError
from reid_sparse.times import zone_called

MAX_PATTERN_LENGTH = 200
MAX_WILDCARDS = 6

_FIELDS = {
    "%Y": r"(?P<year>(?:19|20)\d\d)",
    "%y": r"(?P<short_year>\d\d)",
    "%m": r"(?P<month>\d\d)",
    "%d": r"(?P<day>\d\d)",
    "%H": r"(?P<hour>\d\d)",
    "%M": r"(?P<minute>\d\d)",
    "%S": r"(?P<second>\d\d)",
    "%f": r"(?P<fraction>\d{1,6})",
    "%s": r"(?P<epoch>\d{10})",
    "%z": r"(?P<offset>Z|[-+]\d\d:?\d\d)",
    "{camera}": r"(?P<camera>[^/]+?)",
}
_WILDCARDS = {"*": r"[^/]*?", "**/": r"(?:[^/]+/)*?", "%%": "%"}
_TOKEN = re.compile(r"(%.|\{[^}]*\}|\*\*/|\*)")
_DATE_FOLDER = re.compile(r"(19|20)\d\d([-_.]?\d\d){0,3}")


@dataclass(frozen=True)
class Layout:
    name: str
    expression: str  # a regular expression with the groups of _FIELDS, for the end of a path without its suffix
    is_utc: bool = False

    @cached_property
    def regex(self) -> re.Pattern:
        return re.compile(rf"(?:^|(?<=/))(?:{self.expression})$", re.IGNORECASE)

    @classmethod
    def of(cls, pattern: str, name: str, is_utc: bool = False) -> "Layout":
        """Translates a pattern such as {camera}/%Y-%m-%d/%H.%M.%S.mp4. Its suffix may be left out."""
        if len(pattern) > MAX_PATTERN_LENGTH or pattern.count("*") > MAX_WILDCARDS:
            raise InputError(f"a layout has at most {MAX_PATTERN_LENGTH} characters and {MAX_WILDCARDS} stars")
        expression = ""
        used = set()
        for index, part in enumerate(_TOKEN.split(re.sub(r"\.(\*|[a-zA-Z]\w{1,3}|26[45])$", "", pattern))):
            if index % 2 == 0:
                expression += re.escape(part)
            elif part in _WILDCARDS:
                expression += _WILDCARDS[part]
            elif part in _FIELDS:  # where one stands twice, as in a start and an end, the first counts
                expression += re.sub(r"\?P<\w+>", "?:", _FIELDS[part]) if part in used else _FIELDS[part]
                used.add(part)
            else:
                raise InputError(f"the layout {pattern!r} has {part}, but only these are known: {' '.join(_FIELDS)} *")
        has_start = "%s" in used or ({"%m", "%d", "%H"} <= used and bool(used & {"%Y", "%y"}))
        if not has_start and used != {"{camera}"}:
            raise InputError(f"the layout {pattern!r} must have {{camera}}, or all of %Y %m %d %H, or both")
        return cls(name, expression, is_utc)


def _expression(pattern: str) -> str:
    """Fills in the fields of a regular expression."""
    return re.sub(r"%[a-zA-Z]|\{camera\}", lambda field: _FIELDS[field[0]], pattern)


_DATE = "%Y[-_.]?%m[-_.]?%d"
_TIME = r"%H[-_.:h]?%M[-_.:m]?%S(?:\.?(?P<fraction>\d{3})(?:\d{3})?(?!\d))?(?:%z(?![\da-z]))?"
_END = r"(?:[^\d/][^/]*)?"
RECORDERS = (
    Layout.of("%Y-%m-%d/%H/{camera}/%M.%S", "Frigate", is_utc=True),
    Layout.of("%Y-%m/%d/%H/{camera}/%M.%S", "older Frigate"),
    Layout.of("%Y-%m-%d/{camera}/dav/**/%H.%M.%S-*", "Dahua"),
    Layout("Dahua", _expression(r"{camera}_(?:main|extra\d?)_%Y%m%d%H%M%S_\d{14}")),
    Layout("Hikvision", _expression(rf"(?P<camera>ch\d+)_%Y%m%d%H%M%S{_END}")),
    Layout("Reolink", _expression(r"(?P<camera>[^/]+_\d\d)_%Y%m%d%H%M%S")),
    Layout("Reolink", _expression(r"(?:Mp4Record/[^/]+/)?Rec[MS]\w\w_(?:DST)?%Y%m%d_%H%M%S_[^/]*")),
    Layout("a Pixel phone", _expression(rf"PXL_{_DATE}_{_TIME}{_END}"), is_utc=True),
    Layout(
        "a date and time", _expression(rf"(?:(?:VID|REC)[-_]|{{camera}}[-_ .]*(?<!\d))??{_DATE}[-_ T.]?{_TIME}{_END}")
    ),
    Layout("a date and time", _expression(rf"{_DATE}/(?:\d\d/)?(?:{{camera}}[-_ /])??{_TIME}{_END}")),
    Layout("a date and time", _expression(rf"%Y/%m/%d/(?:\d\d/)?(?:{{camera}}[-_ /])??{_TIME}{_END}")),
)


class ParsedPath(NamedTuple):
    """What a path says of its recording."""

    layout: str | None  # the name of the one that fits
    camera: str
    recorder_folder: Path  # the folder of the camera's recorder; two cameras of one name have different ones
    clock: datetime | None = None  # its start; with no zone, it is on the camera's clock

    @property
    def seconds_on_clock(self) -> float:
        """The start, as if the camera's clock were in UTC."""
        assert self.clock is not None
        return self.clock.replace(tzinfo=self.clock.tzinfo or UTC).timestamp()


def _clock_of(fields: dict[str, str], is_utc: bool) -> datetime | None:
    """Raises ValueError if the fields are no date."""
    fraction = float(f"0.{fields.get('fraction', 0)}")
    if "epoch" in fields:
        return datetime.fromtimestamp(int(fields["epoch"]) + fraction, UTC)
    if "day" not in fields:
        return None
    year = int(fields["year"]) if "year" in fields else 2000 + int(fields["short_year"])
    month, day, hour, minute, second = (
        int(fields.get(name, 0)) for name in ("month", "day", "hour", "minute", "second")
    )
    zone = zone_called(fields["offset"].upper()) if "offset" in fields else UTC if is_utc else None
    return datetime(year, month, day, hour, minute, second, round(fraction * 1e6), zone)


@lru_cache(maxsize=4096)
def _without_dates(folder: str, day: tuple[int, ...]) -> Path:
    """Returns a folder's path without the parts that only sort recordings by date, such as 2026/05/01.

    `day` is the recording's month, day and hour. Another number under a date is taken for that of a camera.
    """
    parts = []
    is_under_date = False
    for part in Path(folder).parts:
        is_part_of_date = is_under_date and len(part) <= 2 and part.isdecimal() and int(part) in day
        is_under_date = is_part_of_date or bool(_DATE_FOLDER.fullmatch(part))
        if not is_under_date:
            parts.append(part)
    return Path(*parts)


def parse_path(path: Path, layouts: Sequence[Layout] = RECORDERS, is_folder: bool = False) -> ParsedPath:
    """Reads a path by the first layout that fits. If none does, the camera is its name, and it has no start.

    If the layout has no camera, that is the name of the folder above the dates.
    """
    text = str(path) if is_folder else str(path).removesuffix(path.suffix)
    for layout in layouts:
        if match := layout.regex.search(text):
            fields = {name: value for name, value in match.groupdict().items() if value is not None}
            with suppress(ValueError):
                clock = _clock_of(fields, layout.is_utc)
                recorder_folder = _without_dates(
                    text[: match.start()], (clock.month, clock.day, clock.hour) if clock else ()
                )
                if "camera" in fields:
                    return ParsedPath(layout.name, fields["camera"], recorder_folder, clock)
                return ParsedPath(layout.name, recorder_folder.name or path.stem, recorder_folder.parent, clock)
    return ParsedPath(None, path.name if is_folder else path.stem, path.parent)
