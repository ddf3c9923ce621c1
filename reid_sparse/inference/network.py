"""A model as it is deployed."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.model import TwoStreamModel

OUTPUTS = ("embedding", "identity_part", "attribute_part", "attribute_probabilities")


class Deployed(nn.Module):
    """Compacted, with batch norms folded. Gives OUTPUTS: z, u and v at unit length, and every value's probability."""

    def __init__(self, model: TwoStreamModel) -> None:
        super().__init__()
        self.model = model.for_inference()
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        out = self.model(images)
        units = tuple(functional.normalize(x, dim=1) for x in (out.z, out.u, out.v))
        if not self.model.attributes:
            return units
        return *units, torch.cat([logits.softmax(1) for logits in out.attribute_logits], 1)
