"""The answer to a search: its hits, and whether the person is a match, possible or absent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch

from reid_sparse.index import Condition, Filter, Found, Hit, Index, SightingEntry
from reid_sparse.retrieval import MISS_RATE, Calibration, TwoPart, pooled
from reid_sparse.search.thresholds import Search, Thresholds, measures, thresholds_for

Status = Literal["match", "possible", "absent"]

_NAMED_GAPS = 3  # of `not_covered`, in the verdict
_NO_HITS = "No sure match. No item is left to list."


@dataclass(frozen=True)
class Answer:
    """The result of a search: the nearest items, and what may be concluded from them."""

    status: Status
    verdict: str  # the status in plain words
    hits: list[Hit]  # the nearest, whether they match or not
    matches: list[bool | None]  # for each hit; None where there is no threshold
    threshold: float | None  # the cosine that a match is above; that of the first match, or else of the first hit
    false_accept_rate: float | None  # None in a search by attributes alone
    basis: str = ""  # the statistics behind the verdict, in words
    unlikely_under: float | None = None  # the cosine under which a hit scores like a stranger
    not_covered: tuple[str, ...] = ()  # what the index lacks of the footage that it was given, in words

    @property
    def labels(self) -> list[str]:
        """A word for each hit: "match", "possible" or "unlikely". One under the threshold may still be the person."""
        labels = []
        for hit, is_match in zip(self.hits, self.matches, strict=True):
            is_like_a_stranger = self.unlikely_under is not None and hit.score < self.unlikely_under
            if is_match:
                labels.append("match")
            elif is_like_a_stranger or not hit.fits or self.status == "absent":
                labels.append("unlikely")
            else:
                labels.append("possible")
        return labels


def keep_statistics(index: Index, cohort: TwoPart | None) -> None:
    """Stores what a verdict needs to know of the whole index, so that no search waits for it. Writers call this."""
    if len(index):
        for name, measure in measures(cohort).items():
            index.keep_statistic(name, measure)


def _with_coverage(answer: Answer, not_covered: Sequence[str]) -> Answer:
    """Names what was not searched. The person may be there, so they are not called absent."""
    if not not_covered:
        return answer
    if answer.status == "absent":
        answer = replace(answer, status="possible", verdict="No match in what is indexed so far.")
    gaps = "; ".join(not_covered[:_NAMED_GAPS]) + ("; and more" if len(not_covered) > _NAMED_GAPS else "")
    return replace(answer, verdict=f"{answer.verdict} Not covered: {gaps}.", not_covered=tuple(not_covered))


def answer_by_attributes(
    index: Index, conditions: Sequence[Condition], where: Filter, top: int, not_covered: Sequence[str] = ()
) -> Answer:
    """Searches by attributes alone. They are guesses that many people share, so the status is always "possible"."""
    with index.snapshot() as snapshot:
        found = snapshot.by_attributes(conditions, where, top)
    hits = [one.hit() for one in found]
    fitting = sum(1 for hit in hits if hit.fits)
    verdict = f"No sure match. The description fits {fitting} of these {len(hits)}: check them by eye."
    basis = "A hit fits if each asked value is its likeliest. Attributes are guesses, with no known rate of errors."
    answer = Answer("possible", verdict if hits else _NO_HITS, hits, [None] * len(hits), None, None, basis)
    return _with_coverage(answer, not_covered)


def _unless_seen_with(found: Found, asked: SightingEntry | None) -> Found:
    """Returns the item as one that does not fit, if it shares a frame with the sighting that is asked for."""
    if asked and isinstance(found.entry, SightingEntry) and found.entry.recording.stream == asked.recording.stream:
        return replace(found, fits=found.entry.tags.track not in asked.sighting.seen_with)
    return found


def _answer(search: Search, hits: list[Hit], thresholds: Sequence[Thresholds]) -> Answer:
    """Compares each hit with its thresholds, and puts the outcome in words."""
    matches = [
        None if limits.match is None else hit.fits and hit.score > limits.match
        for hit, limits in zip(hits, thresholds, strict=False)  # with no hits there is still one of `thresholds`
    ]
    limits = thresholds[matches.index(True) if any(matches) else 0]
    threshold = limits.match if hits else None
    basis = ""
    if threshold is not None:
        basis = (
            f"A match scores above {threshold:.3f}: this query's threshold for a false-accept rate of "
            f"{search.rate * 100:g}%, {limits.basis}."
        )
    elif hits:
        basis = f"There is no threshold of a match: {limits.basis}."
    verdict = "No sure match. These are the closest: check them by eye." if hits else _NO_HITS
    answer = Answer("possible", verdict, hits, matches, threshold, search.rate, basis, limits.unlikely)
    if any(matches):
        verdict = f"Match: the person seems to be in {matches.count(True)} of these {len(hits)}. Check them by eye."
        return replace(answer, status="match", verdict=verdict)
    if search.best_cosine < limits.absent:
        verdict = "Absent: nobody in the index looks like this person."
        basis = f"Every item scores under {limits.absent:.3f}, as for at most {MISS_RATE:.0%} of the people in it."
        return replace(answer, status="absent", verdict=verdict, basis=basis, unlikely_under=limits.absent)
    return answer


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
    embedding = pooled(images, torch.ones(1, len(images)))
    with index.snapshot() as snapshot:
        if len(snapshot) <= (1 if asked else 0):
            verdict = "Absent: the index holds nothing else." if asked else "Absent: the index is empty."
            return _with_coverage(Answer("absent", verdict, [], [], None, rate), not_covered)
        found, best_cosine = snapshot.by_embedding(embedding, conditions, where, top, asked)
        search = Search(
            snapshot,
            embedding,
            is_pooled=len(images) > 1 or asked is not None,
            is_sighting=asked is not None,
            best_cosine=best_cosine,
            rate=rate,
            cohort=cohort,
            index_calibration=index_calibration,
            model_calibration=model_calibration,
        )
        kinds = [(one.entry.tags.camera, isinstance(one.entry, SightingEntry)) for one in found] or [(None, False)]
        thresholds = {kind: thresholds_for(search, *kind) for kind in set(kinds)}
    hits = [_unless_seen_with(one, asked).hit() for one in found]
    return _with_coverage(_answer(search, hits, [thresholds[kind] for kind in kinds]), not_covered)
