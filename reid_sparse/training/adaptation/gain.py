"""Measures, with no labels, whether adapting has made a model better.

Before training, the starting model's clusters name some people, whose crops are never trained on. Afterwards both
models search for them. The matches are the starting model's own guesses, so the test leans towards that model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reid_sparse.data.unlabelled import Unlabelled
from reid_sparse.errors import InputError, TrainingError
from reid_sparse.retrieval import Clusters, TwoPart, cluster_whole_people, similarity

MIN_HELD_OUT_PEOPLE = 5  # that are held out
_MAX_HELD_OUT_PEOPLE = 25  # each one is lost to training
_MAX_HELD_OUT_SHARE = 0.25  # of the crops
_MAX_QUERIES = 32  # of a person
_EPS = 1e-6


def _choose_people(clusters: Clusters, rng: np.random.Generator) -> list[Tensor]:
    """Returns the rows of the crops of some people. A person is a group, with the groups that are linked to it."""
    groups = clusters.groups
    links = clusters.links
    shuffled = groups[rng.permutation(len(groups))]
    is_linked = torch.isin(shuffled, links)
    has_two_crops = groups.bincount()[shuffled] > 1
    candidates = torch.cat([shuffled[is_linked], shuffled[has_two_crops]])  # a match across cameras is the better test
    is_held_out = torch.zeros(len(groups), dtype=torch.bool)
    people = []
    for group in dict.fromkeys(candidates.tolist()):
        partners = links[(links == group).any(1)]
        rows = ((groups == group) | torch.isin(groups, partners)).nonzero()[:, 0]
        has_room = is_held_out.sum() + len(rows) <= _MAX_HELD_OUT_SHARE * len(groups)
        if has_room and not is_held_out[rows].any():
            is_held_out[rows] = True
            people.append(rows)
        if len(people) == _MAX_HELD_OUT_PEOPLE:
            break
    return people


def _separation(embeddings: TwoPart, rows: Tensor, groups: Tensor) -> float:
    """Returns by how many standard deviations a person's matches score above all other people's crops."""
    queries = rows[:: math.ceil(len(rows) / _MAX_QUERIES)]
    scores = similarity(embeddings[queries], embeddings).cpu()
    is_stranger = torch.ones(len(groups), dtype=torch.bool).index_fill_(0, rows, False)
    deviation, mean = torch.std_mean(scores[:, is_stranger], dim=1, keepdim=True)
    is_match = groups[queries, None] != groups[rows]
    if not is_match.any():  # one camera has seen the person
        is_match = queries[:, None] != rows
    return float(((scores[:, rows] - mean) / deviation.clamp(min=_EPS))[is_match].mean())


@dataclass(frozen=True)
class HeldOutScores:
    """The mean separation of the held-out people, in standard deviations of strangers' scores."""

    people: int
    before: float
    after: float
    standard_error: float  # of the difference

    def require_gain(self) -> None:
        """Raises TrainingError unless the separation has grown by more than its standard error."""
        if not self.after - self.before > self.standard_error:
            raise TrainingError(
                f"adapting has not made the model better, so no model is written: the separation of {self.people} "
                f"held-out people went from {self.before:.2f} to {self.after:.2f} (standard error "
                f"{self.standard_error:.2f}). Keep the starting model, or adapt on more people whom several cameras see"
            )


class HeldOutPeople:
    """Chooses the people by the starting model's `streams`, and scores its `embeddings`. Both are of all crops."""

    def __init__(self, crops: Unlabelled, streams: Sequence[Tensor], embeddings: TwoPart, seed: int) -> None:
        clusters = cluster_whole_people(streams, crops.cameras, crops.tracks)
        self._groups = clusters.groups
        self._people = _choose_people(clusters, np.random.default_rng(seed))
        if len(self._people) < MIN_HELD_OUT_PEOPLE:
            raise InputError(
                f"{crops.name} seems to show too few people: to measure its gain, adapting holds out "
                f"{MIN_HELD_OUT_PEOPLE} who have two crops or more, but {_MAX_HELD_OUT_SHARE:.0%} of the crops hold "
                f"only {len(self._people)}. Add crops of more people"
            )
        self.training_rows = np.setdiff1d(np.arange(len(crops)), torch.cat(self._people).numpy())
        self._before = self._separations(embeddings)

    def _separations(self, embeddings: TwoPart) -> np.ndarray:
        return np.array([_separation(embeddings, rows, self._groups) for rows in self._people])

    def scores(self, adapted: TwoPart) -> HeldOutScores:
        """Takes the adapted model's embeddings of all crops."""
        after = self._separations(adapted)
        standard_error = (after - self._before).std(ddof=1) / math.sqrt(len(after))
        return HeldOutScores(len(after), float(self._before.mean()), float(after.mean()), float(standard_error))
