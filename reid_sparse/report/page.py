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

from reid_sparse.data.images import open_image
from reid_sparse.errors import InputError
from reid_sparse.report.ranking import RankedList
from reid_sparse.report.summary import attribute_table, facts, score_table, title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_THUMBNAIL = (64, 128)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _thumbnail(image: Path | Image.Image) -> str:
    """Grey for a file that has gone since it was embedded."""
    try:
        image = open_image(image) if isinstance(image, Path) else image
    except InputError:
        image = Image.new("RGB", _THUMBNAIL, "lightgray")
    image.resize(_THUMBNAIL).save(jpeg := io.BytesIO(), "jpeg", quality=88)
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


def render_report(metrics: dict[str, Any], config: dict[str, Any], lists: Sequence[RankedList]) -> str:
    """The page of one run."""
    from reid_sparse.report.plots import curves

    return render(
        "run.html",
        title=title(metrics),
        scores=score_table(metrics),
        attributes=metrics["attributes"] and attribute_table(metrics["attributes"]),
        facts=facts(metrics),
        synthetic=metrics["synthetic"],
        curves=curves(metrics["history"]),
        lists=lists,
        recipe=json.dumps(config["recipe"], indent=2),
    )
