"""The score under which a person is called absent. A score is a best cosine less the query's offset (see `cohort`).

How low a present person may score depends on the cameras, and on how many crops of each person the index holds. So the
index is asked, with no labels: some of its own items search the other cameras' items. Those whose person is on no other
camera only lower the result, which errs on the safe side.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from torch import Tensor

from reid_sparse.retrieval.cohort import cohort_offsets
from reid_sparse.retrieval.embeddings import TwoPart, similarity, unit_parts

MISS_RATE = 0.05  # the most of the people who are present that may be called absent

_TARGET_MISS_RATE = 0.04  # it leaves room for the error of the sample
_MIN_TRIALS = 50
ABSENCE_TRIALS = 1500


def _miss_rate_quantile(scores: Tensor) -> float | None:
    """Returns the score that a share _TARGET_MISS_RATE of such scores fall under, or None if they are too few."""
    if len(scores) < _MIN_TRIALS:
        return None
    rank = math.floor(_TARGET_MISS_RATE * (len(scores) + 1))
    return float(scores.kthvalue(rank).values)


def _distinct_views(items: TwoPart, cameras: Tensor, max_cosine: float) -> list[int]:
    """Returns one of each group of a camera's crops that are above `max_cosine`, so that a long track counts once."""
    is_alike = similarity(items, items) > max_cosine
    is_same_camera = cameras[:, None] == cameras
    repeats = (is_alike & is_same_camera).numpy()
    distinct_rows: list[int] = []
    for row, repeated in enumerate(repeats):
        if not repeated[distinct_rows].any():
            distinct_rows.append(row)
    return distinct_rows


def least_index_score(queries: TwoPart, cameras: Tensor, best_cosines: Tensor, cohort: TwoPart | None) -> float | None:
    """Returns a score that few of an index's people fall under, from some items' best cosines on other cameras."""
    views = _distinct_views(queries, cameras, float(best_cosines.median()))
    scores = best_cosines - cohort_offsets(queries, cohort)
    return _miss_rate_quantile(scores[views])


def least_pair_score(
    embeddings: TwoPart, identities: Sequence[Hashable], cameras: Sequence[Hashable], cohort: TwoPart | None
) -> float | None:
    """Returns a score that few people fall under even with only one crop in the index, from another camera."""
    rng = np.random.default_rng(0)
    crops: dict[Hashable, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (identity, camera) in enumerate(zip(identities, cameras, strict=True)):
        crops[identity][camera].append(row)
    people = [list(by_camera.values()) for by_camera in crops.values() if len(by_camera) > 1]
    if len(people) < _MIN_TRIALS:
        return None
    query_rows = []
    item_rows = []
    for views in people * math.ceil(ABSENCE_TRIALS / len(people)):
        query_view, item_view = rng.permutation(len(views))[:2]
        query_rows.append(int(rng.choice(views[query_view])))
        item_rows.append(int(rng.choice(views[item_view])))
    queries = embeddings[query_rows]
    query_u, query_v = unit_parts("query", queries)
    item_u, item_v = unit_parts("gallery", embeddings[item_rows])
    identity_cosines = (query_u * item_u).sum(1).cpu()
    attribute_cosines = (query_v * item_v).sum(1).cpu()
    return _miss_rate_quantile(identity_cosines * attribute_cosines - cohort_offsets(queries, cohort))
