"""The loss of a model on a batch of labelled people."""

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.model import losses
from reid_sparse.model.objective import Objective
from reid_sparse.model.outputs import Outputs
from reid_sparse.model.two_stream import TwoStreamModel


def loss_terms(
    objective: Objective, model: TwoStreamModel, out: Outputs, identities: Tensor, labels: Tensor | None
) -> dict[str, Tensor]:
    """Returns the weighted terms, whose sum is the loss. Call it outside autocast: pair distances need float32.

    `labels` is [n, attributes], or None if the data has none.
    """
    terms = {}
    if objective.attributes and labels is not None and model.attributes:
        terms["attributes"] = objective.attributes * losses.attribute_loss(out.attribute_logits, labels)
    if out.f is None or out.pooled is None:
        return terms
    cosines = model.fusion.cosines(out)
    terms |= model.fusion.losses(out, cosines, identities, objective)
    if objective.identity or not model.fusion.has_classifier:
        logits = out.f.float() @ model.identity_classifier.T
        cross_entropy = functional.cross_entropy(logits, identities, label_smoothing=objective.label_smoothing)
        terms["identity"] = (objective.identity or 1) * cross_entropy
    if objective.triplet:
        all_distances = [losses.euclidean_distances(out.pooled), *map(losses.unit_distances, cosines.values())]
        triplet_losses = [losses.triplet_loss(distances, identities) for distances in all_distances]
        terms["triplet"] = objective.triplet * torch.stack(triplet_losses).sum()
    if objective.softmax_pairs:
        all_cosines = [losses.batch_cosines(out.f), *cosines.values()]
        pair_losses = [losses.softmax_pair_loss(matrix, identities, objective.temperature) for matrix in all_cosines]
        terms["softmax_pairs"] = objective.softmax_pairs * torch.stack(pair_losses).sum()
    return terms
