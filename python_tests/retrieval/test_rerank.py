import numpy as np
import pytest
import torch

from reid_sparse.retrieval import TwoPart, embeddings, evaluate, similarity
from reid_sparse.retrieval.rerank import reranked_blocks


def dense_distances(points, queries):
    """Zhong et al.'s equations 3 to 12, with sets."""
    distance = (2 - 2 * similarity(points, points)).double().numpy()
    np.fill_diagonal(distance, 0)
    distance /= distance.max(1, keepdims=True)
    order = distance.argsort(1)

    def reciprocal(n, k):
        return {m for m in order[n, : k + 1] if n in order[m, : k + 1]}

    codes = np.zeros_like(distance)
    for n in range(len(distance)):
        own = reciprocal(n, 20)
        offered = [reciprocal(m, 10) for m in own]
        members = list(own.union(*(theirs for theirs in offered if 3 * len(theirs & own) > 2 * len(theirs))))
        codes[n, members] = np.exp(-distance[n, members]) / np.exp(-distance[n, members]).sum()
    codes = codes[order[:, :6]].mean(1)
    left, right = codes[:queries, None], codes[queries:]
    return (
        0.7 * (1 - np.minimum(left, right).sum(2) / np.maximum(left, right).sum(2)) + 0.3 * distance[:queries, queries:]
    )


def clustered(size):
    return TwoPart(
        *(torch.randn(12, width)[torch.arange(size) % 12] + 0.8 * torch.randn(size, width) for width in (16, 4))
    )


@pytest.mark.parametrize(("size", "queries"), [(300, 40), (15, 4), (5, 2), (2, 1)])
def test_equals_the_dense_method(size, queries, monkeypatch):
    monkeypatch.setattr(embeddings, "_BLOCK_ROWS", (7, 7))
    points = clustered(size)
    sides = embeddings.comparable_parts(*(points[rows] for rows in (slice(queries), slice(queries, None))))
    found = torch.cat([block.clone() for block in reranked_blocks(*sides)])
    np.testing.assert_allclose(-found, dense_distances(points, queries), atol=2e-6)


def test_it_helps_and_junk_changes_nothing():
    points, ids = clustered(300).u, torch.arange(300) % 12
    scores = evaluate(points[:40], points[40:], ids[:40], ids[40:], rerank=True)
    assert scores.mAP > evaluate(points[:40], points[40:], ids[:40], ids[40:]).mAP
    with_junk = evaluate(points[:40], points, ids[:40], torch.cat([torch.full((40,), -1), ids[40:]]), rerank=True)
    assert with_junk == scores


def test_duplicates_and_zero_vectors_give_finite_scores():
    points = torch.cat([torch.full((30, 2048), 6.0), torch.zeros(3, 2048)]).half()
    for block in reranked_blocks(*embeddings.comparable_parts(points, points)):
        assert block.isfinite().all()


def test_no_allocation_grows_with_the_square_of_the_images():
    points, ids = torch.randn(6000, 8), torch.arange(6000) % 500
    with torch.profiler.profile(profile_memory=True) as profile:
        evaluate(points[:2000], points[2000:], ids[:2000], ids[2000:], rerank=True)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 2000 * 4000
