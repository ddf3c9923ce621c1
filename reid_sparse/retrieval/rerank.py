"""k-reciprocal re-ranking (Zhong et al. 2017) on sparse matrices: memory grows with the images, not with their pairs.

The distance is the squared Euclidean one between unit vectors, 2 - 2 cos, over the largest in its row.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reid_sparse.retrieval.embeddings import cosine_blocks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

K1, K2, LAMBDA = 20, 6, 0.3

_PAIRS = 4096  # whose embeddings are gathered at a time


def _neighbours(parts: list[Tensor], k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's k nearest, itself first; and the largest 1 - cos in its row."""
    size = len(parts[0])
    nearest, spans, first = np.empty((size, k), np.int64), np.empty(size, np.float32), 0
    for block in cosine_blocks(parts, parts):
        rows = slice(first, first + len(block))
        spans[rows] = (1 - block.amin(1)).clamp(min=1e-6).cpu().numpy()
        block.diagonal(first).fill_(torch.inf)
        nearest[rows] = block.topk(k).indices.cpu().numpy()
        first = rows.stop
    return nearest, spans


def _links(nearest: np.ndarray) -> "csr_array":
    from scipy.sparse import csr_array

    size, k = nearest.shape
    return csr_array((np.ones(size * k, np.float32), nearest.flatten(), np.arange(size + 1) * k), (size, size))


def _reciprocal(nearest: np.ndarray, k: int) -> "csr_array":
    """1 where two images are each among the other's k nearest."""
    links = _links(nearest[:, : k + 1])
    return links.multiply(links.T).tocsr()


def _encode(parts: list[Tensor], nearest: np.ndarray, spans: np.ndarray) -> "csr_array":
    """Each image as weights over its expanded reciprocal neighbours, averaged with those of its K2 nearest."""
    wide, narrow = _reciprocal(nearest, K1), _reciprocal(nearest, round(K1 / 2))
    # A neighbour brings in its own narrow set if more than two thirds of that are neighbours already.
    trusted = (wide @ narrow).multiply(wide).tocsr()
    trusted.data = (3 * trusted.data > 2 * np.diff(narrow.indptr)[trusted.indices]).astype(np.float32)
    trusted.eliminate_zeros()
    weights = (wide + trusted @ narrow).tocsr()

    rows, columns = np.repeat(np.arange(len(spans)), np.diff(weights.indptr)), weights.indices
    cosines = np.ones(len(rows), np.float32)
    for start in range(0, len(rows), _PAIRS):
        left, right = (torch.from_numpy(side[start : start + _PAIRS]).to(parts[0].device) for side in (rows, columns))
        for part in parts:
            cosines[start : start + _PAIRS] *= (part[left] * part[right]).sum(1).cpu().numpy()
    closeness = np.exp(np.where(rows == columns, 0, cosines - 1).clip(max=0) / spans[rows])
    weights.data = (closeness / np.bincount(rows, closeness)[rows]).astype(np.float32)
    return (_links(nearest[:, :K2]) @ weights / nearest[:, :K2].shape[1]).tocsr()


def reranked_blocks(queries: list[Tensor], items: list[Tensor]) -> Iterator[Tensor]:
    """Like `cosine_blocks`, but each score is minus the re-ranked distance."""
    count, size = len(queries[0]), len(items[0])
    parts = [torch.cat(pair) for pair in zip(queries, items, strict=True)]
    nearest, spans = _neighbours(parts, min(K1 + 1, count + size))
    codes = _encode(parts, nearest, spans)
    del parts
    by_neighbour, first = codes[count:].tocsc(), 0
    for block in cosine_blocks(queries, items):
        block = block.cpu()
        for n, scores in enumerate(block.numpy(), first):
            own = slice(codes.indptr[n], codes.indptr[n + 1])
            theirs = by_neighbour[:, codes.indices[own]]
            common = np.minimum(theirs.data, np.repeat(codes.data[own], np.diff(theirs.indptr)))
            touched, places = np.unique(theirs.indices, return_inverse=True)
            overlap = np.bincount(places, common)
            scores[:] = (scores - 1) * (LAMBDA / spans[n]) - (1 - LAMBDA)
            scores[touched] += (1 - LAMBDA) * overlap / (2 - overlap)  # 1 - the Jaccard distance
        first += len(block)
        yield block
