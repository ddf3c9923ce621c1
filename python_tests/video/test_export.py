"""Exported clips, judged by their decoded pixels. The subject is red, and everybody else is green."""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from reid_sparse.cli.main import main
from reid_sparse.errors import InputError
from reid_sparse.video import TrackingSettings, add_videos, clip, export_sightings

from . import scenes
from .scenes import RATE, RED, SIZE, Walk

GREEN = (20, 220, 20)
START = datetime(2020, 5, 1, 9, 30, tzinfo=UTC)
SUBJECT = Walk((0, 6), (20, 260))
ONCOMING = Walk((0, 6), (260, 20), top=60)  # they meet at 3 seconds
FAR_AWAY = Walk((0, 6), (20, 260), top=108)


def pictures(subject, others, first=0, last=6 * RATE):
    for number in range(first, last):
        picture = Image.new("RGB", SIZE, (90, 90, 90))
        picture.putpixel((number, 0), (255, 255, 255))  # no two frames are the same
        for walk, colour in ((subject, RED), *((other, GREEN) for other in others)):
            if box := walk.box(number / RATE):
                picture.paste(colour, box)
        yield picture


def write_boxes(path, walks, first=0, last=6 * RATE, is_missed=lambda track, second: False):
    rows = []
    for number in range(first, last):
        for track, walk in enumerate(walks, start=1):
            if (box := walk.box(number / RATE)) and not is_missed(track, number / RATE):
                left, top, right, bottom = box
                rows.append(f"{number - first + 1},{track},{left},{top},{right - left},{bottom - top},1\n")
    path.write_text("".join(rows))
    return path


def decoded(path):
    """Returns the frames' times, and their pixels."""
    with av.open(path) as container:
        assert [stream.type for stream in container.streams] == ["video"]
        frames = list(container.decode(video=0))
    return [frame.time for frame in frames], np.array([frame.to_ndarray(format="rgb24") for frame in frames], int)


def areas(pixels, colour):
    """Returns for each frame how much of a whole person is shown in this colour."""
    return (np.abs(pixels - colour).max(3) < 60).sum((1, 2)) / (48 * 16)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def index(gallery, tmp_path):
    """Films the subject and others, and indexes the true tracks of the subject and of the `tracked` ones."""

    def index(others, tracked=None, name="door.mp4", subject=SUBJECT, frame_rate=None, **misses):
        video = scenes.write(tmp_path / "footage" / name, pictures(subject, others))
        boxes = write_boxes(tmp_path / "boxes.txt", [subject, *(others if tracked is None else tracked)], **misses)
        add_videos(gallery, [video], TrackingSettings(tracks=boxes, frame_rate=frame_rate), time=START)
        return video

    return index


@pytest.fixture
def export(gallery, tmp_path):
    """Exports the subject. Returns the clip's entry, and its pixels."""

    def export(**options):
        (exported,) = export_sightings(gallery, "door:1", tmp_path / "out", **options).clips
        return exported, decoded(tmp_path / "out" / exported.file)[1]

    return export


@pytest.mark.parametrize("name", ["door.mp4", "door"])
def test_only_the_subject_is_shown_also_beside_somebody_undetected(index, export, name):
    index([FAR_AWAY], tracked=[], name=name)
    exported, pixels = export()
    assert len(pixels) == 60 and areas(pixels, RED).min() > 0.8
    assert np.ptp(pixels[:, 116:], axis=3).max() < 10  # no colour
    assert np.abs(np.diff(pixels[:, 116:], axis=2)).max() < 10  # and no edge
    assert exported.check_overlaps == exported.subject_hidden == []


@pytest.mark.parametrize("case", ["tracked", "missed at the meeting", "erased"])
def test_somebody_who_overlaps_is_filled_and_those_times_are_listed(gallery, index, export, case):
    index([ONCOMING], is_missed=lambda track, second: case.startswith("missed") and track == 2 and 2 < second < 4)
    if case == "erased":
        gallery.erase_sightings("door:2")
    exported, pixels = export()
    assert areas(pixels, GREEN).max() == 0
    ((start, end),) = exported.check_overlaps
    assert 2.5 < start <= 2.9 and 3.2 <= end < 3.5


def test_others_are_shown_only_when_asked_for(index, export, tmp_path):
    index([FAR_AWAY])
    _, pixels = export(show_others=True)
    assert areas(pixels, GREEN).min() > 0.8
    assert np.abs(pixels[0, 80, 28] - RED).max() < 8
    assert json.loads((tmp_path / "out/manifest.json").read_text())["others_hidden"] is False


def test_nothing_is_shown_while_the_subject_is_lost(index, export):
    index([ONCOMING], tracked=[], is_missed=lambda track, second: 1.5 < second < 4.5)
    exported, pixels = export()
    assert areas(pixels, GREEN).max() == 0
    ((start, end),) = exported.subject_hidden
    assert 1 < start <= 1.6 and end == 4.5


def test_somebody_who_comes_out_of_the_subjects_box_is_hidden_back_to_the_last_still(gallery, index, export):
    follower = Walk((0, 5.5, 6), (26, 246, 300), top=50)
    index([follower], is_missed=lambda track, second: track == 2 and second < 5.5)
    exported, pixels = export()
    assert gallery.sighting("door:1").sighting.stills[-1].second == 5.2
    assert exported.subject_hidden == [(5.3, 5.5)]
    assert areas(pixels[53:], GREEN).max() == 0


def test_a_box_that_holds_two_people_for_a_moment_is_narrowed(gallery, index, export, tmp_path):
    companion = Walk((0, 6), (44, 284))
    video = scenes.write(tmp_path / "footage/door.mp4", pictures(SUBJECT, [companion]))
    boxes = write_boxes(tmp_path / "boxes.txt", [SUBJECT])
    boxes.write_text(boxes.read_text().replace("31,1,140,56,16,48,1", "31,1,140,56,42,48,0.1"))
    add_videos(gallery, [video], TrackingSettings(tracks=boxes))
    assert gallery.sighting("door:1").sighting.boxes[31] == (140, 56, 182, 104)
    assert areas(export()[1], GREEN).max() == 0


def test_a_clip_has_the_rate_that_the_video_was_indexed_with(index, export, tmp_path):
    index([], frame_rate=20)
    exported, _ = export()
    assert decoded(tmp_path / "out" / exported.file)[0] == pytest.approx(np.arange(60) / 20)


def test_a_clip_keeps_uneven_times_and_has_no_sound(gallery, export, tmp_path):
    times = np.arange(60) / 10 + 0.5 * (np.arange(60) >= 30)
    with av.open(tmp_path / "door.mkv", "w") as container:
        video = container.add_stream("libx264", RATE, {"bf": "0"}, width=SIZE[0], height=SIZE[1])
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        for second, picture in zip(times, pictures(SUBJECT, []), strict=True):
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = round(10 * second), Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        samples = av.AudioFrame.from_ndarray(np.ones((1, 8000), np.int16), layout="mono")
        samples.rate, samples.pts = 8000, 0
        container.mux(sound.encode(samples))
    add_videos(gallery, [tmp_path / "door.mkv"], TrackingSettings(tracks=write_boxes(tmp_path / "b.txt", [SUBJECT])))
    exported, _ = export()
    assert decoded(tmp_path / "out" / exported.file)[0] == pytest.approx(times)


@pytest.fixture
def segments(gallery, tmp_path):
    """Three segments of two seconds, through which the subject walks."""
    videos = []
    box_files = []
    for first in (0, 20, 40):
        path = tmp_path / f"footage/ch01_{START + timedelta(seconds=first / RATE):%Y%m%d%H%M%S}.mp4"
        videos.append(scenes.write(path, pictures(SUBJECT, [], first, first + 20)))
        box_files.append(write_boxes(path.with_suffix(".txt"), [SUBJECT], first, first + 20))
    assert add_videos(gallery, videos, TrackingSettings(detections=box_files), zone="Europe/Berlin") == 1
    return videos


@pytest.mark.parametrize("second_start", [20, 40], ids=["overlap", "break"])
def test_the_box_follows_the_subject_where_segments_do_not_meet(gallery, tmp_path, second_start):
    videos = []
    for first, last in ((0, 30), (second_start, 60)):
        path = tmp_path / f"footage/ch01_{START + timedelta(seconds=first / RATE):%Y%m%d%H%M%S}.mp4"
        videos.append(scenes.write(path, pictures(SUBJECT, [], first, last)))
        write_boxes(path.with_suffix(".txt"), [SUBJECT], first, last)
    box_files = [video.with_suffix(".txt") for video in videos]
    assert add_videos(gallery, videos, TrackingSettings(detections=box_files)) == 1
    (exported,) = export_sightings(gallery, f"{videos[0]}:1", tmp_path / "out").clips
    times, pixels = decoded(tmp_path / "out" / exported.file)
    assert times == pytest.approx(np.union1d(np.r_[0:30], np.r_[second_start:60]) / RATE)
    assert areas(pixels, RED).min() > 0.8


def run_export(gallery, video, out):
    return main(["search", "export", str(gallery.folder), "--track", f"{video.name}:1", "--out", str(out)])


def test_a_clip_goes_across_segments_and_the_manifest_and_the_log_name_them(gallery, segments, tmp_path):
    out = tmp_path / "out"
    assert run_export(gallery, segments[1], out) == 0
    (exported,) = json.loads((out / "manifest.json").read_text())["clips"]
    times, pixels = decoded(out / exported["file"])
    assert times == pytest.approx(np.arange(60) / RATE) and areas(pixels, RED).min() > 0.8
    assert (exported["start"], exported["end"]) == ("2020-05-01T09:30:00.000+02:00", "2020-05-01T09:30:05.900+02:00")
    assert exported["sha256"] == sha256(out / exported["file"])
    assert exported["sources"] == [
        {"file": video.name, "sha256": sha256(video), "first_frame": 1, "last_frame": 20} for video in segments
    ]
    assert str(tmp_path) not in (out / "manifest.json").read_text()
    assert [path.stat().st_mode & 0o077 for path in (out, *out.iterdir())] == [0, 0, 0]
    begun, done = map(json.loads, (gallery.folder / "audit.jsonl").read_text().splitlines())
    assert (begun["sightings"], done["clips"]) == ([f"{segments[0]}:1"], {exported["file"]: exported["sha256"]})


@pytest.mark.parametrize("fault", ["is gone", "has changed"])
def test_a_missing_segment_is_named_and_the_rest_is_exported(gallery, segments, tmp_path, caplog, fault):
    assert run_export(gallery, segments[0], tmp_path / "before") == 0
    segments[1].unlink()
    if fault == "has changed":
        scenes.write(segments[1], pictures(ONCOMING, [SUBJECT], 20, 40))
    assert run_export(gallery, segments[0], tmp_path / "out") == 1
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert f"{segments[1].name} {fault}" in manifest["not_exported"][0] and manifest["not_exported"][0] in caplog.text
    times, _ = decoded(tmp_path / "out" / manifest["clips"][0]["file"])
    assert times == pytest.approx(np.r_[0:20, 40:60] / RATE)


def test_what_cannot_be_exported_leaves_nothing(gallery, index, tmp_path, monkeypatch):
    video = index([FAR_AWAY])
    with pytest.raises(InputError, match="not an empty folder"):
        export_sightings(gallery, "door:1", video.parent)
    with pytest.raises(InputError, match="no track 9"):
        export_sightings(gallery, ["door:1", "door:9"], tmp_path / "out")
    assert not (tmp_path / "out").exists()
    faults = iter([None, OSError("the disk is full")])

    def encode(*arguments):
        real_encode(*arguments)
        if fault := next(faults):
            raise fault

    real_encode = clip._encode
    monkeypatch.setattr(clip, "_encode", encode)
    with pytest.raises(OSError, match="disk is full"):
        export_sightings(gallery, ["door:1", "door:2"], tmp_path / "out")
    video.unlink()
    with pytest.raises(InputError, match=r"door\.mp4 is gone"):
        export_sightings(gallery, "door:1", tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []
