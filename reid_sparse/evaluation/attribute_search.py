"""How well a search by one attribute ranks a test set's queries."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import torch
from torch import Tensor

from reid_sparse.data import Attribute, Dataset
from reid_sparse.data.checks import label_matrix
from reid_sparse.model import value_positions

COMMON_ATTRIBUTES = ("gender", "hair", "upper", "lower", "backpack", "hat")  # that a person is often described by


def average_precision(scores: Tensor, is_relevant: Tensor) -> float:
    """Returns the mean precision at each relevant item. Items with one score all rank at the last of their places."""
    sorted_scores = scores.sort().values
    relevant_scores = scores[is_relevant].sort().values
    listed = len(scores) - torch.searchsorted(sorted_scores, relevant_scores)
    listed_relevant = len(relevant_scores) - torch.searchsorted(relevant_scores, relevant_scores)
    return float((listed_relevant / listed).mean())


def _searched_values(attribute: Attribute) -> Sequence[str]:
    """Nobody searches for the lack of a hat."""
    return ("yes",) if set(attribute.values) == {"no", "yes"} else attribute.values


def score_attribute_search(
    model_attributes: Mapping[str, Sequence[str]], probabilities: Tensor, dataset: Dataset
) -> dict[str, float]:
    """Returns the mAP of each attribute that model and data both have, over its values. Unknown labels are left out.

    `probabilities` has a row for each query. A value that the model lacks ranks the queries by chance.
    """
    probabilities = probabilities.cpu()
    scores = {pair: probabilities[:, column] for pair, column in value_positions(model_attributes).items()}
    no_scores = torch.zeros(len(probabilities))
    all_labels = torch.from_numpy(label_matrix(dataset.query)).T
    mean_precisions = {}
    for attribute, labels in zip(dataset.attributes, all_labels, strict=True):
        is_known = labels >= 0
        precisions = []
        for value in _searched_values(attribute):
            is_relevant = labels[is_known] == attribute.values.index(value)
            if is_relevant.any():
                value_scores = scores.get((attribute.name, value), no_scores)[is_known]
                precisions.append(average_precision(value_scores, is_relevant))
        if precisions and attribute.name in model_attributes:
            mean_precisions[attribute.name] = fmean(precisions)
    return mean_precisions


def mean_attribute_search(precisions: Mapping[str, float]) -> float:
    """Returns the mean over COMMON_ATTRIBUTES, so that models with other attributes compare. Without them, over all."""
    common = [precision for name, precision in precisions.items() if name in COMMON_ATTRIBUTES]
    return fmean(common or precisions.values())
