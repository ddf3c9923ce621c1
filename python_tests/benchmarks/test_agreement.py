"""benchmarks/reid/agreement.py at a toy size. Plain versions of the functions that it calls stand in for torchreid."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from torch.nn import functional

from benchmarks.reid import agreement
from python_tests.benchmarks.reid_scripts import assert_fills_the_page, rows_where, run_script
from python_tests.retrieval.dense_rerank import dense_rerank


def compute_distance_matrix(left, right, metric):
    assert metric == "cosine"
    return 1 - functional.normalize(left) @ functional.normalize(right).T


def evaluate_rank(distances, query_ids, gallery_ids, query_cameras, gallery_cameras, max_rank):
    first_ranks = []
    precisions = []
    for row, identity, camera in zip(distances, query_ids, query_cameras, strict=True):
        is_ranked = (gallery_ids != identity) | (gallery_cameras != camera)
        ranked_ids = gallery_ids[is_ranked][row[is_ranked].argsort()]
        ranks = 1 + np.flatnonzero(ranked_ids == identity)
        first_ranks.append(ranks[0])
        precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    cmc = [np.mean(np.array(first_ranks) <= rank) for rank in range(1, max_rank + 1)]
    return cmc, np.mean(precisions)


def re_ranking(query_gallery, query_query, gallery_gallery):
    distances = np.block([[query_query, query_gallery], [query_gallery.T, gallery_gallery]])
    return dense_rerank(distances.astype(float) ** 2, len(query_query))


STAND_IN = SimpleNamespace(
    __version__="stand-in",
    metrics=SimpleNamespace(compute_distance_matrix=compute_distance_matrix, evaluate_rank=evaluate_rank),
    utils=SimpleNamespace(re_ranking=re_ranking),
)


def test_both_sides_give_the_same_scores(tiny_run, tiny_data, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torchreid", STAND_IN)
    rows = run_script(monkeypatch, tmp_path, "agreement", tiny_run[1] / "model.safetensors", tiny_data.origin)["rows"]
    printed = capsys.readouterr().out
    our_rows = rows_where(rows, scorer="ours")
    for ours, torchreids in zip(our_rows, rows_where(rows, scorer="torchreid"), strict=True):
        assert [ours["mAP"], ours["rank1"]] == pytest.approx([torchreids["mAP"], torchreids["rank1"]], abs=0.01)
        assert f"{torchreids['mAP']:.7g}" in printed
    assert len({row["mAP"] for row in our_rows}) == 3  # each embedding gives another ranking
    assert_fills_the_page("agreement", rows)


def test_it_says_that_torchreid_is_missing_before_any_work(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["agreement.py", "no such model", "no such data"])
    monkeypatch.setitem(sys.modules, "torchreid", None)
    with pytest.raises(SystemExit, match=r"cannot import torchreid.*install it"):
        agreement.main()
