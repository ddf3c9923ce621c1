"""Picks queries to show, and their nearest gallery images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from reid_sparse.retrieval import Scores, TwoPart, similarity


class Crop(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def identity(self) -> str: ...
    @property
    def camera(self) -> int | None: ...


@dataclass(frozen=True)
class RankedList:
    query: Crop
    average_precision: float
    results: list[tuple[Crop, float]]  # with their cosines


def ranked_lists(
    scores: Scores,
    queries: Sequence[Crop],
    gallery: Sequence[Crop],
    query_embeddings: TwoPart,
    gallery_embeddings: TwoPart,
    count: int = 12,
    length: int = 10,
) -> list[RankedList]:
    """Queries at even steps from the worst AP to the best, so that the choice flatters nothing."""
    scored = np.flatnonzero(~np.isnan(scores.average_precision))
    by_precision = scored[np.argsort(scores.average_precision[scored], kind="stable")]
    chosen = by_precision[np.linspace(0, len(scored) - 1, min(count, len(scored))).round().astype(int)].tolist()
    cosines = similarity(TwoPart(*(part[chosen] for part in query_embeddings)), gallery_embeddings).cpu().numpy()
    lists = []
    for n, row in zip(chosen, cosines, strict=True):
        query, results = queries[n], list[tuple[Crop, float]]()
        for item in np.argsort(-row, kind="stable"):
            crop = gallery[item]
            if query.camera is None or (crop.identity, crop.camera) != (query.identity, query.camera):
                results.append((crop, float(row[item])))
            if len(results) == length:
                break
        lists.append(RankedList(query, float(scores.average_precision[n]), results))
    return lists
