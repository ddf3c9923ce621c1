"""How common a look is. Common looks score high against strangers, so their scores count for less.

A cohort is a set of people to compare with: the mean embedding of each of the model's training people. A query's
handicap is a share of its mean cosine with the nearest of them.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from reid_sparse.retrieval.embeddings import TwoPart, pooled, similarity

# Chosen on held-out training people of Market-1501, where 3 to 6 people and weights up to 0.65 do about as well.
_NEAREST = 5
_WEIGHT = 0.5


def make_cohort(embeddings: TwoPart, identities: Sequence[Hashable] | np.ndarray) -> TwoPart:
    """Returns each person's mean embedding, in half precision and on the CPU."""
    _, people = np.unique(np.asarray(identities), return_inverse=True)
    membership = torch.nn.functional.one_hot(torch.from_numpy(people)).T  # [people, images]
    means = pooled(embeddings, membership)
    return TwoPart(means.u.half().cpu(), means.v.half().cpu())


def handicaps(queries: TwoPart, cohort: TwoPart | None) -> Tensor:
    """Returns what is taken off each query's cosines before they meet a threshold. With no cohort, that is 0."""
    if cohort is None:
        return torch.zeros(len(queries))
    nearest = similarity(queries, cohort).topk(min(_NEAREST, len(cohort))).values
    return _WEIGHT * nearest.mean(1)
