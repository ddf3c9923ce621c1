"""Somebody who has passed the door is found in the hall, on another way, in other light and among other people."""

import io
from itertools import combinations

import numpy as np
import pytest
import torch
from PIL import Image

from reid_sparse.data.clips import Walk, film
from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery
from reid_sparse.retrieval.same_frame import SameFrameCalibration
from reid_sparse.training import override, train
from reid_sparse.video import TrackingSettings, add_videos
from reid_sparse.video.demo import FRAME_RATE, record
from reid_sparse.video.mot_text import lines_of

HALL = Camera(wall=(100, 150, 110), ground=(110, 125, 135), gain=np.array([0.88, 0.9, 0.95]), blur=1.0)
HALL_TRACKS = {1: 5, 2: 3, 3: 7, 4: 2}  # by the same person's track at the door; the others in the hall are strangers
HALL_FEET = (0.8, 0.72, 0.95, 0.85, 0.7, 0.98, 0.88)


def film_hall(door_walks):
    """Returns a video of seven people, who come in in the order of their tracks, and its detections."""
    rng = np.random.default_rng(4)
    returning = {hall_track: door_walks[door_track - 1].person for door_track, hall_track in HALL_TRACKS.items()}
    walks = []
    for turn, feet in enumerate(HALL_FEET):
        person = returning.get(turn + 1) or Person.random(rng)
        walks.append(Walk(person, start=0.45 * turn, speed=-0.3 if turn % 2 else 0.3, feet=feet))
    return record(film(walks, HALL, np.arange(6 * FRAME_RATE) / FRAME_RATE, size=(384, 216)), rng)


@pytest.fixture(scope="module")
def site(clip, crowd, tiny_recipe, tmp_path_factory):
    """An index of both clips. Its model has seen none of their people or cameras. No test may change it."""
    folder = tmp_path_factory.mktemp("site")
    recipe = override(tiny_recipe, {"epochs": 6, "ranks": (32, 32, 8), "sparsity": (0, 0, 0)})
    train(crowd, recipe, folder / "run", device="cpu")
    gallery = Gallery(folder / "index", folder / "run/model.safetensors", "cpu")
    for name, (video, boxes) in {"door": (clip.video, clip.boxes), "hall": film_hall(clip.walks)}.items():
        (folder / f"{name}.mp4").write_bytes(video)
        (folder / f"{name}.txt").write_text("".join(lines_of(boxes)))
        add_videos(gallery, [folder / f"{name}.mp4"], TrackingSettings(detections=folder / f"{name}.txt"))
    assert len(gallery) == 4 + 7
    return gallery


def names(hits):
    return [f"{hit.camera}:{hit.track}" for hit in hits]


@pytest.mark.parametrize(("door_track", "hall_track"), HALL_TRACKS.items())
def test_a_person_ranks_first_on_the_other_camera(door_track, hall_track, site):
    assert names(site.search(sighting=f"door:{door_track}", top=1).hits) == [f"hall:{hall_track}"]


def test_a_photograph_finds_its_person_on_both_cameras(site, clip):
    rng = np.random.default_rng(1)
    photo = photograph(clip.walks[2].person, Camera.random(rng), rng)
    assert set(names(site.search(photo, top=2).hits)) == {"door:3", "hall:7"}


def test_a_track_finds_all_others_and_never_itself(site):
    answer = site.search(sighting="door.mp4:2", top=99)
    listed = names(answer.hits)
    assert len(set(listed)) == len(listed) == 10 and "door:2" not in listed
    assert dict(zip(listed, answer.labels, strict=True))["door:1"] == "unlikely"  # they share a frame
    assert not answer.hits[listed.index("door:1")].fits
    door = site.sighting("door:2").path
    assert {hit.camera for hit in site.search(sighting=f"{door}:2", camera="hall").hits} == {"hall"}


@pytest.mark.parametrize(
    ("address", "message"), [("door:9", "no track 9"), ("gate:1", "no sightings from gate"), ("door", "VIDEO:NUMBER")]
)
def test_a_track_that_is_not_there_is_refused(address, message, site):
    with pytest.raises(InputError, match=message):
        site.search(sighting=address)


def matching(answer):
    return {name for name, is_match in zip(names(answer.hits), answer.matches, strict=True) if is_match}


def test_people_in_one_frame_set_the_threshold(site):
    cosines = []
    for camera, people in {"door": 4, "hall": 7}.items():  # on each camera, everybody meets everybody
        for track, other in combinations(range(1, people + 1), 2):
            (hit,) = site.search(sighting=f"{camera}:{track}", camera=camera, track=other).hits
            cosines.append(hit.score)
    answer = site.search(sighting="door:3", false_accept_rate=0.2)
    assert "27 pairs of people" in answer.basis
    expected = SameFrameCalibration.fit(torch.tensor(cosines)).threshold(len(site), 0.2)
    assert answer.threshold == pytest.approx(expected, abs=0.01)
    assert matching(answer) == ({"hall:7"} if answer.hits[0].score > answer.threshold else set())
    stills = [Image.open(io.BytesIO(still.jpeg)) for still in site.sighting("door:3").sighting.stills]
    by_stills = site.search(stills, false_accept_rate=0.2)  # these reach the threshold however the training went
    assert matching(by_stills) - {"hall:7"} == {"door:3"}
