"""The store, exact search and the verdict, on generated embeddings."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from reid_sparse.index import Filter, Index, MemoryCrop, Tags, Vectors, put_crops
from reid_sparse.retrieval import TwoPart, calibrate
from reid_sparse.retrieval.absence import least_pair_score
from reid_sparse.retrieval.cohort import make_cohort
from reid_sparse.search.verdict import answer_by_images


def units(u, v):
    return TwoPart(functional.normalize(u), functional.normalize(v))


def make_index(path, embeddings, cameras=None):
    index = Index.create(path, "model", attribute_width=embeddings.v.shape[1])
    cameras = cameras or [None] * len(embeddings)
    crops = [MemoryCrop(str(row), Tags(camera), str(row), row, b"") for row, camera in enumerate(cameras)]
    put_crops(index.store, crops, lambda places: Vectors(embeddings[places], torch.zeros(len(places), 0)))
    return index, None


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
