"""Flat and two-part embeddings, and their cosines."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.errors import InputError


@dataclass(frozen=True, eq=False)
class TwoPart:
    """Stands for the Kronecker product of u [n, r1] and v [n, r3], whose cosine is the product of their cosines.

    `len(parts)` is n, and `parts[rows]` takes rows of both. `u, v = parts` unpacks it.
    """

    u: Tensor
    v: Tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.u, self.v))

    def __len__(self) -> int:
        return len(self.u)

    def __getitem__(self, rows: Any) -> "TwoPart":
        if isinstance(rows, tuple) or self.u[rows].dim() != 2:
            raise TypeError("index a TwoPart by a slice or a list of rows, such as [3:4]; its parts are .u and .v")
        return TwoPart(self.u[rows], self.v[rows])


Embeddings = Tensor | TwoPart

# Cosines in a block, and its least and most rows. Fewer rows would leave the product waiting for the gallery's bytes.
_BLOCK_ENTRIES, _BLOCK_ROWS = 1 << 25, (64, 256)


def unit_parts(name: str, embeddings: Embeddings) -> list[Tensor]:
    """The one or two checked parts, in at least float32, with rows of unit length. A zero row stays zero."""
    parts = [
        torch.as_tensor(part) for part in (embeddings if isinstance(embeddings, TwoPart | tuple) else [embeddings])
    ]
    if len(parts) > 2 or any(part.dim() != 2 or part.shape[1] == 0 or len(part) != len(parts[0]) for part in parts):
        raise ValueError(f"{name} must be [n, d], or two such parts; got {[list(part.shape) for part in parts]}")
    units = []
    for part in parts:
        part = part.detach().to(torch.promote_types(part.dtype, torch.float32))
        peak = torch.maximum(part.amax(1, keepdim=True), -part.amin(1, keepdim=True))
        if not peak.isfinite().all():
            raise InputError(f"{name} embedding {int((~peak.isfinite()).nonzero()[0, 0])} holds NaN or infinity")
        scaled = part / peak.where(peak > 0, 1)  # so that the squares neither overflow nor vanish
        units.append(scaled.div_(scaled.norm(dim=1, keepdim=True).clamp(min=1)))
    return units


def pooled(embeddings: TwoPart, weights: Tensor) -> TwoPart:
    """Returns one embedding for each row of `weights` [groups, n]: the direction of each part's weighted sum."""
    with torch.autocast(embeddings.u.device.type, enabled=False):
        sums = [weights.to(part) @ part for part in unit_parts("a pooled", embeddings)]
    return TwoPart(*map(functional.normalize, sums))


def comparable_parts(query: Embeddings, gallery: Embeddings) -> tuple[list[Tensor], list[Tensor]]:
    """The unit parts of both, in one dtype on the gallery's device."""
    queries, items = unit_parts("query", query), unit_parts("gallery", gallery)
    widths = [[part.shape[1] for part in parts] for parts in (queries, items)]
    if widths[0] != widths[1]:
        raise ValueError(f"query has parts of widths {widths[0]}, but gallery has {widths[1]}")
    return [part.to(items[0]) for part in queries], [part.to(items[0]) for part in items]


def cosine_blocks(queries: list[Tensor], items: list[Tensor]) -> Iterator[Tensor]:
    """[some queries, items], from unit parts. Each block is written over by the next."""
    size = len(items[0])
    rows = min(max(_BLOCK_ENTRIES // max(size, 1), _BLOCK_ROWS[0]), _BLOCK_ROWS[1])
    buffers = items[0].new_empty(len(items), min(rows, len(queries[0])), size)
    for start in range(0, len(queries[0]), rows):
        block = buffers[:, : len(queries[0]) - start]
        for query, item, out in zip(queries, items, block, strict=True):
            torch.mm(query[start : start + rows], item.T, out=out)  # with `out`, autocast leaves it alone
        yield block[0] if len(block) == 1 else block[0].mul_(block[1])


def similarity(query: Embeddings, gallery: Embeddings) -> Tensor:
    """The cosine of every query with every gallery item: [queries, items]."""
    queries, items = comparable_parts(query, gallery)
    return torch.cat([items[0].new_empty(0, len(items[0])), *(b.clone() for b in cosine_blocks(queries, items))])
