"""The header of a calibration. Version 1, of releases 0.1.0 and 0.2.0, has only the best scores of single images."""

from typing import Any

_POOLED_SCORE_FACTOR = 1.07  # on Market-1501, strangers' pooled images score 2% to 7% higher than single ones


def upgraded_calibration(header: dict[str, Any], *, is_of_index: bool) -> dict[str, Any]:
    """Returns the fields of today's `Calibration`, from those of any release: of an index's file, or of a model's.

    Version 1 did not record how alike its gallery's items were. An index's was made for its cameras, so it always
    holds. A model's holds up to the lowest score that it kept of strangers against a gallery of one item.
    """
    if "high_cosine" in header:
        return header
    best_scores = header["best_scores"]
    high_cosine = 1.0 if is_of_index else best_scores[0][-1]
    return header | {
        "pooled_scores": [[score * _POOLED_SCORE_FACTOR for score in scores] for scores in best_scores],
        "independent_trials": header["trials"],
        "typical_cosine": high_cosine,
        "high_cosine": high_cosine,
    }
