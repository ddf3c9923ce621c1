"""The rule of the verdict, which is `thresholds_for`, and the statistics of an index that it rests on."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

from reid_sparse.index import UNKNOWN_KEY, Snapshot, label_key
from reid_sparse.retrieval import (
    ABSENCE_TRIALS,
    Calibration,
    SameFrameCalibration,
    TwoPart,
    cohort_offsets,
    fit_cameras,
    least_index_score,
    pair_cosines,
)

_SAMPLE_ITEMS = 256
_MIN_CAMERA_ITEMS = 20  # a camera with fewer is judged by the whole index
_STRANGER_MARGIN = 0.2  # in cosine; on half of Market-1501's test people, 94% of two people's crops are under it
_SHARE_OF_BEST_COSINE = 0.5
_CALIBRATE_HINT = "Run `reid-sparse search calibrate`"


def _median_cosine(snapshot: Snapshot, cameras: list[int] | None = None) -> float:
    items, _ = snapshot.sample(_SAMPLE_ITEMS, cameras)
    return float(pair_cosines(items).median()) if len(items) > 1 else 1


def _typical_cosines(snapshot: Snapshot) -> dict[str, float]:
    """Returns the median cosine of two items: under "all", and under each large camera's key if that is higher."""
    overall = _median_cosine(snapshot)
    cameras = [key for key, size in snapshot.camera_sizes().items() if size >= _MIN_CAMERA_ITEMS]
    return {"all": overall} | {str(key): max(overall, _median_cosine(snapshot, [key])) for key in cameras}


def _same_frame_fits(snapshot: Snapshot) -> dict[str, Any]:
    fits = fit_cameras(*snapshot.same_frame_pairs())
    return {"all" if key is None else str(key): asdict(fit) for key, fit in fits.items()}


def _absence_score(snapshot: Snapshot, cohort: TwoPart | None) -> float | None:
    """Returns a score that few of the index's people fall under. None unless most items name one of several cameras."""
    sizes = {key: size for key, size in snapshot.camera_sizes().items() if key != UNKNOWN_KEY}
    if len(sizes) < 2 or 2 * sum(sizes.values()) <= len(snapshot):
        return None
    queries, cameras = snapshot.sample(ABSENCE_TRIALS, sizes)
    return least_index_score(queries, cameras, snapshot.best_on_other_cameras(queries, cameras), cohort)


def statistic_functions(cohort: TwoPart | None) -> dict[str, Callable[[Snapshot], Any]]:
    """Returns the function that measures each statistic of an index, by its name."""
    return {
        "typical cosines": _typical_cosines,
        "same frame": _same_frame_fits,
        "absence": partial(_absence_score, cohort=cohort),
    }


def highest_typical_cosine(snapshot: Snapshot) -> float:
    """Returns the median cosine of two items, on the camera where it is highest."""
    return max(_typical_cosines(snapshot).values())


@dataclass(frozen=True)
class QueryContext:
    """A search by one embedding, with all that its thresholds depend on."""

    snapshot: Snapshot
    embedding: TwoPart
    is_pooled: bool  # over several images
    is_sighting: bool
    pooling_gain: float  # by which pooling confirmed items raises all cosines, those of strangers too
    best_cosine: float  # with any item, whatever the filters
    false_accept_rate: float
    cohort: TwoPart | None
    index_calibration: Calibration | None
    model_calibration: Calibration | None

    @cached_property
    def cohort_offset(self) -> float:
        return float(cohort_offsets(self.embedding, self.cohort))

    def statistic(self, name: str) -> Any:
        return self.snapshot.statistic(name, statistic_functions(self.cohort)[name])


@dataclass(frozen=True)
class VerdictThresholds:
    """The cosines that an item's is compared with."""

    match: float | None  # above it, the item is a match
    basis: str  # where `match` comes from, or why there is none
    unlikely: float  # under it, the item scores like a stranger
    absent: float  # if all items are under it, the person is absent


def thresholds_for(search: QueryContext, camera: int | str | None, is_sighting: bool) -> VerdictThresholds:
    """Returns the thresholds for a crop or a sighting on this camera."""
    item_count = len(search.snapshot)
    camera_key = str(label_key(camera))
    typical_cosines = search.statistic("typical cosines")
    typical = typical_cosines.get(camera_key, typical_cosines["all"])

    # A match beats the strangers' best scores. The model's calibration tried crops, which score lower than sightings.
    calibrations = [search.index_calibration, None if is_sighting else search.model_calibration]
    valid_calibrations = [calibration for calibration in calibrations if calibration and calibration.holds_at(typical)]
    candidates = []
    for calibration in valid_calibrations:
        score = calibration.threshold(item_count, search.false_accept_rate, several_images=search.is_pooled)
        if score is not None:
            cosine = score + search.cohort_offset + calibration.shift(search.embedding, typical)
            candidates.append((cosine, f"calibrated on {calibration.source}"))
    if is_sighting and (fits := search.statistic("same frame")):
        fit = SameFrameCalibration(**fits.get(camera_key, fits["all"]))
        source = f"estimated from {fit.pairs} pairs of people who were seen in one frame"
        candidates.append((fit.threshold(item_count, search.false_accept_rate), source))
    match = None
    if candidates:
        match, basis = max(candidates) if is_sighting else candidates[0]
        match *= search.pooling_gain
    elif is_sighting:
        basis = f"too few people were seen in one frame to set a threshold. {_CALIBRATE_HINT}, or add footage"
    elif valid_calibrations:
        basis = (
            f"the calibration has too few strangers for a false-accept rate of {search.false_accept_rate * 100:g}% "
            f"among {item_count} items. {_CALIBRATE_HINT} with more strangers, or raise --false-accept-rate"
        )
    elif any(calibrations):
        basis = (
            "the calibration may not hold here, since the items look more alike than the crops that it was made on. "
            f"That happens on new cameras, and in an index of very few people. {_CALIBRATE_HINT}"
        )
    else:
        basis = f"the model has no calibration. {_CALIBRATE_HINT}"

    # An unlikely item scores about as two items do. They may all show one person, so it must be far from the best too.
    stranger_cosine = min(typical_cosines["all"] + _STRANGER_MARGIN, _SHARE_OF_BEST_COSINE * search.best_cosine)
    unlikely = max(_STRANGER_MARGIN, stranger_cosine)

    # An absent person scores lower than nearly all who are present: in the model's calibration, or in this index.
    least_scores = []
    if search.model_calibration and search.model_calibration.holds_at(max(typical_cosines.values())):
        least_scores.append(search.model_calibration.present_score)
    if search.is_sighting or not search.snapshot.has_sightings():  # an image scores lower than a sighting would
        least_scores.append(search.statistic("absence"))
    least_score = max((score for score in least_scores if score is not None), default=-math.inf)
    return VerdictThresholds(match, basis, unlikely, absent=least_score + search.cohort_offset)
