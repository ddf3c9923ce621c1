"""The training objective: the paper's four terms, and the extra ones of the other recipes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.model import losses
from reid_sparse.model.outputs import Outputs
from reid_sparse.model.two_stream import TwoStreamModel
from reid_sparse.setting import check_settings, setting


@dataclass(frozen=True)
class Objective:
    """The weight of each term beside the fused classifier's cross-entropy. A term of weight 0 is not computed."""

    contrastive: float = setting(0.01, "The weight of the paper's contrastive loss on the two-part embedding.", least=0)
    ssl: float = setting(
        0.0, "The weight of the paper's penalty on the core's slices. A steered sparsity needs none.", least=0
    )
    attributes: float = setting(1.0, "The weight of the attributes' cross-entropy.", least=0)
    identity: float = setting(1.0, "The weight of a second cross-entropy of the people, on f.", least=0)
    triplet: float = setting(1.0, "The weight of the hardest-triplet loss, on f and on both embeddings.", least=0)
    softmax_pairs: float = setting(
        1.0, "The weight of a softmax of each true pair against all false ones, on f and both embeddings.", least=0
    )
    temperature: float = setting(0.15, "Divides the cosines in softmax_pairs.", above=0)
    agreement: float = setting(
        0.0, "The weight of a term that draws the flat embedding's cosines to the two-part one's. Try 100.", least=0
    )
    label_smoothing: float = setting(0.1, "Of the cross-entropies of the people.", least=0, under=1)
    rescale_logits: bool = setting(True, "Makes up for dead slices, which would soften the fused classifier.")
    isolate_contrastive: bool = setting(False, "The contrastive loss trains only the factors that make u and v.")

    def __post_init__(self) -> None:
        check_settings(self)

    def cross_entropy(self, logits: Tensor, identities: Tensor) -> Tensor:
        return functional.cross_entropy(logits, identities, label_smoothing=self.label_smoothing)

    def terms(
        self, model: TwoStreamModel, out: Outputs, identities: Tensor, labels: Tensor | None
    ) -> dict[str, Tensor]:
        """Returns the weighted terms, whose sum is the loss. Call it outside autocast: pair distances need float32.

        `labels` is [n, attributes], or None if the data has none.
        """
        terms = {}
        if self.attributes and labels is not None and model.attributes:
            terms["attributes"] = self.attributes * losses.attribute_loss(out.attribute_logits, labels)
        if out.f is None or out.pooled is None:
            return terms
        cosines = model.fusion.cosines(out)
        terms |= model.fusion.losses(out, cosines, identities, self)
        if self.identity or not model.fusion.classifies:
            logits = out.f.float() @ model.identity_classifier.T
            terms["identity"] = (self.identity or 1) * self.cross_entropy(logits, identities)
        if self.triplet:
            distances = [losses.euclidean_distances(out.pooled), *map(losses.unit_distances, cosines.values())]
            each = [losses.triplet_loss(own, identities) for own in distances]
            terms["triplet"] = self.triplet * torch.stack(each).sum()
        if self.softmax_pairs:
            all_cosines = [losses.pair_cosines(out.f), *cosines.values()]
            each = [losses.softmax_pair_loss(own, identities, self.temperature) for own in all_cosines]
            terms["softmax_pairs"] = self.softmax_pairs * torch.stack(each).sum()
        return terms
