"""Self-contained HTML pages. The templates escape all text."""

import base64
import io
import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from PIL import Image

from reid_sparse.data.images import THUMBNAIL_SIZE, open_image
from reid_sparse.errors import InputError
from reid_sparse.evaluation import Evaluation
from reid_sparse.report.ranking import ranked_lists, worst_to_best
from reid_sparse.report.summary import (
    attribute_table,
    camera_table,
    cmc_by_name,
    facts,
    is_scored,
    other_sets_table,
    score_table,
    title,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_QUERIES = 12


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _thumbnail(image: Path | bytes | Image.Image) -> str:
    """Takes a file, its bytes, or an image. Grey where there is no picture."""
    try:
        image = open_image(Path("in memory"), image) if isinstance(image, bytes) else image
        image = open_image(image) if isinstance(image, Path) else image
    except InputError:
        image = Image.new("RGB", THUMBNAIL_SIZE, "lightgray")
    jpeg = io.BytesIO()
    image.resize(THUMBNAIL_SIZE).save(jpeg, "jpeg", quality=88)
    return _data_url("jpeg", jpeg)


def _jpeg(content: bytes) -> str:
    return _data_url("jpeg", io.BytesIO(content))


def _picture(figure: "Figure") -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    return _data_url("png", png)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.globals.update(thumbnail=_thumbnail, jpeg=_jpeg, picture=_picture)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def render_report(metrics: dict[str, Any], recipe: dict[str, Any] | None, scored: Evaluation | None) -> str:
    """Returns the page of a run or of an evaluation. `recipe` is from `Recipe.shareable`."""
    from reid_sparse.report.plots import cmc_curves, curves

    scored_sets = [own for own in (metrics, *metrics.get("other_sets", ())) if is_scored(own)]
    history = metrics.get("history")
    return render(
        "run.html",
        title=title(metrics),
        scores=is_scored(metrics) and score_table(metrics),
        other_sets=metrics.get("other_sets") and other_sets_table(metrics),
        facts=facts(metrics),
        curves=history and curves(history),
        cmc=scored_sets and cmc_curves(cmc_by_name(metrics)),
        camera_tables=[(own["dataset"], camera_table(own)) for own in scored_sets if own.get("camera_pairs")],
        lists=scored and ranked_lists(scored, worst_to_best(scored.two_part, _SHOWN_QUERIES)),
        synthetic=metrics["synthetic"],
        attributes=metrics.get("attributes") and attribute_table(metrics["attributes"]),
        recipe=recipe and json.dumps(recipe, indent=2),
    )
