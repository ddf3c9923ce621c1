"""A recording is known by its content: its sightings stay, its erased people stay erased, and its gaps are named."""

import json
import os
import shutil
from datetime import datetime
from itertools import count

import av
import pytest
from PIL import Image

from reid_sparse.cli.main import main
from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.errors import InputError
from reid_sparse.index.videos import Videos
from reid_sparse.inference import Gallery
from reid_sparse.tracking import tracker
from reid_sparse.video import TrackingSettings, add_videos

from . import tapes
from .tapes import address, indexed_passages, passages

pytestmark = pytest.mark.usefixtures("each_chunk_tracked_once")

EVERYONE = passages(0)
EARLY = [passage for passage in EVERYONE if passage.last <= 24]
KINDS = ["door.mp4", "door.ts", "door"]


@pytest.fixture
def after_chunks(monkeypatch):
    """Calls a function after so many short chunks have been stored."""

    def after_chunks(number, action):
        stored = count(1)
        put = Videos.put_sightings

        def put_and_act(*args):
            outcomes = put(*args)
            if next(stored) == number:
                action()
            return outcomes

        monkeypatch.setattr(tracker, "_MAX_FRAMES", tapes.STEP)
        monkeypatch.setattr(Videos, "put_sightings", put_and_act)

    return after_chunks


def kill():
    raise KeyboardInterrupt


def gaps(gallery):
    return [f"{gap.path.name} {gap.reason}" for gap in gallery.info().not_covered]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_frame_keeps_its_hash_in_any_container_and_cut(tmp_path, codec):
    def hashes(name, tape=0, **options):
        return Fingerprint(tapes.write(tmp_path / name, tape, codec=codec, **options)).frame_hashes.tolist()

    whole = hashes("a.mp4")
    assert len(set(whole)) == tapes.FRAMES and not set(whole) & set(hashes("other.mp4", tape=1))
    assert hashes("a.mkv") == hashes("a.ts") == whole
    assert hashes("cut.ts", skip=16, length=40) == whole[16:40]


@pytest.mark.parametrize("name", KINDS)
def test_a_recording_that_grows_and_moves_keeps_its_labels_and_its_tracks(gallery, tmp_path, name):
    start = datetime.fromisoformat("2026-05-01T09:30+02:00")
    path = tapes.write(tmp_path / name, 0, length=16)
    tapes.index(gallery, path, 0, length=16, camera="front", time=start)
    tapes.write(path, 0)
    assert gallery.erase_missing() == 0
    assert tapes.index(gallery, path.rename(path.with_stem("monday")), 0) == 3
    assert indexed_passages(gallery, camera="front", after=start) == EVERYONE
    (video,) = gallery.info().cameras[0].videos
    assert (video.path.stem, video.zone, video.covered) == ("monday", "+0200", [(0, 16)])


def test_a_frame_that_is_still_being_written_shifts_no_later_boxes(gallery, tmp_path):
    path = tmp_path / "door.mp4"
    with av.open(tapes.write(tmp_path / "whole.mp4", 0)) as source:
        packets = [packet for packet in source.demux() if packet.size]
        with av.open(path, "w", options={"movflags": "frag_keyframe+empty_moov"}) as container:
            stream = container.add_stream_from_template(source.streams.video[0])
            for packet in packets:
                packet.stream = stream
                container.mux(packet)
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux()][20] + 50
    content = path.read_bytes()
    path.write_bytes(content[:cut])
    tapes.index(gallery, path, 0, length=21)
    assert gaps(gallery) == ["door.mp4 is cut short after 5 s"]
    path.write_bytes(content)
    tapes.index(gallery, path, 0)
    assert indexed_passages(gallery) == EVERYONE and not gaps(gallery)


def test_a_file_that_was_cut_within_a_frame_goes_on(gallery, tmp_path):
    path = tapes.write(tmp_path / "door.ts", 0)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2 + 100])
    tapes.index(gallery, path, 0, length=len(Fingerprint(path).frame_hashes))
    path.write_bytes(content)
    tapes.index(gallery, path, 0)
    assert indexed_passages(gallery) == EVERYONE and not gaps(gallery)


@pytest.mark.parametrize("name", ["cut.mkv", "cut"])
def test_an_erased_person_is_left_out_of_a_cut_copy(gallery, tmp_path, name):
    original = tapes.write((tmp_path / name).with_stem("door"), 0)
    tapes.index(gallery, original, 0)
    erased, *others = [passage for passage in EVERYONE if passage.first > 32]
    gallery.erase_sightings(address(gallery, erased))
    tapes.index(gallery, tapes.write(tmp_path / name, 0, skip=32), 0, skip=32, every=2)
    assert indexed_passages(gallery, skip=32, camera="cut") == others


@pytest.mark.parametrize("as_tracks", [False, True])
@pytest.mark.parametrize("is_killed", [False, True])
def test_somebody_who_is_erased_while_in_view_stays_erased(gallery, tmp_path, after_chunks, as_tracks, is_killed):
    path = tapes.write(tmp_path / "door.mp4", 0)
    erased = next(passage for passage in EVERYONE if passage.first == 41)

    def erase():
        Gallery(gallery.folder).erase_sightings(address(gallery, erased))

    after_chunks(6, kill if is_killed else erase)
    if is_killed:
        with pytest.raises(KeyboardInterrupt):
            tapes.index(gallery, path, 0, as_tracks=as_tracks)
        erase()
        assert not list(gallery.folder.glob("unfinished/*"))
    tapes.index(gallery, path, 0, as_tracks=as_tracks)
    assert indexed_passages(gallery) == [passage for passage in EVERYONE if passage != erased]
    tapes.index(gallery, tapes.write(tmp_path / "end.mp4", 0, skip=56), 0, skip=56)
    assert erased.left not in [passage.left for passage in indexed_passages(gallery, camera="end")]


def test_a_video_that_is_erased_while_it_is_indexed_stops(gallery, tmp_path, after_chunks):
    path = tapes.write(tmp_path / "door.mp4", 0)
    after_chunks(2, lambda: gallery.erase(path))
    with pytest.raises(InputError, match="has erased or replaced"):
        tapes.index(gallery, path, 0)
    assert not len(gallery) and not gaps(gallery) and not list(gallery.folder.glob("unfinished/*"))


def test_a_video_that_is_erased_before_its_turn_is_not_indexed(gallery, tmp_path, after_chunks):
    videos = [tapes.write(tmp_path / f"{tape}.mp4", tape) for tape in (0, 1)]
    settings = TrackingSettings([tapes.settings(tmp_path, tape).detections[0] for tape in (0, 1)])
    after_chunks(1, lambda: gallery.erase(videos[1]))
    assert add_videos(gallery, videos, settings) == 6 and not gaps(gallery)


def test_one_video_is_indexed_by_one_process(gallery, tmp_path, after_chunks):
    path = tapes.write(tmp_path / "door.mp4", 0)
    after_chunks(1, lambda: tapes.index(Gallery(gallery.folder), path, 0))
    with pytest.raises(InputError, match="another process is indexing"):
        tapes.index(gallery, path, 0)


def test_a_sighting_is_erased_from_copies_and_a_video_names_them(gallery, tmp_path, caplog):
    door = tapes.write(tmp_path / "door.mp4", 0)
    tapes.index(gallery, door, 0)
    tapes.index(gallery, shutil.copy(door, tmp_path / "backup.mp4"), 0)
    tapes.index(gallery, tapes.write(tmp_path / "short.ts", 0, length=32), 0, length=32, every=2)
    assert gallery.erase_sightings(address(gallery, EARLY[0])) == 3
    assert indexed_passages(gallery) == sorted(2 * EVERYONE[1:] + EARLY[1:])
    assert gallery.erase("door") == 5 and "backup.mp4, " in caplog.text and "short.ts" in caplog.text


def test_a_video_is_erased_by_its_name_only_if_that_is_clear(gallery, tmp_path, monkeypatch):
    for tape, folder in enumerate(("a", "b")):
        (tmp_path / folder).mkdir()
        tapes.index(gallery, tapes.write(tmp_path / folder / "door.mp4", tape), tape)
    with pytest.raises(InputError, match="several videos are called door"):
        gallery.erase("door.mp4")
    assert gallery.erase("a/door.mp4") == 6
    monkeypatch.chdir(tmp_path)
    tapes.write(tmp_path / "door.mp4", 2)
    with pytest.raises(InputError, match=r"holds nothing of door\.mp4"):  # it is another video
        gallery.erase("door.mp4")
    assert len(gallery) == 6


@pytest.mark.parametrize("change", ["footage", "options", "empty boxes"])
def test_sightings_are_replaced_only_on_request_and_only_by_whole_ones(gallery, tmp_path, after_chunks, change):
    path = tapes.write(tmp_path / "door.mp4", 0)
    tapes.index(gallery, path, 0)
    tape = 1 if change == "footage" else 0
    tapes.write(path, tape)
    options = {"options": {"every": 2}, "empty boxes": {"length": 0}}.get(change, {})
    with pytest.raises(InputError, match=r"Its 6 sighting.* are kept; --overwrite"):
        tapes.index(gallery, path, tape, **options)
    after_chunks(7, kill)
    with pytest.raises(KeyboardInterrupt):
        tapes.index(gallery, path, tape, overwrite=True, **options)
    assert indexed_passages(gallery) == EVERYONE and len(gallery) == 6 and bool(gaps(gallery)) == (change == "footage")
    tapes.index(gallery, path, tape, overwrite=True, **options)
    assert indexed_passages(gallery) == ([] if change == "empty boxes" else passages(tape)) and not gaps(gallery)
    assert len(gallery) == len(indexed_passages(gallery))


def test_files_that_are_rotated_keep_their_sightings(gallery, tmp_path):
    door = tapes.write(tmp_path / "door.mp4", 0)
    tapes.index(gallery, door, 0)
    old = door.rename(tmp_path / "door.1.mp4")
    boxes = [tapes.settings(tmp_path, tape).detections[0] for tape in (1, 0)]
    assert add_videos(gallery, [tapes.write(door, 1), old, door], TrackingSettings([*boxes, boxes[0]])) == 6
    assert indexed_passages(gallery) == sorted(EVERYONE + passages(1)) and not gaps(gallery)


@pytest.mark.parametrize("name", KINDS)
def test_missing_sees_one_changed_frame_and_no_mere_touch(gallery, tmp_path, name):
    path = tapes.write(tmp_path / name, 0)
    tapes.index(gallery, path, 0)
    file = path if path.is_file() else path / "33.bmp"
    os.utime(file, (1, 1))
    assert gallery.erase_missing() == 0
    if path.is_file():
        content = bytearray(file.read_bytes())
        content[len(content) // 2 : len(content) // 2 + 400] = bytes(400)
        file.write_bytes(content)
    else:
        Image.new("RGB", (160, 96)).save(file)
    assert gallery.erase_missing() == 6


def test_nobody_is_absent_while_a_video_is_unfinished_waiting_or_broken(gallery, tmp_path, after_chunks):
    videos = [tmp_path / "broken.mp4", *(tapes.write(tmp_path / f"{tape}.mp4", tape) for tape in (0, 1))]
    videos[0].write_bytes(b"no video")
    settings = TrackingSettings([tapes.settings(tmp_path, tape).detections[0] for tape in (0, 0, 1)])
    after_chunks(2, kill)
    with pytest.raises(KeyboardInterrupt):
        add_videos(gallery, videos, settings)
    assert gaps(gallery)[:2] == ["0.mp4 is only partly indexed (4 of 16 s)", "1.mp4 is not yet indexed"]
    with pytest.raises(InputError, match=r"broken\.mp4: it is no video.* the others are"):
        add_videos(gallery, videos, settings)
    assert gallery.erase(*videos[1:]) == 12
    anyone = tapes.pictures(2)[0, :, :32]
    assert gallery.search(anyone).status == "possible" and "broken.mp4 was skipped" in gallery.search(anyone).verdict
    gallery.erase(videos[0])
    assert gallery.search(anyone).status == "absent"


def test_frames_that_cannot_be_read_are_not_covered(gallery, tmp_path):
    path = tapes.write(tmp_path / "door", 0)
    for number in (10, *range(48, 56)):
        (path / f"{number}.bmp").write_bytes(b"")
    tapes.index(gallery, path, 0)
    assert gallery.info().cameras[0].videos[0].covered == [(0, 12), (14, 16)]
    assert gaps(gallery) == ["door is damaged, and only partly indexed (14 s)"]


def test_info_and_list_from_the_command_line(gallery, tmp_path, capsys):
    for tape, second in enumerate(("00", "08")):
        start = datetime.fromisoformat(f"2026-05-01T09:30:{second}-05:00")
        tapes.index(gallery, tapes.write(tmp_path / f"{tape}.mp4", tape), tape, camera="front", time=start)
    assert main(["search", "info", str(gallery.folder)]) == 0
    row = capsys.readouterr().out.splitlines()[2].split()
    assert row == ["front", "12", "2", "0:00:24", "2026-05-01", "09:30:00-05:00", "2026-05-01", "09:30:24-05:00"]
    assert main(["search", "info", str(gallery.folder), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cameras"][0]["hours_covered"] == pytest.approx(24 / 3600)
    assert main(["search", "list", str(gallery.folder), "--after", "2026-05-01T09:30:17-05:00", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["sighting"] for result in results] == [f"{tmp_path}/1.mp4:{track}" for track in (4, 5, 6)]


def test_another_index_leaves_out_what_this_one_has_erased(gallery, model, tmp_path):
    other = Gallery(tmp_path / "other", model, "cpu")
    tapes.index(other, tapes.write(tmp_path / "copy.mkv", 0), 0, every=2)
    tapes.index(gallery, tapes.write(tmp_path / "door.mp4", 0), 0)
    gallery.erase_sightings(address(gallery, EVERYONE[0]))
    assert gallery.add_index(other.folder) == (5, [])
    assert indexed_passages(gallery, camera="copy") == EVERYONE[1:] and not gaps(gallery)
