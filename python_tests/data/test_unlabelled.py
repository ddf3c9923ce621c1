import shutil

import pytest

from reid_sparse.data import load_unlabelled
from reid_sparse.errors import InputError


def names(crops):
    return [path.name for path in crops.pictures]


def test_of_a_dataset_only_the_training_images_are_taken(tiny_data, market_folder):
    listed = load_unlabelled(tiny_data.train[0].path.parents[1])
    assert listed.pictures == [sample.path for sample in tiny_data.train]
    published = load_unlabelled(market_folder)
    assert {path.parent.name for path in published.pictures} == {"bounding_box_train"}
    for crops in (listed, published):
        assert len(crops) == len(crops.tracks.unique()) == len(tiny_data.train)
        assert len(crops.cameras.unique()) == len({sample.camera for sample in tiny_data.train})


@pytest.mark.parametrize(
    ("paths", "cameras"),
    [
        (["cam_door/a.jpg", "cam_door/b/c.jpg", "cam_hall/a.jpg"], [0, 0, 1]),
        (["a_c1.jpg", "b_c02.jpg", "c_c2.jpg"], [0, 1, 1]),
        (["ann/a.jpg", "bob/a.jpg", "bob/b.jpg"], [0, 0, 0]),
    ],
)
def test_cameras_in_a_folder(paths, cameras, tiny_data, tmp_path):
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tiny_data.train[0].path, tmp_path / path)
    assert load_unlabelled(tmp_path).cameras.tolist() == cameras


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    rows = ["My crops", "File;Cam;Track ID", "a.jpg;1;7", "", "b.jpg;01;7.0", "c.jpg;2;7", "d.jpg;2;", "e.jpg;2;-1"]
    (tmp_path / "crops.csv").write_text("\r\n".join([*rows, "a.jpg;1;7"]), encoding="utf-16")
    crops = load_unlabelled(tmp_path / "crops.csv")
    assert names(crops) == ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg"]
    assert crops.cameras.tolist() == [0, 0, 1, 1, 1]
    assert crops.tracks.tolist() == [0, 0, 1, 2, 3]


def test_a_trackers_column_is_read_and_one_that_is_not_is_named(tmp_path, caplog):
    (tmp_path / "crops.csv").write_text("path,tracker_id,walker\na.jpg,4,1\nb.jpg,4,2")
    with caplog.at_level("INFO"):
        assert load_unlabelled(tmp_path / "crops.csv").tracks.tolist() == [0, 0]
    assert "are not used: walker" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,camera\na.jpg,1\na.jpg,2", "line 3: a.jpg is listed before"),
        ("path,split\na.jpg,trian", "line 2: split must be"),
        ("path,split\na.jpg,query", "no images to learn from"),
        ("picture\na.jpg", "no header row"),
    ],
)
def test_a_bad_table_is_refused(text, message, tmp_path):
    (tmp_path / "crops.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_unlabelled(tmp_path / "crops.csv")
