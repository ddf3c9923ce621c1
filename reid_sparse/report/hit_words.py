"""A hit's tags and state, in words."""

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
_DAY_LENGTH = len("2026-05-01 ")
_DAY_AND_TIME_LENGTH = len("2026-05-01 09:30:00")


def file_note(hit: Hit) -> str:
    """Says what is wrong with the hit's file, if anything."""
    return _FILE_NOTES.get(hit.file, "")


def short_paths(paths: Collection[Path]) -> dict[Path, str]:
    """Returns each file's name, with as many of its folders as tell it from the others."""
    names: dict[Path, str] = {}
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        counts = Counter(path.parts[-depth:] for path in set(paths))
        names = {path: str(Path(*path.parts[-depth:])) for path in paths if counts[path.parts[-depth:]] == 1} | names
    return names


def name_of(hit: Hit, names: Mapping[Path, str]) -> str:
    """Returns the name of its file among these `short_paths`; or for a sighting, VIDEO:NUMBER."""
    return f"{names[hit.path]}:{hit.track}" if hit.sighting else hit.path.name


def clock_time(seconds: float, zone: str | None = None) -> str:
    """Returns a date and time with its offset from UTC; or a place in a recording as a player shows it: 1:05.3."""
    if is_date(seconds):
        return moment_in(round(seconds, 2), zone).isoformat(sep=" ", timespec="seconds")
    minutes, tenths = divmod(round(abs(seconds) * 10), 600)
    hours, minutes = divmod(minutes, 60)
    whole = f"{hours}:{minutes:02d}" if hours else str(minutes)
    return f"{'-' if seconds < 0 else ''}{whole}:{tenths / 10:04.1f}"


def span_in_words(first: float, last: float, zone: str | None = None) -> str:
    """Returns both times. A day and an offset that they share are named once."""
    start, end = clock_time(first, zone), clock_time(last, zone)
    if not (is_date(first) and is_date(last)):
        return f"{start} to {end}"
    day, offset = start[:_DAY_LENGTH], end[_DAY_AND_TIME_LENGTH:]
    return f"{start.removesuffix(offset)} to {end.removeprefix(day)}"


def _time_in_words(hit: Hit) -> str | None:
    if hit.time is None or hit.last_time is None:
        return None
    if hit.sighting:
        return span_in_words(hit.time, hit.last_time, hit.zone)
    return clock_time(hit.time) if is_date(hit.time) else f"{hit.time:.1f} s"


def tags_in_words(hit: Hit) -> dict[str, str]:
    """Returns the tags that the hit has, by their names. A sighting has many boxes, so none is given."""
    words = {
        "camera": hit.camera,
        "time": _time_in_words(hit),
        "track": hit.track,
        "box": None if hit.box is None or hit.sighting else ",".join(f"{edge:g}" for edge in hit.box),
    }
    return {name: str(text) for name, text in words.items() if text is not None}
