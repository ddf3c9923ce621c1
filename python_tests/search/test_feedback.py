"""Confirmed items pull a ranking towards them, rejected ones push it away, and neither is listed."""

import json

import pytest
import torch
from torch.nn import functional

from reid_sparse.cli.main import main
from reid_sparse.errors import InputError
from reid_sparse.index import Index, MemoryCrop, Tags, Vectors, put_crops
from reid_sparse.retrieval import TwoPart, pooled, similarity
from reid_sparse.search import feedback


def index_of(folder, u):
    index = Index.create(folder / "items", "model", attribute_width=1)
    entries = [MemoryCrop(str(row), Tags(), str(row), row, b"") for row in range(len(u))]
    embeddings = TwoPart(functional.normalize(u), torch.ones(len(u), 1))
    put_crops(index.store, entries, lambda _: Vectors(embeddings, torch.zeros(len(u), 0)))
    return index, entries


def ranking(index, query, rejected, top):
    with index.snapshot() as snapshot:
        query = TwoPart(query[None], torch.ones(1, 1))
        results, _ = snapshot.by_embedding(query, top=top, exclude=rejected, rejected=snapshot.embeddings_of(rejected))
    return {int(result.entry.name): result.hit().score for result in results}


def test_the_twin_of_a_rejected_item_falls_behind_an_item_that_is_unlike_it(tmp_path):
    index, entries = index_of(tmp_path, torch.tensor([[1, 1.0, 0], [1, 1.0, 0], [1, -1.05, 0]]))
    query = torch.tensor([1.0, 0, 0])
    before, after = ranking(index, query, [], top=3), ranking(index, query, entries[:1], top=3)
    assert (list(before), list(after)) == ([0, 1, 2], [2, 1])
    assert after[2] == before[2]
    assert after[1] == pytest.approx(0.5**0.5 - (1 - 0.5**0.5) / 4, abs=1e-3)


def test_it_is_exact_where_all_the_nearest_items_are_like_a_rejected_one(tmp_path):
    lookalikes = torch.tensor([1, 1.0, 0]) + 0.01 * torch.randn(200, 3)
    others = torch.tensor([1, -1.15, 0]) + 0.01 * torch.randn(50, 3)
    u = functional.normalize(torch.cat([lookalikes, others]))
    index, entries = index_of(tmp_path, u)
    stored = u.half().float()
    expected = stored[:, 0] - (stored @ stored[0] - stored[:, 0]).clamp(min=0) / 4
    found = ranking(index, torch.tensor([1.0, 0, 0]), entries[:1], top=5)
    assert min(found) >= 200
    assert list(found.values()) == pytest.approx(expected.topk(5).values.tolist(), abs=1e-4)


def test_an_image_and_confirmed_crops_are_pooled(shared_gallery, shared_crops, tiny_data):
    first, second, *others = sorted(shared_crops.iterdir())
    query = tiny_data.query[-1].path
    embed = shared_gallery.extractor.embed_two_part
    expected = similarity(pooled(embed([query, first, second]), torch.ones(1, 3)), embed(others))[0].topk(46)
    hits = shared_gallery.search(query, top=48, sighting=[first, second, str(first)]).hits
    assert {hit.path for hit in hits} == set(others)
    assert [hit.score for hit in hits] == pytest.approx(expected.values.tolist(), abs=2e-3)


def test_pooling_confirmed_items_raises_the_threshold_as_it_raises_the_cosines(shared_gallery, shared_crops):
    paths = sorted(shared_crops.iterdir())[::40]
    as_images = shared_gallery.search(paths, false_accept_rate=0.2)
    as_confirmed = shared_gallery.search(sighting=paths, false_accept_rate=0.2)
    u, v = shared_gallery.extractor.embed_two_part(paths)
    gain = 1 / float(u.mean(0).norm() * v.mean(0).norm())
    assert gain > 1.01
    assert as_confirmed.threshold == pytest.approx(as_images.threshold * gain, rel=5e-3)


def test_a_search_by_attributes_lists_no_rejected_item(shared_gallery):
    first, *others = shared_gallery.search(attributes={"backpack": "yes"}, top=4).hits
    assert shared_gallery.search(attributes={"backpack": "yes"}, top=3, rejected=first.key).hits == others


def test_the_command(shared_gallery, shared_crops, tmp_path, capsys):
    paths = list(map(str, sorted(shared_crops.iterdir())))
    words = ["search", "query", str(shared_gallery.folder), "--track", *paths[:2], "--not", paths[2], "--not", paths[3]]
    assert main([*words, "--top", "99", "--json", "--html", str(tmp_path / "page.html")]) == 0
    assert sorted(result["path"] for result in json.loads(capsys.readouterr().out)["results"]) == paths[4:]
    assert (tmp_path / "page.html").read_text().count('alt="the query"') == 2


def test_mistakes(shared_gallery, shared_crops, monkeypatch):
    first, *others = sorted(shared_crops.iterdir())
    assert shared_gallery.search(sighting=first, rejected=others).verdict == "Absent: the index holds nothing else."
    with pytest.raises(InputError, match="both confirmed and rejected"):
        shared_gallery.search(sighting=first, rejected=shared_gallery.sighting(str(first)).key)
    with pytest.raises(InputError, match="search by an image or a track"):
        shared_gallery.search(rejected=first)
    with pytest.raises(InputError, match=r"has no item nobody\.jpg"):
        shared_gallery.search(sighting=first, rejected="nobody.jpg")
    monkeypatch.setattr(feedback, "MAX_FEEDBACK_ITEMS", 3)
    with pytest.raises(InputError, match="at most 3"):
        shared_gallery.search(sighting=first, rejected=others[:3])
