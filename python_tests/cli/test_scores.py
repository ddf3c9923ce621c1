"""No score counts people whom the model has seen."""

import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from reid_sparse.cli.data_options import DataSource
from reid_sparse.cli.main import main
from reid_sparse.data import load_dataset
from reid_sparse.errors import MissingLabelsError
from reid_sparse.model import load_model, save_model
from reid_sparse.training import override, train


@pytest.fixture
def evaluate(tiny_run, tmp_path):
    def evaluate(data, *flags, model=tiny_run[1] / "model.safetensors"):
        """Returns the figures, or None if the command refuses."""
        out = tmp_path / "scores.json"
        code = main(["evaluate", *map(str, (model, "--data", data, "--json", out, "--overwrite", *flags))])
        return None if code else json.loads(out.read_text())

    return evaluate


def write_identity_folders(samples, folder, save=shutil.copy):
    for n, sample in enumerate(samples):
        (folder / f"other{sample.identity}").mkdir(parents=True, exist_ok=True)
        save(sample.path, folder / f"other{sample.identity}/{n}.jpg")


def test_validation_on_people_that_were_trained_on_is_refused(evaluate, tiny_flags, capsys):
    assert evaluate(tiny_flags[1], "--validate") is None
    assert "the model has seen pictures of them" in capsys.readouterr().err


@pytest.mark.parametrize("save", [shutil.copy, lambda source, target: Image.open(source).save(target, quality=90)])
def test_training_people_under_other_names_are_left_out_and_counted(evaluate, tiny_data, tmp_path, capsys, save):
    write_identity_folders(tiny_data.test, tmp_path / "data/test")
    clean = evaluate(tmp_path / "data")
    write_identity_folders(tiny_data.train[:36], tmp_path / "data/test", save)
    metrics = evaluate(tmp_path / "data")
    assert (metrics["left_out_people"], metrics["test_people"], clean["left_out_people"]) == (3, 6, 0)
    assert "3 test people whom the model" in capsys.readouterr().out


def test_new_pictures_of_a_training_person_are_left_out_too(evaluate, tiny_data, tmp_path):
    write_identity_folders(tiny_data.test, tmp_path / "data/test")
    write_identity_folders([replace(tiny_data.train[0], identity=tiny_data.query[0].identity)], tmp_path / "data/train")
    assert evaluate(tmp_path / "data")["test_people"] == 5


def test_the_record_outlives_saving_and_fine_tuning(evaluate, tiny_run, tiny_data, tiny_recipe, tmp_path):
    save_model(load_model(tiny_run[1] / "model.safetensors"), tmp_path / "copy")
    recipe = override(tiny_recipe, {"finetune": str(tmp_path / "copy"), "epochs": 1})
    train(replace(tiny_data, train=tiny_data.train[-24:]), recipe, tmp_path / "tuned", "cpu")
    write_identity_folders(tiny_data.train[:48], tmp_path / "data/test")
    assert evaluate(tmp_path / "data", model=tmp_path / "tuned/model.safetensors") is None


def test_in_a_split_that_we_draw_unseen_people_take_the_places(evaluate, tiny_data, tmp_path):
    write_identity_folders(tiny_data.train + tiny_data.test, tmp_path / "data")
    drawn = {sample.identity for sample in load_dataset(tmp_path / "data").test}
    metrics = evaluate(tmp_path / "data")
    assert metrics["left_out_people"] == sum(identity <= "other0012" for identity in drawn) > 0
    assert metrics["test_people"] == len(drawn)


def test_a_run_leaves_out_a_test_person_who_is_a_training_person(tiny_data, tiny_recipe, tmp_path):
    twin = [replace(sample, identity="twin") for sample in tiny_data.train[:12]]
    data = replace(tiny_data, query=(*tiny_data.query, twin[0]), gallery=(*tiny_data.gallery, *twin[1:]))
    metrics = train(data, replace(tiny_recipe, epochs=1), tmp_path, "cpu").metrics
    assert (metrics["left_out_people"], metrics["queries"]) == (1, len(tiny_data.query))


def test_only_rates_that_the_pairs_can_show_are_given(tiny_run):
    assert list(tiny_run[0].metrics["tpr_at_fpr"]) == ["0.01"]  # of 960 false pairs


def test_training_on_everyone_gives_a_model_and_no_score(tiny_data, tiny_flags, tmp_path, capsys):
    write_identity_folders(tiny_data.train, tmp_path / "data/train")
    assert main(["train", *tiny_flags[2:], "--data", str(tmp_path / "data"), "--out", str(tmp_path / "run")]) == 0
    assert load_model(tmp_path / "run/model.safetensors").classes == 12
    assert "no score" in capsys.readouterr().out and "mAP" not in (tmp_path / "run/metrics.json").read_text()
    assert "no score" in (tmp_path / "run/report.html").read_text()


def test_evaluate_needs_no_attribute_file(evaluate, market_folder, monkeypatch):
    monkeypatch.setattr("reid_sparse.data.layouts.market1501.has_published_size", lambda _: True)
    with pytest.raises(MissingLabelsError):
        DataSource(str(market_folder)).open()
    metrics = evaluate(market_folder)
    assert (metrics["dataset"], metrics["attributes"]) == ("Market-1501", None)
