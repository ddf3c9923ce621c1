import pytest
import torch

from reid_sparse.retrieval import TwoPart, calibrate, similarity


def one_part(u):
    return TwoPart(u, torch.ones(len(u), 1))


@pytest.mark.parametrize("size", [1, 50, 512, 2000])
def test_new_strangers_pass_at_about_the_stated_rate(size):
    gallery = torch.randn(512, 32)
    ids = list(range(512))
    queries = gallery.repeat(6, 1) + torch.randn(3072, 32)  # each is near its own item, which must not count
    threshold = calibrate("x", one_part(queries), one_part(gallery), ids * 6, ids).threshold(size, 0.1)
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
