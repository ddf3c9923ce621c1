"""Erasing by age, dry runs of each kind of erasing, and the audit log."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from reid_sparse.cli.main import main
from reid_sparse.data import fingerprints
from reid_sparse.errors import InputError
from reid_sparse.index import expiry
from reid_sparse.inference import Gallery
from reid_sparse.video import TrackingSettings, add_videos

from . import tapes
from .tapes import FRAMES, RATE, indexed_passages, passages

pytestmark = pytest.mark.usefixtures("each_chunk_tracked_once")

OLD = datetime(2020, 5, 1, 9, tzinfo=UTC)
NEW = datetime(2020, 5, 3, 9, tzinfo=UTC)
BETWEEN = datetime(2020, 5, 2, tzinfo=UTC)
HALF_WAY = timedelta(seconds=FRAMES / RATE / 2)  # three people of a tape have left by then, and three are to come


def name_at(start):
    return f"ch01_{start:%Y%m%d%H%M%S}.mp4"


def erase(gallery, *words):
    return main(["search", "erase", str(gallery.folder), *map(str, words)])


def files_of(gallery):
    return {path: path.read_bytes() for path in gallery.folder.rglob("*") if path.is_file()}


def footprint_count(gallery):
    with closing(sqlite3.connect(gallery.folder / "items.sqlite")) as connection:
        return connection.execute("SELECT count(*) FROM footprints").fetchone()[0]


def add_crop(gallery, seed, time):
    pixels = np.random.default_rng(seed).integers(0, 256, (32, 16, 3), np.uint8)
    added, _ = gallery.add(pixels, name=f"crop{seed}", time=time)
    return added


@pytest.fixture
def videos(gallery, tmp_path):
    """An old and a new video of one camera, which are indexed."""
    paths = [tapes.write(tmp_path / name_at(start), tape) for tape, start in enumerate((OLD, NEW))]
    for tape, path in enumerate(paths):
        assert tapes.index(gallery, path, tape, zone="UTC") == 6
    return paths


def test_old_sightings_are_overwritten_and_the_new_ones_stay(gallery, videos):
    still = next(gallery.items()).picture[-200:]
    assert still in files_of(gallery)[gallery.folder / "items.sqlite"]
    assert (gallery.erase_before(BETWEEN), gallery.erase_before(BETWEEN)) == (6, 0)
    assert indexed_passages(gallery) == passages(1)
    assert [video.path for video in gallery.info().cameras[0].videos] == videos[1:]
    assert not any(still in content or videos[0].name.encode() in content for content in files_of(gallery).values())


@pytest.mark.parametrize("name", [name_at(OLD), "renamed.mp4", "repackaged.mkv"])
def test_old_footage_does_not_come_back(gallery, videos, tmp_path, name, caplog):
    gallery.erase_before(BETWEEN)
    assert tapes.index(gallery, tapes.write(tmp_path / name, 0), 0, every=2) == 0
    assert "--restore" in caplog.text
    assert (len(gallery), gallery.info().not_covered) == (6, [])
    assert tapes.index(gallery, tmp_path / name, 0, restore=True) == 6


@pytest.mark.parametrize("was_indexed", [True, False])
def test_a_nightly_job_does_not_read_old_videos(gallery, videos, tmp_path, monkeypatch, capsys, was_indexed):
    video = videos[0] if was_indexed else tapes.write(tmp_path / name_at(OLD - timedelta(days=1)), 2)
    if not was_indexed:
        os.utime(video, (OLD.timestamp(),) * 2)
    gallery.erase_before(BETWEEN)
    monkeypatch.setattr(fingerprints.Packets, "read", lambda path: pytest.fail(f"{path} is read"))
    assert add_videos(gallery, [video], TrackingSettings()) == 0
    assert gallery.info().not_covered == []
    assert main(["search", "index", str(gallery.folder), str(video), "--dry-run"]) == 0
    assert "  too old  " in capsys.readouterr().out


def test_an_old_video_that_was_never_indexed_stays_out_until_its_clock_is_corrected(gallery, videos, tmp_path):
    gallery.erase_before(BETWEEN)
    video = tapes.write(tmp_path / name_at(OLD - timedelta(days=1)), 2)
    assert tapes.index(gallery, video, 2) == 0
    assert tapes.index(gallery, video, 2, time=NEW + timedelta(days=1)) == 6


def test_only_the_new_part_of_a_video_that_grows_afterwards_is_indexed(gallery, tmp_path):
    video = tapes.write(tmp_path / "door.mp4", 0, length=FRAMES // 2)
    tapes.index(gallery, video, 0, length=FRAMES // 2, time=OLD)
    assert gallery.erase_before(BETWEEN) == 3
    assert tapes.index(gallery, tapes.write(video, 0), 0) == 3
    assert indexed_passages(gallery) == [passage for passage in passages(0) if passage.first > FRAMES // 2]


def test_a_cutoff_within_a_video(gallery, videos, tmp_path):
    later = [passage for passage in passages(1) if passage.first > FRAMES // 2]
    assert gallery.erase_before(NEW + HALF_WAY) == 9
    assert gallery.info().cameras[0].videos[0].covered == [(8, 16)]
    tapes.index(gallery, videos[1], 1, every=2, overwrite=True)
    assert indexed_passages(gallery) == later
    copy = shutil.copy(videos[1], tmp_path / "undated.mp4")
    assert tapes.index(gallery, copy, 1) == 3
    assert tapes.index(gallery, videos[1], 1, restore=True) == 6


def test_night_after_night_leaves_no_footprints(gallery, videos):
    for cutoff in (OLD + HALF_WAY, NEW + HALF_WAY):
        gallery.erase_before(cutoff)
        assert footprint_count(gallery)
    gallery.erase_before(NEW + timedelta(days=1))
    assert (len(gallery), footprint_count(gallery), gallery.info().cameras) == (0, 0, [])


def test_a_sighting_that_begins_in_an_old_segment_is_erased_whole(gallery, tmp_path):
    cut = 48  # two people are in view here, and one comes next
    for skip, length in ((0, cut), (cut, FRAMES)):
        video = tapes.write(tmp_path / name_at(OLD + timedelta(seconds=skip / RATE)), 0, length, skip)
        tapes.index(gallery, video, 0, length, skip, zone="UTC")
    crossing = [hit for hit in gallery.items() if hit.later_videos]
    assert crossing
    gallery.erase_before(OLD + timedelta(seconds=cut / RATE))
    assert all(hit.sighting.first_frame == 1 and hit.path == video for hit in gallery.items())
    assert len(gallery) == 1
    assert not {hit.key for hit in crossing} & {hit.key for hit in gallery.items()}


def test_crops_by_age(gallery, capsys):
    for seed, time in enumerate([OLD, BETWEEN, NEW, None, 90]):
        add_crop(gallery, seed, time)
    assert erase(gallery, "--before", BETWEEN.isoformat()) == 0
    assert "2 item(s) have no date" in capsys.readouterr().out
    assert sorted(hit.path.name for hit in gallery.items()) == ["crop1", "crop2", "crop3", "crop4"]
    assert (add_crop(gallery, 0, None), add_crop(gallery, 5, OLD), add_crop(gallery, 6, NEW)) == (0, 0, 1)


@pytest.mark.parametrize("age", ["30d", "720h", "30 days ago", "4.2W"])
def test_an_age(gallery, age):
    for days in (29, 31):
        add_crop(gallery, days, datetime.now() - timedelta(days=days))
    assert erase(gallery, "--before", age) == 0
    assert [hit.path.name for hit in gallery.items()] == ["crop29"]


def test_a_date_is_on_the_cameras_clocks(gallery, tmp_path):
    tapes.index(gallery, tapes.write(tmp_path / name_at(OLD), 0), 0, zone="Asia/Tokyo")
    assert gallery.erase_before(datetime(2020, 5, 1, 8, 59)) == 0
    assert gallery.erase_before(datetime(2020, 5, 1, 9, 1)) == 6


def test_mistakes_erase_nothing(gallery, videos, capsys):
    for words, cause in [
        (["30"], "an age such as 30d"),
        (["2999-01-01"], "future"),
        (["1d", videos[0]], "whole index"),
    ]:
        assert erase(gallery, *words[1:], "--before", words[0]) == 1
        assert cause in capsys.readouterr().err
    assert len(gallery) == 12
    assert erase(gallery, "--before", "2999-01-01", "--yes") == 0
    assert add_crop(gallery, 0, datetime.now()) == len(gallery) == 1


def test_a_stopped_erasure_is_logged_and_can_be_finished(gallery, videos, monkeypatch):
    add_crop(gallery, 0, OLD)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(expiry, "erase_crops", lambda *_: 1 / 0)
        gallery.erase_before(BETWEEN)
    assert json.loads((gallery.folder / "audit.jsonl").read_text())["action"] == "begin to erase by age"
    assert (gallery.erase_before(BETWEEN), len(gallery)) == (1, 6)


def test_a_new_index_of_the_same_items_keeps_old_footage_out(gallery, videos, model, tmp_path):
    gallery.erase_before(BETWEEN)
    copy = Gallery(tmp_path / "copy", model, "cpu")
    assert copy.add_index(gallery.folder) == (6, [])
    assert add_crop(copy, 0, OLD) == 0


@pytest.mark.parametrize("kind", ["path", "track", "missing", "before", "before and missing"])
def test_a_dry_run_names_what_is_then_erased_and_changes_no_byte(gallery, videos, tmp_path, capsys, kind):
    tapes.index(gallery, shutil.copy(videos[0], tmp_path / "copy.mp4"), 0)
    videos[0].unlink()
    words, count = {
        "path": ([videos[1]], 6),
        "track": (["--track", f"{videos[0]}:1"], 2),
        "missing": (["--missing"], 6),
        "before": (["--before", (NEW + HALF_WAY).isoformat()], 9),
        "before and missing": (["--before", (OLD + HALF_WAY).isoformat(), "--missing"], 6),
    }[kind]
    names = {f"{hit.path}:{hit.track}" for hit in gallery.items()}
    files = files_of(gallery)
    assert erase(gallery, *words, "--dry-run") == 0
    *listed, _ = (line.strip() for line in capsys.readouterr().out.splitlines() if "no date" not in line)
    assert files_of(gallery) == files
    assert erase(gallery, *words) == 0
    assert f"Erased {count} item(s)" in capsys.readouterr().out
    assert sorted(listed) == sorted(names - {f"{hit.path}:{hit.track}" for hit in gallery.items()})


def test_a_dry_run_keeps_unfinished_work_and_fails_as_the_erasing_would(gallery, videos):
    work = gallery.index.videos.work_folder(gallery.index.videos.all()[0])
    work.mkdir(parents=True)
    assert len(gallery.would_erase(*videos)) == 12
    assert work.exists()
    with pytest.raises(InputError, match=r"nothing of nowhere; 6 other item\(s\) would be erased"):
        gallery.would_erase(videos[0], "nowhere")


def test_each_erasure_is_logged_for_the_owner_alone(gallery, videos):
    add_crop(gallery, 0, None)
    erase(gallery, "--track", f"{videos[1].name}:1")
    erase(gallery, "crop0", "nowhere")
    erase(gallery, "--before", BETWEEN.isoformat(), "--missing")
    log = gallery.folder / "audit.jsonl"
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    counts = [(line["action"], line["items"]) for line in lines if "items" in line]
    assert counts == [("erase sightings", 1), ("erase paths", 1), ("erase by age", 6), ("erase missing", 0)]
    assert lines[0]["sightings"] == [f"{videos[1]}:1"]
    assert "crop0" not in log.read_text()
    assert log.stat().st_mode & 0o777 == 0o600
