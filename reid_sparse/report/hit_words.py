"""A hit's tags and state, in words."""

from datetime import datetime

from reid_sparse.index import Hit

_FILE_NOTES = {
    "gone": "the file is gone",
    "changed": "the file has changed since it was indexed",
    "unreadable": "the file cannot be read",
}
# A time between these, in seconds since 1970, is shown as a date. A smaller one is a place in a recording.
_FIRST_DATE = 1e8
_LAST_DATE = 1e11


def file_note(hit: Hit) -> str:
    """Says what is wrong with the hit's file, if anything."""
    return _FILE_NOTES.get(hit.file, "")


def name_of(hit: Hit) -> str:
    """Returns the name of its file; or for a sighting, VIDEO:NUMBER."""
    return f"{hit.path.name}:{hit.track}" if hit.sighting else hit.path.name


def is_date(seconds: float) -> bool:
    return _FIRST_DATE < seconds < _LAST_DATE


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(sep=" ", timespec="seconds")


def clock_time(seconds: float) -> str:
    """Returns a date and time, or a place in a recording as a player shows it: 1:05.3, or 2:01:05.3."""
    if is_date(seconds):
        return _date(seconds)
    minutes, tenths = divmod(round(abs(seconds) * 10), 600)
    hours, minutes = divmod(minutes, 60)
    whole = f"{hours}:{minutes:02d}" if hours else str(minutes)
    return f"{'-' if seconds < 0 else ''}{whole}:{tenths / 10:04.1f}"


def span_in_words(first: float, last: float) -> str:
    """Returns both times. A day that they share is named once."""
    start = clock_time(first)
    day, _, _ = start.rpartition(" ")
    return f"{start} to {clock_time(last).removeprefix(day).strip()}"


def _time_in_words(hit: Hit) -> str | None:
    if hit.time is None or hit.last_time is None:
        return None
    if hit.sighting:
        return span_in_words(hit.time, hit.last_time)
    return _date(hit.time) if is_date(hit.time) else f"{hit.time:.1f} s"


def tags_in_words(hit: Hit) -> dict[str, str]:
    """Returns the tags that the hit has, by their names. A sighting has many boxes, so none is given."""
    words = {
        "camera": hit.camera,
        "time": _time_in_words(hit),
        "track": hit.track,
        "box": None if hit.box is None or hit.sighting else ",".join(f"{edge:g}" for edge in hit.box),
    }
    return {name: str(text) for name, text in words.items() if text is not None}
