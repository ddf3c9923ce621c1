import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from reid_sparse.retrieval import TwoPart, embeddings, evaluate, roc, similarity


def score_ranking(gallery_ids, **cameras):
    """One query of identity 1, and a gallery that is already in rank order."""
    angles = torch.linspace(0.1, 1.5, len(gallery_ids))
    return evaluate(torch.tensor([[1.0, 0]]), torch.stack([angles.cos(), angles.sin()], 1), [1], gallery_ids, **cameras)


def test_worked_examples():
    scores = score_ranking([1, 2, 1])
    assert (scores.rank1, scores.mAP, scores.mINP) == pytest.approx((1, 5 / 6, 2 / 3))
    assert scores.mAP_trapezoid == pytest.approx(0.7917, abs=1e-4)
    scores = score_ranking([2, 1, 3])
    assert scores.mAP_trapezoid == 0.25
    assert scores.cmc(20) == [0] + [1] * 19
    assert (scores.rank1, scores.mAP, scores.rank(2), scores.rank(20)) == (0, 0.5, 1, 1)


def test_junk_takes_no_rank_but_a_distractor_does():
    assert score_ranking([-1, 1]).mAP == 1
    assert score_ranking([0, 1]).mAP == 0.5


def test_only_the_same_person_on_the_same_camera_is_left_out():
    assert score_ranking([1, 2, 1], query_cameras=[7], gallery_cameras=[7, 7, 8]).mAP == 0.5


@given(seed=st.integers(0, 1000), size=st.integers(1, 40))
def test_equals_a_full_stable_sort_with_many_ties(seed, size):
    rng = np.random.default_rng(seed)
    query, gallery = (torch.eye(3)[rng.integers(3, size=n)] for n in (9, size))
    ids, cameras = ([rng.integers(4, size=n) for n in (9, size)] for _ in range(2))
    ids[1][0], cameras[1][0] = ids[0][0], 9
    expected = []
    for n, row in enumerate((query @ gallery.T).tolist()):
        order = sorted(range(size), key=lambda item, row=row: -row[item])
        hits = [ids[1][i] == ids[0][n] for i in order if (ids[1][i], cameras[1][i]) != (ids[0][n], cameras[0][n])]
        ranks = np.flatnonzero(hits) + 1
        if len(ranks):
            expected.append((ranks[0] == 1, np.mean((np.arange(len(ranks)) + 1) / ranks), len(ranks) / ranks[-1]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embeddings, "_BLOCK_ROWS", (2, 2))
        scores = evaluate(query, gallery, *map(torch.as_tensor, ids), *cameras)
    assert (scores.rank1, scores.mAP, scores.mINP) == pytest.approx(tuple(np.mean(expected, 0)))
    assert scores.skipped_queries == 9 - len(expected)


def test_two_parts_stand_for_their_kronecker_product():
    query, gallery = (TwoPart(torch.randn(n, 5), torch.randn(n, 3)) for n in (4, 6))
    built = [torch.stack(list(map(torch.kron, *parts))) for parts in (query, gallery)]
    torch.testing.assert_close(similarity(query, gallery), similarity(*built))


def test_a_two_part_is_indexed_by_rows():
    parts = TwoPart(torch.randn(5, 4), torch.randn(5, 3))
    u, v = parts
    assert (len(parts), len(parts[:3]), len(parts[[4]])) == (5, 3, 1)
    torch.testing.assert_close(tuple(parts[torch.arange(5) > 2]), (u[3:], v[3:]))
    for wrong_index in (0, torch.tensor(1), (slice(None), slice(2))):
        with pytest.raises(TypeError, match=r"its parts are \.u and \.v"):
            parts[wrong_index]


def test_a_rate_that_the_pairs_cannot_show_has_no_figure():
    curve = roc(torch.randn(6, 4), torch.randn(12, 4), torch.arange(6), torch.arange(12) % 6)
    assert (curve.false_pairs, curve.can_show(0.05), curve.can_show(0.01)) == (60, True, False)
    assert np.isnan(curve.tpr_at(0.0001))


def test_large_half_precision_features_and_a_zero_vector():
    features = torch.cat([torch.full((1, 2048), 6.0), torch.zeros(1, 2048)]).half()
    torch.testing.assert_close(similarity(features, features), torch.tensor([[1.0, 0], [0, 0]]))


def test_errors():
    x = torch.eye(2)
    with pytest.raises(ValueError, match="gallery embedding 1 holds NaN"):
        evaluate(x, torch.tensor([[1, 0], [torch.nan, 0]]), [1, 2], [1, 2])
    with pytest.raises(ValueError, match="gallery_ids has 1 entries for 2"):
        evaluate(x, x, [1, 2], [1])
    with pytest.raises(ValueError, match="no query has a possible match"):
        evaluate(x, x, ["007", "8"], ["7", "9"])
    with pytest.raises(ValueError, match="both query_cameras and gallery_cameras"):
        evaluate(x, x, [1, 2], [1, 2], query_cameras=[1, 2])


def test_roc_counts_the_pairs_that_are_ranked():
    query, gallery = torch.randn(20, 4), torch.randn(50, 4)
    ids, cameras = ([torch.randint(3, (n,)) for n in (20, 50)] for _ in range(2))
    ids[1][:5] = -1
    cosines, same = similarity(query, gallery), ids[0][:, None] == ids[1]
    true, false = cosines[same & (cameras[0][:, None] != cameras[1])], cosines[~same & (ids[1] >= 0)]
    curve = roc(query, gallery, *ids, *cameras)
    for n in (0, 9000, 30000, 50000, -1):
        rates = [float((scores >= curve.thresholds[n]).double().mean()) for scores in (true, false)]
        assert [curve.tpr[n], curve.fpr[n]] == pytest.approx(rates)
    strictest = false.sort(descending=True).values[len(false) // 10]
    assert curve.tpr_at(0.1) == pytest.approx(float((true > strictest).double().mean()))


def test_scores_on_a_gpu_or_under_autocast_are_the_same():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    points, ids = torch.randn(2, 60, 16), torch.arange(60) % 7
    with torch.autocast(device):
        device_maps = [evaluate(*points.to(device), ids, ids, rerank=rerank).mAP for rerank in (False, True)]
    assert device_maps == pytest.approx([evaluate(*points, ids, ids, rerank=rerank).mAP for rerank in (False, True)])
