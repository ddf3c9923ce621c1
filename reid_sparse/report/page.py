"""One self-contained HTML page for a run."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image, ImageOps

from reid_sparse.report.plots import curves
from reid_sparse.report.ranking import RankedList
from reid_sparse.report.summary import facts, score_table, title


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _thumbnail(path: Path) -> str:
    jpeg = io.BytesIO()
    with Image.open(path) as image:
        ImageOps.exif_transpose(image).convert("RGB").resize((64, 128)).save(jpeg, "jpeg", quality=88)
    return _data_url("jpeg", jpeg.getvalue())


def render_report(metrics: dict[str, Any], config: dict[str, Any], lists: Sequence[RankedList]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("report.html").render(
        title=title(metrics),
        table=score_table(metrics),
        facts=facts(metrics),
        synthetic=metrics["synthetic"],
        curves=_data_url("png", curves(metrics["history"])),
        lists=lists,
        thumbnail=_thumbnail,
        recipe=json.dumps(config["recipe"], indent=2),
    )
