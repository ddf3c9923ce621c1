"""Scores of attribute predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class OneAttribute:
    """The scores of one attribute, taken as one choice, over the images whose label is known."""

    images: int
    accuracy: float
    majority_accuracy: float  # of always giving its commonest value
    balanced_accuracy: float  # the mean recall of the values that occur
    f1: float  # the mean over its binary columns that have a positive label


@dataclass(frozen=True)
class AttributeScores:
    """The first four are means over binary columns: one for two values, and one for each value of a wider choice."""

    accuracy: float
    majority_accuracy: float  # of always giving each column's commoner answer
    balanced_accuracy: float  # over the columns that have both answers
    f1: float  # over the columns that have a positive label
    group_accuracy: float  # Lin et al.'s: by attribute, over all labelled images; an unknown label counts as wrong
    by_attribute: dict[str, OneAttribute]


def _mean(values: Tensor) -> float:
    return float(values.double().mean().nan_to_num())


def _score_one(guesses: Tensor, truths: Tensor, value_count: int) -> tuple[OneAttribute, Tensor]:
    """Scores one attribute on known labels [n]. Returns its scores as a choice, and those of its binary columns.

    The second are [4, columns]: accuracy, majority accuracy, balanced accuracy and F1, with NaN where one is undefined.
    """
    count = len(truths)
    values = torch.arange(value_count, device=truths.device)
    is_guessed = guesses[:, None] == values
    is_true = truths[:, None] == values
    true_positives = (is_guessed & is_true).sum(0).double()
    guessed = is_guessed.sum(0).double()
    positives = is_true.sum(0).double()
    negatives = count - positives
    true_negatives = negatives - guessed + true_positives

    recall = true_positives / positives
    accuracy = (true_positives + true_negatives) / count
    majority_accuracy = torch.maximum(positives, negatives) / count
    balanced_accuracy = (recall + true_negatives / negatives) / 2
    f1 = (2 * true_positives / (guessed + positives)).where(positives > 0, torch.nan)

    columns = slice(1, None) if value_count == 2 else slice(None)  # two values make one column, that of the second
    as_a_choice = OneAttribute(
        images=count,
        accuracy=_mean(true_positives.sum() / count),
        majority_accuracy=_mean(positives.max() / count),
        balanced_accuracy=_mean(recall.nanmean()),
        f1=_mean(f1[columns].nanmean()),
    )
    return as_a_choice, torch.stack([accuracy, majority_accuracy, balanced_accuracy, f1])[:, columns]


def score_attributes(predicted: Tensor, labels: Tensor, values: Mapping[str, Sequence[str]]) -> AttributeScores | None:
    """Scores predicted attributes against their labels. Returns None if no label is known.

    `values` maps each attribute's name to its values. `predicted` and `labels` are [n, attributes] indices into those.
    A negative label is unknown, and is left out.
    """
    column_scores = []
    by_attribute = {}
    for guesses, truths, (name, choices) in zip(predicted.T, labels.T, values.items(), strict=True):
        known = truths >= 0
        if known.any():
            by_attribute[name], of_columns = _score_one(guesses[known], truths[known], len(choices))
            column_scores.append(of_columns)
    if not column_scores:
        return None
    accuracy, majority_accuracy, balanced_accuracy, f1 = map(_mean, torch.cat(column_scores, 1).nanmean(1))
    is_known = labels >= 0
    is_right = (predicted == labels) & is_known
    group_accuracy = _mean(is_right[is_known.any(1)])
    return AttributeScores(accuracy, majority_accuracy, balanced_accuracy, f1, group_accuracy, by_attribute)
