"""Formats a hit's name, tags and file state as text."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from reid_sparse.index import Hit
from reid_sparse.times import is_date, moment_in

_FILE_NOTES = {
    "gone": "the file is gone",
    "changed": "the file has changed since it was indexed",
    "unreadable": "the file cannot be read",
}
_DATE_CHARACTERS = len("2026-05-01 ")
_DATE_TIME_CHARACTERS = len("2026-05-01 09:30:00")


def file_note(hit: Hit) -> str:
    """Returns what is wrong with the hit's file, or an empty string."""
    return _FILE_NOTES.get(hit.file, "")


def short_paths(paths: Collection[Path]) -> dict[Path, str]:
    """Returns each file's name, with as many of its folders as tell it from the others."""
    names: dict[Path, str] = {}
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        counts = Counter(path.parts[-depth:] for path in set(paths))
        names = {path: str(Path(*path.parts[-depth:])) for path in paths if counts[path.parts[-depth:]] == 1} | names
    return names


def hit_name(hit: Hit, names: Mapping[Path, str]) -> str:
    """Returns the name of its file among these `short_paths`; or for a sighting, VIDEO:NUMBER."""
    return f"{names[hit.path]}:{hit.track}" if hit.sighting else hit.path.name


def format_time(seconds: float, zone: str | None = None) -> str:
    """Returns a date and time with its offset from UTC; or a place in a recording as a player shows it: 1:05.3."""
    if is_date(seconds):
        return moment_in(round(seconds, 2), zone).isoformat(sep=" ", timespec="seconds")
    minutes, tenths = divmod(round(abs(seconds) * 10), 600)
    hours, minutes = divmod(minutes, 60)
    leading = f"{hours}:{minutes:02d}" if hours else str(minutes)
    return f"{'-' if seconds < 0 else ''}{leading}:{tenths / 10:04.1f}"


def format_time_span(first: float, last: float, zone: str | None = None) -> str:
    """Returns both times. A day and an offset that they share are named once."""
    start, end = format_time(first, zone), format_time(last, zone)
    if not (is_date(first) and is_date(last)):
        return f"{start} to {end}"
    day, offset = start[:_DATE_CHARACTERS], end[_DATE_TIME_CHARACTERS:]
    return f"{start.removesuffix(offset)} to {end.removeprefix(day)}"


def _format_hit_time(hit: Hit) -> str | None:
    if hit.time is None or hit.last_time is None:
        return None
    if hit.sighting:
        return format_time_span(hit.time, hit.last_time, hit.zone)
    return format_time(hit.time) if is_date(hit.time) else f"{hit.time:.1f} s"


def format_tags(hit: Hit) -> dict[str, str]:
    """Returns the tags that the hit has, by their names. A sighting has many boxes, so none is given."""
    tags = {
        "camera": hit.camera,
        "time": _format_hit_time(hit),
        "track": hit.track,
        "box": None if hit.box is None or hit.sighting else ",".join(f"{edge:g}" for edge in hit.box),
    }
    return {name: str(text) for name, text in tags.items() if text is not None}
