"""What embeddings say about who is who, on a scale that is measured on the footage itself.

Two boxes in one frame show two people, and two boxes of one track show one. So the cosines of both kinds are known with
no labels, whatever the model. A model that cannot tell the kinds apart gives little evidence, and leaves the decision
to motion. Where the footage has few pairs of a kind, as when people are alone, a prior fills in.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reid_sparse.tracking.boxes.table import MAX_COVERED_SHARE, NO_TRACK, Boxes, are_apart
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE
from reid_sparse.tracking.linking.sample_rate import SampleRate, pairs_apart
from reid_sparse.tracking.linking.visibility import embedding_weights, occluded_shares_of

_LAGS_SECONDS = (0.9, 2.9, 7.9)  # at which one person's cosines are measured; they fall as the view changes
_PRIOR_WEIGHT_PEOPLE = 2.0  # so many measured people, or pairs of people, count as much as the prior
_MAX_BOXES_PAIRED = 20  # of one frame
_MAX_PAIRS = 4000
_HIGH_RATE_CENTRING_SHARE = 0.5  # of the mean embedding that is taken out at a high rate, where more joined worse

_POOLING_GAIN = 3.0  # the mean cosine of two tracklets varies less than that of two boxes
_UNDECIDED_SHARES = (0.35, 0.55)  # the bounds of the undecided cosine, on the way from two people's to one person's
_HALF_TRUST_BOXES = 1.0  # so many boxes count for half of what very many do
_OCCLUDED_SHARE = 0.5
_MAX_LOG_ODDS = 20.0  # more than motion ever gives, so a clear change of appearance always splits a track
_MAX_LOG_ODDS_AGAINST_A_BOX = 5.0  # since any one crop may be spoilt, as by a pillar

# A total is a weighted sum over some boxes: of their embeddings, their times, their squared times, and 1.
_EMBEDDING = slice(-3)
_TIME, _SQUARED_TIME, _WEIGHT = range(-3, 0)


class _Distances(NamedTuple):
    """How 1 - cosine is distributed in one kind of pair."""

    mean: float
    deviation: float

    def scaled(self, factor: float) -> "_Distances":
        return _Distances(factor * self.mean, factor * self.deviation)

    def updated(self, embeddings: np.ndarray, pairs: np.ndarray, people: np.ndarray) -> "_Distances":
        """Returns a blend with the distances in these pairs of rows. The more people they show, the more they count."""
        if not len(pairs):
            return self
        distances = 1 - _dot(embeddings[pairs[:, 0]], embeddings[pairs[:, 1]])
        share = _measured_share(people[pairs])
        mean = share * distances.mean() + (1 - share) * self.mean
        variance = share * distances.var() + (1 - share) * self.deviation**2
        return _Distances(mean, np.sqrt(variance))


# As shares of the distance between unrelated embeddings.
_SAME_PERSON_PRIOR = _Distances(0.15, 0.12)
_DIFFERENT_PEOPLE_PRIOR = _Distances(0.75, 0.15)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d->...", first, second)


def _measured_share(pairs_of_people: np.ndarray) -> float:
    """Returns how much some pairs count beside the prior, from 0 to 1. Those of the same people count once."""
    count = len(np.unique(np.sort(pairs_of_people), axis=0))
    return count / (count + _PRIOR_WEIGHT_PEOPLE)


def _pairs_of_two_people(boxes: Boxes, is_usable: np.ndarray) -> np.ndarray:
    """Returns pairs of rows that are in one frame and apart: [pairs, 2]."""
    frame_pairs = []
    for rows in boxes.by_frame():
        rows = rows[is_usable[rows]][:_MAX_BOXES_PAIRED]
        frame_pairs.append(rows[np.argwhere(np.triu(are_apart(boxes.corners[rows])))])
    pairs = np.concatenate(frame_pairs)
    return pairs[:: 1 + len(pairs) // _MAX_PAIRS]


def _unrelated_distance(embeddings: np.ndarray) -> float:
    """Returns the mean of 1 - cosine between an embedding and a shuffled copy. It is under 1 if all values are > 0."""
    return 1 - np.square(embeddings.sum(1)).mean() / embeddings.shape[1]


def _log_odds_line(same: _Distances, different: _Distances) -> tuple[float, float]:
    """Returns the slope of the log-odds in the cosine, and the cosine at which they are 0."""
    separation = max(0, different.mean - same.mean)
    variance = (same.deviation**2 + different.deviation**2) / 2 + 1e-6
    share = np.clip(different.deviation / (same.deviation + different.deviation + 1e-6), *_UNDECIDED_SHARES)
    return _POOLING_GAIN * separation / variance, 1 - different.mean + share * separation


@dataclass(frozen=True)
class Appearance:
    """The embeddings of some boxes, and the lines that take their cosines to log-odds."""

    terms: np.ndarray  # [n, d + 3]: each box's total; zeros where it was not embedded
    is_occluded: np.ndarray  # [n]: whether a box at a low sample rate shows mostly somebody in front
    slopes: np.ndarray  # one for each of the lags
    undecided_cosines: np.ndarray

    @classmethod
    def measure(
        cls, boxes: Boxes, tracks: list[np.ndarray], overlaps: np.ndarray, sample_rate: SampleRate
    ) -> "Appearance":
        """Measures both kinds of cosine. Each track is the rows of what is probably one person."""
        is_embedded = boxes.is_embedded
        occluded_shares = occluded_shares_of(boxes)
        is_occluded = ~sample_rate.is_high & (occluded_shares > _OCCLUDED_SHARE)
        if not is_embedded.any():
            return cls(
                np.zeros((len(boxes), 3)), is_occluded, np.zeros(len(_LAGS_SECONDS)), np.zeros(len(_LAGS_SECONDS))
            )
        is_clear = is_embedded & (sample_rate.is_high | (occluded_shares <= MAX_COVERED_SHARE))
        tracks = [rows[is_clear[rows]] for rows in tracks]
        people = np.full(len(boxes), NO_TRACK)
        for person, rows in enumerate(tracks):
            people[rows] = person
        different_pairs = _pairs_of_two_people(boxes, (people != NO_TRACK) & (boxes.scores >= CONFIDENT_SCORE))

        # What all people on this camera share says nothing, so it is taken out, as far as enough people show it.
        embeddings = boxes.embeddings.astype(np.float32)
        unrelated = _unrelated_distance(embeddings[is_embedded])
        if len(different_pairs):
            share = _measured_share(people[different_pairs])
            if sample_rate.is_high.all():
                share *= _HIGH_RATE_CENTRING_SHARE
            embeddings -= share * embeddings[np.unique(different_pairs)].mean(0)
            lengths = np.linalg.norm(embeddings, axis=1, keepdims=True)
            embeddings /= lengths
            unrelated /= np.square(lengths[is_embedded]).mean()

        different = _DIFFERENT_PEOPLE_PRIOR.scaled(unrelated).updated(embeddings, different_pairs, people)
        same = _SAME_PERSON_PRIOR.scaled(unrelated)
        lines = []
        for lag in _LAGS_SECONDS:
            same = same.updated(embeddings, pairs_apart(boxes.times, tracks, lag), people)
            lines.append(_log_odds_line(same, different))

        times = boxes.times - boxes.times[0]
        terms = np.column_stack([embeddings, times, times**2, np.ones(len(boxes))])
        terms *= embedding_weights(boxes, overlaps, occluded_shares, sample_rate)[:, None]
        terms[~is_embedded] = 0
        return cls(terms, is_occluded, *np.transpose(lines))

    def has_embedding(self, rows: np.ndarray) -> np.ndarray:
        return self.terms[rows, _WEIGHT] > 0

    def evidence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns the log-odds that two totals, which are sums of `terms`, are of one person. They broadcast."""
        pair_weight = np.maximum(first[..., _WEIGHT] * second[..., _WEIGHT], 1e-6)
        mean_cosine = _dot(first[..., _EMBEDDING], second[..., _EMBEDDING]) / pair_weight
        squared_times = (
            first[..., _SQUARED_TIME] * second[..., _WEIGHT] + second[..., _SQUARED_TIME] * first[..., _WEIGHT]
        )
        lag = np.sqrt(abs(squared_times - 2 * first[..., _TIME] * second[..., _TIME]) / pair_weight)  # root mean square
        slope = np.interp(lag, _LAGS_SECONDS, self.slopes)
        undecided_cosine = np.interp(lag, _LAGS_SECONDS, self.undecided_cosines)
        min_weight = np.minimum(first[..., _WEIGHT], second[..., _WEIGHT])
        trust = min_weight / (min_weight + _HALF_TRUST_BOXES)
        log_odds = trust * slope * (mean_cosine - undecided_cosine)

        limit_against = np.minimum(_MAX_LOG_ODDS, _MAX_LOG_ODDS_AGAINST_A_BOX * min_weight + 1e-6)
        limit = np.where(log_odds > 0, _MAX_LOG_ODDS, limit_against)
        return limit * np.tanh(log_odds / limit)
