import tracemalloc

import numpy as np
import pytest
import torch

from python_tests.retrieval.dense_rerank import dense_rerank
from reid_sparse.retrieval import TwoPart, embeddings, evaluate, similarity
from reid_sparse.retrieval.rerank import reranked_blocks


def clustered(size):
    return TwoPart(
        *(torch.randn(12, width)[torch.arange(size) % 12] + 0.8 * torch.randn(size, width) for width in (16, 4))
    )


@pytest.mark.parametrize(("size", "queries"), [(300, 40), (15, 4), (5, 2), (2, 1)])
def test_equals_the_dense_method(size, queries, monkeypatch):
    monkeypatch.setattr(embeddings, "_BLOCK_ROWS", (7, 7))
    points = clustered(size)
    sides = embeddings.comparable_parts(*(points[rows] for rows in (slice(queries), slice(queries, None))))
    scores = torch.cat([block.clone() for block in reranked_blocks(*sides)])
    squared_distances = (2 - 2 * similarity(points, points)).double().numpy()
    np.testing.assert_allclose(-scores, dense_rerank(squared_distances, queries), atol=2e-6)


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


def rerank_random_points(count):
    points = torch.randn(count, 8)
    ids = torch.arange(count) % 100
    half = count // 2
    evaluate(points[:half], points[half:], ids[:half], ids[half:], rerank=True)


def peak_of_numpy_and_scipy(count):
    tracemalloc.start()
    try:
        rerank_random_points(count)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak


def largest_of_torch(count):
    """tracemalloc does not see torch's memory."""
    with torch.profiler.profile(profile_memory=True) as profile:
        rerank_random_points(count)
    return max(event.cpu_memory_usage for event in profile.events())


@pytest.mark.parametrize("measure_bytes", [peak_of_numpy_and_scipy, largest_of_torch])
def test_memory_grows_with_the_images_and_not_with_their_pairs(measure_bytes, monkeypatch):
    monkeypatch.setattr(embeddings, "_BLOCK_ROWS", (64, 64))  # so that few images fill several blocks
    rerank_random_points(200)  # so that the import of SciPy is not counted
    growth = measure_bytes(1600) / measure_bytes(400)
    assert 3 < growth < 5  # the images grow 4 times, and their pairs 16 times
