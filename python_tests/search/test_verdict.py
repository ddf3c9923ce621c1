"""The store, exact search and the verdict, on generated embeddings."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from reid_sparse.index import Filter, Index, MemoryCrop, Tags, Vectors, put_crops
from reid_sparse.report.search_page import render_search
from reid_sparse.retrieval import TwoPart, calibrate
from reid_sparse.retrieval.absence import least_pair_score
from reid_sparse.retrieval.cohort import make_cohort
from reid_sparse.search.strangers import index_calibration
from reid_sparse.search.verdict import answer_by_appearance, keep_statistics


def unit_embeddings(u, v):
    return TwoPart(functional.normalize(u), functional.normalize(v))


def make_index(path, embeddings, cameras=None):
    index = Index.create(path, "model", attribute_width=embeddings.v.shape[1])
    cameras = cameras or [None] * len(embeddings)
    crops = [MemoryCrop(str(row), Tags(camera), str(row), row, b"") for row, camera in enumerate(cameras)]
    put_crops(index.store, crops, lambda places: Vectors(embeddings[places], torch.zeros(len(places), 0)))
    return index


class SimulatedCameras:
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
        return (
            unit_embeddings(u, torch.ones(len(u), 1)),
            (rows // (cameras * each)).tolist(),
            (rows // each % cameras).tolist(),
        )


@pytest.fixture(scope="module")
def trained():
    """Returns the cohort and the stored calibration of a model on its own cameras."""
    torch.manual_seed(1)
    home = SimulatedCameras()
    cohort = make_cohort(*home.crops(home.people(300), 2, 2)[:2])
    held_out, identities, cameras = home.crops(home.people(500), 3, 2)
    calibration = calibrate("home", held_out, held_out, identities, identities, cohort)
    return cohort, replace(calibration, present_score=least_pair_score(held_out, identities, cameras, cohort))


def search(index, trained, images, calibration=None, **options):
    cohort, stored = trained
    calibrations = {"index_calibration": calibration, "model_calibration": stored}
    return answer_by_appearance(index, images, cohort=cohort, rate=0.05, **calibrations, **options)


def status_shares(index, trained, queries, images=1, **options):
    """Returns the share of each status."""
    groups = [queries[first : first + images] for first in range(0, len(queries), images)]
    statuses = [search(index, trained, group, **options).status for group in groups]
    return Counter({status: count / len(statuses) for status, count in Counter(statuses).items()})


@pytest.mark.parametrize(
    ("cameras", "each", "tagged"), [(4, 1, True), (2, 5, True), (1, 1, True), (1, 8, True), (4, 2, False)]
)
def test_both_rates_hold_whatever_the_index_is_made_of(tmp_path, trained, cameras, each, tagged):
    home = SimulatedCameras()
    present = home.people(250)
    items, _, item_cameras = home.crops(present, cameras, each)
    index = make_index(tmp_path / "items", items, item_cameras if tagged else None)
    top = 10 if tagged and cameras > 1 else 1  # with one threshold for all items, the best hit decides
    of_present = status_shares(index, trained, home.crops(present[:100])[0], top=top)
    of_strangers = status_shares(index, trained, home.crops(home.people(150))[0], top=top)
    assert of_present["absent"] <= 0.06 and of_present["match"] > 0.4
    assert of_strangers["match"] <= 0.08 and of_strangers["absent"] > (0.6 if cameras == 4 and tagged else 0.1)


def test_several_images_find_more_people_and_no_more_strangers(tmp_path, trained):
    home = SimulatedCameras()
    present = home.people(250)
    index = make_index(tmp_path / "items", home.crops(present)[0])
    assert status_shares(index, trained, home.crops(home.people(150), 4)[0], images=4, top=1)["match"] <= 0.08
    with_four = status_shares(index, trained, home.crops(present[:100], 4)[0], images=4, top=1)["match"]
    assert with_four > status_shares(index, trained, home.crops(present[:100])[0], top=1)["match"] + 0.03


def test_the_stored_calibration_is_not_claimed_on_other_cameras(tmp_path, trained):
    away = SimulatedCameras(noise=1.2, bias=1.5)
    present = away.people(250)
    items, _, cameras = away.crops(present, 3)
    index = make_index(tmp_path / "items", items, cameras)
    assert status_shares(index, trained, away.crops(away.people(100))[0])["match"] == 0
    assert status_shares(index, trained, away.crops(present[:100])[0])["absent"] <= 0.06
    answer = search(index, trained, items[:1])
    assert (answer.status, answer.threshold) == ("possible", None) and "may not hold here" in answer.basis


def test_one_other_camera_among_the_known_ones_is_noticed(tmp_path, trained):
    home = SimulatedCameras()
    away = SimulatedCameras(bias=2)
    known, _, cameras = home.crops(home.people(200), 3)
    other = away.crops(away.people(60))[0]
    items = TwoPart(torch.cat([known.u, other.u]), torch.cat([known.v, other.v]))
    index = make_index(tmp_path / "items", items, cameras + ["new"] * 60)
    assert status_shares(index, trained, away.crops(away.people(100))[0])["match"] <= 0.05
    assert status_shares(index, trained, known[:20])["match"] == 1


def test_a_filter_calls_nobody_absent_who_is_elsewhere_in_the_index(tmp_path, trained):
    home = SimulatedCameras()
    items, _, cameras = home.crops(home.people(100), 3)
    index = make_index(tmp_path / "items", items, cameras)
    assert status_shares(index, trained, items[:30], where=Filter(cameras=["roof"])) == {"possible": 1}


def test_a_calibration_on_new_cameras_keeps_its_rate_and_gains_from_their_centre(tmp_path, trained):
    home = SimulatedCameras()
    glare = torch.randn(48)

    def crops(people, cameras=1):
        """Each crop has another amount of the same glare."""
        clear, identities, _ = home.crops(people, cameras)
        return unit_embeddings(clear.u + 0.3 * torch.rand(len(clear), 1) * glare, clear.v), identities

    present = home.people(200)
    index = make_index(tmp_path / "items", crops(present, 2)[0])
    strangers, identities = crops(home.people(300), 2)
    centred = index_calibration("away", strangers, identities, index, trained[0])
    with index.snapshot() as snapshot:
        plain = calibrate("away", strangers, snapshot.embeddings(), identities, cohort=trained[0])
    plain = replace(plain, typical_cosine=centred.typical_cosine)
    newcomers, _ = crops(home.people(200))
    assert 0.01 < status_shares(index, trained, newcomers, calibration=centred, top=1)["match"] <= 0.08
    queries, _ = crops(present[:100])
    found_by_plain = status_shares(index, trained, queries, calibration=plain, top=1)["match"]
    assert status_shares(index, trained, queries, calibration=centred, top=1)["match"] > found_by_plain + 0.05


def with_cosines(*cosines):
    """Returns a query, and items that have these cosines with it and are otherwise unrelated."""
    along = torch.tensor([1, *cosines])[:, None]
    u = torch.cat([along, torch.diag((1 - along[:, 0] ** 2).sqrt())], dim=1)
    everyone = TwoPart(functional.pad(u, (0, 48 - u.shape[1])), torch.ones(len(u), 1))
    return everyone[:1], everyone[1:]


@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize(
    ("cosines", "unlikely"),
    [
        ((0.93, 0.08), [False, True]),
        ((0.08,), [True]),
        ((0.93, 0.6, 0.55, 0.1), [False, False, False, True]),
        ((0.93, 0.9, 0.85, 0.8), [False] * 4),  # all of one person
    ],
)
def test_a_hit_that_scores_like_a_stranger_is_unlikely(tmp_path, trained, is_calibrated, cosines, unlikely):
    query, items = with_cosines(*cosines)
    index = make_index(tmp_path / "items", items)
    answer = search(index, trained if is_calibrated else (None, None), query)
    assert [label == "unlikely" for label in answer.labels] == unlikely


def test_where_all_look_alike_a_stranger_is_unlikely_at_a_higher_score(tmp_path):
    query, items = with_cosines(0.95, *[0.4] * 20, 0.3)
    index = make_index(tmp_path / "items", items)
    labels = search(index, (None, None), query, top=22).labels
    assert (labels[0], labels[-1]) == ("possible", "unlikely")


def test_nobody_is_absent_while_footage_is_not_covered(tmp_path, trained):
    home = SimulatedCameras()
    items, _, cameras = home.crops(home.people(100), 3)
    index = make_index(tmp_path / "items", items, cameras)
    empty = make_index(tmp_path / "empty", items[:0])
    stranger = unit_embeddings(-items.u.mean(0, keepdim=True), torch.ones(1, 1))
    gaps = ["door.mp4 is only partly indexed", "<b>.mp4 was skipped", "c.mp4 was skipped", "d.mp4 was skipped"]
    for searched in (index, empty):
        assert search(searched, trained, stranger).status == "absent"
        answer = search(searched, trained, stranger, not_covered=gaps)
        assert answer.status == "possible" and set(answer.labels) <= {"unlikely"}
        assert "Not covered: door.mp4" in answer.verdict and "Absent" not in answer.verdict
    page = render_search(answer, [], {})
    assert "<li>d.mp4 was skipped</li>" in page and "<b>.mp4" not in page
    answer = search(index, trained, items[:1], not_covered=gaps)
    assert answer.status == "match" and "Not covered: door.mp4" in answer.verdict


def test_a_query_writes_nothing_and_kept_statistics_give_the_same_answer(tmp_path, trained):
    home = SimulatedCameras()
    items, _, cameras = home.crops(home.people(100), 3)
    index = make_index(tmp_path / "items", items, cameras)
    stranger = unit_embeddings(-items.u.mean(0, keepdim=True), torch.ones(1, 1))
    before = (tmp_path / "items").read_bytes()
    measured = search(index, trained, stranger)
    assert (tmp_path / "items").read_bytes() == before
    keep_statistics(index, trained[0])
    assert (tmp_path / "items").read_bytes() != before
    assert search(index, trained, stranger) == measured
