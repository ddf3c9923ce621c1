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
from reid_sparse.report.hit_text import file_note, format_tags, format_time, format_time_span
from reid_sparse.report.ranked_queries import ranked_lists, worst_to_best
from reid_sparse.report.summary import (
    attribute_table,
    camera_table,
    cmc_by_name,
    embedding_score_table,
    is_scored,
    other_sets_table,
    report_facts,
    report_title,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_QUERIES = 12


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _thumbnail_url(image: Path | bytes | Image.Image) -> str:
    """Returns the data URL of a thumbnail of a file, its bytes, or an image. It is grey if that cannot be read."""
    try:
        image = open_image(Path("in memory"), image) if isinstance(image, bytes) else image
        image = open_image(image) if isinstance(image, Path) else image
    except InputError:
        image = Image.new("RGB", THUMBNAIL_SIZE, "lightgray")
    jpeg = io.BytesIO()
    image.resize(THUMBNAIL_SIZE).save(jpeg, "jpeg", quality=88)
    return _data_url("jpeg", jpeg)


def _jpeg_url(content: bytes) -> str:
    return _data_url("jpeg", io.BytesIO(content))


def _figure_url(figure: "Figure") -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    return _data_url("png", png)


# What any page of hits may call.
TEMPLATE_HELPERS = {
    "thumbnail_url": _thumbnail_url,
    "jpeg_url": _jpeg_url,
    "file_note": file_note,
    "format_tags": format_tags,
    "format_time": format_time,
    "format_time_span": format_time_span,
}


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.globals.update(TEMPLATE_HELPERS, figure_url=_figure_url)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def render_report(metrics: dict[str, Any], recipe: dict[str, Any] | None, evaluation: Evaluation | None) -> str:
    """Returns the page of a run or of an evaluation. `recipe` is from `Recipe.shareable`."""
    from reid_sparse.report.run_plots import cmc_curves, training_curves

    scored_sets = [set_metrics for set_metrics in (metrics, *metrics.get("other_sets", ())) if is_scored(set_metrics)]
    history = metrics.get("history")
    return render(
        "run.html",
        title=report_title(metrics),
        scores=is_scored(metrics) and embedding_score_table(metrics),
        other_sets=metrics.get("other_sets") and other_sets_table(metrics),
        facts=report_facts(metrics),
        curves=history and training_curves(history),
        cmc=scored_sets and cmc_curves(cmc_by_name(metrics)),
        camera_tables=[
            (set_metrics["dataset"], camera_table(set_metrics))
            for set_metrics in scored_sets
            if set_metrics.get("camera_pairs")
        ],
        rankings=evaluation and ranked_lists(evaluation, worst_to_best(evaluation.two_part, _SHOWN_QUERIES)),
        synthetic=metrics["synthetic"],
        attributes=metrics.get("attributes") and attribute_table(metrics["attributes"]),
        recipe=recipe and json.dumps(recipe, indent=2),
    )
