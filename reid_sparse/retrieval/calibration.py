"""The cosine under which a best match is "no match".

A stranger's best score rises with the size of the gallery, so strangers' best scores are kept for a ladder of sizes.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from reid_sparse.retrieval.embeddings import Embeddings, comparable_parts, cosine_blocks, select

MAX_RATE = 0.2  # only this top share of the scores is kept

MAX_TRIALS = 4000
_GALLERIES = 16  # random orders of the gallery, so that no one draw decides the small sizes


@dataclass(frozen=True)
class Calibration:
    source: str  # who the strangers were
    trials: int  # queries by strangers
    sizes: list[int]  # of the gallery, rising
    best_scores: list[list[float]]  # for each size, the highest of the trials' best scores, falling

    def threshold(self, size: int, rate: float) -> float | None:
        """A stranger's best score among `size` items is above this in at most `rate` of queries.

        Past the largest size, the rate is divided by the excess. None if the trials are too few to show that rate.
        """
        if not 0 < rate <= MAX_RATE:
            raise ValueError(f"rate must be above 0 and at most {MAX_RATE}; got {rate}")
        step = min(int(np.searchsorted(self.sizes, size)), len(self.sizes) - 1)
        allowed = math.floor(rate * min(1, self.sizes[step] / max(size, 1)) * (self.trials + 1))
        return self.best_scores[step][allowed - 1] if allowed else None


def calibrate(
    source: str,
    query: Embeddings,
    gallery: Embeddings,
    query_ids: Sequence[Hashable] | None = None,
    gallery_ids: Sequence[Hashable] | None = None,
) -> Calibration:
    """Each query is made a stranger by hiding its identity's items. With no identities, all are strangers already."""
    rng = np.random.default_rng(0)
    trials = rng.permutation(len(query[0] if isinstance(query, tuple) else query))[:MAX_TRIALS]
    queries, items = comparable_parts(select(query, torch.from_numpy(trials)), gallery)
    size = len(items[0])
    sizes = [*(1 << power for power in range((size - 1).bit_length())), size]
    orders, members = [rng.permutation(size) for _ in range(_GALLERIES)], dict[Hashable, list[int]]()
    for item, identity in enumerate(gallery_ids or ()):
        members.setdefault(identity, []).append(item)
    best = np.empty((len(trials), len(sizes)))
    for n, scores in enumerate(row for block in cosine_blocks(queries, items) for row in block.cpu().numpy()):
        if query_ids is not None:
            scores[members.get(query_ids[trials[n]], [])] = -1
        best[n] = np.maximum.accumulate(np.maximum.reduceat(scores[orders[n % _GALLERIES]], [0, *sizes[:-1]]))
    top = np.sort(best, 0)[::-1][: math.ceil(MAX_RATE * (len(trials) + 1))]
    return Calibration(source, len(trials), sizes, (np.ceil(top.T * 1e5) / 1e5).tolist())
