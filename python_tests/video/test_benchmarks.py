"""Each benchmark of video runs at a toy size. Nothing here depends on how fast."""

from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from PIL import ImageFont

from benchmarks.harness import command_cost
from benchmarks.reid import night, night_footage, night_recall
from python_tests.benchmarks.reid_scripts import (
    assert_fills_the_page,
    fork_python_commands,
    peak_gb,
    rows_where,
    run_script,
)
from reid_sparse.cli.main import main
from reid_sparse.retrieval import TwoPart
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.linking.smoothing import boxes_in_gaps
from reid_sparse.video.mot_text import lines_of


def write_sequence(clip, folder, frames):
    """Writes the clip's first frames in MOTChallenge's layout."""
    for name in ("img1", "det", "gt"):
        (folder / name).mkdir(parents=True)
    for number, shot in enumerate(clip.shots[:frames], start=1):
        shot.image.save(folder / f"img1/{number:06d}.jpg")
    boxes = clip.boxes[clip.boxes.frames <= frames]
    (folder / "seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    (folder / "det/det.txt").write_text("".join(lines_of(boxes)))
    (folder / "gt/gt.txt").write_text("".join(lines_of(Boxes.concatenated([boxes, boxes_in_gaps(boxes)]))))
    return folder


@pytest.fixture(scope="module")
def sequence(clip, tmp_path_factory):
    return write_sequence(clip, tmp_path_factory.mktemp("sequence"), len(clip.shots))


@pytest.fixture
def run(model, monkeypatch, tmp_path):
    """Runs a script with the tiny model, and returns its rows."""
    return lambda name, *words, **constants: run_script(monkeypatch, tmp_path, name, model, *words, **constants)["rows"]


def run_here(*words):
    """Stands in for `cost_of_command`, where the cost is not the subject."""
    assert main(list(map(str, words))) == 0
    return command_cost.Cost(1, 1, 1, 1)


def test_tracking(run, sequence):
    rows = run("tracking", sequence / "det/det.txt", _MIN_SCORES=[0.4])
    motion_alone, smoothed, ours = (row["idf1"] for row in rows)
    assert ours > 95
    assert 40 < motion_alone < smoothed <= ours
    assert_fills_the_page("tracking", rows)


def test_bystanders(run, sequence):
    (row,) = run("bystanders", sequence / "det/det.txt", _PIECE_SECONDS=1)
    assert (row["scenes"], row["scenes_with_bystander_in_view"]) == (4, 0)
    assert row["queries"] > 4
    assert row["mAP"] > 40
    assert_fills_the_page("bystanders", [row])


def test_video_gives_the_peak_memory_of_the_commands_process(run, sequence, tmp_path, monkeypatch):
    """The command ends by raising its peak above what it started with, and writes that down."""
    fork_python_commands(monkeypatch)
    program = f"""
import pathlib
from python_tests.benchmarks.reid_scripts import raise_peak
from reid_sparse.cli.main import main
from reid_sparse.inference import Gallery
import sys
assert main() == 0
pathlib.Path({str(tmp_path / "noted")!r}).write_text(f"{{len(Gallery(sys.argv[3]))}} {{raise_peak(0.1)}}")
"""
    monkeypatch.setattr(command_cost, "_PROGRAM", program)
    (row,) = run("video", sequence, sequence / "det/det.txt", "--times", 2)
    sightings, command_peak = map(float, (tmp_path / "noted").read_text().split())
    assert (row["frames"], row["footage_seconds"]) == ("140", 14)
    assert sightings > 4  # the clip has 4
    # A new program inherits its caller's peak, and a fork does not.
    assert row["peak_gb"] == pytest.approx(max(command_peak, peak_gb() if torch.cuda.is_available() else 0), abs=0.01)
    assert_fills_the_page("video", [row])


def test_sightings(run, sequence):
    *paces, totals = run("sightings", sequence / "gt/gt.txt", _LOOKS_PER_SECOND=[2])
    assert [(row["people"], row["people_with_sighting"], row["sightings_per_person"]) for row in paces] == [
        (4, 4, 1)
    ] * 2
    assert totals["tracks"] == 8
    (segments,) = run("sightings", sequence / "det/det.txt", "--segments", _SEGMENT_SECONDS=2)
    assert (segments["whole"], segments["in_segments"], segments["in_both"]) == (4, 4, 4)
    assert_fills_the_page("sightings", [*paces, totals, segments])


def test_recorder(run, caplog):
    rows = run("recorder", "--segments", 8, cost_of_command=run_here)
    assert caplog.text.count("8 video(s) of camera_0") == caplog.text.count("0.02 hours of footage were read") == 1
    assert_fills_the_page("recorder", rows)


def test_sighting_verdicts(run, crowd):
    def embed_two_part(paths):
        """Knows each person, by the number that starts the file's name."""
        u = torch.eye(10)[[int(path.name[:4]) % 10 for path in paths]] + 0.05 * torch.randn(len(paths), 10)
        return TwoPart(u, torch.ones(len(paths), 1))

    knowing = SimpleNamespace(load=lambda *_: SimpleNamespace(embed_two_part=embed_two_part))
    data = crowd.train[0].path.parents[1]
    rows = run("sighting_verdicts", data, "--people", 8, _DEALS=10, Extractor=knowing)
    by_crop, by_track = rows
    assert by_track["strangers_match"] < 5
    assert by_crop["present_match"] == 100
    assert_fills_the_page("sighting_verdicts", rows)


def test_erasing(run, clip, tmp_path):
    sequence = write_sequence(clip, tmp_path / "sequence", frames=40)  # by then all four people have come
    (row,) = run("erasing", sequence, sequence / "det/det.txt", sequence / "det/det.txt", "--every", 2)
    assert (row["erasures"], row["came_back"], row["lost_another"]) == (4, 0, 0)
    assert_fills_the_page("erasing", [row])


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """A folder for nights that are small and short. The tests share their encoded pieces."""
    constants = {"FRAME_SIZE": (160, 96), "_LOOP_SECONDS": 2, "_DUSK_SECONDS": 1, "_BUSY_SHARE": 0.125}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in constants.items():
            patch.setattr(night_footage, name, value)
        patch.setattr(night_footage, "_CLOCK_FONT", ImageFont.load_default(6))
        yield tmp_path_factory.mktemp("films")


def test_a_night_has_its_people_where_its_truth_says(films, sequence):
    film = night_footage.Film(night_footage.Scene(sequence), "constant", 2, films)
    gops, (truth,) = film.night(has_people=True)
    assert len(film.scene.events[0]) / night_footage.frame_count(gops) == pytest.approx(0.125, abs=0.02)
    night_footage.write_video(gops, films / "night.mp4")
    with av.open(films / "night.mp4") as container:
        frames = [frame.to_image() for frame in container.decode(video=0)]
    box = truth[truth.frames == int(np.median(truth.frames))]
    empty, shown = (np.asarray(frames[place].crop(tuple(box.corners[-1])), int) for place in (-1, box.frames[0] - 1))
    assert np.abs(empty - shown).mean() > 10
    assert night_recall.count_people(truth, truth)["people_with_sighting"] == len(set(truth.tracks))
    assert night_recall.count_people(replace(truth, corners=truth.corners + 500), truth)["people_with_sighting"] == 0


def test_night(run, films, sequence, detector, monkeypatch):
    fork_python_commands(monkeypatch)
    set_default = f"import reid_sparse.video.opener as opener; opener.DEFAULT_DETECTOR = {str(detector)!r}"
    monkeypatch.setattr(command_cost, "_PROGRAM", f"{set_default}; {command_cost._PROGRAM}")
    flags = "--bit-rates", "variable", "--footage", "mixed", "--workers", 1, "--copies", 2, "--segment-seconds", 20
    cost, worst = run("night", films, sequence, *flags)
    assert round(cost["footage_hours"], 2) == 0.03
    assert cost["sightings"] >= 2
    assert cost["cpu_time_of_decoding"] > 0
    assert worst["night_hours"] == pytest.approx(96 * cost["seconds"] / 3600 / cost["footage_hours"])


def test_a_nights_rows_compare_workers_and_take_the_worse_bit_rate():
    def night_run(bit_rate, workers, seconds):
        cost = command_cost.Cost(seconds, 40, 4 * workers, 1e9 * workers)
        return night.NightRun("empty", bit_rate, "DETR", workers, 960, 80, cost, ["a sighting"])

    runs = [night_run("constant", 1, 30), night_run("constant", 2, 20), night_run("variable", 2, 25)]
    labels = {"model": "toy", "scenes": "toy", "keyframe_seconds": "2", "file_seconds": "600"}
    rows = [labels | row for row in night.rows_of_nights(runs)]
    (gain,) = rows_where(rows, against_workers="1")
    assert (gain["speedup"], gain["same_sightings"], rows[0]["cpu_time_of_decoding"]) == (1.5, True, 0.5)
    assert [(row["night_hours"], row["peak_gb"]) for row in rows if "night_hours" in row] == [(3, 1), (2.5, 2)]
    assert rows[-1]["most_main_share"] == 20
    assert_fills_the_page("night", rows)


def test_exports(run, sequence, monkeypatch):
    (row,) = run("exports", sequence / "det/det.txt")
    assert (row["clips"], row["apart"]) == (4, 0)
    assert row["listed"] > 0 and row["subject_shown"] > 50
    assert_fills_the_page("exports", [row])
    monkeypatch.setattr("reid_sparse.video.clip.mask_frame", lambda image, *boxes: image)
    (unmasked,) = run("exports", sequence / "det/det.txt")
    assert unmasked["apart"] > 50 and unmasked["subject_shown"] == 100
