"""Each file is judged by itself, and each video gets its camera and its start for a reason that can be printed."""

import os
from datetime import datetime

import av
import pytest
from PIL import Image

from reid_sparse.errors import InputError
from reid_sparse.index import Recording
from reid_sparse.video import LabelOptions, plan_videos, sort_sources

CROP = (64, 128)
FRAME = (640, 360)


def write(root, *names, size=None, made=None):
    for path in (root / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        if size:
            Image.new("RGB", size).save(path, "jpeg")
        elif made:
            with av.open(path, "w") as container:
                container.metadata["creation_time"] = made
                stream = container.add_stream("libx264", 10, width=32, height=32)
                container.mux(stream.encode(av.VideoFrame(32, 32)) + stream.encode())
        else:
            path.touch()


def names(paths, root):
    return sorted(str(path.relative_to(root)) for path in paths)


def labelled(root, *sources, indexed=(), **options):
    discovered = sort_sources([root / source for source in sources or ["."]])
    return [video for videos in plan_videos(discovered, LabelOptions(**options), indexed) for video in videos]


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_each_file_of_a_tree_is_judged_by_itself(tmp_path):
    write(
        tmp_path,
        "a/b/1.MOV",
        "a/b/1.idx",
        "2.dav_",
        ".trash/3.mp4",
        ".4.mp4",
        "@eaDir/4.mp4",
        "mot/seqinfo.ini",
        "mot/det.txt",
    )
    write(tmp_path, "a/b/1.jpg", "a/b/crop.jpg", "crops/1.jpg", "mot/img1/1.jpg", size=CROP)
    write(tmp_path, "snap.jpg", "jpg/09/00[M].jpg", *(f"frames/f{number}.jpg" for number in range(12)), size=FRAME)
    write(tmp_path, *(f"snaps/ch01_202605010930{second}.jpg" for second in range(10, 22)), size=(320, 240))
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "disk").symlink_to(tmp_path / ".trash")
    discovered = sort_sources([tmp_path])
    assert names(discovered.footage, tmp_path) == [".trash/3.mp4", "2.dav_", "a/b/1.MOV", "frames", "mot"]
    assert names(discovered.crops, tmp_path) == ["a/b/crop.jpg", "crops/1.jpg"]
    assert names(discovered.other_files, tmp_path) == ["a/b/1.idx"]
    assert len(discovered.snapshots) == 15 and "15 snapshot(s)" in discovered.left_out()[0]


def test_a_folder_of_images_is_frames_or_crops_by_its_images(tmp_path):
    write(tmp_path, "small/1.jpg", "small/2.jpg", size=(160, 96))
    write(tmp_path, "large/a.jpg", "snapshots/monday/a.jpg", size=FRAME)
    write(tmp_path, "crops/1.jpg", "crops/2.jpg", "crop.jfif", size=CROP)
    write(tmp_path, "video.bin")
    discovered = sort_sources([tmp_path / name for name in ("small", "large", "crops", "crop.jfif", "video.bin")])
    assert names(discovered.footage, tmp_path) == ["large", "small", "video.bin"]
    assert names(discovered.crops, tmp_path) == ["crop.jfif", "crops"]
    assert sort_sources([tmp_path / "crops"], is_footage=lambda folder: True).footage == [tmp_path / "crops"]
    with pytest.raises(InputError, match=r"holds whole frames.*--frames"):
        sort_sources([tmp_path / "snapshots"])


def test_cameras_of_one_name_are_told_apart_and_days_are_not(tmp_path):
    write(tmp_path, *(f"{site}/2026-05-0{day}/ch01_2026050{day}093000.mp4" for site in "ab" for day in (1, 2)))
    write(tmp_path, "north/east/video.mp4", "south/east/video.mp4", "door.mp4")
    cameras = sorted(video.camera for video in labelled(tmp_path))
    assert cameras == ["a/ch01", "a/ch01", "b/ch01", "b/ch01", "door", "north/east/video", "south/east/video"]


def test_a_new_video_gets_the_camera_and_the_zone_of_the_others(tmp_path):
    write(tmp_path, "ch01_20260501093000.mp4", "ch01_20260502093000.mp4", "other/ch01_20260502093000.mp4")
    first = Recording("run", tmp_path / "ch01_20260501093000.mp4", "gate", 1.777e9, "Asia/Tokyo")
    (video,) = labelled(tmp_path, "ch01_20260502093000.mp4", indexed=[first])
    assert (video.camera, video.start) == ("gate", seconds("2026-05-02T09:30+09:00"))
    assert labelled(tmp_path, "other", indexed=[first])[0].camera == "other/ch01"


def test_the_name_wins_over_the_container_and_says_so(tmp_path):
    write(tmp_path, "ch01_20260501093000.mp4", "door.mp4", made="2026-05-01T07:30:00Z")
    write(tmp_path, "unset.mp4", made="1970-01-02T00:00:00Z")
    named, stated, unset = labelled(tmp_path, zone="UTC")
    assert [named.start, stated.start, unset.start] == [
        seconds("2026-05-01T09:30Z"),
        seconds("2026-05-01T07:30Z"),
        None,
    ]
    assert "2:00:00 earlier" in named.start_conflict()
    assert labelled(tmp_path, zone="Europe/Berlin")[0].start_conflict() is None


@pytest.mark.parametrize("offset", ["+02:00", "+01:00"])
def test_the_hour_that_the_clocks_show_twice(offset, tmp_path):
    start = f"2026-10-25T02:30{offset}"
    write(tmp_path, "a_20261025023000.mp4", made=start.replace("30", "30:00"))
    write(tmp_path, "b_20261025023000.mp4")
    os.utime(tmp_path / "b_20261025023000.mp4", 2 * (seconds(start) + 600,))
    stated, written = labelled(tmp_path, zone="Europe/Berlin")
    assert stated.start == written.start == seconds(start)
    assert stated.start_conflict() is None and "clocks were changed" in written.start_conflict()


def test_a_given_time_is_that_of_each_cameras_first_video(tmp_path):
    write(tmp_path, "door/1.mp4", "door/10.mp4", "door/2.mp4", "cam1.mp4", "cam2.mp4")
    write(tmp_path, "gate_20000101000000.mp4", "gate_20000101000100.mp4")
    starts = [
        (video.camera, video.path.stem[-4:], video.start, video.follows) for video in labelled(tmp_path, time=1000)
    ]
    assert starts == [
        ("cam1", "cam1", 1000, False),
        ("cam2", "cam2", 1000, False),
        ("door", "1", 1000, False),
        ("door", "2", None, True),
        ("door", "10", None, True),
        ("gate", "0000", 1000, False),
        ("gate", "0100", 1060, False),
    ]


def test_numbered_segments_that_all_state_one_start_follow_each_other(tmp_path):
    write(tmp_path, "out000.mp4", "out001.mp4", made="2026-05-01T07:30:00Z")
    first, second = labelled(tmp_path, camera="door")
    assert (first.start, second.follows) == (seconds("2026-05-01T07:30Z"), True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zone": "Mars/Olympus"}, "no time zone"),
        ({"time": 1e30}, "under"),
        ({"layout": "x/{camera}"}, "fits the end of no"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(options, message, tmp_path):
    write(tmp_path, "door.mp4")
    with pytest.raises(InputError, match=message):
        labelled(tmp_path, **options)
