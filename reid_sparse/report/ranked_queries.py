"""Picks queries to show, with their nearest gallery images and the true matches that were missed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reid_sparse.data import Sample
from reid_sparse.evaluation import Evaluation
from reid_sparse.retrieval import Scores, similarity

_MAX_SHOWN_MISSES = 3  # for each query


class RankedImage(NamedTuple):
    sample: Sample
    cosine: float
    rank: int  # from 1


@dataclass(frozen=True)
class RankedList:
    query: Sample
    average_precision: float
    results: list[RankedImage]
    missed: list[RankedImage]  # some of the true matches that rank after the results, the best and the worst among them
    missed_count: int


def _even_steps(length: int, count: int) -> list[int]:
    """Returns up to `count` positions in a sequence, from its first to its last."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()


def worst_to_best(scores: Scores, count: int) -> list[int]:
    """Returns queries at even steps from the worst AP to the best, so that the choice is not biased."""
    scored = np.flatnonzero(~np.isnan(scores.average_precision))
    by_precision = scored[np.argsort(scores.average_precision[scored], kind="stable")]
    return by_precision[_even_steps(len(scored), count)].tolist()


def _ranking(evaluation: Evaluation, query: int, cosines: np.ndarray) -> list[RankedImage]:
    """Returns the gallery in its order for one query, without the images that the protocol gives no rank."""
    query_ids, gallery_ids, query_views, gallery_views = evaluation.protocol
    query_identity_and_view = query_ids[query], query_views[query]
    order = np.argsort(-cosines, kind="stable").tolist()
    items = [item for item in order if (gallery_ids[item], gallery_views[item]) != query_identity_and_view]
    return [
        RankedImage(evaluation.dataset.gallery[item], float(cosines[item]), rank) for rank, item in enumerate(items, 1)
    ]


def ranked_lists(evaluation: Evaluation, queries: list[int], length: int = 10) -> list[RankedList]:
    """Returns a list for each of these queries, by the two-part embedding."""
    all_cosines = similarity(evaluation.query.two_part[queries], evaluation.gallery.two_part).cpu().numpy()
    lists = []
    for query, cosines in zip(queries, all_cosines, strict=True):
        sample = evaluation.dataset.query[query]
        ranking = _ranking(evaluation, query, cosines)
        missed = [ranked for ranked in ranking[length:] if ranked.sample.identity == sample.identity]
        shown = [missed[position] for position in _even_steps(len(missed), _MAX_SHOWN_MISSES)]
        precision = float(evaluation.two_part.average_precision[query])
        lists.append(RankedList(sample, precision, ranking[:length], shown, len(missed)))
    return lists
