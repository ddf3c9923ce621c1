"""Gives a model classifiers for the attributes of model-labelled crops, by logistic regression on its features g."""

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.data.unlabelled import CropLabels
from reid_sparse.model import TwoStreamModel

_WEIGHT_PENALTY = 0.1  # on the squared weights of standardised features, beside the mean cross-entropy
_MAX_ITERATIONS = 100


@torch.enable_grad()
def _logistic_regression(features: Tensor, labels: Tensor, value_count: int) -> tuple[Tensor, Tensor]:
    """Returns the weight [values, width] and the bias. A value that no label has gets a low probability."""
    mean = features.mean(0)
    deviation = features.std(0, correction=0).clamp(min=1e-3)
    standardised = (features - mean) / deviation
    weight = features.new_zeros(value_count, features.shape[1], requires_grad=True)
    bias = features.new_zeros(value_count, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = functional.linear(standardised, weight, bias)
        total = functional.cross_entropy(logits, labels, label_smoothing=1e-3) + _WEIGHT_PENALTY * weight.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    raw_weight = weight.detach() / deviation
    return raw_weight, bias.detach() - raw_weight @ mean


@torch.no_grad()
def fit_attributes(model: TwoStreamModel, g: Tensor, crop_labels: CropLabels) -> None:
    """Fits the classifier of each labelled attribute, which the model must have. `g` has a row for each crop."""
    weights = dict(zip(model.attributes, model.attribute_weight.split(model.attribute_sizes), strict=True))
    biases = dict(zip(model.attributes, model.attribute_bias.split(model.attribute_sizes), strict=True))
    for (name, values), labels in zip(crop_labels.attributes.items(), crop_labels.labels.to(g.device).T, strict=True):
        is_known = labels >= 0
        weight, bias = _logistic_regression(g[is_known], labels[is_known], len(values))
        weights[name].copy_(weight)
        biases[name].copy_(bias)
