"""What a study adds to the report."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from PIL import Image

from reid_sparse.report.ranked_queries import RankedList
from reid_sparse.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    title: str
    claim: str  # what the paper says
    method: str  # what was done here
    results: dict[str, Any]  # as in the study's JSON file
    tables: list[Table] = field(default_factory=list)
    figure: "Figure | None" = None
    rankings: list[dict[str, RankedList]] = field(default_factory=list)  # for one query, by each model
    pictures: dict[str, list[tuple[Image.Image, str]]] = field(default_factory=dict)  # rows of captioned crops
