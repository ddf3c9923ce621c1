"""Losses on pairs of images, and on attributes."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

_CONTRASTIVE_MARGIN = 1.0
_TRIPLET_MARGIN = 0.3


def batch_cosines(*parts: Tensor) -> Tensor:
    """Returns the cosines [n, n] between the Kronecker products of the parts' rows, which are never built."""
    units = [functional.normalize(part.float(), dim=1, eps=1e-6) for part in parts]
    return reduce(torch.mul, (unit @ unit.T for unit in units))


def _root(squares: Tensor) -> Tensor:
    return squares.clamp(min=1e-12).sqrt()  # the root's slope is infinite at 0


def unit_distances(cosines: Tensor) -> Tensor:
    """Returns the distances between vectors of length 1 that have these cosines."""
    return _root(2 - 2 * cosines)


def euclidean_distances(features: Tensor) -> Tensor:
    """Returns the distances [n, n] between the rows."""
    gram = features.float() @ features.float().T
    return _root(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram)


def _pairs(identities: Tensor) -> tuple[Tensor, Tensor]:
    """Returns two masks [n, n]: of two images of one person, and of images of two people."""
    same_person = identities[:, None] == identities
    same_image = torch.eye(len(identities), dtype=torch.bool, device=identities.device)
    return same_person & ~same_image, ~same_person


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)


def contrastive_loss(distances: Tensor, identities: Tensor) -> Tensor:
    """Pulls positive pairs together and pushes negative ones past the margin. Both kinds weigh the same."""
    positive, negative = _pairs(identities)
    push = functional.relu(_CONTRASTIVE_MARGIN - distances)
    return (_mean_where(distances.square(), positive) + _mean_where(push.square(), negative)) / 2


def triplet_loss(distances: Tensor, identities: Tensor) -> Tensor:
    """Sets each image's farthest positive against its nearest negative."""
    positive, negative = _pairs(identities)
    gap = distances.where(positive, 0).amax(1) - distances.where(negative, torch.inf).amin(1)
    return _mean_where(functional.relu(gap + _TRIPLET_MARGIN), positive.any(1))


def softmax_pair_loss(cosines: Tensor, identities: Tensor, temperature: float) -> Tensor:
    """Sets each positive pair against all of the anchor's negatives: a triplet loss with soft mining."""
    positive, negative = _pairs(identities)
    logits = cosines / temperature
    negatives = logits.where(negative, -1e4).logsumexp(1, keepdim=True)
    return _mean_where(functional.softplus(negatives - logits), positive)


def attribute_loss(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Returns the mean cross-entropy of the known labels. `labels` is [n, attributes]; negative is unknown."""
    losses = [
        functional.cross_entropy(scores.float(), column.clamp(min=0), reduction="none")
        for scores, column in zip(logits, labels.T, strict=True)
    ]
    return _mean_where(torch.stack(losses, 1), labels >= 0)
