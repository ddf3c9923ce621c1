"""`search calibrate` takes real strangers only."""

import shutil
from functools import cache

import numpy as np
import pytest

from reid_sparse.cli.main import main
from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery
from reid_sparse.model import read_model


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    @cache
    def strangers(people, crops_each=2, name="{person}/{n}.jpg", seed=1):
        """Draws new people on the demo's cameras, into a folder that no test may change."""
        cameras_rng = np.random.default_rng(0)
        cameras = [Camera.random(cameras_rng) for _ in range(6)]
        rng = np.random.default_rng(seed)
        folder = tmp_path_factory.mktemp("strangers")
        for number in range(people):
            person = Person.random(rng)
            for n in range(crops_each):
                path = folder / name.format(person=900 + number, n=n)
                path.parent.mkdir(parents=True, exist_ok=True)
                photograph(person, cameras[(number + n) % 6], rng).save(path, quality=85)
        return folder

    return strangers


def test_a_stranger_gets_a_match_at_the_stated_rate(gallery_copy, shared_crops, strangers):
    newcomers = sorted(strangers(100, 1, seed=2).rglob("*.jpg"))
    assert "too few strangers" in gallery_copy.search(newcomers[0]).basis  # six people cannot show 1%
    assert main(["search", "calibrate", str(gallery_copy.folder), str(strangers(100))]) == 0
    answers = [gallery_copy.search(path, false_accept_rate=0.1) for path in newcomers]
    assert 2 <= sum(answer.status == "match" for answer in answers) <= 17
    assert "calibrated on the strangers in" in answers[0].basis
    assert gallery_copy.search(next(shared_crops.iterdir())).status == "match"


def test_people_that_were_trained_on_or_indexed_are_no_strangers(
    gallery_copy, shared_crops, tiny_data, strangers, tmp_path, caplog
):
    with pytest.raises(InputError, match=r"seems to show 0; 144 crop.* the model was trained on"):
        gallery_copy.calibrate(tiny_data.train[0].path.parent)
    with pytest.raises(InputError, match="strangers must not be in the index"):
        gallery_copy.calibrate(shutil.copytree(shared_crops, tmp_path / "copies"))
    mixed = shutil.copytree(strangers(12, name="{person}_c{n}.jpg"), tmp_path / "mixed")
    for sample in tiny_data.train[:12] + tiny_data.query[:4]:
        shutil.copy(sample.path, mixed)
    assert gallery_copy.calibrate(mixed).trials == 24
    assert "12 crop(s) show people whom the model" in caplog.text and "4 crop(s) show people who are in" in caplog.text


@pytest.fixture(scope="module")
def larger_gallery(tmp_path_factory, strangers, model):
    gallery = Gallery(tmp_path_factory.mktemp("larger") / "index", model, "cpu")
    gallery.add(strangers(60, seed=3))
    return gallery


@pytest.mark.parametrize("prefix", ["", "900_c1_"])
def test_one_person_is_not_enough(larger_gallery, strangers, tmp_path, prefix):
    for path in strangers(1, 120, "{n}.jpg").iterdir():
        shutil.copy(path, tmp_path / f"{prefix}{path.name}")
    with pytest.raises(InputError, match="at least 10 different strangers"):
        larger_gallery.calibrate(tmp_path)


def test_a_better_calibration_is_not_replaced_unasked(gallery_copy, strangers):
    gallery_copy.calibrate(strangers(15))
    with pytest.raises(InputError, match="use --overwrite"):
        gallery_copy.calibrate(strangers(12))
    assert gallery_copy.calibrate(strangers(12), overwrite=True).trials == 24


def test_a_model_file_holds_no_vector_of_a_training_person(model):
    trained, header = read_model(model)
    assert "cohort_u" not in header  # its people are too few for groups
    assert not trained.identity_classifier.any() and not trained.fusion.factor_out.any()
