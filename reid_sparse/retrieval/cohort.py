"""How common a look is. Common looks score high against strangers, so their scores count for less.

A cohort is a set of common looks. Each is the mean embedding of a group of training people who look alike, so that no
vector stands for one person.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.retrieval.embeddings import TwoPart, pooled, similarity

MIN_COHORT_PEOPLE = 200  # the groups of fewer people give their members away, and raise no rate of matches

# These were chosen on half of Market-1501's test people.
_GROUP_PEOPLE = 10
_GROUPINGS = 3  # any one grouping parts some people who look alike
_K_MEANS_STEPS = 10
_NEAREST_GROUPS = 5
_OFFSET_WEIGHT = 0.5


def _group_means(people: TwoPart, generator: torch.Generator) -> TwoPart:
    """Returns the means of groups of at least _GROUP_PEOPLE, by k-means with groups of equal size."""
    from scipy.optimize import linear_sum_assignment

    group_count = len(people) // _GROUP_PEOPLE
    group_of_slot = torch.arange(len(people)) % group_count
    means = people[torch.randperm(len(people), generator=generator)[:group_count]]
    for _ in range(_K_MEANS_STEPS):
        _, slots = linear_sum_assignment(similarity(people, means).cpu()[:, group_of_slot], maximize=True)
        means = pooled(people, functional.one_hot(group_of_slot[slots]).T)
    return means


def make_cohort(embeddings: TwoPart, identities: Sequence[Hashable] | np.ndarray) -> TwoPart:
    """Returns the groups' mean embeddings, in half precision and on the CPU."""
    names, people = np.unique(np.asarray(identities), return_inverse=True)
    if len(names) < MIN_COHORT_PEOPLE:
        raise ValueError(f"a cohort needs at least {MIN_COHORT_PEOPLE} people; got {len(names)}")
    means = pooled(embeddings, functional.one_hot(torch.from_numpy(people)).T)
    generator = torch.Generator().manual_seed(0)
    groupings = [_group_means(means, generator) for _ in range(_GROUPINGS)]
    return TwoPart(*(torch.cat(parts).half().cpu() for parts in zip(*groupings, strict=True)))


def cohort_offsets(queries: TwoPart, cohort: TwoPart | None) -> Tensor:
    """Returns how far each query's thresholds are raised: by a share of its cosines with the nearest of the cohort."""
    if cohort is None:
        return torch.zeros(len(queries))
    nearest = similarity(queries, cohort).topk(min(_NEAREST_GROUPS, len(cohort))).values
    return _OFFSET_WEIGHT * nearest.mean(1)
