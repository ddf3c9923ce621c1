"""Self-contained HTML pages. The templates escape all text."""

import base64
import io
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from PIL import Image

from reid_sparse.data.images import THUMBNAIL_SIZE, open_image
from reid_sparse.errors import InputError
from reid_sparse.report.ranking import RankedList
from reid_sparse.report.summary import attribute_table, facts, is_scored, score_table, title

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _thumbnail(image: Path | bytes | Image.Image) -> str:
    """Takes a file, its bytes, or an image. Grey where there is no picture."""
    try:
        image = open_image(Path("in memory"), image) if isinstance(image, bytes) else image
        image = open_image(image) if isinstance(image, Path) else image
    except InputError:
        image = Image.new("RGB", THUMBNAIL_SIZE, "lightgray")
    image.resize(THUMBNAIL_SIZE).save(jpeg := io.BytesIO(), "jpeg", quality=88)
    return _data_url("jpeg", jpeg)


def _picture(figure: "Figure") -> str:
    figure.savefig(png := io.BytesIO(), format="png", dpi=130)
    return _data_url("png", png)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.globals.update(thumbnail=_thumbnail, picture=_picture)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def render_report(metrics: dict[str, Any], recipe: dict[str, Any], lists: Sequence[RankedList]) -> str:
    """The page of one run. `recipe` is from `Recipe.shareable`."""
    from reid_sparse.report.plots import curves

    return render(
        "run.html",
        title=title(metrics),
        scores=is_scored(metrics) and score_table(metrics),
        attributes=metrics.get("attributes") and attribute_table(metrics["attributes"]),
        facts=facts(metrics),
        synthetic=metrics["synthetic"],
        curves=metrics["history"] and curves(metrics["history"]),
        lists=lists,
        recipe=json.dumps(recipe, indent=2),
    )
