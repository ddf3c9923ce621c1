"""What `store_footage.py` stored under 0.3.0. Its videos have moved since."""

import io
import json
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("trackers")

from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery
from reid_sparse.video import TrackingSettings, add_videos, export_sightings

from .store_footage import add, answers

STORED = Path(__file__).with_name("0.3.0")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "sightings", tmp_path / "index")


@pytest.fixture
def gallery(folder):
    return Gallery(folder, device="cpu")


@pytest.fixture
def footage(tmp_path):
    return shutil.copytree(STORED / "footage", tmp_path / "footage")


def passages(gallery, name):
    hits = [hit for hit in gallery.items() if hit.path.stem == name]
    return sorted((round(hit.box[0]), hit.sighting.first_frame, hit.sighting.last_frame) for hit in hits)


@pytest.mark.parametrize("is_writable", [True, False])
def test_it_gives_the_same_hits(folder, monkeypatch, is_writable):
    monkeypatch.setattr(os, "access", lambda *_: is_writable)
    results = answers(Gallery(folder, device="cpu"))
    for name, expected in json.loads((STORED / "footage.json").read_text()).items():
        assert results[name]["hits"] == expected["hits"]
        assert results[name]["scores"] == pytest.approx(expected["scores"], abs=1e-4)
    is_as_stored = (folder / "items.sqlite").read_bytes() == (STORED / "sightings/items.sqlite").read_bytes()
    assert is_as_stored != is_writable


def test_its_sightings_can_be_exported_and_erased_by_age(gallery, footage, tmp_path):
    for recording in gallery.index.videos.all():
        moved = partial(replace, path=footage / recording.path.name, start=1.5e9)
        gallery.index.videos.change(recording, moved)
    hits = [hit for hit in gallery.items() if hit.sighting]
    export = export_sightings(gallery, [hit.key for hit in hits], tmp_path / "out")
    frames = [(source.first_frame, source.last_frame) for clip in export.clips for source in clip.sources]
    assert frames == [(hit.sighting.first_frame, hit.sighting.last_frame) for hit in hits]
    assert gallery.erase_before(1.6e9) == len(hits)
    assert not gallery.index.videos.all()


def test_its_scenes_lose_their_bystanders_and_its_work_its_embeddings(gallery):
    scene = np.asarray(Image.open(io.BytesIO(gallery.sighting("door:1").sighting.scene)), int)
    assert np.ptp(scene[:, 56:], axis=2).max() < 8 < np.ptp(scene[16:80, 10:42], axis=2).max()
    work = list(gallery.folder.glob("unfinished/*/*"))
    assert {path.name for path in work} == {"found-30.safetensors", "recent-30.safetensors"}
    assert all(b',0],"data_offsets"' in path.read_bytes() for path in work)


def test_its_unfinished_work_is_named_and_goes_on_without_the_erased(gallery, footage):
    assert [gap.path.name for gap in gallery.info().not_covered] == ["gate.mp4", "hall.mp4"]
    assert [add(gallery, footage / f"{name}.mp4") for name in ("hall", "gate", "door", "yard")] == [1, 1, 0, 0]
    assert add_videos(gallery, [footage / "roof.mp4"]) == 0  # it is known to be done, so no detector is loaded
    assert passages(gallery, "hall") == [(10, 1, 60), (110, 46, 60)]
    assert passages(gallery, "gate") == [(60, 1, 60), (110, 51, 60)]
    info = gallery.info()
    assert not info.not_covered and not list(gallery.folder.glob("unfinished/*"))
    assert [camera.camera for camera in info.cameras] == ["camA", "front", "gate", "hall", "roof"]


def test_what_it_erased_comes_back_only_on_request(gallery, footage):
    other = TrackingSettings(detections=footage / "door.txt", every=2)
    copy = shutil.copy(footage / "door.mp4", footage / "copy.mp4")
    assert add_videos(gallery, [footage / "door.mp4"], other, overwrite=True) == 0
    assert add_videos(gallery, [copy], other) == 0
    assert [left for left, _, _ in passages(gallery, "door")] == [10, 110]
    assert add(gallery, footage / "door.mp4", restore=True) == 3


def test_it_is_erased_from_with_neither_model_nor_video(folder, footage):
    model = (folder / "index-model.safetensors").rename(footage / "model")
    assert Gallery(folder).erase_sightings("hall:1") == 1
    gallery = Gallery(folder, model, "cpu")
    add(gallery, footage / "hall.mp4")
    assert passages(gallery, "hall") == [(110, 46, 60)]
    with pytest.raises(InputError, match="all files are gone"):
        gallery.erase_missing()
