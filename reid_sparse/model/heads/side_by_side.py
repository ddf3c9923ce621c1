"""Heads with no weights: the streams' features side by side, or those of one stream. u is z, and v is 1."""

from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.model.heads.base import ATTRIBUTES, IDENTITY, CoreTraining, Head, plain_unit
from reid_sparse.model.outputs import Outputs

if TYPE_CHECKING:
    from reid_sparse.model.architecture import Architecture


def side_by_side(f: Tensor, g: Tensor, weight: float) -> Tensor:
    """Returns f at length 1 beside g at length `weight`."""
    return torch.cat([functional.normalize(f, dim=1), functional.normalize(g, dim=1) * weight], dim=1)


def _as_embeddings(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return z, torch.ones_like(z[:, :1]), z


def _as_plain_embeddings(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    unit = plain_unit(z)
    ones = unit.sum(1, keepdim=True) * 0 + 1  # OpenCV 4 has no operator that fills a shape
    return plain_unit(unit), ones, unit  # and each output needs a node of its own


class ConcatHead(Head):
    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    @classmethod
    def build(cls, architecture: "Architecture", width: int, classes: int) -> Self:
        return cls(architecture.concat_weight)

    def embed(self, *features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        f, g = features
        return _as_embeddings(side_by_side(f, g, self.weight))

    def idle_settings(self, training: CoreTraining) -> dict[str, tuple[str, ...]]:
        inherited = super().idle_settings(training)
        return {reason: names for reason, names in inherited.items() if "concat_weight" not in names}

    def plain_embed(self, *parts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        f, g = parts
        return _as_plain_embeddings(torch.cat([plain_unit(f), plain_unit(g) * self.weight], dim=1))


class _SingleHead(Head):
    @classmethod
    def build(cls, architecture: "Architecture", width: int, classes: int) -> Self:
        return cls()

    def embed(self, *features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return _as_embeddings(functional.normalize(features[0], dim=1))

    def cosines(self, out: Outputs) -> dict[str, Tensor]:
        return {}

    def plain_embed(self, *parts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return _as_plain_embeddings(parts[0])


class IdentityHead(_SingleHead):
    streams = (IDENTITY,)


class AttributesHead(_SingleHead):
    streams = (ATTRIBUTES,)
