"""What each address answers."""

import io
import secrets
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from flask import Flask, Response, jsonify, redirect, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined

from reid_sparse.errors import InputError, SetupError
from reid_sparse.index import Hit, find_sightings, label_key, unknown_keys
from reid_sparse.report import TEMPLATE_HELPERS, clip_notes, export_warning
from reid_sparse.search import Gallery, Timeline
from reid_sparse.video import PREVIEW_QUALITY, Clip, export_sightings
from reid_sparse.web.chart import Chart
from reid_sparse.web.page import Page, build_page, hits_with_keys
from reid_sparse.web.photos import MAX_PHOTO_BYTES, PhotoQueries
from reid_sparse.web.view import ATTRIBUTE_PREFIX, View

_CLIP_PART_SECONDS = 10  # a clip is played in parts, so that the first comes soon
_CLICK_ZOOM = 0.25
_USER_ERRORS = (InputError, SetupError, OSError)


def _sentence(error: object) -> str:
    text = str(error)
    return f"{text[:1].upper()}{text[1:]}."


def _crops_and_sightings(hits: list[Hit]) -> tuple[list[Path], list[str]]:
    """Returns the paths of the crops, and the keys of the sightings."""
    return [hit.path for hit in hits if not hit.sighting], [hit.key for hit in hits if hit.sighting]


class _Routes:
    """The views of one gallery."""

    def __init__(self, gallery: Gallery, exports: Path) -> None:
        self._gallery = gallery
        self._exports = exports
        self._photos = PhotoQueries(gallery)
        self._attributes: dict[str, tuple[str, ...]] = {}
        try:
            self._attributes = gallery.extractor.attribute_values
            self._model_warning = gallery.model_warning()
        except InputError as error:  # browsing and erasing need no model
            self._model_warning = _sentence(error)
        self._page(View())  # it reads the index into memory, so that the first request need not

    def _zone(self) -> str | None:
        return min(self._gallery.index.videos.zones(), default=None)

    def _view(self) -> View:
        return View.parse(request.args, self._zone())

    def _page(self, view: View) -> Page:
        return build_page(self._gallery, self._photos, view, self._zone())

    def _render(self, page: Page, **outcome: Any) -> Response:
        html = render_template(
            "review.html",
            page=page,
            view=page.view,
            index_name=self._gallery.folder.name,
            attributes=self._attributes,
            model_warning=self._model_warning,
            exports=self._exports,
            outcome=outcome,
        )
        return Response(html.encode(errors="replace"), 400 if page.error else 200)  # a name need not be Unicode

    def review(self) -> Response:
        page = self._page(self._view())
        if page.view.question == "erase" and page.route:
            paths, keys = _crops_and_sightings(page.route)
            return self._render(page, to_erase=len(self._gallery.would_erase(*paths, sightings=keys)))
        return self._render(page)

    def zoom(self) -> ResponseReturnValue:
        """Leads to the view that a click on the time line asks for. `at` is the click's share of the width."""
        view = self._view()
        chart = Chart.of(Timeline(self._gallery.index), view.window, self._zone())
        around = min(max(0.0, request.args.get("at", 0.5, type=float)), 1.0)
        return redirect(view.url(window=chart and chart.zoomed(_CLICK_ZOOM, around), page=1, selected=""))

    def photo(self) -> Response:
        """Takes a crop as the request's body, and answers with the address of its search."""
        return jsonify(url=View(photo=self._photos.add(request.get_data(cache=False))).url())

    def clip(self, key: str) -> Response:
        """Answers with one part of a sighting's masked clip."""
        if unknown_keys(self._gallery.index.store, [key]):
            raise InputError("this sighting is no longer in the index")
        (entry,) = find_sightings(self._gallery.index.store, [key])
        start = _CLIP_PART_SECONDS * request.args.get("part", 0, type=int)
        content = io.BytesIO()
        Clip(self._gallery.index, entry, start, start + _CLIP_PART_SECONDS).write(content, PREVIEW_QUALITY)
        return Response(content.getvalue(), mimetype="video/mp4")

    def erased(self) -> Response:
        """Says which of the items on a page are no longer in the index."""
        return jsonify(unknown_keys(self._gallery.index.store, request.args.getlist("key")))

    def _confirmed(self, view: View) -> list[Hit]:
        hits = hits_with_keys(self._gallery, view.confirmed)
        if not hits:
            raise InputError("nothing is confirmed, or all of it has been erased meanwhile")
        return list(hits.values())

    def export(self) -> Response:
        view = replace(self._view(), question="")
        _, keys = _crops_and_sightings(self._confirmed(view))
        folder = self._exports / f"{datetime.now():%Y-%m-%dT%H%M%S}-{secrets.token_hex(2)}"
        show_others = "show_others" in request.form
        export = export_sightings(self._gallery, keys, folder, show_others=show_others)
        return self._render(self._page(view), export=export, shows_others=show_others)

    def erase(self) -> Response:
        view = self._view()
        paths, keys = _crops_and_sightings(self._confirmed(view))
        count = self._gallery.erase_sightings(*keys) + self._gallery.erase(*paths)
        self._photos.forget(view.photo)
        return self._render(self._page(View()), erased=count)


def _explain(error: Exception) -> Response:
    return Response(_sentence(error).encode(errors="replace"), 400, mimetype="text/plain")


def make_app(gallery: Gallery, exports: Path) -> Flask:
    """Returns the application. It checks no token: `guarded` does."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_PHOTO_BYTES
    app.jinja_env.undefined = StrictUndefined
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters["sentence"] = _sentence
    app.jinja_env.globals.update(
        TEMPLATE_HELPERS,
        View=View,
        label_key=label_key,
        clip_notes=clip_notes,
        export_warning=export_warning,
        attribute_prefix=ATTRIBUTE_PREFIX,
        clip_part_seconds=_CLIP_PART_SECONDS,
        max_photo_bytes=MAX_PHOTO_BYTES,
    )
    routes = _Routes(gallery, exports)
    app.get("/")(routes.review)
    app.get("/zoom")(routes.zoom)
    app.get("/clip/<key>")(routes.clip)
    app.get("/erased")(routes.erased)
    app.post("/photo")(routes.photo)
    app.post("/export")(routes.export)
    app.post("/erase")(routes.erase)
    for error in _USER_ERRORS:
        app.register_error_handler(error, _explain)
    return app
