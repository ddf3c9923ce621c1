"""The training objective: the paper's four terms, and the extra ones of the other recipes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.errors import InputError
from reid_sparse.model.two_stream import Outputs, TwoStreamModel
from reid_sparse.tucker import ssl_penalty

_CONTRASTIVE_MARGIN = 1.0
_TRIPLET_MARGIN = 0.3


def pair_cosines(*parts: Tensor) -> Tensor:
    """[n, n] cosines of the Kronecker product of the parts, which is never built."""
    units = [functional.normalize(part.float(), dim=1, eps=1e-6) for part in parts]
    return reduce(torch.mul, (unit @ unit.T for unit in units))


def _root(squares: Tensor) -> Tensor:
    return squares.clamp(min=1e-12).sqrt()  # the root's slope is infinite at 0


def unit_distances(cosines: Tensor) -> Tensor:
    return _root(2 - 2 * cosines)


def euclidean_distances(features: Tensor) -> Tensor:
    gram = features.float() @ features.float().T
    return _root(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram)


def _pairs(identities: Tensor) -> tuple[Tensor, Tensor]:
    """Bool [n, n]: two images of one person, and images of two people."""
    same = identities[:, None] == identities
    return same & ~torch.eye(len(same), dtype=torch.bool, device=same.device), ~same


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)


def contrastive_loss(distances: Tensor, identities: Tensor) -> Tensor:
    """Pulls positive pairs together and pushes negative ones past the margin. Both kinds weigh the same."""
    positive, negative = _pairs(identities)
    push = functional.relu(_CONTRASTIVE_MARGIN - distances)
    return (_mean_where(distances.square(), positive) + _mean_where(push.square(), negative)) / 2


def triplet_loss(distances: Tensor, identities: Tensor) -> Tensor:
    """Each image's farthest positive against its nearest negative."""
    positive, negative = _pairs(identities)
    gap = distances.where(positive, 0).amax(1) - distances.where(negative, torch.inf).amin(1)
    return _mean_where(functional.relu(gap + _TRIPLET_MARGIN), positive.any(1))


def softmax_pair_loss(cosines: Tensor, identities: Tensor, temperature: float) -> Tensor:
    """Each positive pair against all of the anchor's negatives: a triplet loss with soft mining."""
    positive, negative = _pairs(identities)
    logits = cosines / temperature
    rivals = logits.where(negative, -1e4).logsumexp(1, keepdim=True)
    return _mean_where(functional.softplus(rivals - logits), positive)


def attribute_loss(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Cross-entropy, averaged over the known labels. `labels` is [n, attributes]; negative is unknown."""
    losses = [
        functional.cross_entropy(scores.float(), column.clamp(min=0), reduction="none")
        for scores, column in zip(logits, labels.T, strict=True)
    ]
    return _mean_where(torch.stack(losses, 1), labels >= 0)


@dataclass(frozen=True)
class Objective:
    """The weight of each term beside the fused classifier's cross-entropy. A term of weight 0 is not computed."""

    contrastive: float = 0.01  # the paper's l1, l2 and l3
    ssl: float = 0.0  # 0 where the sparsity is steered: the schedule's shrink applies this term after Adam
    attributes: float = 1.0
    identity: float = 1.0  # a second cross-entropy, on f
    triplet: float = 1.0  # on f and on both embeddings
    softmax_pairs: float = 1.0  # likewise
    temperature: float = 0.15  # of softmax_pairs
    agreement: float = 0.0  # draws the flat embedding's cosines to the two-part one's; 100 helps, 1000 harms both
    label_smoothing: float = 0.1
    rescale_logits: bool = True  # make up for dead slices, which would soften the fused classifier
    isolate_contrastive: bool = False  # the contrastive term trains only A1 and A3

    def __post_init__(self) -> None:
        if negative := [name for name, value in vars(self).items() if not value >= 0]:
            raise InputError(f"{negative[0]} must be at least 0")
        if self.temperature == 0 or self.label_smoothing >= 1:
            raise InputError("temperature must be above 0, and label_smoothing under 1")

    def terms(self, model: TwoStreamModel, out: Outputs, identities: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """The weighted terms, whose sum is the loss. Call it outside autocast: pair distances need float32."""

        def classification(logits: Tensor) -> Tensor:
            return functional.cross_entropy(logits, identities, label_smoothing=self.label_smoothing)

        terms, fusion = {}, model.fusion
        if self.attributes and labels.shape[1] and model.attributes:
            terms["attributes"] = self.attributes * attribute_loss(out.attribute_logits, labels)
        if model.architecture.fusion == "attributes":
            return terms
        fused, flat = pair_cosines(out.u, out.v), pair_cosines(out.z)
        embeddings = [fused, flat] if fusion else [flat] if out.g.shape[1] else []  # those besides f
        if fusion:
            logits = fusion.classify(out.z.float())
            if self.rescale_logits:  # not mode 2: most of a logit comes through v's constant channel, which never dies
                logits = logits / (fusion.live_0.float().mean() * fusion.live_1.float().mean())
            terms["classification"] = classification(logits)
        if self.identity or not fusion:
            terms["identity"] = (self.identity or 1) * classification(out.f.float() @ model.identity_classifier.T)
        if self.contrastive and fusion:
            cosines = fused
            if self.isolate_contrastive:
                cosines = pair_cosines(*fusion.project(out.f.detach().float(), out.g.detach().float()))
            terms["contrastive"] = self.contrastive * contrastive_loss(unit_distances(cosines), identities)
        if self.ssl and fusion:
            terms["ssl"] = self.ssl * ssl_penalty(fusion.core)
        if self.agreement and fusion:
            terms["agreement"] = self.agreement * (flat - fused.detach()).square().mean()
        if self.triplet:
            spaces = euclidean_distances(out.pooled), *map(unit_distances, embeddings)
            terms["triplet"] = self.triplet * torch.stack([triplet_loss(d, identities) for d in spaces]).sum()
        if self.softmax_pairs:
            losses = [softmax_pair_loss(c, identities, self.temperature) for c in (pair_cosines(out.f), *embeddings)]
            terms["softmax_pairs"] = self.softmax_pairs * torch.stack(losses).sum()
        return terms
