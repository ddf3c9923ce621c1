"""From the scores of a search to what may be said of the person: match, possible or absent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from reid_sparse.retrieval.absence import MISS_RATE
from reid_sparse.retrieval.calibration import Calibration
from reid_sparse.retrieval.cohort import handicaps
from reid_sparse.retrieval.embeddings import TwoPart, pooled
from reid_sparse.retrieval.filters import Condition, Filter
from reid_sparse.retrieval.index import Hit, Index, Snapshot

Status = Literal["match", "possible", "absent"]

_HOW_TO_CALIBRATE = "Run `reid-sparse search calibrate`"


@dataclass(frozen=True)
class Answer:
    status: Status
    verdict: str  # the status in words, with its reason
    hits: list[Hit]  # the nearest, whether they match or not
    matches: list[bool | None]  # for each hit; None where there is no threshold
    threshold: float | None  # the cosine that a match is above; that of the first match, or else of the first hit
    false_accept_rate: float

    @property
    def labels(self) -> list[str]:
        """A word for each hit. One under the threshold may still be the person."""
        others = ["possible" if hit.fits and self.status != "absent" else "unlikely" for hit in self.hits]
        return ["match" if match else other for match, other in zip(self.matches, others, strict=True)]


@dataclass(frozen=True)
class _Query:
    """A search by the pooled embedding of one or several images."""

    embedding: TwoPart
    is_pooled: bool
    agreement: float  # the mean of the images' own cosines with an item, as a share of the pooled one's
    handicap: float
    rate: float

    @classmethod
    def of(cls, images: TwoPart, cohort: TwoPart | None, rate: float) -> "_Query":
        embedding = pooled(images, torch.ones(1, len(images)))
        agreement = float(images.u.mean(0).norm() * images.v.mean(0).norm()) if len(images) > 1 else 1
        return cls(embedding, len(images) > 1, agreement, float(handicaps(embedding, cohort)), rate)


@dataclass(frozen=True)
class _Threshold:
    cosine: float | None
    reason: str  # whom it was calibrated on, or why there is none


class _Judge:
    """Sets a query's thresholds in one state of an index."""

    def __init__(self, snapshot: Snapshot, query: _Query, own: Calibration | None, stored: Calibration | None) -> None:
        self._snapshot = snapshot
        self._query = query
        self._own = own
        self._stored = stored

    def _holds(self, calibration: Calibration, camera: int | str | None) -> bool:
        """An own calibration of format 1 has nothing to check by, and was made for these cameras."""
        is_trusted = calibration is self._own and calibration.high_cosine is None
        return is_trusted or calibration.is_like(self._snapshot.typical_cosine_on(camera))

    def _cosine(self, calibration: Calibration, camera: int | str | None) -> float | None:
        query = self._query
        score = calibration.threshold(len(self._snapshot), query.rate, several_images=query.is_pooled)
        if score is None:
            return None
        cosine = score + query.handicap + calibration.drift(self._snapshot.typical_cosine_on(camera))
        return cosine if calibration.pooled_scores else cosine / query.agreement

    def match_threshold(self, camera: int | str | None) -> _Threshold:
        """Returns the threshold for an item of this camera."""
        calibrations = list(filter(None, (self._own, self._stored)))
        holding = [calibration for calibration in calibrations if self._holds(calibration, camera)]
        for calibration in holding:
            if (cosine := self._cosine(calibration, camera)) is not None:
                return _Threshold(cosine, f"calibrated on {calibration.source}")
        if holding:
            reason = (
                f"too few strangers were tried to keep a false-accept rate of {self._query.rate * 100:g}% among "
                f"{len(self._snapshot)} items. {_HOW_TO_CALIBRATE}, or allow a higher rate"
            )
        elif calibrations:
            reason = (
                f"the calibration on {calibrations[0].source} may not hold here. The items look more alike than "
                f"its own did, as those of other cameras or of very few people do. {_HOW_TO_CALIBRATE}"
            )
        else:
            reason = f"the model has no calibration. {_HOW_TO_CALIBRATE}"
        return _Threshold(None, reason)

    def least_pair_score(self) -> float | None:
        """Returns the stored `present_score`, if it holds on every camera of the index."""
        if self._stored is None or not len(self._snapshot):
            return None
        return self._stored.present_score if self._stored.is_like(self._snapshot.highest_typical_cosine()) else None


def _count(matches: Sequence[bool | None]) -> str:
    return f"{sum(map(bool, matches))} of the best {len(matches)}"


def answer_by_attributes(index: Index, conditions: Sequence[Condition], where: Filter, top: int, rate: float) -> Answer:
    """Searches by attributes alone. They are guesses, so nobody is called absent by them."""
    with index.snapshot() as snapshot:
        found = snapshot.by_attributes(conditions, where, top)
    hits = [one.hit() for one in found]
    fits: list[bool | None] = [hit.fits for hit in hits]
    if any(fits):
        verdict = f"Match: {_count(fits)} have each asked value as their likeliest."
        return Answer("match", verdict, hits, fits, None, rate)
    verdict = "Possible: no item that is searched has each asked value as its likeliest, but attributes are guesses."
    return Answer("possible", verdict, hits, fits, None, rate)


def _in_words(status: Status, matches: Sequence[bool | None], threshold: _Threshold, rate: float) -> str:
    if status == "absent":
        return f"Absent: at most {MISS_RATE:.0%} of the people who are in the index score this low."
    if threshold.cosine is None:
        return f"Possible, but undecided: {threshold.reason}."
    limit = (
        f"above {threshold.cosine:.3f}, this query's threshold for a false-accept rate of {rate * 100:g}%, "
        f"{threshold.reason}"
    )
    if status == "match":
        return f"Match: {_count(matches)} are {limit}."
    return f"Possible: the person may be among these, though none is {limit}."


def answer_by_images(
    index: Index,
    images: TwoPart,
    *,
    own: Calibration | None,
    stored: Calibration | None,
    conditions: Sequence[Condition] = (),
    where: Filter | None = None,
    top: int = 10,
    rate: float = 0.01,
) -> Answer:
    """Searches by the embeddings of one person's images. `own` was calibrated on this index, and `stored` in training.

    Absence is judged on all items, whatever the conditions and the filter, since its rate is known for them alone.
    """
    query = _Query.of(images, index.cohort, rate)
    with index.snapshot() as snapshot:
        found, best_of_all = snapshot.by_embedding(query.embedding, conditions, where, top)
        judge = _Judge(snapshot, query, own, stored)
        thresholds = [judge.match_threshold(one.entry.tags.camera) for one in found]
        least_pair_score = judge.least_pair_score()
        is_empty = not len(snapshot)
    if is_empty:
        return Answer("absent", "Absent: the index is empty.", [], [], None, rate)
    hits = [one.hit() for one in found]
    matches = [None if t.cosine is None else hit.score > t.cosine for hit, t in zip(hits, thresholds, strict=True)]
    status: Status = "match"
    if not any(matches):
        least_scores = [score for score in (least_pair_score, index.absence_score()) if score is not None]
        status = "absent" if any(best_of_all - query.handicap < least for least in least_scores) else "possible"
    deciding = _Threshold(None, "no item passes the filters")
    if hits:
        deciding = thresholds[matches.index(True) if any(matches) else 0]
    return Answer(status, _in_words(status, matches, deciding, rate), hits, matches, deciding.cosine, rate)
