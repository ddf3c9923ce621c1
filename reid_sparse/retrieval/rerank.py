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
    from scipy.sparse import csc_array, csr_array

K1 = 20  # nearest images, among which an image's reciprocal neighbours are found
K2 = 6  # nearest images, whose codes are averaged
LAMBDA = 0.3  # the weight of the original distance; the Jaccard distance has the rest

_CHUNK_PAIRS = 4096  # whose embeddings are gathered at a time


def _neighbours(parts: list[Tensor], k: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's k nearest, itself first: [images, k]. Also the largest 1 - cos in its row."""
    size = len(parts[0])
    nearest = np.empty((size, k), np.int64)
    max_distances = np.empty(size, np.float32)
    first = 0
    for block in cosine_blocks(parts, parts):
        rows = slice(first, first + len(block))
        max_distances[rows] = (1 - block.amin(1)).clamp(min=1e-6).cpu().numpy()
        block.diagonal(first).fill_(torch.inf)
        nearest[rows] = block.topk(k).indices.cpu().numpy()
        first = rows.stop
    return nearest, max_distances


def _adjacency(nearest: np.ndarray) -> "csr_array":
    """Returns a matrix [images, images] that is 1 where the column is among the row's `nearest`."""
    from scipy.sparse import csr_array

    size, k = nearest.shape
    ones = np.ones(size * k, np.float32)
    row_starts = np.arange(size + 1) * k
    return csr_array((ones, nearest.flatten(), row_starts), shape=(size, size))


def _reciprocal(nearest: np.ndarray, k: int) -> "csr_array":
    """Returns a matrix that is 1 where two images are each among the other's k nearest."""
    adjacency = _adjacency(nearest[:, : k + 1])
    return adjacency.multiply(adjacency.T).tocsr()


def _expanded_neighbours(nearest: np.ndarray) -> "csr_array":
    """Returns a matrix whose stored entries are each image's reciprocal neighbours, and the images that those add."""
    wide = _reciprocal(nearest, K1)
    narrow = _reciprocal(nearest, round(K1 / 2))
    # A neighbour brings in its own narrow set if more than two thirds of that are neighbours already.
    expansions = (wide @ narrow).multiply(wide).tocsr()  # for now, how many of them are
    narrow_sizes = np.diff(narrow.indptr)[expansions.indices]
    expansions.data = (3 * expansions.data > 2 * narrow_sizes).astype(np.float32)
    expansions.eliminate_zeros()
    return (wide + expansions @ narrow).tocsr()


def _cosines_at(parts: list[Tensor], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns the cosine of each image in `rows` with the image at the same place in `columns`."""
    cosines = np.ones(len(rows), np.float32)
    for start in range(0, len(rows), _CHUNK_PAIRS):
        pairs = slice(start, start + _CHUNK_PAIRS)
        left = torch.from_numpy(rows[pairs]).to(parts[0].device)
        right = torch.from_numpy(columns[pairs]).to(parts[0].device)
        for part in parts:
            cosines[pairs] *= (part[left] * part[right]).sum(1).cpu().numpy()
    return cosines


def _k_reciprocal_features(parts: list[Tensor], nearest: np.ndarray, max_distances: np.ndarray) -> "csr_array":
    """Returns each image's code: weights over its expanded neighbours, averaged with those of its K2 nearest."""
    weights = _expanded_neighbours(nearest)
    rows = np.repeat(np.arange(len(max_distances)), np.diff(weights.indptr))
    columns = weights.indices
    cosines = _cosines_at(parts, rows, columns)
    closeness = np.exp(np.where(rows == columns, 0, cosines - 1).clip(max=0) / max_distances[rows])
    row_sums = np.bincount(rows, weights=closeness)
    weights.data = (closeness / row_sums[rows]).astype(np.float32)
    averaged = nearest[:, :K2]
    return (_adjacency(averaged) @ weights / averaged.shape[1]).tocsr()


def _overlaps(codes: "csr_array", query: int, gallery_codes: "csc_array") -> tuple[np.ndarray, np.ndarray]:
    """Returns the gallery items whose code shares an image with the query's, and the weight that each one shares."""
    query_entries = slice(codes.indptr[query], codes.indptr[query + 1])
    gallery_columns = gallery_codes[:, codes.indices[query_entries]]
    query_weights = np.repeat(codes.data[query_entries], np.diff(gallery_columns.indptr))
    shared = np.minimum(gallery_columns.data, query_weights)
    items, item_of_entry = np.unique(gallery_columns.indices, return_inverse=True)
    return items, np.bincount(item_of_entry, weights=shared)


def reranked_blocks(queries: list[Tensor], items: list[Tensor]) -> Iterator[Tensor]:
    """Yields minus the re-ranked distances, in blocks [some queries, items] as `cosine_blocks` does, on the CPU."""
    query_count = len(queries[0])
    parts = [torch.cat(pair) for pair in zip(queries, items, strict=True)]
    nearest, max_distances = _neighbours(parts, k=min(K1 + 1, len(parts[0])))
    codes = _k_reciprocal_features(parts, nearest, max_distances)
    del parts
    gallery_codes = codes[query_count:].tocsc()
    first = 0
    for block in cosine_blocks(queries, items):
        block = block.cpu()
        for query, scores in enumerate(block.numpy(), start=first):
            overlapping, overlap = _overlaps(codes, query, gallery_codes)
            # First as if each Jaccard distance were 1.
            scores[:] = (scores - 1) * (LAMBDA / max_distances[query]) - (1 - LAMBDA)
            scores[overlapping] += (1 - LAMBDA) * overlap / (2 - overlap)  # 1 - the Jaccard distance
        first += len(block)
        yield block
