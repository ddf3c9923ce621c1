"""Each benchmark of video runs at a toy size. Nothing here depends on how fast."""

import importlib
import json
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch

from benchmarks.harness import command_cost
from benchmarks.reid import night_footage, night_recall
from reid_sparse.cli.main import main
from reid_sparse.retrieval import TwoPart
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.linking.smoothing import boxes_in_gaps
from reid_sparse.video.mot_text import lines_of


@pytest.fixture
def sequence(clip, tmp_path):
    """The clip in MOTChallenge's layout."""
    folder = tmp_path / "sequence"
    for name in ("img1", "det", "gt"):
        (folder / name).mkdir(parents=True)
    for number, shot in enumerate(clip.shots, start=1):
        shot.image.save(folder / f"img1/{number:06d}.jpg")
    (folder / "seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    (folder / "det/det.txt").write_text(clip.text)
    (folder / "gt/gt.txt").write_text("".join(lines_of(Boxes.concatenated([clip.boxes, boxes_in_gaps(clip.boxes)]))))
    return folder


@pytest.fixture
def run(model, monkeypatch, tmp_path):
    def run(name, *words, **replaced):
        module = importlib.import_module(f"benchmarks.reid.{name}")
        for attribute, value in replaced.items():
            monkeypatch.setattr(module, attribute, value)
        words = name, model, *words, "--device", "cpu", "--json", tmp_path / "x.json"
        monkeypatch.setattr(sys, "argv", list(map(str, words)))
        module.main()
        return json.loads((tmp_path / "x.json").read_text())

    return run


def run_here(*words):
    assert main(list(map(str, words))) == 0
    return command_cost.Cost(1, 1, 1, 1)


def test_tracking(run, sequence):
    (scores,) = run("tracking", sequence / "det/det.txt", _LEAST_SCORES=[0.4])["idf1"].values()
    assert scores["ours"] > 95 and 40 < scores["motion alone"] < scores["smoothed and filled"] <= scores["ours"]


def test_bystanders(run, sequence):
    (figures,) = run("bystanders", sequence / "det/det.txt", _PIECE_SECONDS=1)["results"].values()
    assert figures["scenes"] == 4 and figures["scenes with a bystander, in view"] == 0
    assert figures["queries"] > 4 and figures["mAP"] > 40


def test_video(run, sequence, capsys):
    result = run("video", sequence, sequence / "det/det.txt", "--times", 2, cost_of_command=run_here)
    assert [row["frames"] for row in result["runs"]] == [140]
    assert int(re.search(r"Added (\d+) sighting", capsys.readouterr().out)[1]) > 4  # the clip has 4


def test_sightings(run, sequence):
    (scores,) = run("sightings", sequence / "gt/gt.txt", _LOOKS_A_SECOND=[2])["results"].values()
    assert [(one["people"], one["people_with_sighting"], one["tracks"]) for one in scores.values()] == [(4, 4, 4)] * 2
    (counts,) = run("sightings", sequence / "det/det.txt", "--segments", _SEGMENT_SECONDS=2)["results"].values()
    assert counts == {"whole": 4, "in segments": 4, "the same": 4}


def test_recorder(run, caplog):
    run("recorder", "--segments", 8, cost_of_command=run_here)
    assert caplog.text.count("8 video(s) of camera_0") == caplog.text.count("0.02 hours of footage were read") == 1


def test_sighting_verdicts(run, crowd):
    def embed_two_part(paths):
        """Knows each person, by the number that starts the file's name."""
        u = torch.eye(10)[[int(path.name[:4]) % 10 for path in paths]] + 0.05 * torch.randn(len(paths), 10)
        return TwoPart(u, torch.ones(len(paths), 1))

    knowing = SimpleNamespace(load=lambda *_: SimpleNamespace(embed_two_part=embed_two_part))
    data = crowd.train[0].path.parents[1]
    (rates,) = run("sighting_verdicts", data, "--people", 8, _DEALS=10, Extractor=knowing)["results"].values()
    assert rates["strangers, a track"] < 0.05 and rates["present, one crop"] == 1


def test_erasing(run, sequence):
    counts = run("erasing", sequence, sequence / "det/det.txt", sequence / "det/det.txt", "--every", 2)["counts"]
    assert counts == {"erasures": 4, "came back": 0, "lost another": 0}


@pytest.fixture
def films(monkeypatch, tmp_path):
    """A folder for nights that are small and short."""
    for name, value in {"SIZE": (320, 180), "_LOOP_SECONDS": 4, "_BUSY_SHARE": 0.125}.items():
        monkeypatch.setattr(night_footage, name, value)
    return tmp_path / "films"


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
    assert night_recall.count_people(truth, truth)["found"] == len(set(truth.tracks))
    assert night_recall.count_people(replace(truth, corners=truth.corners + 500), truth)["found"] == 0


def test_night(run, films, sequence, detector, monkeypatch):
    set_default = f"import reid_sparse.video.opener as opener; opener.DEFAULT_DETECTOR = {str(detector)!r}"
    monkeypatch.setattr(command_cost, "_PROGRAM", f"{set_default}; {command_cost._PROGRAM}")
    flags = "--bit-rates", "variable", "--footage", "mixed", "--workers", 1, "--copies", 2, "--segment-seconds", 20
    (result,) = run("night", films, sequence, *flags)["runs"]
    assert result["hours"] == 0.03 and result["sightings"] >= 2 and result["of that"] > 0
