"""Flat and two-part embeddings, and their cosines."""

from typing import NamedTuple

import torch
from torch import Tensor


class TwoPart(NamedTuple):
    """Stands for the Kronecker product of u [n, r1] and v [n, r3], whose cosine is the product of their cosines."""

    u: Tensor
    v: Tensor


Embeddings = Tensor | TwoPart


def unit_parts(name: str, embeddings: Embeddings) -> list[Tensor]:
    """The one or two checked parts, in at least float32, with rows of unit length. A zero row stays zero."""
    parts = [torch.as_tensor(part) for part in (embeddings if isinstance(embeddings, tuple) else [embeddings])]
    if any(part.dim() != 2 or part.shape[1] == 0 or len(part) != len(parts[0]) for part in parts):
        raise ValueError(f"{name} must be [n, d], or two such parts; got {[list(part.shape) for part in parts]}")
    units = []
    for part in parts:
        part = part.detach().to(torch.promote_types(part.dtype, torch.float32))
        peak = part.abs().amax(1, keepdim=True)
        if not peak.isfinite().all():
            raise ValueError(f"{name} embedding {int((~peak.isfinite()).nonzero()[0, 0])} holds NaN or infinity")
        scaled = part / peak.where(peak > 0, 1)  # so that the squares neither overflow nor vanish
        units.append(torch.nn.functional.normalize(scaled, dim=1))
    return units


def comparable_parts(query: Embeddings, gallery: Embeddings) -> tuple[list[Tensor], list[Tensor]]:
    """The unit parts of both, in one dtype on the gallery's device."""
    queries, items = unit_parts("query", query), unit_parts("gallery", gallery)
    widths = [[part.shape[1] for part in parts] for parts in (queries, items)]
    if widths[0] != widths[1]:
        raise ValueError(f"query has parts of widths {widths[0]}, but gallery has {widths[1]}")
    return [part.to(items[0]) for part in queries], [part.to(items[0]) for part in items]


def cosines(queries: list[Tensor], items: list[Tensor]) -> Tensor:
    """[queries, items], from unit parts."""
    with torch.autocast(items[0].device.type, enabled=False):
        product = queries[0] @ items[0].T
        for query, item in zip(queries[1:], items[1:], strict=True):
            product *= query @ item.T
    return product


def similarity(query: Embeddings, gallery: Embeddings) -> Tensor:
    """The cosine of every query with every gallery item: [queries, items]."""
    return cosines(*comparable_parts(query, gallery))
