"""k-reciprocal re-ranking written plainly, on dense matrices, for tests to compare with."""

import numpy as np


def dense_rerank(squared_distances, query_count):
    """Zhong et al.'s equations 3 to 12, with sets. Takes [images, images], queries first; gives [queries, gallery]."""
    distance = squared_distances.copy()
    np.fill_diagonal(distance, 0)
    distance /= distance.max(1, keepdims=True)
    order = distance.argsort(1)

    def reciprocal(n, k):
        return {m for m in order[n, : k + 1] if n in order[m, : k + 1]}

    codes = np.zeros_like(distance)
    for n in range(len(distance)):
        neighbours = reciprocal(n, 20)
        candidates = [reciprocal(m, 10) for m in neighbours]
        accepted = [rows for rows in candidates if 3 * len(rows & neighbours) > 2 * len(rows)]
        members = list(neighbours.union(*accepted))
        codes[n, members] = np.exp(-distance[n, members]) / np.exp(-distance[n, members]).sum()
    codes = codes[order[:, :6]].mean(1)
    queries = codes[:query_count, None]
    gallery = codes[query_count:]
    jaccard = 1 - np.minimum(queries, gallery).sum(2) / np.maximum(queries, gallery).sum(2)
    return 0.7 * jaccard + 0.3 * distance[:query_count, query_count:]
