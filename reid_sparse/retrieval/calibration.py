"""The scores that strangers get, from which the threshold of a match is set.

A stranger is a person who is not in the gallery, and a trial is one query by a stranger. A score here is a cosine less
the query's offset (see `cohort`). A stranger's best score rises with the size of the gallery, so strangers' best
scores are kept for a series of sizes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.retrieval.cohort import cohort_offsets
from reid_sparse.retrieval.embeddings import TwoPart, concatenated, pooled, similarity, unit_parts

MAX_RATE = 0.2  # only this top share of the scores is kept
MAX_TRIALS = 4000

TRIALS_PER_PERSON = 2  # a person's crops fail together, so more of them show no lower a rate

_GALLERY_ORDERS = 16  # random orders of the gallery, so that no one draw decides the small sizes
_CHUNK_ITEMS = 16384  # gallery items that are compared at a time
_MAX_POOLED_IMAGES = 8
_PAIR_SAMPLE_ITEMS = 512
_RATE_TOLERANCE = 1e-9
_MIN_CENTRE_PEOPLE = 50  # the mean of fewer is noisy, and could give them away
_NEW_CAMERAS_COSINE = 0.05  # the median cosine of two items is about 0 on cameras that the model knows


def _centre_offsets(queries: TwoPart, centres: Sequence[Tensor]) -> Tensor:
    """Returns about each query's mean cosine with some people, from their mean u and their mean v."""
    u, v = (part.cpu() for part in unit_parts("query", queries))
    mean_u, mean_v = centres
    return (u * mean_u).sum(1) * (v * mean_v).sum(1)


@dataclass(frozen=True)
class Calibration:
    """A record of strangers' best scores."""

    source: str  # who the strangers were
    trials: int  # queries by strangers
    sizes: list[int]  # of the gallery, rising
    best_scores: list[list[float]]  # for each size, the highest of the trials' best scores, falling
    pooled_scores: list[list[float]]  # the same for queries of several images
    independent_trials: int
    typical_cosine: float  # the median between two of the gallery's items
    high_cosine: float  # that a share MAX_RATE of those pairs are above
    present_score: float | None = None  # see `least_pair_score`
    centre: list[list[float]] = field(default_factory=list)  # on new cameras, the strangers' mean u and mean v

    def _extrapolation_factor(self, size: int) -> float:
        """Returns how many times as large `size` is as the largest gallery that was tried, and at least 1."""
        return max(1, size / self.sizes[-1])

    def lowest_rate(self, size: int) -> float:
        """Returns the lowest rate that the trials can show: even the highest of n scores is passed by one in n + 1."""
        return self._extrapolation_factor(size) / (self.independent_trials + 1)

    def threshold(self, size: int, rate: float, several_images: bool = False) -> float | None:
        """Returns the score that a stranger's best among `size` items is above in at most `rate` of queries.

        For 10 times the largest size that was tried, it is the threshold of a 10 times lower rate. Returns None if the
        trials are too few to show the rate.
        """
        if not 0 < rate <= MAX_RATE:
            raise ValueError(f"rate must be above 0 and at most {MAX_RATE}; got {rate}")
        step = min(int(np.searchsorted(self.sizes, size)), len(self.sizes) - 1)
        if rate < self.lowest_rate(size) - _RATE_TOLERANCE:
            return None
        spare_rate = (rate - self.lowest_rate(size)) / self._extrapolation_factor(size)
        rank = math.floor(spare_rate * (self.trials + 1) + _RATE_TOLERANCE)
        if several_images:
            return max(self.best_scores[step][rank], self.pooled_scores[step][rank])
        return self.best_scores[step][rank]

    def holds_at(self, typical_cosine: float) -> bool:
        """Returns whether it is valid for items with this median cosine. On other cameras, people look more alike."""
        return typical_cosine <= self.high_cosine

    def shift(self, query: TwoPart, typical_cosine: float) -> float:
        """Returns how far a threshold rises: for a query near the centre, and for items more alike than the gallery."""
        drift = max(0, typical_cosine - self.typical_cosine)
        if not self.centre:
            return drift
        return drift + float(_centre_offsets(query, [torch.tensor(part) for part in self.centre]))


def pair_cosines(items: TwoPart) -> Tensor:
    """Returns the cosine of each pair of n items, once: [n * (n - 1) / 2], on the CPU."""
    above_diagonal = torch.ones(len(items), len(items), dtype=torch.bool).triu(1)
    return similarity(items, items).cpu()[above_diagonal]


def _gallery_sizes(size: int) -> list[int]:
    """Returns the sizes that scores are kept for: the rounded powers of the root of 2 under `size`, and `size`."""
    powers = {round(2 ** (half_power / 2)) for half_power in range(2 * size.bit_length())}
    return [*sorted(power for power in powers if power < size), size]


def _best_cosines_by_size(
    queries: TwoPart, query_people: Tensor, gallery: TwoPart, gallery_people: Tensor, order: Tensor
) -> Tensor:
    """Returns each query's best cosine with another person among the first items in `order`: [queries, sizes]."""
    best_cosines = torch.full((len(queries),), -1.0)
    columns = []
    for added in order.tensor_split(_gallery_sizes(len(gallery))[:-1]):
        for items in added.split(_CHUNK_ITEMS):
            cosines = similarity(queries, gallery[items]).cpu()
            cosines.masked_fill_(query_people[:, None] == gallery_people[items], -1)
            best_cosines = torch.maximum(best_cosines, cosines.amax(1))
        columns.append(best_cosines)
    return torch.stack(columns, 1)


def _highest_scores(
    queries: TwoPart, query_people: Tensor, gallery: TwoPart, gallery_people: Tensor, offsets: Tensor
) -> list[list[float]]:
    """Returns for each size of `_gallery_sizes` the top share MAX_RATE of the queries' best scores, falling."""
    generator = torch.Generator().manual_seed(0)
    blocks = []
    for rows in torch.arange(len(queries)).tensor_split(min(_GALLERY_ORDERS, len(queries))):
        order = torch.randperm(len(gallery), generator=generator)
        blocks.append(_best_cosines_by_size(queries[rows], query_people[rows], gallery, gallery_people, order))
    scores = torch.cat(blocks) - offsets[:, None]
    top_count = math.ceil(MAX_RATE * (len(queries) + 1))
    highest = scores.sort(0, descending=True).values[:top_count]
    rounded_up = (highest.T.double() * 1e5).ceil() / 1e5
    return rounded_up.tolist()


def _pooled_trials(strangers: TwoPart, people: list[int], trials: list[int]) -> TwoPart:
    """Returns each trial's crop, pooled with some others of its person."""
    rng = np.random.default_rng(0)
    rows_by_person = defaultdict(list)
    for row, person in enumerate(people):
        rows_by_person[person].append(row)
    pools = []
    for row in trials:
        others = rng.permutation([other for other in rows_by_person[people[row]] if other != row])
        other_count = rng.integers(1, _MAX_POOLED_IMAGES)
        members = [row, *others[:other_count].tolist()]
        pools.append(pooled(strangers[members], torch.ones(1, len(members))))
    return concatenated(pools)


def calibrate(
    source: str,
    strangers: TwoPart,
    gallery: TwoPart,
    stranger_ids: Sequence[Hashable] | None = None,
    gallery_ids: Sequence[Hashable] | None = None,
    cohort: TwoPart | None = None,
    *,
    may_centre: bool = False,
) -> Calibration:
    """Searches the gallery for strangers, and keeps their best scores.

    The gallery's items of a stranger's own identity are hidden. With no `stranger_ids`, each crop is another person.
    On new cameras, a query near the strangers' centre scores high against everybody. `may_centre` lets that be taken
    off its scores, and `Calibration.shift` then adds it to its threshold.
    """
    names = range(len(strangers)) if stranger_ids is None else stranger_ids
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    people = [numbers[name] for name in names]
    gallery_people = torch.full((len(gallery),), -1)
    if gallery_ids is not None:
        gallery_people = torch.tensor([numbers.get(name, -1) for name in gallery_ids])
    rng = np.random.default_rng(0)
    trials = rng.permutation(len(strangers))[:MAX_TRIALS].tolist()
    trial_people = torch.tensor(people)[trials]
    sample = gallery[rng.permutation(len(gallery))[:_PAIR_SAMPLE_ITEMS].tolist()]
    pairs = pair_cosines(sample) if len(sample) > 1 else torch.ones(1)
    centre = []
    if may_centre and len(numbers) >= _MIN_CENTRE_PEOPLE and pairs.median() > _NEW_CAMERAS_COSINE:
        means = [part.cpu() for part in pooled(strangers, functional.one_hot(torch.tensor(people)).T)]
        centre = [part.mean(0).tolist() for part in means]
        centres_of_others = [(part.sum(0) - part[trial_people]) / (len(part) - 1) for part in means]
    scores = []
    for queries in (strangers[trials], _pooled_trials(strangers, people, trials)):
        offsets = cohort_offsets(queries, cohort)
        if centre:
            offsets += _centre_offsets(queries, centres_of_others)
        scores.append(_highest_scores(queries, trial_people, gallery, gallery_people, offsets))
    best_scores, pooled_scores = scores
    trials_by_person = Counter(trial_people.tolist())
    return Calibration(
        source=source,
        trials=len(trials),
        sizes=_gallery_sizes(len(gallery)),
        best_scores=best_scores,
        pooled_scores=pooled_scores,
        independent_trials=sum(min(count, TRIALS_PER_PERSON) for count in trials_by_person.values()),
        typical_cosine=float(pairs.median()),
        high_cosine=float(pairs.quantile(1 - MAX_RATE)),
        centre=centre,
    )
