"""The answer to a search: its hits, and whether the person is a match, possible or absent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch

from reid_sparse.errors import InputError
from reid_sparse.index import AttributeCondition, Filter, Hit, Index, SightingEntry
from reid_sparse.retrieval import MISS_RATE, Calibration, TwoPart, concatenated, pooled, unit_parts
from reid_sparse.search.feedback import NO_FEEDBACK, Feedback
from reid_sparse.search.thresholds import QueryContext, VerdictThresholds, statistic_functions, thresholds_for

VerdictStatus = Literal["match", "possible", "absent"]

_MAX_GAPS_IN_VERDICT = 3
_NO_HITS_VERDICT = "No sure match. No item in the index fits the filters and the attributes of this search."


@dataclass(frozen=True)
class Answer:
    """The result of a search: the nearest items, and what may be concluded from them."""

    status: VerdictStatus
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
        for name, measure in statistic_functions(cohort).items():
            index.save_statistic(name, measure)


def _with_coverage(answer: Answer, not_covered: Sequence[str]) -> Answer:
    """Adds the files that are not covered to the verdict. The person may be there, so they are not called absent."""
    if not not_covered:
        return answer
    if answer.status == "absent":
        answer = replace(answer, status="possible", verdict="No match in what is indexed so far.")
    gaps = "; ".join(not_covered[:_MAX_GAPS_IN_VERDICT])
    if len(not_covered) > _MAX_GAPS_IN_VERDICT:
        gaps += "; and more"
    return replace(answer, verdict=f"{answer.verdict} Not covered: {gaps}.", not_covered=tuple(not_covered))


def answer_by_attributes(
    index: Index,
    conditions: Sequence[AttributeCondition],
    where: Filter,
    top: int,
    feedback: Feedback,
    not_covered: Sequence[str] = (),
) -> Answer:
    """Searches by attributes alone. They are guesses that many people share, so the status is always "possible"."""
    with index.snapshot() as snapshot:
        results = snapshot.by_attributes(conditions, where, top, feedback.judged)
    hits = [result.hit() for result in results]
    fitting = sum(1 for hit in hits if hit.fits)
    verdict = f"No sure match. The attributes fit {fitting} of these {len(hits)} hits: check them by eye."
    basis = "A hit fits if the model predicts each given value for it. How often it is wrong here is not known."
    answer = Answer("possible", verdict if hits else _NO_HITS_VERDICT, hits, [None] * len(hits), None, None, basis)
    return _with_coverage(answer, not_covered)


def _judge_hits(search: QueryContext, hits: list[Hit], thresholds: Sequence[VerdictThresholds]) -> Answer:
    """Compares each hit with its thresholds, and puts the outcome in words."""
    matches = [
        None if hit_thresholds.match is None else hit.fits and hit.score > hit_thresholds.match
        for hit, hit_thresholds in zip(hits, thresholds, strict=False)  # with no hits, `thresholds` still has one
    ]
    hit_thresholds = thresholds[matches.index(True) if any(matches) else 0]
    threshold = hit_thresholds.match if hits else None
    basis = ""
    if threshold is not None:
        basis = (
            f"A match needs a score above {threshold:.3f}. About {search.false_accept_rate * 100:g}% of searches for "
            f"a stranger get one (the false-accept rate). The threshold was {hit_thresholds.basis}."
        )
    elif hits:
        basis = f"No hit can be called a match: {hit_thresholds.basis}."
    verdict = "No sure match. These are the closest: check them by eye." if hits else _NO_HITS_VERDICT
    answer = Answer(
        "possible", verdict, hits, matches, threshold, search.false_accept_rate, basis, hit_thresholds.unlikely
    )
    if any(matches):
        verdict = (
            f"Match: the person seems to be in {matches.count(True)} of these {len(hits)} hits. Check them by eye."
        )
        return replace(answer, status="match", verdict=verdict)
    if search.best_cosine < hit_thresholds.absent:
        verdict = "Absent: nobody in the index looks like this person."
        basis = (
            f"Every item scores under {hit_thresholds.absent:.3f}. That happens in at most {MISS_RATE:.0%} of "
            "searches for a person who is in the index."
        )
        return replace(answer, status="absent", verdict=verdict, basis=basis, unlikely_under=hit_thresholds.absent)
    return answer


def _pooling_gain(embeddings: TwoPart) -> float:
    """Returns how many times a cosine with the pooled embedding exceeds that with the parts' plain means."""
    return 1 / math.prod(float(part.mean(0).norm().clamp(min=1e-6)) for part in unit_parts("query", embeddings))


def answer_by_appearance(
    index: Index,
    image_embeddings: TwoPart | None,
    feedback: Feedback = NO_FEEDBACK,
    *,
    index_calibration: Calibration | None,
    model_calibration: Calibration | None,
    cohort: TwoPart | None,
    conditions: Sequence[AttributeCondition] = (),
    where: Filter | None = None,
    top: int = 10,
    rate: float = 0.01,
    not_covered: Sequence[str] = (),
) -> Answer:
    """Searches by the mean of the embeddings of one person's images and confirmed items.

    Absence is judged on all items, whatever the conditions and the filter, since its rate is known for them alone.
    """
    with index.snapshot() as snapshot:
        if len(snapshot) <= len(feedback.judged):
            verdict = "Absent: the index holds nothing else." if feedback.judged else "Absent: the index is empty."
            return _with_coverage(Answer("absent", verdict, [], [], None, rate), not_covered)
        embeddings = snapshot.embeddings_of(feedback.confirmed)
        if image_embeddings:
            embeddings = concatenated([image_embeddings, embeddings])
        if not embeddings:
            raise InputError("another process has erased the confirmed sightings meanwhile")
        embedding = pooled(embeddings, torch.ones(1, len(embeddings)))
        rejected = snapshot.embeddings_of(feedback.rejected)
        results, best_cosine = snapshot.by_embedding(embedding, conditions, where, top, feedback.judged, rejected)
        search = QueryContext(
            snapshot,
            embedding,
            is_pooled=len(embeddings) > 1 or bool(feedback.confirmed_sightings),
            is_sighting=len(feedback.confirmed_sightings) == len(embeddings),
            pooling_gain=_pooling_gain(embeddings) if feedback.confirmed and len(embeddings) > 1 else 1,
            best_cosine=best_cosine,
            false_accept_rate=rate,
            cohort=cohort,
            index_calibration=index_calibration,
            model_calibration=model_calibration,
        )
        kinds = [(result.entry.tags.camera, isinstance(result.entry, SightingEntry)) for result in results]
        kinds = kinds or [(None, False)]  # absence is still judged
        thresholds = {kind: thresholds_for(search, *kind) for kind in set(kinds)}
    hits = [replace(result, fits=not feedback.rules_out(result.entry)).hit() for result in results]
    answer = _judge_hits(search, hits, [thresholds[kind] for kind in kinds])
    if answer.status == "absent" and feedback.confirmed:
        answer = replace(answer, verdict="Absent: nothing else in the index looks like this person.")
    return _with_coverage(answer, not_covered)
