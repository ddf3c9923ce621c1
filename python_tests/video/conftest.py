from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from reid_sparse.data.clips import Walk, film
from reid_sparse.data.pedestrians import Camera, Person
from reid_sparse.inference import Gallery
from reid_sparse.video import TrackingSettings, add_videos
from reid_sparse.video.demo import FRAME_RATE, record
from reid_sparse.video.mot_text import lines_of

from . import memo, scenes


@pytest.fixture(autouse=True)
def each_model_loaded_once(monkeypatch):
    memo.load_each_model_once(monkeypatch)


@pytest.fixture
def each_chunk_tracked_once(monkeypatch):
    """For tests of what an index keeps, which add the same footage again and again."""
    memo.track_each_chunk_once(monkeypatch)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Seven seconds in which four people pass a pillar and each other. The detections' second column is the truth."""
    rng = np.random.default_rng(0)
    ways = [(0, 0.25, 0.95), (0.5, -0.25, 0.7), (1.5, 0.25, 0.75), (2.5, -0.25, 0.9)]
    walks = [Walk(Person.random(rng), *way) for way in ways]
    shots = list(film(walks, Camera.random(rng), np.arange(7 * FRAME_RATE) / FRAME_RATE, size=(320, 240)))
    video, boxes = record(shots, rng)
    return SimpleNamespace(video=video, boxes=boxes, text="".join(lines_of(boxes)), shots=shots, walks=walks)


@pytest.fixture
def door(clip, tmp_path):
    """The clip as door.mp4, with its detections beside it in door.txt."""
    (tmp_path / "footage").mkdir()
    (tmp_path / "footage/door.txt").write_text(clip.text)
    (tmp_path / "footage/door.mp4").write_bytes(clip.video)
    return tmp_path / "footage/door.mp4"


@pytest.fixture
def model(tiny_run):
    return tiny_run[1] / "model.safetensors"


@pytest.fixture
def detected(door):
    return TrackingSettings(detections=door.with_suffix(".txt"))


@pytest.fixture
def gallery(model, tmp_path):
    return Gallery(tmp_path / "index", model, "cpu")


@pytest.fixture
def people(gallery, door, detected):
    """An index of the clip's four sightings."""
    assert add_videos(gallery, [door], detected) == 4
    return gallery


@pytest.fixture
def detector(tmp_path):
    """A tiny detector, whose one box is always a person in the middle half of the frame."""
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.YolosConfig(
        **sizes, image_size=[32, 32], num_detection_tokens=1, id2label={0: "cat", 1: "person"}
    )
    network = transformers.YolosForObjectDetection(config).requires_grad_(False)
    for head, bias in ((network.class_labels_classifier, [0, 9.0, 0]), (network.bbox_predictor, [0.0] * 4)):
        head.layers[-1].weight.zero_()
        head.layers[-1].bias.copy_(torch.tensor(bias))
    network.save_pretrained(tmp_path / "detector")
    transformers.YolosImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "detector")
    return tmp_path / "detector"


@pytest.fixture(scope="session")
def finds_red(tmp_path_factory):
    """An ONNX detector for the people of `scenes`."""
    return scenes.export(scenes.FindsRed(is_rows=False), tmp_path_factory.mktemp("detector") / "red.onnx")
