"""The store, exact search and the verdict, on generated embeddings."""

import random
import re
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from reid_sparse.index import vector_cache as mirror
from reid_sparse.index.entries import Entry, Tags
from reid_sparse.index.filters import Filter
from reid_sparse.index.index import Index
from reid_sparse.index.store import Store
from reid_sparse.index.vectors import embeddings_in, make_rows
from reid_sparse.retrieval import TwoPart, calibrate
from reid_sparse.retrieval.absence import least_pair_score
from reid_sparse.retrieval.cohort import make_cohort
from reid_sparse.search.verdict import answer_by_images


def units(u, v):
    return TwoPart(functional.normalize(u), functional.normalize(v))


def make_index(path, embeddings, cameras=None):
    """Returns an index whose items are named by their rows, and those rows."""
    tags = [Tags(camera) for camera in cameras or [None] * len(embeddings)]
    rows = make_rows(embeddings, torch.zeros(len(embeddings), 0), tags)
    store = Store(path, "model")
    store.create()
    with store.transaction(writing=True) as transaction:
        for number, row in enumerate(rows):
            transaction.put(Entry(str(number), tags=tags[number]), row)
    return Index(store, rows.dtype), rows


@pytest.mark.parametrize("width", [3, 64, 399])
def test_search_is_exact_where_eight_bits_cannot_tell_items_apart(tmp_path, monkeypatch, width):
    monkeypatch.setattr(mirror, "_BLOCK", 256)
    query = units(torch.randn(1, width), torch.randn(1, 50))
    near = units(*(part + 0.1 * torch.randn(1500, part.shape[1]) * torch.rand(1500, 1) for part in query))
    index, rows = make_index(tmp_path / "items", near)
    stored = embeddings_in(rows)
    exact = (stored.u.double() @ query.u[0].double()) * (stored.v.double() @ query.v[0].double())
    with index.snapshot() as snapshot:
        found, best = snapshot.by_embedding(query, top=20)
        lows, highs = snapshot.mirror.cosine_bounds(query.u[0], query.v[0])
    assert [int(one.entry.name) for one in found] == exact.topk(20).indices.tolist()
    assert best == pytest.approx(float(exact.max()), abs=1e-3)
    assert ((lows[:1500] <= exact) & (exact <= highs[:1500])).all()


def test_nothing_of_a_removed_item_stays_in_the_file_and_its_room_is_used_again(tmp_path):
    """With SQLite's own DELETE, a few names in ten thousand stay behind under such churn."""
    index, rows = make_index(tmp_path / "items", units(torch.randn(1, 40), torch.randn(1, 4)))
    rng = random.Random(0)
    names = []
    sizes = []
    for _ in range(12):
        with index.store.transaction(writing=True) as transaction:
            while len(names) < 2000:
                names.append(f"/secret/{rng.getrandbits(64):016x}" + "x" * rng.randrange(300))
                transaction.put(Entry(names[-1]), rows[0])
        rng.shuffle(names)
        with index.store.transaction(writing=True) as transaction:
            while len(names) > 500:
                transaction.remove(*transaction.named(names.pop()))
        content = (tmp_path / "items").read_bytes()
        assert sorted(re.findall(rb"/secret/\w+", content)) == sorted(name.encode() for name in names)
        sizes.append(len(content))
    assert sizes[-1] < 1.5 * sizes[0]


class Cameras:
    """People's looks lie near a few common ones. Each camera shifts a person's look, and each crop shifts it again."""

    def __init__(self, noise=0.55, bias=0):
        self._noise = noise
        self._bias = bias * torch.randn(48)
        self._common = torch.randn(6, 48, generator=torch.Generator().manual_seed(1))

    def people(self, count):
        return self._common[torch.randint(6, (count,))] + torch.randn(count, 48) * (0.4 + torch.rand(count, 1))

    def crops(self, people, cameras=1, each=1):
        """Returns the embeddings, identities and cameras."""
        views = people.repeat_interleave(cameras, 0)
        views = (views + self._noise * torch.randn_like(views)).repeat_interleave(each, 0)
        u = views + 0.3 * torch.randn_like(views) + self._bias
        rows = torch.arange(len(u))
        return units(u, torch.ones(len(u), 1)), (rows // (cameras * each)).tolist(), (rows // each % cameras).tolist()


@pytest.fixture(scope="module")
def trained():
    """Returns the cohort and the stored calibration of a model on its own cameras."""
    torch.manual_seed(1)
    home = Cameras()
    cohort = make_cohort(*home.crops(home.people(300), 2, 2)[:2])
    held_out, identities, cameras = home.crops(home.people(500), 3, 2)
    calibration = calibrate("home", held_out, held_out, identities, identities, cohort)
    return cohort, replace(calibration, present_score=least_pair_score(held_out, identities, cameras, cohort))


def shares(index, trained, queries, images=1, **options):
    """Returns the share of each status."""
    cohort, stored = trained
    groups = [queries[first : first + images] for first in range(0, len(queries), images)]
    statuses = [
        answer_by_images(
            index, group, index_calibration=None, model_calibration=stored, cohort=cohort, rate=0.05, **options
        ).status
        for group in groups
    ]
    return Counter({status: count / len(statuses) for status, count in Counter(statuses).items()})


@pytest.mark.parametrize(
    ("cameras", "each", "tagged"), [(4, 1, True), (2, 5, True), (1, 1, True), (1, 8, True), (4, 2, False)]
)
def test_both_rates_hold_whatever_the_index_is_made_of(tmp_path, trained, cameras, each, tagged):
    home = Cameras()
    present = home.people(250)
    items, _, item_cameras = home.crops(present, cameras, each)
    index, _ = make_index(tmp_path / "items", items, item_cameras if tagged else None)
    of_present = shares(index, trained, home.crops(present)[0])
    of_strangers = shares(index, trained, home.crops(home.people(300))[0])
    assert of_present["absent"] <= 0.06 and of_present["match"] > 0.4
    assert of_strangers["match"] <= 0.08 and of_strangers["absent"] > (0.6 if cameras == 4 and tagged else 0.2)


def test_several_images_find_more_people_and_no_more_strangers(tmp_path, trained):
    home = Cameras()
    present = home.people(250)
    index, _ = make_index(tmp_path / "items", home.crops(present)[0])
    assert shares(index, trained, home.crops(home.people(300), 4)[0], images=4)["match"] <= 0.08
    with_four = shares(index, trained, home.crops(present, 4)[0], images=4)["match"]
    assert with_four > shares(index, trained, home.crops(present)[0])["match"] + 0.05


def test_the_stored_calibration_is_not_claimed_on_other_cameras(tmp_path, trained):
    away = Cameras(noise=1.2, bias=1.5)
    present = away.people(250)
    items, _, cameras = away.crops(present, 3)
    index, _ = make_index(tmp_path / "items", items, cameras)
    assert shares(index, trained, away.crops(away.people(100))[0])["match"] == 0
    assert shares(index, trained, away.crops(present)[0])["absent"] <= 0.06
    answer = answer_by_images(index, items[:1], index_calibration=None, model_calibration=trained[1], cohort=trained[0])
    assert (answer.status, answer.threshold) == ("possible", None) and "may not hold here" in answer.verdict


def test_one_other_camera_among_the_known_ones_is_noticed(tmp_path, trained):
    home = Cameras()
    away = Cameras(bias=2)
    known, _, cameras = home.crops(home.people(200), 3)
    other = away.crops(away.people(60))[0]
    items = TwoPart(torch.cat([known.u, other.u]), torch.cat([known.v, other.v]))
    index, _ = make_index(tmp_path / "items", items, cameras + ["new"] * 60)
    assert shares(index, trained, away.crops(away.people(100))[0])["match"] <= 0.05
    assert shares(index, trained, known[:20])["match"] == 1


def test_a_filter_calls_nobody_absent_who_is_elsewhere_in_the_index(tmp_path, trained):
    home = Cameras()
    items, _, cameras = home.crops(home.people(100), 3)
    index, _ = make_index(tmp_path / "items", items, cameras)
    assert shares(index, trained, items[:30], where=Filter(cameras=["roof"])) == {"possible": 1}
