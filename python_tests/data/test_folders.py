"""Folders as people really arrange them."""

import shutil

import pytest
from PIL import Image

from reid_sparse.data import load_dataset
from reid_sparse.data.checks import find_problems
from reid_sparse.errors import InputError


def arrange(root, tiny_data, pattern):
    """Copies the training crops to names made of {who}, {camera} and {n}. Returns the truth for each file."""
    truth = {}
    for n, sample in enumerate(tiny_data.train):
        path = root / pattern.format(who=sample.identity, camera=sample.camera, letter="xABCDEF"[sample.camera], n=n)
        path.parent.mkdir(parents=True, exist_ok=True)
        truth[shutil.copy(sample.path, path)] = sample
    return truth


def assert_people_and_cameras(data, truth):
    samples = data.train + data.test
    assert len(samples) == len(truth)
    for name, count in (("identity", 12), ("camera", 6)):
        pairs = {(getattr(sample, name), getattr(truth[sample.path], name)) for sample in samples}
        assert len(pairs) == len({label for label, _ in pairs}) == count


@pytest.mark.parametrize(
    "pattern",
    [
        "{who}/{who}_c{camera}s1_{n:06d}_03.jpg",
        "{who}/{who}_c{camera}_f{n:07d}.jpg",
        "{who}/{who}C{camera}T0001F{n:03d}.jpg",
        "{who}/{who}_{n:03d}_{camera:02d}_0303morning_0006_2.jpg",
        "{who}/Camera {camera} - {n}.jpg",
        "{who}/cam{letter}_{n}.jpg",
        "{who}/track{n}/{who}_c{camera}_0.jpg",
        "{who}/{camera}/{n}.jpg",
        "images/{who}/cam{camera}/{n}.jpg",
        "cam{camera}/{who}/{n}.jpg",
        "cam_{letter}/{who}/{n}.jpg",
        "door{camera}/person{who}/{n}.jpg",
    ],
)
def test_people_and_cameras_are_read_rightly(tmp_path, tiny_data, pattern):
    truth = arrange(tmp_path, tiny_data, pattern)
    assert_people_and_cameras(load_dataset(tmp_path), truth)


@pytest.mark.parametrize("pattern", ["crops/{who}_c{camera}_{n}.jpg", "cam{camera}/{who}/{n}.jpg"])
def test_a_table_with_no_cameras_takes_them_from_the_names(tmp_path, tiny_data, pattern):
    truth = arrange(tmp_path, tiny_data, pattern)
    (tmp_path / "t.csv").write_text("\n".join(["path,id", *(f"{path},{s.identity}" for path, s in truth.items())]))
    assert_people_and_cameras(load_dataset(tmp_path / "t.csv"), truth)


def test_a_camera_in_a_few_names_is_chance(tmp_path, tiny_data):
    arrange(tmp_path, tiny_data, "{who}/{n}.jpg")
    for name in ("0001/0", "0001/1", "0002/12", "0002/13"):
        (tmp_path / f"{name}.jpg").rename(tmp_path / f"{name}-c{name[-1]}.jpg")
    assert {sample.camera for sample in load_dataset(tmp_path).train} == {None}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{camera}/{who}/{n}.jpg", "cannot tell whether the folders"),
        ("2026-05-0{camera}/{who}/{n}.jpg", "cannot tell whether the folders"),
        ("cam{camera}/{n}.jpg", "are named like cameras"),
        ("train/MOT17-0{camera}/img1/{n:06d}.jpg", "whole video frames"),
    ],
)
def test_folders_that_may_not_be_people_get_a_message(tmp_path, tiny_data, pattern, message):
    arrange(tmp_path, tiny_data, pattern)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)


def test_folders_of_whole_frames_get_a_message(tmp_path):
    for n in range(8):
        (tmp_path / f"clip{n // 2}").mkdir(exist_ok=True)
        Image.new("RGB", (768, 576)).save(tmp_path / f"clip{n // 2}/{n}.jpg")
    with pytest.raises(InputError, match="whole video frames"):
        load_dataset(tmp_path)


def test_each_kind_of_thing_that_is_left_out_is_named(tmp_path, tiny_data):
    arrange(tmp_path, tiny_data, "train/{who}/{n}.jpg")
    (tmp_path / "extra").mkdir()
    for name in ("train/0001/photo.heic", "train/loose.jpg", "train/0001/Thumbs.db", "list_train.txt"):
        (tmp_path / name).write_text("x")
    assert load_dataset(tmp_path).notes[-1].endswith(": extra, list_train.txt, train/0001/photo.heic, train/loose.jpg.")


def link(source, target):
    target.symlink_to(source)


def as_png(source, target):
    Image.open(source).save(target, "png")


def saved_again(source, target):
    Image.open(source).resize((80, 160)).save(target, quality=70)


@pytest.mark.parametrize(
    ("copy", "query_camera", "gallery_camera"),
    [(shutil.copy, "", ""), (link, "", ""), (saved_again, "", ""), (shutil.copy, "cam1", "cam2"), (as_png, "", "cam2")],
)
def test_a_copy_never_matches_its_original(tmp_path, tiny_data, copy, query_camera, gallery_camera):
    for sample in tiny_data.query[::4]:
        query = tmp_path / "query" / sample.identity / query_camera
        gallery = tmp_path / "gallery" / sample.identity / gallery_camera
        for folder in (query, gallery):
            folder.mkdir(parents=True)
        copy(shutil.copy(sample.path, gallery / "a.jpg"), query / "b.jpg")
    assert "no query has a gallery image" in find_problems(load_dataset(tmp_path), training=False).errors[0]
    for sample in tiny_data.gallery[::8]:
        shutil.copy(sample.path, tmp_path / "gallery" / sample.identity / "c.jpg")
    data = load_dataset(tmp_path)
    _, _, query_views, gallery_views = data.protocol()
    hidden = [sample.path.name for sample, view in zip(data.gallery, gallery_views, strict=True) if view in query_views]
    assert hidden == ["a.jpg"] * 6
