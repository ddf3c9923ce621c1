"""The frames of a video come in order, with their times, and as the `ffmpeg` program shows them."""

import logging
import os
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from reid_sparse.data import footage as containers
from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.errors import InputError
from reid_sparse.tracking.footage import decoding, video_file
from reid_sparse.video import sort_sources, tracking_settings

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
OPEN_GOP = {"x264-params": "keyint=12:scenecut=0:open-gop=1:b-adapt=0"}
CLOSED_GOP = {"x264-params": "keyint=12:scenecut=0"}
X265 = {"codec": "libx265", "x265-params": "log-level=none:keyint=12:scenecut=0:pools=none"}


def open_footage(path, frame_rate=None):
    return tracking_settings.open_footage(Fingerprint(path), frame_rate)


def numbered(number, size=(64, 48)):
    """A noisy frame whose top shows its number in eight black or white bars."""
    pixels = np.random.default_rng(number).integers(0, 256, (size[1], size[0], 3), np.uint8)
    pixels[:16, :64] = 255 * np.unpackbits(np.uint8(number)).repeat(8)[:, None]
    return pixels


def number_in(image):
    return int(np.packbits(np.asarray(image)[8, 4:64:8, 0] > 127)[0])


def write(path, count=30, codec="libx264", size=(64, 48), stamps=None, turn=(), pixels="yuv420p", lost=(), **options):
    container_options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=container_options) as container:
        stream = container.add_stream(codec, 10, options=options, width=size[0], height=size[1], pix_fmt=pixels)
        if stamps:
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        packets = []
        for number in range(1, count + 1):
            frame = av.VideoFrame.from_ndarray(numbered(number, size), format="rgb24")
            frame.pts = stamps[number - 1] if stamps else number - 1
            packets += stream.encode(frame)
        container.mux([packet for place, packet in enumerate(packets + stream.encode()) if place not in lost])
    return path


def shown(footage, after=0):
    """Returns the number that each frame shows, its own number and its time."""
    return [(number_in(frame.image), frame.number, footage.times[frame.number - 1]) for frame in footage.frames(after)]


def regular(first, last, rate=10):
    return [(number, number, pytest.approx((number - 1) / rate)) for number in range(first, last + 1)]


def ffmpeg(*words):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, words)], check=True)


def first_picture(path):
    return np.asarray(next(open_footage(path).frames()).image, int)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264", "a.flv"])
def test_frames_come_in_order_with_their_times(name, tmp_path, caplog):
    footage = open_footage(write(tmp_path / name))
    assert shown(footage) == regular(1, 30)
    assert (footage.frame_rate, footage.seconds) == pytest.approx((10, 3))
    assert not footage.is_cut_short and not caplog.text
    assert shown(open_footage(tmp_path / name, frame_rate=4)) == regular(1, 30, rate=4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", CLOSED_GOP),
        ("a.ts", OPEN_GOP),
        ("a.h264", OPEN_GOP),
        ("a.hevc", X265),
        ("a.mpg", {"codec": "mpeg2video", "bf": "2"}),
    ],
)
def test_reading_goes_on_at_any_frame_without_decoding_all_before(name, options, tmp_path, monkeypatch):
    footage = open_footage(write(tmp_path / name, count=120, **options))
    decoded = []
    decode = decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *call: decoded.append(1) or decode(*call))
    for after in range(90, 104):
        decoded.clear()
        assert shown(footage, after) == regular(after + 1, 120)
        assert len(decoded) < 60


@pytest.mark.parametrize("options", [X265, CLOSED_GOP, OPEN_GOP])
@pytest.mark.parametrize("lost", [13, 16, 24])
def test_a_lost_packet_moves_no_later_frame_in_time(options, lost, tmp_path):
    path = write(tmp_path / "a.ts", count=72, lost=[lost], **options)
    footage = open_footage(path)
    later = [(picture, time) for picture, _, time in shown(footage)[-24:]]
    assert later == [(picture, time) for picture, _, time in regular(49, 72)]
    with av.open(path) as container:
        count = sum(1 for _ in container.decode(video=0))
    *_, last = footage.frames()
    assert last.number - last.lost_before == count


def test_a_file_that_begins_between_keyframes_keeps_its_start(tmp_path):
    footage = open_footage(write(tmp_path / "a.ts", count=36, lost=range(5), bf="0", **CLOSED_GOP))
    assert shown(footage)[0] == (13, 1, pytest.approx(0.7))


@pytest.mark.parametrize("options", [{"bf": "0"}, {}])
def test_a_variable_frame_rate_keeps_its_times(options, tmp_path):
    stamps = [0, 40, 80, 500, 540, 2000, 2020, 2040, 62040, 62080, 62120]
    footage = open_footage(write(tmp_path / "a.mp4", count=len(stamps), stamps=stamps, **options))
    assert footage.times == pytest.approx([stamp / 1000 for stamp in stamps])
    assert not footage.is_cut_short


@needs_ffmpeg
def test_the_times_are_a_players_where_the_sound_begins_first_or_an_avi_file_skips_frames(tmp_path):
    video = write(tmp_path / "a.mp4")
    ffmpeg(
        "-f",
        "lavfi",
        "-i",
        "sine=d=5",
        "-itsoffset",
        2,
        "-i",
        video,
        "-c:v",
        "copy",
        "-c:a",
        "flac",
        tmp_path / "a.mkv",
    )
    assert open_footage(tmp_path / "a.mkv").times == pytest.approx(2 + np.arange(30) / 10)
    ffmpeg("-i", video, "-vf", "select='lt(n,10)+gt(n,19)'", "-fps_mode", "vfr", "-c:v", "libx264", tmp_path / "a.avi")
    assert open_footage(tmp_path / "a.avi").seconds == pytest.approx(3, abs=0.11)


@needs_ffmpeg
def test_a_program_stream_that_is_called_mp4_as_hikvision_writes_it(tmp_path):
    ffmpeg("-i", write(tmp_path / "a.ts"), "-c", "copy", "-f", "vob", tmp_path / "a.vob")
    (tmp_path / "a.mp4").write_bytes(b"IMKH".ljust(40, b"\0") + (tmp_path / "a.vob").read_bytes())
    assert shown(open_footage(tmp_path / "a.mp4")) == regular(1, 30)


@needs_ffmpeg
@pytest.mark.parametrize(("tag", "second"), [("title=door", 30), ("com.android.version=14", 27)])
def test_android_states_the_end_and_others_the_start(tag, second, tmp_path):
    tags = "-metadata", tag, "-metadata", "creation_time=2026-05-01T09:30:30Z"
    ffmpeg("-i", write(tmp_path / "a.mp4"), "-c", "copy", *tags, tmp_path / "a.mkv")
    assert video_file.stated_start(tmp_path / "a.mkv").isoformat() == f"2026-05-01T09:30:{second}+00:00"


def test_joined_files_follow_each_other(tmp_path):
    (tmp_path / "joined.ts").write_bytes(3 * write(tmp_path / "a.ts").read_bytes())
    assert open_footage(tmp_path / "joined.ts").times == pytest.approx(np.arange(90) / 10)


def test_a_stream_with_no_times_says_which_rate_it_is_taken_at(tmp_path, caplog):
    path = write(tmp_path / "a.mjpeg", codec="mjpeg", pixels="yuvj420p")
    assert shown(open_footage(path)) == regular(1, 30, rate=25)
    assert "25 frames a second; --fps" in caplog.text


@pytest.mark.parametrize("size", [(32, 32), (128, 96)])
def test_a_preview_is_not_taken_for_the_video(size, tmp_path):
    with av.open(write(tmp_path / "a.mkv")) as source, av.open(tmp_path / "b.mkv", "w") as container:
        preview = container.add_stream("libx264", 10, width=size[0], height=size[1])
        stream = container.add_stream_from_template(source.streams.video[0])
        container.mux(preview.encode(av.VideoFrame(*size)) + preview.encode())
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            container.mux(packet)
    assert shown(open_footage(tmp_path / "b.mkv")) == regular(1, 30)


@needs_ffmpeg
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_video_is_turned_and_mirrored_as_by_ffmpeg(degrees, is_mirrored, tmp_path):
    path = write(tmp_path / "phone.mp4", count=1, turn=(degrees, is_mirrored), pixels="yuv444p")
    ffmpeg("-i", path, tmp_path / "a.png")
    expected = Image.open(tmp_path / "a.png")
    assert open_footage(path).size == expected.size
    assert np.abs(first_picture(path) - expected).mean() < 1


@pytest.fixture
def picture(tmp_path):
    rng = np.random.default_rng(0)
    photograph(Person.random(rng), Camera.random(rng), rng).save(tmp_path / "true.png")
    return tmp_path / "true.png"


TO_HDR = "format=gbrpf32le,zscale=tin=iec61966-2-1:pin=bt709:t={0}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv444p10le"
HDR_TAGS = " -color_trc {0} -color_primaries bt2020 -colorspace bt2020nc"


@needs_ffmpeg
@pytest.mark.parametrize(
    "options",
    [
        "scale=out_color_matrix=bt709,format=yuv444p -colorspace bt709",
        "scale=out_range=pc,format=yuv444p -color_range pc",
        "scale=96:128,format=yuv444p",  # ffmpeg makes the pixels narrow, to keep the shape
        (TO_HDR + HDR_TAGS).format("smpte2084"),
        (TO_HDR + HDR_TAGS).format("arib-std-b67"),
    ],
    ids=["BT.709", "full range", "narrow pixels", "PQ", "HLG"],
)
def test_the_picture_that_ffmpeg_has_encoded_comes_back(options, picture, tmp_path):
    ffmpeg("-i", picture, "-vf", "setsar=1," + options.split()[0], *options.split()[1:], "-crf", 1, tmp_path / "a.mp4")
    assert np.abs(first_picture(tmp_path / "a.mp4") - Image.open(picture)).mean() < 4


@needs_ffmpeg
def test_interlaced_frames_have_no_combing(tmp_path):
    moving_bar = "color=black:64x48:r=20,geq=lum='255*between(X,8+16*N,23+16*N)':cb=128:cr=128,interlace=lowpass=0"
    ffmpeg("-f", "lavfi", "-i", moving_bar, "-frames", 2, "-flags", "+ildct+ilme", "-crf", 1, tmp_path / "a.mp4")
    ffmpeg("-i", tmp_path / "a.mp4", "-vf", "yadif", "-frames", 1, tmp_path / "a.png")
    assert np.abs(first_picture(tmp_path / "a.mp4") - Image.open(tmp_path / "a.png")).mean() < 4
    assert len([frame.image for frame in open_footage(tmp_path / "a.mp4").frames()]) == 2


def test_an_odd_size_and_one_that_changes(tmp_path):
    parts = [write(tmp_path / "a.h264", 2, size=size, pixels="yuv444p").read_bytes() for size in ((67, 45), (96, 64))]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    footage = open_footage(tmp_path / "a.h264")
    assert [(frame.image.size, frame.size) for frame in footage.frames()] == 2 * [2 * ((67, 45),)] + 2 * [
        2 * ((96, 64),)
    ]
    assert (footage.size, footage.largest_size()) == ((67, 45), (96, 64))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_file_gives_what_it_holds(name, tmp_path, caplog):
    path = write(tmp_path / name, count=100, bf="0")
    os.truncate(path, path.stat().st_size // 2)
    footage = open_footage(path)
    assert footage.is_cut_short and f"{path} is truncated" in caplog.text
    frames = shown(footage)[:-1]  # the last may be half there
    assert 35 < len(frames) < 55 and frames == regular(1, len(frames))


def test_frames_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "MAX_PIXELS", 3000)
    with pytest.raises(InputError, match="limit of 3,000 pixels"):
        open_footage(write(tmp_path / "a.mp4"))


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
            sort_sources([path])


def test_a_folder_counts_by_the_numbers_in_its_names(tmp_path, caplog):
    for number in (1, 2, 10, 11):
        Image.fromarray(numbered(number)).save(tmp_path / f"frame{number}.png")
    (tmp_path / "frame3.png").write_text("broken")
    with caplog.at_level(logging.WARNING):
        images = [frame.image for frame in open_footage(tmp_path).frames()]
    assert [image and number_in(image) for image in images] == [1, 2, None, 10, 11]
    assert "25 frames a second" in caplog.text and "frame3.png" in caplog.text
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=7\n")
    assert open_footage(tmp_path).frame_rate == pytest.approx(7)
    assert open_footage(tmp_path, frame_rate=12).frame_rate == pytest.approx(12)


def test_a_time_lapse_has_the_times_of_its_names(tmp_path):
    for clock in ("095956", "095958", "100000", "100010"):
        Image.fromarray(numbered(1)).save(tmp_path / f"door_20260501_{clock}.jpg")
    assert open_footage(tmp_path).times.tolist() == [0, 2, 4, 14]
