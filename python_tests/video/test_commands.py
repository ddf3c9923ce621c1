import io
import json
import re
import sys
from html.parser import HTMLParser

import av
import huggingface_hub
import numpy as np
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import save_file

from python_tests.onnx_models import write_model
from reid_sparse.cli.main import main
from reid_sparse.inference import Gallery
from reid_sparse.model import load_model
from reid_sparse.model.backbones.resnet import ResNet
from reid_sparse.tracking import tracker
from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.boxes.detector import Detector
from reid_sparse.tracking.boxes.hub_network import _config_in
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE
from reid_sparse.training.adaptation import adapting, gain
from reid_sparse.video.mot_text import lines_of

from ..tracking.test_footage import X265, number_in, write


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
    errors = []
    for frame, number, left, top, width, height in rows[:, :6]:
        if true_box := clip.shots[int(frame) - 1].boxes.get(int(number) - 1):
            errors.append(np.abs(np.subtract((left, top, left + width, top + height), true_box)).max())
    assert np.quantile(errors, 0.98) < 7 and max(errors) < 12  # where two cross, one box may be given to either


def test_track_and_search_take_another_toolkits_model(track, door, tmp_path):
    peer = write_model(tmp_path / "peer.onnx")
    assert track("--model", peer, "--every", 3) == 0
    assert set(np.loadtxt(tmp_path / "out.txt", delimiter=",")[:, 1]) == {1, 2, 3, 4}
    index = tmp_path / "index"
    assert run("search", "index", index, door, "--model", peer, "--detections", door.with_suffix(".txt")) == 0
    gallery = Gallery(index)
    still = Image.open(io.BytesIO(gallery.sighting("door.mp4:2").sighting.best.jpeg))
    assert (len(gallery), gallery.search(still).hits[0].track) == (4, 2)
    assert run("adapt", "--data", index, "--out", tmp_path / "adapted") == 1


def test_track_goes_on_after_a_kill_and_overwrites_nothing(track, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tracker, "_MAX_FRAMES", 24)
    monkeypatch.setattr(tracker, "context_seconds", lambda times: 1.5)
    assert track() == 0
    whole = (tmp_path / "out.txt").read_text()
    keys = [tuple(map(int, line.split(",")[:2])) for line in whole.splitlines()]
    assert keys == sorted(set(keys)) and {number for _, number in keys} == {1, 2, 3, 4}
    assert track() == 1 and "--overwrite" in capsys.readouterr().err
    sampled_frames = []
    find = BoxFile.find

    def find_until_killed(file, frame):
        sampled_frames.append(frame.number)
        if sampled_frames.count(50) == 1 and frame.number == 50:
            raise KeyboardInterrupt
        return find(file, frame)

    monkeypatch.setattr(BoxFile, "find", find_until_killed)
    assert track("--overwrite") == 130
    assert (tmp_path / ".out.txt.unfinished").stat().st_mode & 0o777 == 0o700
    assert track("--overwrite") == 0
    assert sampled_frames.count(24) == 1 and (tmp_path / "out.txt").read_text() == whole
    assert not (tmp_path / ".out.txt.unfinished").exists()


def test_boxes_count_the_frames_that_can_be_decoded(model, tmp_path):
    video = write(tmp_path / "a.ts", count=72, lost=[13], **X265)
    with av.open(video) as container:
        shown = [number_in(frame.to_image()) for frame in container.decode(video=0)]
    assert len(shown) < 71
    rows = [f"{count},1,0,0,64,48,1\n" for count, number in enumerate(shown, start=1) if number > 60]
    (tmp_path / "a.txt").write_text("".join(rows))
    boxes = "--model", model, "--detections", tmp_path / "a.txt"
    assert (
        run("search", "index", tmp_path / "index", video, "--model", model, "--tracks", tmp_path / "a.txt")
        == run("track", video, *boxes, "--out", tmp_path / "out.txt")
        == 0
    )
    (hit,) = Gallery(tmp_path / "index").items()
    assert (hit.time, hit.last_time) == pytest.approx((6, 7.1))
    for still in hit.sighting.stills:
        assert number_in(Image.open(io.BytesIO(still.jpeg)).resize((64, 48))) == round(10 * still.second) + 1
    assert np.loadtxt(tmp_path / "out.txt", delimiter=",")[-1, 0] == len(shown)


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
    assert not any(tag in ("u", "script", "link") or "onclick" in attributes for tag, attributes in page.tags)
    assert all(attributes["src"].startswith("data:image/jpeg") for tag, attributes in page.tags if tag == "img")
    cards = [attributes["id"] for tag, attributes in page.tags if tag == "article"]
    bars = [attributes for tag, attributes in page.tags if tag == "a"]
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
    monkeypatch.setattr(adapting, "MIN_TRACKS", 4)
    monkeypatch.setattr(adapting, "MIN_CROPS", 16)
    monkeypatch.setattr(gain, "MIN_HELD_OUT_PEOPLE", 2)
    monkeypatch.setattr(gain, "_MAX_HELD_OUT_SHARE", 0.6)
    monkeypatch.setattr(gain.HeldOutScores, "require_gain", lambda scores: None)
    door.unlink()
    assert run("adapt", "--data", people.folder, "--out", tmp_path / "adapted", "--epochs", 1, "--device", "cpu") == 0
    adapted = tmp_path / "adapted/model.safetensors"
    assert run("search", "index", tmp_path / "better", people.folder, "--model", adapted) == 0
    before = {hit.track: hit.score for hit in people.search(sighting="door:1").hits}
    after = {hit.track: hit.score for hit in Gallery(tmp_path / "better").search(sighting="door:1").hits}
    assert before.keys() == after.keys() == {2, 3, 4} and before != after


def test_a_detector_gives_the_boxes(detector, door, model, tmp_path):
    options = "--detector", detector, "--every", 5, "--whole-frames"
    assert run("track", door, "--model", model, *options, "--out", tmp_path / "out.txt") == 0
    rows = np.loadtxt(tmp_path / "out.txt", delimiter=",")
    assert rows[:, :6].tolist() == [[frame, 1, 80, 60, 160, 120] for frame in range(1, 67)]


def test_a_detector_gives_only_people(detector, clip):
    config = json.loads((detector / "config.json").read_text())
    (detector / "config.json").write_text(json.dumps(config | {"id2label": {0: "person", 1: "cat"}}))
    assert not len(Detector(str(detector), "cpu").detect([clip.shots[0].image])[0].scores)


def test_a_detector_is_never_unpickled(detector, door, model, tmp_path, capsys):
    weights = transformers.YolosForObjectDetection.from_pretrained(detector).state_dict()
    (detector / "model.safetensors").unlink()
    torch.save(weights, detector / "pytorch_model.bin")
    assert run("track", door, "--model", model, "--detector", detector, "--out", tmp_path / "out.txt") == 1
    assert "cannot load the detector" in capsys.readouterr().err


def test_a_detector_is_known_by_its_content_and_runs_in_any_precision(detector, door, model, tmp_path, capsys):
    index = "search", "index", tmp_path / "index", door, "--model", model, "--every", 10, "--whole-frames", "--detector"
    assert run(*index, detector) == 0
    moved = detector.rename(tmp_path / "moved")
    assert run(*index, moved) == 0 and "Added 0" in capsys.readouterr().out
    network = transformers.YolosForObjectDetection.from_pretrained(moved).requires_grad_(False)
    network.bbox_predictor.layers[-1].bias[0] = 1
    network.half().save_pretrained(moved)
    assert run(*index, moved) == 1 and "--overwrite" in capsys.readouterr().err
    assert run(*index, moved, "--overwrite") == 0
    assert {round(hit.box[0]) for hit in Gallery(tmp_path / "index").items()} == {154}


def test_unsure_boxes_of_a_detector_only_go_on_with_tracks(detector, clip):
    network = transformers.YolosForObjectDetection.from_pretrained(detector).requires_grad_(False)
    network.class_labels_classifier.layers[-1].bias.copy_(torch.tensor([0.1, 0.45, 0.45]).log())
    network.save_pretrained(detector)
    (score,) = Detector(str(detector), "cpu").detect([clip.shots[0].image])[0].scores
    assert 0 < score < CONFIDENT_SCORE


def test_a_folder_that_only_names_its_backbone_needs_no_hub(tmp_path, monkeypatch):
    stored = {"model_type": "detr", "backbone": "test_resnet", "backbone_kwargs": {"out_indices": [1, 2]}}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_exists", lambda *_: pytest.fail("it has asked the hub"))
    assert _config_in(tmp_path).backbone_config.backbone == "test_resnet"


def test_boxes_on_other_frames_than_the_first_of_every_n_are_used(track, door, clip, tmp_path):
    door.with_suffix(".txt").write_text("".join(lines_of(clip.boxes[clip.boxes.frames % 2 == 0])))
    assert track("--every", 2) == 0
    assert set(np.loadtxt(tmp_path / "out.txt", delimiter=",")[:, 1]) == {1, 2, 3, 4}
