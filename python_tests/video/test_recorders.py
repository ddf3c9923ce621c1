"""A recorder's tree through the command line, from day to day and from zone to zone."""

import json
import multiprocessing
import time
from datetime import datetime

import pytest
import torch
from PIL import Image

from reid_sparse.cli.main import main
from reid_sparse.data import footage
from reid_sparse.inference import Gallery
from reid_sparse.video import footage_progress

from . import tapes

pytestmark = pytest.mark.usefixtures("each_chunk_tracked_once")

DOOR = "2026/05/01/door_01_20260501093000.mp4"


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        try:
            exit_status = main(["search", *map(str, words)])
        except SystemExit as stop:
            exit_status = stop.code
        printed = capsys.readouterr()
        assert exit_status == status, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture
def machine_zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def record(tmp_path):
    def record(name, tape=0):
        path = tmp_path / "recordings" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return tapes.write(path, tape)

    return record


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def index(run, site, model, detector, tmp_path):
    """Indexes the tree with a detector that sees one person in every frame."""

    def index(*words, status=0):
        options = "--model", model, "--detector", detector, "--every", 8
        return run("index", site, tmp_path / "recordings", *options, *words, status=status)

    return index


def starts(run, site, *filters):
    results = json.loads(run("list", site, "--json", *filters))["results"]
    return sorted({(result["camera"], result["time"] // 60 * 60) for result in results})


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_dry_run_says_what_and_why_and_changes_nothing(index, record, site):
    video = record(DOOR)
    video.with_name("door_01_20260501093100.mp4").write_text("no video")
    Image.new("RGB", (640, 360)).save(video.with_suffix(".jpg"))
    lines = index("--dry-run", "--zone", "Asia/Tokyo").splitlines()
    assert lines[1].split()[:4] == ["new", "door_01", "2026-05-01", "09:30:00+09:00"] and "Reolink" in lines[1]
    assert lines[2].split()[0] == "broken" and "1 snapshot(s)" in lines[4] and not site.exists()
    index(status=1)
    assert index("--dry-run").splitlines()[1].split()[0] == "indexed"


def test_the_next_day_opens_only_what_is_new(index, record, run, site, monkeypatch, machine_zone, caplog):
    record(DOOR)
    index("--zone", "Europe/Berlin")
    assert "Layout: Reolink" in caplog.text
    machine_zone("America/New_York")
    new = record("2026/05/02/door_01_20260502093000.mp4", tape=1)
    opened = set()
    open_container = footage._open_container
    monkeypatch.setattr(footage, "_open_container", lambda *call: opened.add(call[0]) or open_container(*call))
    index()
    assert opened == {new}
    assert starts(run, site) == [("door_01", seconds(f"2026-05-0{day}T09:30+02:00")) for day in (1, 2)]
    opened.clear()
    assert "Added 0" in index() and not opened


def test_a_broken_file_fails_each_day_until_it_is_erased(index, record, run, site):
    broken = record(DOOR).with_name("door_01_20260501092900.mp4")
    broken.write_text("no video")
    for _ in range(2):
        assert f"{broken}: it is no video" in index(status=1)
        assert [gap.path for gap in Gallery(site).info().not_covered] == [broken] and len(Gallery(site))
    run("erase", site, broken)
    index()
    assert not Gallery(site).info().not_covered


def test_a_file_that_gets_its_name_once_it_is_whole_leaves_no_gap(index, record, site):
    unfinished = record(DOOR).with_name("door_01_20260501093100.mp4_")
    unfinished.write_text("no table of frames yet")
    index(status=1)
    unfinished.unlink()
    record(unfinished.with_suffix(".mp4"), tape=1)
    index()
    assert not Gallery(site).info().not_covered


def test_a_layout_of_ones_own(index, record, run, site):
    record("gate/01.05.2026/09h30.mkv")
    assert "fits the end of no" in index("--layout", "{camera}_%Y%m%d%H", status=1) and not site.exists()
    index()
    index("--layout", "{camera}/%d.%m.%Y/%Hh%M.mkv", "--zone", "+05:30")
    assert starts(run, site) == [("gate", seconds("2026-05-01T09:30+05:30"))]


def test_times_are_on_the_cameras_clock_wherever_one_searches(index, record, run, site, machine_zone):
    record(DOOR)
    index("--zone", "Asia/Tokyo")
    machine_zone("America/New_York")
    assert "2026-05-01 09:30:00 to 09:30:" in (shown := run("list", site)) and "+09:00" in shown
    for after, before in (("2026-05-01T09:29", "2026-05-01 09:31"), ("9:29", "09:31"), ("20260501", "202605010931")):
        assert starts(run, site, "--after", after, "--before", before) and not starts(run, site, "--after", before)
    record("2026/05/03/gate_01_20260503093000.mp4", tape=1)
    run("index", site, site.parent / "recordings/2026/05/03", "--detector", site.parent / "detector", "--every", 8)
    assert "several days" in run("list", site, "--after", "09:29", status=1)
    assert "several zones" in run("list", site, "--after", "2026-05-03T09:29", status=1)
    assert starts(run, site, "--after", "2026-05-03T09:29", "--camera", "gate_01") == [
        ("gate_01", seconds("2026-05-03T09:30-04:00"))
    ]


def test_a_machine_whose_zone_has_no_name_keeps_its_seasons(index, record, run, site, machine_zone):
    machine_zone("CET-1CEST,M3.5.0,M10.5.0/3")
    for tape, month in enumerate(("01", "07")):
        record(f"door_2026{month}01093000.mp4", tape)
        index()
    assert starts(run, site) == [("door", seconds(day)) for day in ("2026-01-01T09:30+01", "2026-07-01T09:30+02")]
    assert len(starts(run, site, "--after", "2026-07-01T09:29", "--before", "2026-07-01T09:31")) == 1


def test_a_night_has_each_time_of_day_once_and_an_undated_video_has_none(index, record, run, site):
    for tape, name in enumerate(("a_20260501230000.mp4", "a_20260502050000.mp4", "undated.mp4")):
        record(name, tape)
    index("--zone", "UTC")
    assert starts(run, site, "--after", "22:00", "--before", "01:00") == [("a", seconds("2026-05-01T23:00Z"))]
    assert starts(run, site, "--before", "2020-01-01") == []
    assert starts(run, site, "--before", "60") == [("undated", 0)]


def test_an_option_never_changes_what_a_source_is(run, site, model, tmp_path):
    (tmp_path / "crops").mkdir()
    for number in (1, 2, 3):
        Image.fromarray(tapes.pictures(0)[-1, 16:80, 8:40]).save(tmp_path / f"crops/{number}.png")
    (tmp_path / "tracks.txt").write_text("1,1,0,0,32,64,1")
    words = "index", site, tmp_path / "crops", "--model", model
    assert "add --frames" in run(*words, "--every", 2, status=1) and not site.exists()
    assert "1 sighting(s)" in run(*words, "--frames", "--tracks", tmp_path / "tracks.txt")
    run(*words, "--time", "20260501093000Z")
    assert starts(run, site) == [("crops", seconds("2026-05-01T09:30Z"))] and len(Gallery(site)) == 1
    assert "cannot go with it" in run("index", tmp_path / "new", site, "--camera", "x", status=1)


@pytest.mark.parametrize(
    "words", [("--time", "nan"), ("--time", "20261301"), ("--fps", "0"), ("--fps", "inf"), ("--every", 10**9)]
)
def test_a_number_past_its_limit_is_refused(words, index, record, site):
    record(DOOR)
    assert str(words[1]) in index(*words, status=2 if words[0] == "--time" else 1) and not site.exists()


def test_progress_goes_into_a_log(index, record, monkeypatch, caplog):
    record(DOOR)
    monkeypatch.setattr(footage_progress, "_FIRST_LINE_SECONDS", 0)
    index("--fps", 1 / 225)
    assert "of 4.00 hours of footage done" in caplog.text and " left." in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_index(gallery, tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        tapes.index(gallery, tapes.write(tmp_path / "door.mp4", 0), 0)
        arguments = gallery, tapes.write(tmp_path / "hall.mp4", 1), 1
        worker = multiprocessing.get_context("fork").Process(target=tapes.index, args=arguments)
        worker.start()
    finally:
        torch.set_num_threads(threads)
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0 and len(gallery) == 12
