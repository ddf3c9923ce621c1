"""The fusion's rivals: heads that have all that it has, but for the product with v.

Each is the fusion layer with v cut to its constant. So it has the same projections, losses, rates and refit.
"""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from reid_sparse.model import Architecture
from reid_sparse.model.heads import HEADS, TuckerHead
from reid_sparse.model.heads.base import IDENTITY


class LinearHead(TuckerHead):
    """u is a projection of f and g side by side."""

    attribute_weight: float

    @classmethod
    def build(cls, architecture: Architecture, width: int, classes: int) -> Self:
        r1, r2, r3 = architecture.ranks
        constant = math.sqrt(r3 - 1)  # the fusion's own, since it scales the core's rate
        head = cls((width * len(cls.streams), 1), classes, (r1, r2, 1), architecture.normalize, constant)
        head.attribute_weight = architecture.concat_weight
        return head

    def actual_architecture(self, architecture: Architecture) -> Architecture:
        return architecture

    def _as_two_inputs(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        f, *attribute_features = features
        joined = torch.cat([f, *(g * self.attribute_weight for g in attribute_features)], dim=1)
        return joined, torch.ones_like(joined[:, :1])

    def embed(self, *features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return super().embed(*self._as_two_inputs(features))

    def refit(self, features: Sequence[Tensor], whiten: bool) -> None:
        super().refit(self._as_two_inputs(features), whiten)


class LinearIdentityHead(LinearHead):
    """u is a projection of f, and there is no attribute stream."""

    streams = (IDENTITY,)


def register_linear_heads() -> None:
    """Makes them values of the setting `fusion`."""
    HEADS["linear"] = LinearHead
    HEADS["linear_identity"] = LinearIdentityHead
