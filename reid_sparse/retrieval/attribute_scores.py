"""Scores of attribute predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class SingleAttributeScores:
    """The scores of one attribute, taken as one choice, over the images whose label is known."""

    images: int
    accuracy: float
    majority_accuracy: float  # of always giving its commonest value
    balanced_accuracy: float  # the mean recall of the values that occur
    f1: float  # the mean over its binary columns that have a positive label


@dataclass(frozen=True)
class AttributeScores:
    """The scores of all attributes.

    The first four are means over binary columns: one for two values, and one for each value of a wider choice.
    """

    accuracy: float
    majority_accuracy: float  # of always giving each column's commoner answer
    balanced_accuracy: float  # over the columns that have both answers
    f1: float  # over the columns that have a positive label
    group_accuracy: float  # Lin et al.'s: by attribute, over all labelled images; an unknown label counts as wrong
    by_attribute: dict[str, SingleAttributeScores]


def _mean(values: Tensor) -> float:
    return float(values.double().mean().nan_to_num())


def _score_attribute(predictions: Tensor, targets: Tensor, value_count: int) -> tuple[SingleAttributeScores, Tensor]:
    """Scores one attribute on known labels [n]. Returns its scores as a choice, and those of its binary columns.

    The second are [4, columns]: accuracy, majority accuracy, balanced accuracy and F1, with NaN where one is undefined.
    """
    count = len(targets)
    values = torch.arange(value_count, device=targets.device)
    is_predicted = predictions[:, None] == values
    is_true = targets[:, None] == values
    true_positives = (is_predicted & is_true).sum(0).double()
    predicted_positives = is_predicted.sum(0).double()
    positives = is_true.sum(0).double()
    negatives = count - positives
    true_negatives = negatives - predicted_positives + true_positives

    recall = true_positives / positives
    accuracy = (true_positives + true_negatives) / count
    majority_accuracy = torch.maximum(positives, negatives) / count
    balanced_accuracy = (recall + true_negatives / negatives) / 2
    f1 = (2 * true_positives / (predicted_positives + positives)).where(positives > 0, torch.nan)

    columns = slice(1, None) if value_count == 2 else slice(None)  # two values make one column, that of the second
    attribute_scores = SingleAttributeScores(
        images=count,
        accuracy=_mean(true_positives.sum() / count),
        majority_accuracy=_mean(positives.max() / count),
        balanced_accuracy=_mean(recall.nanmean()),
        f1=_mean(f1[columns].nanmean()),
    )
    return attribute_scores, torch.stack([accuracy, majority_accuracy, balanced_accuracy, f1])[:, columns]


def score_attributes(predicted: Tensor, labels: Tensor, values: Mapping[str, Sequence[str]]) -> AttributeScores | None:
    """Scores predicted attributes against their labels. Returns None if no label is known.

    `values` maps each attribute's name to its values. `predicted` and `labels` are [n, attributes] indices into those.
    A negative label is unknown, and is left out.
    """
    column_scores = []
    by_attribute = {}
    for predictions, targets, (name, choices) in zip(predicted.T, labels.T, values.items(), strict=True):
        has_label = targets >= 0
        if has_label.any():
            scores, binary_scores = _score_attribute(predictions[has_label], targets[has_label], len(choices))
            by_attribute[name] = scores
            column_scores.append(binary_scores)
    if not column_scores:
        return None
    accuracy, majority_accuracy, balanced_accuracy, f1 = map(_mean, torch.cat(column_scores, 1).nanmean(1))
    is_known = labels >= 0
    is_right = (predicted == labels) & is_known
    group_accuracy = _mean(is_right[is_known.any(1)])
    return AttributeScores(accuracy, majority_accuracy, balanced_accuracy, f1, group_accuracy, by_attribute)
