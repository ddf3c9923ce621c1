"""From the scores of a search to what may be said of the person: match, possible or absent."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal

import torch

from reid_sparse.index import (
    UNKNOWN_KEY,
    Condition,
    Entry,
    Filter,
    Found,
    Hit,
    Index,
    SightingEntry,
    Snapshot,
    label_key,
)
from reid_sparse.retrieval.absence import MISS_RATE, TRIALS, least_index_score
from reid_sparse.retrieval.calibration import Calibration, pair_cosines
from reid_sparse.retrieval.cohort import handicaps
from reid_sparse.retrieval.embeddings import TwoPart, pooled
from reid_sparse.retrieval.same_frame import SameFrameCalibration, fit_cameras

Status = Literal["match", "possible", "absent"]

_HOW_TO_CALIBRATE = "Run `reid-sparse search calibrate`"
_TYPICAL_SAMPLE_ITEMS = 256
_MIN_CAMERA_ITEMS = 20  # a camera with fewer is judged by the whole index


def _median_cosine(snapshot: Snapshot, cameras: list[int] | None = None) -> float:
    items, _ = snapshot.sample(_TYPICAL_SAMPLE_ITEMS, cameras)
    return float(pair_cosines(items).median()) if len(items) > 1 else 1


def _measure_typical_cosines(snapshot: Snapshot) -> dict[str, float]:
    overall = _median_cosine(snapshot)
    cameras = [key for key, size in snapshot.camera_sizes().items() if size >= _MIN_CAMERA_ITEMS]
    return {"all": overall} | {str(key): max(overall, _median_cosine(snapshot, [key])) for key in cameras}


def typical_cosines(snapshot: Snapshot) -> dict[str, float]:
    """Returns the median cosine between two items: under "all", and under the key of each large camera."""
    return snapshot.statistic("typical cosines", _measure_typical_cosines)


def _measure_same_frame(snapshot: Snapshot) -> dict[str, Any]:
    return {str(key): asdict(fit) for key, fit in fit_cameras(*snapshot.same_frame_pairs()).items()}


def _measure_absence(snapshot: Snapshot, cohort: TwoPart | None) -> float | None:
    sizes = snapshot.camera_sizes()
    sizes.pop(UNKNOWN_KEY, None)
    if len(sizes) < 2 or 2 * sum(sizes.values()) <= len(snapshot):
        return None
    queries, cameras = snapshot.sample(TRIALS, sizes)
    return least_index_score(queries, cameras, snapshot.best_on_other_cameras(queries, cameras), cohort)


def keep_statistics(index: Index, cohort: TwoPart | None) -> None:
    """Stores what a verdict needs to know of the whole index, so that no search waits for it. Writers call this."""
    if len(index):
        index.keep_statistic("typical cosines", _measure_typical_cosines)
        index.keep_statistic("same frame", _measure_same_frame)
        index.keep_statistic("absence", partial(_measure_absence, cohort=cohort))


@dataclass(frozen=True)
class Answer:
    """The result of a search: the nearest items, and what may be concluded from them."""

    status: Status
    verdict: str  # the status in words, with its reason
    hits: list[Hit]  # the nearest, whether they match or not
    matches: list[bool | None]  # for each hit; None where there is no threshold
    threshold: float | None  # the cosine that a match is above; that of the first match, or else of the first hit
    false_accept_rate: float
    not_covered: tuple[str, ...] = ()  # the footage that was not searched, in words

    @property
    def labels(self) -> list[str]:
        """A word for each hit. One under the threshold may still be the person."""
        labels = []
        for hit, is_match in zip(self.hits, self.matches, strict=True):
            if is_match:
                labels.append("match")
            elif hit.fits and self.status != "absent":
                labels.append("possible")
            else:
                labels.append("unlikely")
        return labels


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
        is_pooled = len(images) > 1
        agreement = float(images.u.mean(0).norm() * images.v.mean(0).norm()) if is_pooled else 1
        handicap = float(handicaps(embedding, cohort))
        return cls(embedding, is_pooled, agreement, handicap, rate)


@dataclass(frozen=True)
class _Threshold:
    cosine: float | None
    reason: str  # whom it was calibrated on, or why there is none

    def is_passed_by(self, hit: Hit) -> bool | None:
        """None where there is no threshold."""
        return None if self.cosine is None else hit.fits and hit.score > self.cosine


class _Judge:
    """Sets a query's thresholds in one state of an index."""

    def __init__(self, snapshot: Snapshot, query: _Query, own: Calibration | None, stored: Calibration | None) -> None:
        self._snapshot = snapshot
        self._query = query
        self._own = own
        self._stored = stored

    def _typical_cosine(self, camera: int | str | None) -> float:
        cosines = typical_cosines(self._snapshot)
        return cosines.get(str(label_key(camera)), cosines["all"])

    def _holds(self, calibration: Calibration, camera: int | str | None) -> bool:
        """Whether the calibration is valid for this camera's items.

        An own calibration of format 1 is trusted: it has nothing to check by, and was made for these cameras.
        """
        is_trusted = calibration is self._own and calibration.high_cosine is None
        return is_trusted or calibration.is_like(self._typical_cosine(camera))

    def _cosine(self, calibration: Calibration, camera: int | str | None) -> float | None:
        query = self._query
        score = calibration.threshold(len(self._snapshot), query.rate, several_images=query.is_pooled)
        if score is None:
            return None
        cosine = score + query.handicap + calibration.drift(self._typical_cosine(camera))
        if calibration.pooled_scores:
            return cosine
        return cosine / query.agreement  # format 1 tried single images only, whose cosines are lower

    def match_threshold(self, item: Entry) -> _Threshold:
        """Returns the threshold for this item."""
        camera = item.tags.camera
        return self._sighting_threshold(camera) if isinstance(item, SightingEntry) else self._crop_threshold(camera)

    def _sighting_threshold(self, camera: int | str | None) -> _Threshold:
        """Returns the higher of the thresholds that were measured on these cameras.

        The stored calibration is of no use: its items were single crops, against which strangers score lower.
        """
        thresholds = {}
        fits = self._snapshot.statistic("same frame", _measure_same_frame)
        if fits:
            same_frame = SameFrameCalibration(**fits.get(str(label_key(camera)), fits["None"]))
            cosine = same_frame.threshold(len(self._snapshot), self._query.rate)
            thresholds[cosine] = f"estimated from {same_frame.pairs} pairs of people who were seen in one frame"
        if self._own and self._holds(self._own, camera):
            own_cosine = self._cosine(self._own, camera)
            if own_cosine is not None:
                thresholds[own_cosine] = f"calibrated on {self._own.source}"
        if not thresholds:
            reason = f"too few people were seen in one frame to set a threshold. {_HOW_TO_CALIBRATE}, or add footage"
            return _Threshold(None, reason)
        highest = max(thresholds)
        return _Threshold(highest, thresholds[highest])

    def _crop_threshold(self, camera: int | str | None) -> _Threshold:
        calibrations = [calibration for calibration in (self._own, self._stored) if calibration]
        holding = [calibration for calibration in calibrations if self._holds(calibration, camera)]
        for calibration in holding:
            cosine = self._cosine(calibration, camera)
            if cosine is not None:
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
        if not self._stored.is_like(max(typical_cosines(self._snapshot).values())):
            return None
        return self._stored.present_score


def _count(matches: Sequence[bool | None]) -> str:
    return f"{sum(map(bool, matches))} of the best {len(matches)}"


def answer_by_attributes(
    index: Index, conditions: Sequence[Condition], where: Filter, top: int, rate: float, not_covered: Sequence[str] = ()
) -> Answer:
    """Searches by attributes alone. They are guesses, so nobody is called absent by them."""
    with index.snapshot() as snapshot:
        found = snapshot.by_attributes(conditions, where, top)
    hits = [one.hit() for one in found]
    fits: list[bool | None] = [hit.fits for hit in hits]
    if any(fits):
        verdict = f"Match: {_count(fits)} have each asked value as their likeliest."
        return Answer("match", verdict, hits, fits, None, rate, tuple(not_covered))
    verdict = "Possible: no item that is searched has each asked value as its likeliest, but attributes are guesses."
    return Answer("possible", verdict, hits, fits, None, rate, tuple(not_covered))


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


def _unless_seen_with(found: Found, asked: SightingEntry) -> Found:
    """Returns the item as one that does not fit, if it shares a frame with the sighting that is asked for."""
    if found.entry.path == asked.path and found.entry.tags.track in asked.sighting.seen_with:
        return replace(found, fits=False)
    return found


def answer_by_images(
    index: Index,
    images: TwoPart,
    *,
    index_calibration: Calibration | None,
    model_calibration: Calibration | None,
    cohort: TwoPart | None,
    conditions: Sequence[Condition] = (),
    where: Filter | None = None,
    top: int = 10,
    rate: float = 0.01,
    asked: SightingEntry | None = None,
    not_covered: Sequence[str] = (),
) -> Answer:
    """Searches by the embeddings of one person's images.

    `asked` is the sighting that the embedding is of, if it is one of the index's. It is left out of the answer.
    Absence is judged on all items, whatever the conditions and the filter, since its rate is known for them alone.
    """
    query = _Query.of(images, cohort, rate)
    if asked:
        query = replace(query, is_pooled=True)
    with index.snapshot() as snapshot:
        found, best_of_all = snapshot.by_embedding(query.embedding, conditions, where, top, asked)
        judge = _Judge(snapshot, query, index_calibration, model_calibration)
        thresholds = [judge.match_threshold(one.entry) for one in found]
        least_pair_score = judge.least_pair_score()
        is_empty = len(snapshot) <= bool(asked)
        is_harder_than_items = not asked and snapshot.has_sightings()  # which are pooled over a track
        absence_score = None
        if not is_empty and not is_harder_than_items:
            absence_score = snapshot.statistic("absence", partial(_measure_absence, cohort=cohort))
    if is_empty:
        verdict = "Absent: the index holds nothing else." if asked else "Absent: the index is empty."
        return Answer("possible" if not_covered else "absent", verdict, [], [], None, rate, tuple(not_covered))
    if asked:
        found = [_unless_seen_with(one, asked) for one in found]
    hits = [one.hit() for one in found]
    matches = [threshold.is_passed_by(hit) for hit, threshold in zip(hits, thresholds, strict=True)]
    status: Status
    if any(matches):
        status = "match"
        deciding = thresholds[matches.index(True)]
    else:
        best_score = best_of_all - query.handicap
        least_scores = [score for score in (least_pair_score, absence_score) if score is not None]
        status = "absent" if not not_covered and any(best_score < least for least in least_scores) else "possible"
        deciding = thresholds[0] if hits else _Threshold(None, "no item passes the filters")
    verdict = _in_words(status, matches, deciding, rate)
    return Answer(status, verdict, hits, matches, deciding.cosine, rate, tuple(not_covered))
