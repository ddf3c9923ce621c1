import pytest
import torch

from reid_sparse.migrations.calibrations import upgraded_calibration
from reid_sparse.retrieval import Calibration, TwoPart, calibrate, similarity
from reid_sparse.retrieval.cohort import MIN_COHORT_PEOPLE, make_cohort


def one_part(u):
    return TwoPart(u, torch.ones(len(u), 1))


@pytest.fixture(scope="module")
def calibration_of_512():
    generator = torch.Generator().manual_seed(1)
    gallery = torch.randn(512, 32, generator=generator)
    ids = list(range(512))
    noise = torch.randn(3072, 32, generator=generator)
    queries = gallery.repeat(6, 1) + noise  # each is near its own item, which must not count
    return calibrate("x", one_part(queries), one_part(gallery), ids * 6, ids)


@pytest.mark.parametrize("size", [1, 50, 512, 2000])
def test_new_strangers_pass_at_about_the_stated_rate(calibration_of_512, size):
    threshold = calibration_of_512.threshold(size, 0.1)
    passed = similarity(torch.randn(4000, 32), torch.randn(size, 32)).amax(1) > threshold
    assert 0.06 < passed.float().mean() < 0.125


def test_too_few_trials_give_no_threshold():
    calibration = calibrate("x", one_part(torch.randn(98, 8)), one_part(torch.randn(10, 8)))
    assert calibration.threshold(10, 0.01) is None
    assert calibration.threshold(10, 0.2) < calibration.threshold(10, 0.02)
    assert calibration.threshold(1000, 0.2) is None


def test_many_crops_of_few_people_show_no_low_rate():
    people = [n % 12 for n in range(1200)]
    calibration = calibrate("x", one_part(torch.randn(1200, 8)), one_part(torch.randn(10, 8)), people)
    assert calibration.threshold(10, 0.01) is None and calibration.threshold(10, 0.05) is not None


def test_version_1_keeps_its_thresholds_and_where_they_hold():
    header = {"source": "x", "trials": 9, "sizes": [1, 2], "best_scores": [[0.4, 0.3], [0.6, 0.5]]}
    of_model = Calibration(**upgraded_calibration(header, is_of_index=False))
    of_index = Calibration(**upgraded_calibration(header, is_of_index=True))
    assert of_model.threshold(2, 0.2) == 0.5 < of_model.threshold(2, 0.2, several_images=True)
    assert of_model.holds_at(0.3) and not of_model.holds_at(0.31) and of_index.holds_at(1)
    query = one_part(torch.ones(1, 2))
    assert of_model.shift(query, 0.3) == of_index.shift(query, 0.9) == 0


@pytest.mark.parametrize("count", [MIN_COHORT_PEOPLE, 600])
def test_the_cohort_does_not_tell_who_it_was_made_of(count):
    """The attacker has another photo of the person, and may raise 1% false alarms."""
    looks = torch.randn(12, 24)  # that people have in common

    def people(number):
        return looks[torch.randint(len(looks), (number,))] + 0.6 * torch.randn(number, 24)

    def photograph(embeddings):
        return one_part(embeddings + 0.2 * torch.randn_like(embeddings))

    members = people(count)
    photos = photograph(members)
    others = photograph(people(2000))

    def recognised(vectors):
        scores = [similarity(embeddings, vectors).amax(1) for embeddings in (photos, others)]
        return (scores[0] > scores[1].quantile(0.99)).float().mean()

    assert recognised(one_part(members)) > 0.9
    assert recognised(make_cohort(one_part(members), range(count))) < 0.15


def test_few_people_make_no_cohort():
    with pytest.raises(ValueError, match="at least 200 people"):
        make_cohort(one_part(torch.randn(398, 8)), list(range(199)) * 2)
