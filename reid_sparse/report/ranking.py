"""Picks queries to show, and their nearest gallery images."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from reid_sparse.retrieval import Scores, TwoPart, similarity


class Crop(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def identity(self) -> str: ...


@dataclass(frozen=True)
class RankedList:
    query: Crop
    average_precision: float
    results: list[tuple[Crop, float]]  # with their cosines


def worst_to_best(scores: Scores, count: int) -> list[int]:
    """Queries at even steps from the worst AP to the best, so that the choice flatters nothing."""
    scored = np.flatnonzero(~np.isnan(scores.average_precision))
    by_precision = scored[np.argsort(scores.average_precision[scored], kind="stable")]
    return by_precision[np.linspace(0, len(scored) - 1, min(count, len(scored))).round().astype(int)].tolist()


def ranked_lists(
    chosen: list[int],
    scores: Scores,
    crops: Sequence[Sequence[Crop]],
    embeddings: Sequence[TwoPart],
    cameras: Sequence[Sequence[Hashable]],
    length: int = 10,
) -> list[RankedList]:
    """For the `chosen` queries. `crops`, `embeddings` and `cameras` each hold the queries' and the gallery's."""
    cosines = similarity(embeddings[0][chosen], embeddings[1]).cpu().numpy()
    lists = []
    for n, row in zip(chosen, cosines, strict=True):
        own_view = crops[0][n].identity, cameras[0][n]
        items = (
            item for item in np.argsort(-row, kind="stable") if (crops[1][item].identity, cameras[1][item]) != own_view
        )
        results = [(crops[1][item], float(row[item])) for item in islice(items, length)]
        lists.append(RankedList(crops[0][n], float(scores.average_precision[n]), results))
    return lists
