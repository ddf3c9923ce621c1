"""Scores of attribute predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class OneAttribute:
    """Over the images whose label is known, with the attribute taken as one choice."""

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


def score_attributes(predicted: Tensor, labels: Tensor, values: Mapping[str, Sequence[str]]) -> AttributeScores | None:
    """`predicted` and `labels` are [n, attributes] indices into `values`, which maps each name to its values.

    A negative label is unknown and is left out. Returns None if no label is known.
    """
    columns, by_attribute = [], {}
    for guesses, truths, (name, choices) in zip(predicted.T, labels.T, values.items(), strict=True):
        known = truths >= 0
        if not (count := int(known.sum())):
            continue
        each = torch.arange(len(choices), device=labels.device)
        said, true = guesses[known, None] == each, truths[known, None] == each
        hits, claims, positives = (flags.sum(0).double() for flags in (said & true, said, true))
        rejections = count - positives - claims + hits
        recall, f1 = hits / positives, (2 * hits / (claims + positives)).where(positives > 0, torch.nan)
        majority, balanced = (
            torch.maximum(positives, count - positives),
            (recall + rejections / (count - positives)) / 2,
        )
        first = 1 if len(choices) == 2 else 0
        columns.append(torch.stack([(hits + rejections) / count, majority / count, balanced, f1])[:, first:])
        shares = hits.sum() / count, positives.max() / count, recall.nanmean(), f1[first:].nanmean()
        by_attribute[name] = OneAttribute(count, *map(_mean, shares))
    if not columns:
        return None
    accuracy, majority_accuracy, balanced_accuracy, f1_score = map(_mean, torch.cat(columns, 1).nanmean(1))
    groups = _mean(((predicted == labels) & (labels >= 0))[(labels >= 0).any(1)])
    return AttributeScores(accuracy, majority_accuracy, balanced_accuracy, f1_score, groups, by_attribute)
