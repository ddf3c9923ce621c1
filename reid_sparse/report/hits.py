"""The answer to a search, in words and as a page."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from reid_sparse.report.page import render
from reid_sparse.retrieval.index import Hit
from reid_sparse.retrieval.verdict import Answer

_FILE_NOTES = {
    "gone": "the file is gone",
    "changed": "the file has changed since it was indexed",
    "unreadable": "the file cannot be read",
}
_DATES = (1e8, 1e11)  # seconds since 1970 in this range are shown as dates; fewer are a place in a recording


def file_note(hit: Hit) -> str:
    """Says what is wrong with the hit's file, if anything."""
    return _FILE_NOTES.get(hit.file, "")


def _time_in_words(seconds: float) -> str:
    if _DATES[0] < seconds < _DATES[1]:
        return datetime.fromtimestamp(seconds).isoformat(" ", "seconds")
    return f"{seconds:.1f} s"


def tags_in_words(hit: Hit) -> dict[str, str]:
    """Returns the tags that the hit has, by their names."""
    words = {
        "camera": hit.camera,
        "time": None if hit.time is None else _time_in_words(hit.time),
        "track": hit.track,
        "box": hit.box and ",".join(f"{edge:g}" for edge in hit.box),
    }
    return {name: str(text) for name, text in words.items() if text is not None}


def render_search(answer: Answer, images: Sequence[Path], attributes: Mapping[str, str]) -> str:
    """Returns a contact sheet. It names files without their folders, since it is made to be passed on."""
    asked = [*(image.name for image in images), *map("=".join, attributes.items())]
    return render(
        "search.html",
        title=f"Search: {' '.join(asked)}",
        answer=answer,
        images=images,
        file_note=file_note,
        tags_in_words=tags_in_words,
    )
