import logging
import os
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from reid_sparse.errors import InputError
from reid_sparse.tracking.footage import video_file
from reid_sparse.video.sources import camera_names, open_footage, sort_sources


def numbered(number, size=(64, 48)):
    """A noisy frame whose top shows its number in eight black or white bars."""
    pixels = np.random.default_rng(number).integers(0, 256, (size[1], size[0], 3), np.uint8)
    pixels[:16, :64] = 255 * np.unpackbits(np.uint8(number)).repeat(8)[:, None]
    return pixels


def number_in(image):
    return int(np.packbits(np.asarray(image)[8, 4:64:8, 0] > 127)[0])


def write(path, count=30, codec="libx264", size=(64, 48), stamps=None, rotation=0, pixels="yuv420p", **options):
    container_options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=container_options) as container:
        stream = container.add_stream(codec, 10, options=options, width=size[0], height=size[1], pix_fmt=pixels)
        if stamps:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(1, count + 1):
            frame = av.VideoFrame.from_ndarray(numbered(number, size), format="rgb24")
            frame.pts = stamps[number - 1] if stamps else number - 1
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def frames_of(footage, numbers=None):
    with footage.reading() as read:
        frames = [read(number) for number in numbers or range(1, footage.frame_count + 1)]
        return [(frame.number, frame.time, frame.image) for frame in frames if frame]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264"])
def test_frames_come_in_order_with_their_times(name, tmp_path, caplog):
    footage = open_footage(write(tmp_path / name))
    numbers, times, images = zip(*frames_of(footage), strict=True)
    assert list(numbers) == [number_in(image) for image in images] == list(range(1, 31))
    assert times == pytest.approx(np.arange(30) / 10)
    assert footage.frame_rate == pytest.approx(10, rel=0.05)
    assert not footage.is_cut_short and not caplog.text


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
@pytest.mark.parametrize("gop", ["keyint=12:scenecut=0", "keyint=12:scenecut=0:open-gop=1:b-adapt=0"])
def test_a_jump_lands_on_the_right_frame(name, gop, tmp_path, monkeypatch):
    monkeypatch.setattr(video_file, "_LEAST_JUMP", 24)
    decoded = []
    decode = video_file._Reader._decode
    monkeypatch.setattr(video_file._Reader, "_decode", lambda *call: decoded.append(1) or decode(*call))
    footage = open_footage(write(tmp_path / name, count=200, **{"x264-params": gop}))
    wanted = [2, 97, 98, 190]
    found = [(number_in(image), round(time * 10) + 1) for _, time, image in frames_of(footage, wanted)]
    assert found == [(number, number) for number in wanted]
    assert len(decoded) < 100 or "open-gop" in gop


def test_a_variable_frame_rate_keeps_its_times(tmp_path):
    stamps = [0, 40, 80, 500, 540, 2000, 2020, 2040]
    footage = open_footage(write(tmp_path / "a.mp4", count=8, stamps=stamps))
    assert [time for _, time, _ in frames_of(footage)] == pytest.approx([stamp / 1000 for stamp in stamps])
    assert not footage.is_cut_short


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotated_video_is_turned_as_ffmpeg_defines_it(degrees, tmp_path):
    """Its display matrix gives the angle, counterclockwise, by which a player turns the stored frame."""
    ((_, _, stored),) = frames_of(open_footage(write(tmp_path / "plain.mp4", count=1)))
    ((_, _, turned),) = frames_of(open_footage(write(tmp_path / "phone.mp4", count=1, rotation=degrees)))
    assert np.array_equal(turned, np.rot90(stored, degrees // 90))


def test_an_odd_size(tmp_path):
    frames = frames_of(open_footage(write(tmp_path / "a.mp4", count=3, size=(67, 45), pixels="yuv444p")))
    assert [(image.size, number_in(image)) for _, _, image in frames] == [((67, 45), number) for number in (1, 2, 3)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_file_gives_what_it_holds(name, tmp_path, caplog):
    path = write(tmp_path / name, count=100, bf="0")
    os.truncate(path, path.stat().st_size // 2)
    footage = open_footage(path)
    assert footage.is_cut_short and f"{path} is truncated" in caplog.text
    shown = [number_in(image) for _, _, image in frames_of(footage)][:-1]  # the last may be half there
    assert 35 < len(shown) < 55 and shown == list(range(1, len(shown) + 1))


def test_what_is_no_local_video_is_refused_by_name(tmp_path):
    write(tmp_path / "real.ts")
    contents = {
        "empty.mp4": "",
        "text.avi": "hello\n" * 500,
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nreal.ts\n#EXT-X-ENDLIST\n",
        "list.mp4": "ffconcat version 1.0\nfile real.ts\n",
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
        with pytest.raises(InputError, match=f"{name}: it is no video"):
            open_footage(tmp_path / name)
    os.mkfifo(tmp_path / "pipe.mp4")
    for path in (tmp_path / "pipe.mp4", type(tmp_path)(f"file:{tmp_path}/real.ts")):
        with pytest.raises(InputError, match="only local files"):
            open_footage(path)


def test_a_folder_counts_by_the_numbers_in_its_names(tmp_path, caplog):
    for number in (1, 2, 10, 11):
        Image.fromarray(numbered(number)).save(tmp_path / f"frame{number}.png")
    (tmp_path / "frame3.png").write_text("broken")
    with caplog.at_level(logging.WARNING):
        frames = frames_of(open_footage(tmp_path))
    assert [image and number_in(image) for _, _, image in frames] == [1, 2, None, 10, 11]
    assert "25 frames a second" in caplog.text and "frame3.png" in caplog.text
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=7\n")
    assert open_footage(tmp_path).frame_rate == 7
    assert open_footage(tmp_path, frame_rate=12).frame_rate == 12


def test_footage_is_told_from_crops(tmp_path):
    for name, size in {"crops": (64, 128), "frames": (640, 360), "videos": None}.items():
        (tmp_path / name).mkdir()
        if size:
            Image.new("RGB", size).save(tmp_path / name / "1.jpg")
    videos = [tmp_path / "videos/a.MOV", tmp_path / "crops/a.mp4"]
    for video in videos:
        video.touch()
    sources = sort_sources([tmp_path / "crops", tmp_path / "frames", tmp_path / "videos", videos[1]])
    assert (sources.crops, sources.footage) == ([tmp_path / "crops"], [tmp_path / "frames", *videos])
    assert camera_names(sources.footage) == ["frames", "videos/a", "crops/a"]
