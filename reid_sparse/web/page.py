"""Asks the gallery for all that a view shows."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from reid_sparse.errors import InputError
from reid_sparse.index import Hit, Label, ScoredEntry, TimeSpan, items_with_keys, label_key
from reid_sparse.search import Answer, Gallery, Timeline, describe_gaps
from reid_sparse.web.chart import Chart, ChartLane
from reid_sparse.web.photos import PhotoQueries
from reid_sparse.web.view import View

_BROWSED_ITEMS = 48  # on a page
_HITS = 24  # likewise
_MAX_PAGES_OF_HITS = 40


class Card(NamedTuple):
    hit: Hit
    rank: int = 0  # of a search's hit
    label: str = ""


@dataclass
class Page:
    """What the template draws."""

    view: View
    item_count: int = 0
    cameras: list[Label | None] = field(default_factory=list)
    chart: Chart | None = None
    lanes: list[ChartLane] = field(default_factory=list)
    undated_window: TimeSpan | None = None  # if the chart is of dates, and some footage has none
    not_covered: list[str] = field(default_factory=list)
    route: list[Hit] = field(default_factory=list)  # the confirmed items, in the order of time
    rejected: list[Hit] = field(default_factory=list)
    erased_count: int = 0  # of the items that the address names
    cards: list[Card] = field(default_factory=list)
    passing_count: int = 0  # of the items that pass the filters, when browsing
    page_count: int = 1
    answer: Answer | None = None
    selected: Card | None = None
    error: str = ""

    @property
    def neighbours(self) -> tuple[Card | None, Card | None]:
        """The hits before and after the selected one. After an item that is no hit comes the first."""
        position = self.cards.index(self.selected) if self.selected in self.cards else -1
        previous = self.cards[position - 1] if position > 0 else None
        return previous, next(iter(self.cards[position + 1 :]), None)


def hits_with_keys(gallery: Gallery, keys: tuple[str, ...]) -> dict[str, Hit]:
    """Returns those of the items that the index still holds."""
    return {key: ScoredEntry(entry).hit() for key, entry in items_with_keys(gallery.index.store, keys).items()}


def _add_judged(page: Page, gallery: Gallery) -> None:
    view = page.view
    judged_keys = view.confirmed + view.rejected
    hits = hits_with_keys(gallery, (*judged_keys, view.selected))
    erased = [key for key in judged_keys if key not in hits]
    page.view = view = view.without(*erased)
    page.erased_count = len(erased)
    confirmed = (hits[key] for key in view.confirmed)
    page.route = sorted(confirmed, key=lambda hit: math.inf if hit.time is None else hit.time)
    page.rejected = [hits[key] for key in view.rejected]
    page.selected = Card(hits[view.selected]) if view.selected in hits else None


def _add_timeline(page: Page, gallery: Gallery, zone: str | None) -> list[Label] | None:
    """Adds the cameras and the chart. Returns the cameras to filter by."""
    timeline = Timeline(gallery.index)
    page.cameras = timeline.cameras
    chosen = [camera for camera in page.cameras if camera is not None and str(label_key(camera)) == page.view.camera]
    if not chosen:
        page.view = replace(page.view, camera="")
    page.chart = Chart.of(timeline, page.view.window, zone)
    if page.chart:
        page.lanes = page.chart.lanes(timeline, chosen or page.cameras, page.route)
        if page.chart.is_dated and (undated := timeline.extent(dated=False)):
            first, last = undated
            page.undated_window = first, last + 1
    return chosen or None


def _browse(page: Page, gallery: Gallery, filters: dict[str, Any]) -> None:
    hits, page.passing_count = gallery.page(page.view.page, _BROWSED_ITEMS, **filters)
    page.page_count = max(1, math.ceil(page.passing_count / _BROWSED_ITEMS))
    page.view = replace(page.view, page=min(page.view.page, page.page_count), rejected=(), selected="")
    page.cards = [Card(hit) for hit in hits]
    page.rejected = []
    page.selected = None


def _search(page: Page, gallery: Gallery, photos: PhotoQueries, filters: dict[str, Any]) -> None:
    page.view = view = replace(page.view, page=min(page.view.page, _MAX_PAGES_OF_HITS))
    top = view.page * _HITS
    photo = photos.embedding(view.photo) if view.photo else None
    answer = gallery.search(photo, view.attributes, top, sighting=view.confirmed, rejected=view.rejected, **filters)
    labelled = enumerate(zip(answer.hits, answer.labels, strict=True), start=1)
    page.answer = answer
    page.cards = [Card(hit, rank, label) for rank, (hit, label) in labelled if rank > top - _HITS]
    page.page_count = min(view.page + 1, _MAX_PAGES_OF_HITS) if len(answer.hits) == top else view.page
    listed = (card for card in page.cards if card.hit.key == view.selected)
    page.selected = next(listed, None) or page.selected or next(iter(page.cards), None)


def build_page(gallery: Gallery, photos: PhotoQueries, view: View, zone: str | None) -> Page:
    """Returns the page of a view. If the search fails, the page says why, and has all the rest."""
    page = Page(view, item_count=len(gallery), not_covered=describe_gaps(gallery.index))
    _add_judged(page, gallery)
    after, before = view.window or (None, None)
    filters = {"camera": _add_timeline(page, gallery, zone), "after": after, "before": before}
    try:
        if page.view.is_search:
            _search(page, gallery, photos, filters)
        else:
            _browse(page, gallery, filters)
    except InputError as error:
        page.error = str(error)
    return page
