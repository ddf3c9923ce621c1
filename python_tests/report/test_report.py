import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from reid_sparse.cli.main import main
from reid_sparse.data import Dataset, Sample
from reid_sparse.evaluation.camera_pairs import score_camera_pairs
from reid_sparse.report import ranked_lists, render_report, summary, worst_to_best
from reid_sparse.report.summary import camera_table
from reid_sparse.retrieval import TwoPart


def lists_of(run, **options):
    return ranked_lists(run.evaluation, worst_to_best(run.evaluation.two_part, 12), **options)


def match_ranks(ranked):
    return [result.rank for result in ranked.results if result.sample.identity == ranked.query.identity]


def test_ranked_lists_show_what_was_scored_worst_first(tiny_run):
    lists = lists_of(tiny_run[0], length=1000)
    precisions = [ranked.average_precision for ranked in lists]
    assert precisions == sorted(precisions)
    assert precisions[0] == tiny_run[0].evaluation.two_part.average_precision.min()
    for ranked in lists:
        ranks = match_ranks(ranked)
        assert np.isclose(np.mean(np.arange(1, len(ranks) + 1) / ranks), ranked.average_precision)


def test_the_missed_matches_are_those_after_the_list(tiny_run):
    whole = lists_of(tiny_run[0], length=1000)[0]
    short = lists_of(tiny_run[0], length=3)[0]
    later = [rank for rank in match_ranks(whole) if rank > 3]
    shown = [missed.rank for missed in short.missed]
    assert short.missed_count == len(later) > 3
    assert (shown[0], shown[-1], len(shown)) == (later[0], later[-1], 3)
    assert not whole.missed


def test_scores_by_pair_of_cameras_on_a_worked_example(tmp_path):
    def side(*items):
        samples = tuple(Sample(tmp_path / f"{who}{camera}{angle}", who, camera) for who, camera, angle in items)
        angles = torch.tensor([angle for *_, angle in items])
        return samples, TwoPart(torch.stack([angles.cos(), angles.sin()], 1), torch.ones(len(items), 1))

    query, query_embeddings = side(("a", 1, 0.0), ("b", 1, 1.0), ("a", 2, 0.1))
    gallery, items = side(("a", 1, 0.05), ("a", 2, 0.2), ("b", 2, 0.9), ("a", 10, 1.2), ("c", 10, 0.3))
    pairs = score_camera_pairs(Dataset("x", (), query, gallery, published=True), query_embeddings, items)
    assert camera_table({"camera_pairs": pairs}) == [
        ["camera", "1", "2", "10"],
        ["1", "-", "100 / 100", "0 / 50"],
        ["2", "100 / 100", "-", "0 / 50"],
    ]
    assert [pair["queries"] for pair in pairs] == [2, 1, 1, 1]
    unknown = Dataset("x", (), *([replace(sample, camera=None) for sample in split] for split in (query, gallery)))
    assert score_camera_pairs(replace(unknown, published=True), query_embeddings, items) == []


def test_users_text_stays_text_and_synthetic_scores_say_so(tiny_run):
    run = tiny_run[0]
    evil = run.metrics | {"dataset": "<script>$x^$</script>", "left_out_people": 0}
    evil["camera_pairs"] = [run.metrics["camera_pairs"][0] | {"query_camera": "<script>"}]
    page = render_report(evil | {"other_sets": [evil]}, run.config["recipe"], run.evaluation)
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.count("data:image/jpeg") == 12 * 11 + sum(len(ranked.missed) for ranked in lists_of(run))
    for text in (page, summary(run.metrics)):
        assert "synthetic" in text and f"{run.metrics['flat']['mAP']:.1%}" in text


@pytest.mark.parametrize("same_file", [False, True])
def test_evaluate_writes_a_page(tiny_run, tiny_flags, tmp_path, same_file):
    scores = tmp_path / "scores.json"
    page = scores if same_file else tmp_path / "page.html"
    flags = *tiny_flags[:2], "--rerank", "--json", str(scores), "--html", str(page)
    assert main(["evaluate", str(tiny_run[1] / "model.safetensors"), *flags]) == (1 if same_file else 0)
    if same_file:
        assert not scores.exists()
    else:
        text = page.read_text()
        assert f"{json.loads(scores.read_text())['reranked']['mAP']:.1%}" in text
        assert all(heading in text for heading in ("<h2>CMC", "<h2>By pair of cameras", "<h2>Ranked lists"))
