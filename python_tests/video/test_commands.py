import json
import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
import torchvision
import transformers
from safetensors.torch import save_file

from reid_sparse.cli.main import main
from reid_sparse.inference import Gallery
from reid_sparse.model import load_model
from reid_sparse.model.backbones.resnet import ResNet
from reid_sparse.tracking import stretches
from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.boxes.detector import Detector
from reid_sparse.tracking.footage.frames import Frame
from reid_sparse.training import adapting, adapting_check


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture
def track(door, model, tmp_path):
    def track(*flags):
        words = [
            "track",
            door,
            "--model",
            model,
            "--detections",
            door.with_suffix(".txt"),
            "--out",
            tmp_path / "out.txt",
        ]
        return run(*words, *flags)

    return track


@pytest.mark.parametrize("every", [1, 3])
def test_track_writes_each_person_through_the_gaps(every, track, clip, tmp_path):
    assert track("--every", every) == 0
    rows = np.loadtxt(tmp_path / "out.txt", delimiter=",")
    assert rows.shape[1] == 10 and rows[:, :2].tolist() == sorted(rows[:, :2].tolist())
    assert set(rows[:, 1]) == {1, 2, 3, 4}
    for number in (1, 2, 3, 4):
        frames = rows[rows[:, 1] == number, 0]
        assert (np.diff(frames) == 1).all() and len(frames) > 30
    for frame, number, left, top, width, height in rows[:, :6]:
        true_box = clip.shots[int(frame) - 1].boxes.get(int(number) - 1)
        assert true_box is None or (left, top, left + width, top + height) == pytest.approx(true_box, abs=7)


def test_track_goes_on_after_a_kill_and_overwrites_nothing(track, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(stretches, "_MOST_FRAMES", 24)
    monkeypatch.setattr(stretches, "_SAVE_SECONDS", 0)
    assert track() == 0
    whole = (tmp_path / "out.txt").read_text()
    keys = [tuple(map(int, line.split(",")[:2])) for line in whole.splitlines()]
    assert keys == sorted(set(keys)) and {number for _, number in keys} == {1, 2, 3, 4}
    assert track() == 1 and "--overwrite" in capsys.readouterr().err
    looked_at = []
    find = BoxFile.find

    def find_until_killed(file, frame):
        looked_at.append(frame.number)
        if len(looked_at) == 40:
            raise KeyboardInterrupt
        return find(file, frame)

    monkeypatch.setattr(BoxFile, "find", find_until_killed)
    assert track("--overwrite") == 130
    assert (tmp_path / ".out.txt.unfinished").stat().st_mode & 0o777 == 0o700
    assert track("--overwrite") == 0
    assert looked_at[40] == 40 and (tmp_path / "out.txt").read_text() == whole
    assert not (tmp_path / ".out.txt.unfinished").exists()


def test_without_the_extra_the_error_names_it(track, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "av", None)
    assert track() == 1
    assert 'pip install "reid_sparse[video]"' in capsys.readouterr().err


def test_a_mistake_stops_all_work_and_a_broken_video_only_its_own(door, model, tmp_path, capsys):
    (bad := tmp_path / "notes.mp4").write_text("no video")
    index = "search", "index", tmp_path / "index", "--model", model
    detections = "--detections", door.with_suffix(".txt")
    assert run(*index, door, bad, *detections) == 1 and "once for each video" in capsys.readouterr().err
    assert run(*index, bad, *detections) == 1 and "notes.mp4: it is no video" in capsys.readouterr().err
    assert not (tmp_path / "index").exists()
    assert run(*index, bad, door, *detections, *detections) == 1 and "notes.mp4: it is no" in capsys.readouterr().err
    assert len(Gallery(tmp_path / "index")) == 4


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_query_and_erase_by_track(door, model, tmp_path, capsys):
    video = door.rename(door.with_name("<u onclick='x'>a:b.mp4"))
    index = tmp_path / "index"
    flags = "--model", model, "--detections", door.with_suffix(".txt"), "--time", "2026-05-01T09:30"
    assert run("search", "index", index, video, *flags) == 0
    assert "Added 4 sighting(s)" in capsys.readouterr().out
    assert run("search", "query", index, "--track", f"{video.name}:1", "--json", "--html", tmp_path / "a.html") == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert sorted(result["sighting"] for result in results) == [f"{video}:{number}" for number in (2, 3, 4)]
    for result in results:
        frames = result["last_frame"] - result["first_frame"]
        assert result["last_time"] - result["first_time"] == pytest.approx(frames / 10, abs=1e-3)

    page = Page(tmp_path / "a.html")
    assert f"{video.name}:2" in page.text and "2026-05-01 09:30:0" in page.text and str(tmp_path) not in page.text
    assert not any(tag in ("u", "script", "link") or "onclick" in own for tag, own in page.tags)
    assert all(own["src"].startswith("data:image/jpeg") for tag, own in page.tags if tag == "img")
    cards = [own["id"] for tag, own in page.tags if tag == "article"]
    bars = [own for tag, own in page.tags if tag == "a"]
    assert len(cards) == 4 and sorted(bar["href"] for bar in bars) == [f"#{card}" for card in cards]
    lefts = {bar["href"]: float(re.search(r"left: ([\d.]+)", bar["style"])[1]) for bar in bars}
    by_time = sorted(range(1, 4), key=lambda rank: results[rank - 1]["first_time"])
    assert sorted(lefts, key=lefts.get) == [f"#sighting-{rank}" for rank in (0, *by_time)]

    assert run("search", "erase", index, "--track", results[0]["sighting"]) == 0
    assert "Erased 1 item(s)" in capsys.readouterr().out
    assert run("search", "query", index, "--attributes", "hat=yes") == 0
    assert capsys.readouterr().out.count(video.name) == 3


def test_with_no_model_it_starts_from_imagenet_and_says_so(door, model, tmp_path, monkeypatch, caplog, capsys):
    weights = torchvision.models.resnet18().state_dict()  # random ones stand in for the hub's
    save_file(weights, tmp_path / "imagenet.safetensors")
    monkeypatch.setattr(ResNet, "_imagenet_file", lambda _: tmp_path / "imagenet.safetensors")
    assert run("search", "index", tmp_path / "rough", door, "--tracks", door.with_suffix(".txt")) == 0
    assert "ImageNet's weights" in caplog.text
    stored = load_model(tmp_path / "rough/index-model.safetensors")
    assert torch.equal(stored.identity_stream[0].conv1.weight, weights["conv1.weight"])
    assert not len(stored.provenance.pictures)
    assert run("search", "query", tmp_path / "rough", "--track", "door:1", "--html", tmp_path / "a.html") == 0
    assert "Its results are rough" in Page(tmp_path / "a.html").text
    caplog.clear()
    assert run("search", "index", tmp_path / "better", tmp_path / "rough", "--model", model) == 0
    assert "holds 4" in capsys.readouterr().out.splitlines()[-1] and "ImageNet" not in caplog.text


def test_adapt_learns_from_an_index_that_is_then_made_again(people, door, tmp_path, monkeypatch):
    monkeypatch.setattr(adapting, "LEAST_TRACKS", 4)
    monkeypatch.setattr(adapting, "LEAST_CROPS", 16)
    monkeypatch.setattr(adapting_check, "LEAST_PEOPLE", 2)
    monkeypatch.setattr(adapting_check, "_MOST_SHARE", 0.6)
    monkeypatch.setattr(adapting_check.HeldOutScores, "require_gain", lambda scores: None)
    door.unlink()
    assert run("adapt", "--data", people.folder, "--out", tmp_path / "adapted", "--epochs", 1, "--device", "cpu") == 0
    adapted = tmp_path / "adapted/model.safetensors"
    assert run("search", "index", tmp_path / "better", people.folder, "--model", adapted) == 0
    before = {hit.track: hit.score for hit in people.search(sighting="door:1").hits}
    after = {hit.track: hit.score for hit in Gallery(tmp_path / "better").search(sighting="door:1").hits}
    assert before.keys() == after.keys() == {2, 3, 4} and before != after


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


def test_a_detector_gives_the_boxes(detector, door, model, tmp_path):
    assert (
        run("track", door, "--model", model, "--detector", detector, "--every", 5, "--out", tmp_path / "out.txt") == 0
    )
    rows = np.loadtxt(tmp_path / "out.txt", delimiter=",")
    assert rows[:, :6].tolist() == [[frame, 1, 80, 60, 160, 120] for frame in range(1, 67)]


def test_a_detector_gives_only_people(detector, clip):
    config = json.loads((detector / "config.json").read_text())
    (detector / "config.json").write_text(json.dumps(config | {"id2label": {0: "person", 1: "cat"}}))
    assert not len(Detector(str(detector), "cpu").find(Frame(1, 0, lambda: clip.shots[0].image)))


def test_a_detector_is_never_unpickled(detector, door, model, tmp_path, capsys):
    weights = transformers.YolosForObjectDetection.from_pretrained(detector).state_dict()
    (detector / "model.safetensors").unlink()
    torch.save(weights, detector / "pytorch_model.bin")
    assert run("track", door, "--model", model, "--detector", detector, "--out", tmp_path / "out.txt") == 1
    assert "cannot load the detector" in capsys.readouterr().err
