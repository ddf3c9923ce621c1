"""Scores of attribute predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class AttributeScores:
    """Means over binary columns: one for an attribute of two values, and one for each value of a wider choice."""

    accuracy: float
    majority_accuracy: float  # of always giving each column's commoner answer
    f1: float  # over the columns that have a positive label


def score_attributes(predicted: Tensor, labels: Tensor, sizes: Sequence[int]) -> AttributeScores | None:
    """`predicted` and `labels` are [n, attributes] indices of values, and `sizes` counts each attribute's values.

    A negative label is unknown and is left out. Returns None if no label is known.
    """
    accuracy, majority, f1 = [], [], []
    for guesses, truths, size in zip(predicted.T, labels.T, sizes, strict=True):
        known = truths >= 0
        if not known.any():
            continue
        values = torch.arange(1 if size == 2 else 0, size, device=labels.device)
        said, true = guesses[known, None] == values, truths[known, None] == values
        positive = true.double().mean(0)
        accuracy.append((said == true).double().mean(0))
        majority.append(torch.maximum(positive, 1 - positive))
        f1.append((2 * (said & true).sum(0) / (said.sum(0) + true.sum(0)))[positive > 0])
    if not accuracy:
        return None
    return AttributeScores(*(float(torch.cat(columns).mean().nan_to_num()) for columns in (accuracy, majority, f1)))
