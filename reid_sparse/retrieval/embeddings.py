"""Flat and two-part embeddings, and their cosines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.errors import InputError


@dataclass(frozen=True, eq=False)
class TwoPart:
    """Embeddings in two parts: u [n, r1] for identity, and v [n, r3] for attributes.

    A row stands for the Kronecker product of its parts, so the cosine of two rows is the product of two cosines.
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

_BLOCK_ENTRIES = 1 << 25  # cosines in a block
_BLOCK_ROWS = (64, 256)  # the least and the most; fewer would leave the product waiting for the gallery's bytes


def unit_parts(name: str, embeddings: Embeddings) -> list[Tensor]:
    """Checks embeddings, which errors call `name`. Returns their one or two parts [n, d], with rows of unit length.

    The parts are in at least float32. A zero row stays zero.
    """
    raw_parts = embeddings if isinstance(embeddings, TwoPart | tuple) else [embeddings]
    parts = [torch.as_tensor(part) for part in raw_parts]
    if len(parts) > 2 or any(part.dim() != 2 or part.shape[1] == 0 or len(part) != len(parts[0]) for part in parts):
        raise ValueError(f"{name} must be [n, d], or two such parts; got {[list(part.shape) for part in parts]}")
    units = []
    for part in parts:
        part = part.detach().to(torch.promote_types(part.dtype, torch.float32))
        peak = torch.maximum(part.amax(1, keepdim=True), -part.amin(1, keepdim=True))
        if not peak.isfinite().all():
            first_bad_row = int((~peak.isfinite()).nonzero()[0, 0])
            raise InputError(f"{name} embedding {first_bad_row} holds NaN or infinity")
        scaled = part / peak.where(peak > 0, 1)  # so that the squares neither overflow nor vanish
        units.append(scaled.div_(scaled.norm(dim=1, keepdim=True).clamp(min=1)))
    return units


def pooled(embeddings: TwoPart, weights: Tensor) -> TwoPart:
    """Returns one embedding for each row of `weights` [groups, n]: the direction of each part's weighted sum."""
    with torch.autocast(embeddings.u.device.type, enabled=False):
        sums = [weights.to(part) @ part for part in unit_parts("a pooled", embeddings)]
    return TwoPart(*map(functional.normalize, sums))


def concatenated(embeddings: Sequence[TwoPart]) -> TwoPart:
    """Returns the rows of all, one after another."""
    return TwoPart(torch.cat([rows.u for rows in embeddings]), torch.cat([rows.v for rows in embeddings]))


def comparable_parts(query: Embeddings, gallery: Embeddings) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the `unit_parts` of both, in one dtype on the gallery's device."""
    queries = unit_parts("query", query)
    items = unit_parts("gallery", gallery)
    query_widths = [part.shape[1] for part in queries]
    item_widths = [part.shape[1] for part in items]
    if query_widths != item_widths:
        raise ValueError(f"query has parts of widths {query_widths}, but gallery has {item_widths}")
    return [part.to(items[0]) for part in queries], [part.to(items[0]) for part in items]


def cosine_blocks(queries: list[Tensor], items: list[Tensor]) -> Iterator[Tensor]:
    """Yields the cosines of unit parts, in blocks [some queries, items]. Each block is written over by the next."""
    query_count = len(queries[0])
    item_count = len(items[0])
    min_rows, max_rows = _BLOCK_ROWS
    rows = _BLOCK_ENTRIES // max(item_count, 1)
    rows = min(max(rows, min_rows), max_rows)
    buffers = items[0].new_empty(len(items), min(rows, query_count), item_count)  # one for each part
    for start in range(0, query_count, rows):
        block = buffers[:, : query_count - start]
        for query, item, out in zip(queries, items, block, strict=True):
            torch.mm(query[start : start + rows], item.T, out=out)  # with `out`, autocast leaves it alone
        yield block[0] if len(block) == 1 else block[0].mul_(block[1])


def similarity(query: Embeddings, gallery: Embeddings) -> Tensor:
    """Returns the cosine of every query with every gallery item: [queries, items].

    Both are [n, d] tensors, or both are two-part embeddings. The result is on the gallery's device.
    """
    queries, items = comparable_parts(query, gallery)
    blocks = [block.clone() for block in cosine_blocks(queries, items)]
    if not blocks:
        return items[0].new_empty(0, len(items[0]))
    return torch.cat(blocks)
