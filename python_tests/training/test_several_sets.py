"""Several datasets in one run, scores while training, and the reports of it all."""

import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from reid_sparse.cli.main import main
from reid_sparse.data import UNKNOWN, Attribute, Dataset, Sample, holdout, load_dataset
from reid_sparse.data.mixture import all_for_training, mix
from reid_sparse.errors import InputError
from reid_sparse.training import train

from .test_run import assert_same_weights


def test_people_and_cameras_stay_apart_and_attributes_are_joined_by_name(tmp_path):
    first = Dataset(
        "a",
        train=(Sample(tmp_path / "1", "7", 1, (1, 0)),),
        query=(Sample(tmp_path / "2", "8", 1, (0, UNKNOWN)),),
        gallery=(),
        attributes=(Attribute("hat"), Attribute("upper", ("red", "blue"))),
    )
    second = Dataset(
        "b",
        train=(Sample(tmp_path / "3", "7", 1, (0, 1)), Sample(tmp_path / "4", "8", None, (1, 0))),
        query=(Sample(tmp_path / "5", "9", 1, (0, 0)),),
        gallery=(),
        attributes=(Attribute("Upper", ("green", "Red")), Attribute("bag")),
    )
    both = mix([first, second])
    assert both.attribute_values == {"hat": ("no", "yes"), "upper": ("red", "blue", "green"), "bag": ("no", "yes")}
    assert [(sample.identity, sample.camera, sample.labels) for sample in (*both.train, *both.test)] == [
        ("1/7", "1/1", (1, 0, UNKNOWN)),
        ("2/7", "2/1", (UNKNOWN, 2, 1)),
        ("2/8", None, (UNKNOWN, 0, 0)),
        ("1/8", "1/1", (0, UNKNOWN, UNKNOWN)),
    ]
    with pytest.raises(InputError, match="is in both a and a"):
        mix([first, first])


def test_training_on_everything_leaves_out_only_a_published_gallerys_distractors(tiny_data):
    distractor = replace(tiny_data.gallery[0], path=tiny_data.gallery[0].path.with_name("x.jpg"), identity="0000")
    data = replace(tiny_data, gallery=(*tiny_data.gallery, tiny_data.query[0], distractor))
    for published, expected in ((True, 0), (False, 1)):
        everyone = all_for_training(replace(data, published=published))
        assert len(everyone.train) == len(tiny_data.paths) + expected
        assert not everyone.test


def turned_copy(source, folder, turn):
    """Other pictures under the same names and labels."""
    shutil.copytree(source, folder)
    for path in folder.rglob("*.jpg"):
        Image.open(path).transpose(turn).save(path)
    return str(folder)


@pytest.fixture(scope="module")
def sets(tiny_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    source = tiny_data.train[0].path.parents[1]
    second = turned_copy(source, root / "second", Image.Transpose.FLIP_TOP_BOTTOM)
    return str(source), second, turned_copy(source, root / "third", Image.Transpose.ROTATE_90)


def run(tiny_flags, out, *flags):
    assert main(["train", *tiny_flags[2:], "--epochs", "2", "--out", str(out), *flags]) == 0
    return json.loads((out / "metrics.json").read_text())


def test_each_set_is_scored_as_evaluate_scores_it(sets, tiny_flags, tmp_path):
    metrics = run(tiny_flags, tmp_path, "--data", sets[0], "--data", sets[1], "--test", sets[2])
    assert metrics["history"][-1]["step"] == 18
    for path, found in zip(sets, (metrics, *metrics["other_sets"]), strict=True):
        flags = "--data", path, "--json", str(tmp_path / "scores.json"), "--overwrite", "--device", "cpu"
        assert main(["evaluate", str(tmp_path / "model.safetensors"), *flags]) == 0
        expected = json.loads((tmp_path / "scores.json").read_text())
        assert (found["mAP"], found["attributes"]["f1"]) == (expected["mAP"], expected["attributes"]["f1"])
    assert len({own["mAP"] for own in (metrics, *metrics["other_sets"])}) == 3
    assert "Other test sets" in (tmp_path / "report.html").read_text()

    for name in ("model.safetensors", "metrics.json"):  # as if it had been stopped after its last step
        (tmp_path / name).unlink()
    assert main(["train", "--resume", "--out", str(tmp_path), "--device", "cpu"]) == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["other_sets"] == metrics["other_sets"]


def test_sets_of_one_name_get_labels_of_their_own(sets, tiny_flags, tmp_path):
    first, second, third = (
        str(shutil.copytree(source, tmp_path / place / "crops"))
        for source, place in zip(sets, ("a", "x/b", "y/b"), strict=True)
    )
    metrics = run(tiny_flags, tmp_path / "run", "--data", first, second, "--test", third)
    names = [scores["dataset"] for scores in (metrics, *metrics["other_sets"])]
    ends = [name[name.rindex("(") :] for name in names]
    assert "(a/crops) + " in names[0] and ends[1:] == ["(x/b/crops)", "(y/b/crops)"]
    assert str(tmp_path) not in "".join(names)


def test_sets_of_one_name_are_numbered_where_no_path_is_known(sets, tiny_recipe, tmp_path):
    first, second, third = (replace(load_dataset(path), name="crops") for path in sets)
    assert mix([first, second]).name == "crops (1) + crops (2)"
    metrics = train(first, replace(tiny_recipe, epochs=1), tmp_path, "cpu", tests=[second, third]).metrics
    assert [scores["dataset"] for scores in (metrics, *metrics["other_sets"])] == ["crops", "crops (2)", "crops (3)"]


def test_a_test_set_whose_people_were_trained_on_gets_no_score(sets, tiny_flags, tmp_path):
    metrics = run(tiny_flags, tmp_path, "--data", sets[0], "--train-on-all", "--test", sets[0], sets[1])
    own, other = metrics["other_sets"]
    assert "mAP" not in metrics and "mAP" not in own and own["left_out_people"] == 6
    assert other["queries"] == 24 and other["left_out_people"] == 0


def test_validate_keeps_every_test_set_unseen(sets, tiny_flags, tmp_path):
    metrics = run(tiny_flags, tmp_path, "--data", sets[0], "--test", sets[1], "--validate")
    assert metrics["other_sets"][0]["queries"] == len(holdout(load_dataset(sets[1])).query) < 24


def test_a_broken_image_of_another_set_is_found_before_training(sets, tiny_flags, tmp_path, capsys):
    broken = shutil.copytree(sets[1], tmp_path / "broken")
    next((broken / "gallery").iterdir()).write_bytes(b"no image")
    assert main(["train", *tiny_flags, "--test", str(broken), "--out", str(tmp_path / "run")]) == 1
    assert "1 broken image" in capsys.readouterr().err and not (tmp_path / "run").exists()


def validation_points(run):
    return {point["epoch"]: point["validation"] for point in run.metrics["history"] if "validation" in point}


def test_the_validation_split_is_scored_while_training_and_the_test_set_never(
    tiny_run, tiny_data, tiny_recipe, tmp_path
):
    assert not validation_points(tiny_run[0])
    held_out = train(holdout(tiny_data, 0.3), replace(tiny_recipe, epochs=12), tmp_path / "held out", "cpu")
    points = validation_points(held_out)
    assert list(points) == [2, 4, 6, 8, 10, 12]
    assert points[12] == {"rank1": held_out.metrics["rank1"], "mAP": held_out.metrics["mAP"]} != points[2]

    with_val = replace(tiny_data, query=(), gallery=(), validation=tiny_data.test)
    assert list(validation_points(train(with_val, tiny_recipe, tmp_path / "own", "cpu"))) == [1, 2, 3, 4]
    assert_same_weights(tmp_path / "own", tiny_run[1])


def test_runs_are_compared_in_one_table(sets, tiny_run, tiny_flags, tmp_path, capsys):
    metrics = run(tiny_flags, tmp_path, "--data", sets[0], "--test", sets[1], "--set", "ranks=16,12,4")
    capsys.readouterr()
    assert main(["compare", str(tiny_run[1]), str(tmp_path), str(tmp_path / "metrics.json")]) == 0
    _, *rows = capsys.readouterr().out.splitlines()
    assert len(rows) == 5
    assert f"{tiny_run[0].metrics['mAP']:.1%}" in rows[0] and rows[0].endswith("ranks=16,12,8 epochs=4")
    assert any(f"{metrics['other_sets'][0]['mAP']:.1%}" in row and row.endswith("4 epochs=2") for row in rows)
    for wrong in (tmp_path / "config.json", tmp_path / "tensorboard"):
        assert main(["compare", str(wrong)]) == 1
        assert str(wrong) in capsys.readouterr().err
