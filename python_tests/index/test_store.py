"""The store and its exact search, on generated embeddings."""

import random
import re
import struct

import pytest
import torch
from torch.nn import functional

from reid_sparse.index import (
    Index,
    MemoryCrop,
    Recording,
    Sighting,
    SightingEntry,
    Still,
    Tags,
    Vectors,
    make_rows,
    put_crops,
    vector_cache,
)
from reid_sparse.retrieval import TwoPart


def vectors(u, v):
    return Vectors(TwoPart(functional.normalize(u), functional.normalize(v)), torch.zeros(len(u), 0))


def crop(name):
    return MemoryCrop(name, Tags(), digest=name, picture_key=0, thumbnail=b"")


@pytest.fixture
def index(tmp_path):
    return Index.create(tmp_path / "items", "model", attribute_width=50)


@pytest.fixture
def row():
    return make_rows(vectors(torch.randn(1, 40), torch.randn(1, 50)))[0]


@pytest.mark.parametrize("width", [3, 64, 399])
def test_search_is_exact_where_eight_bits_cannot_tell_items_apart(index, monkeypatch, width):
    monkeypatch.setattr(vector_cache, "_BLOCK_SLOTS", 256)
    query = vectors(torch.randn(1, width), torch.randn(1, 50)).embeddings
    near = vectors(*(part + 0.1 * torch.randn(1500, part.shape[1]) * torch.rand(1500, 1) for part in query))
    put_crops(index.store, [crop(str(number)) for number in range(1500)], lambda _: near)
    u, v = (part.half().double() for part in near.embeddings)
    exact = (u @ query.u[0].double()) * (v @ query.v[0].double())
    with index.snapshot() as snapshot:
        results, best = snapshot.by_embedding(query, top=20)
    lows, highs = index._cache.cosine_bounds(query.u[0], query.v[0])
    assert [int(result.entry.name) for result in results] == exact.topk(20).indices.tolist()
    assert best == pytest.approx(float(exact.max()), abs=1e-3)
    assert ((lows[:1500] <= exact) & (exact <= highs[:1500])).all()


def test_nothing_of_a_removed_item_stays_in_the_file_and_its_room_is_used_again(index, row):
    """With SQLite's own DELETE, a few names in ten thousand stay behind under such churn."""
    rng = random.Random(0)
    names = []
    sizes = []
    for _ in range(6):
        with index.store.transaction(writing=True) as transaction:
            while len(names) < 2000:
                names.append(f"/secret/{rng.getrandbits(64):016x}" + "x" * rng.randrange(300))
                transaction.put(crop(names[-1]), row)
        rng.shuffle(names)
        with index.store.transaction(writing=True) as transaction:
            while len(names) > 500:
                transaction.remove_item(crop(names.pop()).key)
        content = index.store.path.read_bytes()
        assert set(re.findall(rb"/secret/\w+", content)) == {name.encode() for name in names}
        sizes.append(len(content))
    assert sizes[-1] < 1.5 * sizes[0]


def test_a_sighting_that_grows_takes_the_room_that_it_needs_and_leaves_no_time_behind(index, row, tmp_path):
    recording = Recording("run", tmp_path / "desk.mp4", "desk", start=1.77e9 + 0.123)
    still = Still(1, 0, (0, 0, 9, 9), 1, bytes(20_000))
    for seconds in range(400, 10_000, 500):
        boxes = dict.fromkeys(range(seconds), (20.3, 16.0, 52.3, 80.0))
        entry = SightingEntry.of(recording, 1, Sighting(1, seconds, 0, seconds, boxes, (), (still,), (99, 99), b""))
        with index.store.transaction(writing=True) as transaction:
            transaction.put_recording(recording)
            transaction.put(entry, row)
    assert index.store.path.stat().st_size < 1e6 + 1.5 * len(entry.encode())
    times = [struct.pack(order, entry.last_time) for order in ("<d", ">d")]
    assert any(time in index.store.path.read_bytes() for time in times)
    with index.store.transaction(writing=True) as transaction:
        transaction.remove_item(entry.key)
    assert not any(trace in index.store.path.read_bytes() for trace in (*times, b"52.3"))
