"""The state of the page, all of which is in its address."""

import math
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from werkzeug.datastructures import MultiDict

from reid_sparse.errors import InputError
from reid_sparse.index import TimeSpan
from reid_sparse.times import LAST_DATE, readings

ATTRIBUTE_PREFIX = "has."

_MAX_TIME = LAST_DATE / 2  # so that zooming out stays within the dates


def _parse_time(text: str, zone: str | None) -> float:
    """Reads seconds, or a date and time on the clocks of a zone."""
    try:
        seconds = min(readings(datetime.fromisoformat(text), zone)) if "T" in text else float(text)
    except (ValueError, OverflowError):
        seconds = math.nan
    if not abs(seconds) < _MAX_TIME:
        raise InputError(f"{text!r} is not a time")
    return seconds


def _parse_window(query: MultiDict, zone: str | None) -> TimeSpan | None:
    if not (query.get("from") and query.get("to")):
        return None
    start, end = (_parse_time(query[name], zone) for name in ("from", "to"))
    if end <= start:
        raise InputError("the end of the time line must be after its start")
    return start, end


@dataclass(frozen=True)
class View:
    """What the page shows. Items are named by their `Hit.key`, so that the browser's history holds no file's name."""

    window: TimeSpan | None = None  # None is all time
    camera: str = ""  # its `label_key`
    page: int = 1
    confirmed: tuple[str, ...] = ()
    rejected: tuple[str, ...] = ()
    photo: str = ""  # its name in `PhotoQueries`
    attributes: dict[str, str] = field(default_factory=dict)
    selected: str = ""
    question: str = ""  # "export" or "erase"

    @classmethod
    def parse(cls, query: MultiDict, zone: str | None) -> "View":
        """Reads an address's query, or raises InputError. Times that a form gives are on the clocks of `zone`."""
        confirmed = tuple(dict.fromkeys(query.getlist("yes")))
        return cls(
            window=_parse_window(query, zone),
            camera=query.get("camera", ""),
            page=max(1, query.get("page", 1, type=int)),
            confirmed=confirmed,
            rejected=tuple(key for key in dict.fromkeys(query.getlist("no")) if key not in confirmed),
            photo=query.get("photo", ""),
            attributes={
                name.removeprefix(ATTRIBUTE_PREFIX): value
                for name, value in query.items()
                if name.startswith(ATTRIBUTE_PREFIX) and value
            },
            selected=query.get("show", ""),
            question=query.get("ask", ""),
        )

    @property
    def is_search(self) -> bool:
        return bool(self.confirmed or self.photo or self.attributes)

    def fields(self, **changes: Any) -> list[tuple[str, str]]:
        """Returns the query of this view with some changes, as names and values."""
        view = replace(self, **changes)
        start, end = (f"{time:.3f}".rstrip("0").rstrip(".") for time in view.window) if view.window else ("", "")
        fields = [("from", start), ("to", end), ("camera", view.camera), ("photo", view.photo)]
        fields += [(ATTRIBUTE_PREFIX + name, value) for name, value in view.attributes.items()]
        fields += [("yes", key) for key in view.confirmed]
        fields += [("no", key) for key in view.rejected]
        fields += [("page", str(view.page) if view.page > 1 else ""), ("show", view.selected), ("ask", view.question)]
        return [(name, value) for name, value in fields if value]

    def url(self, path: str = "", **changes: Any) -> str:
        """Returns the relative address of this view with some changes."""
        query = urlencode(self.fields(**changes))
        return f"./{path}?{query}" if query else f"./{path}"

    def without(self, *keys: str) -> "View":
        """Returns the view in which these items are neither confirmed, rejected nor selected."""
        return replace(
            self,
            confirmed=tuple(key for key in self.confirmed if key not in keys),
            rejected=tuple(key for key in self.rejected if key not in keys),
            selected="" if self.selected in keys else self.selected,
        )

    def judging(self, key: str, is_confirmed: bool) -> "View":
        """Returns the view after an item is confirmed or rejected. It selects the best hit that is left."""
        view = replace(self.without(key), selected="", page=1)
        if is_confirmed:
            return replace(view, confirmed=(*view.confirmed, key))
        return replace(view, rejected=(*view.rejected, key))
