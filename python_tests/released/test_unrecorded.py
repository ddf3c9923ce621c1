"""Models of 0.2.0, which recorded no training pictures, and what descends from them."""

import json
import shutil
from pathlib import Path

import pytest

from reid_sparse.cli.main import main
from reid_sparse.data import load_dataset, mix
from reid_sparse.errors import InputError
from reid_sparse.evaluation.held_out import unseen_test_set
from reid_sparse.inference import Gallery
from reid_sparse.migrations.__main__ import write_split
from reid_sparse.model import load_model
from reid_sparse.training import RECIPES, override, train

from .store import draw_people
from .store_inherited import LATER_PEOPLE
from .store_more import draw_unsplit

RELEASED = Path(__file__).parent
TUCKER = RELEASED / "0.2.0/models/tucker.safetensors"
INHERITED = RELEASED / "0.3.0/inherited.safetensors"
DOUBT = "it is not known whom the model was trained on"


def evaluate(model, data, *flags):
    return main(["evaluate", *map(str, (model, "--data", data, *flags))])


@pytest.mark.parametrize(
    ("file", "has_pictures", "has_unrecorded_pictures"),
    [
        ("0.1.0/index/index-model.safetensors", False, True),
        ("0.2.0/models/tucker.safetensors", False, True),
        ("0.3.0/inherited.safetensors", True, True),
        ("0.3.0/index/index-model.safetensors", True, False),
    ],
)
def test_a_model_says_whether_its_record_is_whole(file, has_pictures, has_unrecorded_pictures):
    provenance = load_model(RELEASED / file).provenance
    assert (len(provenance.pictures) > 0) == has_pictures
    assert provenance.has_unrecorded_pictures == has_unrecorded_pictures


@pytest.mark.parametrize("model", [TUCKER, INHERITED])
def test_it_is_not_scored_on_people_that_we_choose(model, tmp_path, capsys):
    crops, _ = draw_unsplit(tmp_path, range(100, 130))
    assert evaluate(model, crops) != 0
    assert DOUBT in capsys.readouterr().err


def test_nor_on_those_of_a_mixture(tmp_path):
    datasets = [load_dataset(draw_unsplit(tmp_path / name)[0]) for name in "ab"]
    mixture = mix(datasets)
    assert mixture.test
    assert not unseen_test_set(mixture, load_model(TUCKER).provenance).dataset.test


def test_fine_tuning_gives_no_score_there_and_hands_the_doubt_on(tmp_path, caplog):
    recipe = override(RECIPES["demo"], {"finetune": str(TUCKER), "epochs": 1})
    run = train(load_dataset(draw_unsplit(tmp_path)[1]), recipe, tmp_path / "run", "cpu")
    assert run.evaluation is None
    assert DOUBT in caplog.text
    assert load_model(tmp_path / "run/model.safetensors").provenance.has_unrecorded_pictures


def test_a_named_test_split_is_scored_with_a_warning(tmp_path, capsys, caplog):
    assert evaluate(TUCKER, draw_people(tmp_path)) == 0
    assert "mAP" in capsys.readouterr().out
    assert DOUBT in caplog.text


def test_the_split_of_its_run_is_written_as_a_table(tmp_path):
    _, table = draw_unsplit(tmp_path)
    write_split(TUCKER, table, tmp_path / "split.csv")
    dataset = load_dataset(tmp_path / "split.csv")
    assert {sample.identity for sample in dataset.test} == {"7", "8", "15"}
    assert len(dataset.train) == 48
    assert evaluate(TUCKER, tmp_path / "split.csv") == 0


def test_no_split_is_written_of_other_data(tmp_path):
    _, table = draw_unsplit(tmp_path, range(2, 17))
    with pytest.raises(InputError, match="has changed since"):
        write_split(TUCKER, table, tmp_path / "split.csv")
    assert not (tmp_path / "split.csv").exists()


def test_calibration_says_that_it_cannot_tell_the_training_people(tmp_path, caplog):
    gallery = Gallery(tmp_path / "index", TUCKER, "cpu")
    gallery.add(draw_unsplit(tmp_path / "known")[0])
    gallery.calibrate(draw_unsplit(tmp_path / "strangers", range(100, 130))[0])
    assert "cannot tell its training people" in caplog.text


@pytest.mark.parametrize("name", ["other_name", "same_name"])
def test_a_stopped_run_from_such_a_model_goes_on_with_the_same_losses_and_no_score(name, tmp_path):
    crops, table = draw_unsplit(tmp_path, LATER_PEOPLE)
    out = shutil.copytree(RELEASED / "0.3.0/runs" / name, tmp_path / "run")
    data = table if name == "same_name" else crops
    assert main(["train", "--resume", "--out", str(out), "--data", str(data), "--device", "cpu"]) == 0
    metrics = json.loads((out / "metrics.json").read_text())
    expected = json.loads((RELEASED / "0.3.0/inherited.json").read_text())[name]
    for point, then in zip(metrics["history"], expected, strict=True):
        assert point["losses"] == pytest.approx(then["losses"], rel=2e-3, abs=1e-4)
    assert metrics.get("mAP") is None
    assert load_model(out / "model.safetensors").provenance.has_unrecorded_pictures
