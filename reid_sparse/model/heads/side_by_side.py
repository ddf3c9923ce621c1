"""Heads with no weights: the streams' features side by side, or those of one stream. u is z, and v is 1."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.model.architecture import Architecture
from reid_sparse.model.heads.base import ATTRIBUTES, IDENTITY, Head
from reid_sparse.model.outputs import Outputs


def side_by_side(f: Tensor, g: Tensor, weight: float) -> Tensor:
    """Returns f at length 1 beside g at length `weight`."""
    return torch.cat([functional.normalize(f, dim=1), functional.normalize(g, dim=1) * weight], dim=1)


def _as_embeddings(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return z, torch.ones_like(z[:, :1]), z


class ConcatHead(Head):
    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    @classmethod
    def build(cls, architecture: Architecture, width: int, classes: int) -> Self:
        return cls(architecture.concat_weight)

    def embed(self, *features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        f, g = features
        return _as_embeddings(side_by_side(f, g, self.weight))


class SingleStreamHead(Head):
    @classmethod
    def build(cls, architecture: Architecture, width: int, classes: int) -> Self:
        return cls()

    def embed(self, *features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return _as_embeddings(functional.normalize(features[0], dim=1))

    def cosines(self, out: Outputs) -> dict[str, Tensor]:
        return {}


class IdentityHead(SingleStreamHead):
    streams = (IDENTITY,)


class AttributesHead(SingleStreamHead):
    streams = (ATTRIBUTES,)
