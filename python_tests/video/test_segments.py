"""However footage is cut into segments, stamped, encoded or thinned out, the same people come out at the same times."""

import io
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

from reid_sparse.errors import InputError
from reid_sparse.index.videos import Videos
from reid_sparse.inference import Gallery
from reid_sparse.tracking import tracker
from reid_sparse.tracking.footage import decoding
from reid_sparse.video import TrackingSettings, add_videos

from . import tapes
from .tapes import FRAMES, RATE, STEP, passages

pytestmark = pytest.mark.usefixtures("each_chunk_tracked_once")

START = datetime(2026, 5, 1, 9, 59, 52, tzinfo=UTC)
TICKS = 90_000  # a second
STAMPS = {
    "regular": lambda seconds: seconds,
    "late": lambda seconds: seconds + 2**33 / TICKS - 3,  # MPEG-TS wraps round
    "in bursts": lambda seconds: np.repeat(seconds[::2], 2) + np.resize([0, 0.001], len(seconds)),
    "one wild": lambda seconds: seconds + 3600 * (np.arange(len(seconds)) == 1),
}
CODECS = {"libx264": "yuv420p", "libx265": "yuv420p", "mpeg4": "yuv420p"}


def path_of(folder, frames_before, suffix=".mp4"):
    return folder / f"{START + timedelta(seconds=frames_before / RATE):%Y-%m-%d/%H/door/%M.%S}{suffix}"


def write_boxes(path, tape, frames):
    rows = [
        f"{number},-1,{left},16,32,64,0.9\n"
        for number, frame in enumerate(frames, start=1)
        for left, first, last in passages(tape)
        if first <= frame + 1 <= last
    ]
    path.write_text("".join(rows))
    return path


def record(folder, tape, frames, codec, stamping):
    """Encodes some of a tape's frames as a segment of a Frigate recorder. Returns it, and its boxes."""
    path = path_of(folder, frames[0], ".ts" if stamping == "late" else ".mkv")
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"bf": "0", "crf": "18", "qmax": "4", "x265-params": "log-level=none:pools=none"} | tapes.QUICKLY
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, RATE, options, width=160, height=96, pix_fmt=CODECS[codec])
        pictures = (av.VideoFrame.from_ndarray(tapes.pictures(tape)[frame], format="rgb24") for frame in frames)
        packets = [packet for picture in (*pictures, None) for packet in stream.encode(picture)]
        seconds = (np.array(frames) - frames[0]) / RATE
        for packet, second, stamp in zip(packets, seconds, STAMPS[stamping](seconds), strict=True):
            packet.time_base = Fraction(1, TICKS)
            packet.duration = 0
            packet.pts = round(stamp * TICKS)
            packet.dts = packet.pts if stamping != "one wild" else round(second * TICKS)
            container.mux(packet)
    return path, write_boxes(path.with_suffix(".txt"), tape, frames)


def cut(folder, tape, cuts):
    """Cuts a tape after these frames, without encoding it again. Returns the segments."""
    videos = []
    for skip, length in zip([0, *cuts], [*cuts, FRAMES], strict=True):
        path = path_of(folder, skip)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_boxes(path.with_suffix(".txt"), tape, range(skip, length))
        videos.append(tapes.write(path, tape, length, skip))
    return videos


def add(gallery, videos, every=1, **options):
    boxes = [video.with_suffix(".txt") for video in videos]
    return add_videos(gallery, videos, TrackingSettings(boxes, every=every), **options)


def seen(gallery):
    """Returns each sighting's lane, and its first and last second from the start."""
    zero = START.timestamp()
    return sorted((round(hit.box[0]), hit.time - zero, hit.last_time - zero) for hit in gallery.items())


@cache
def expected(tape):
    return [(left, (first - 1) / RATE, (last - 1) / RATE) for left, first, last in passages(tape)]


def described(gallery):
    hits = gallery.items()
    return [
        (
            hit.track,
            hit.time,
            hit.last_time,
            hit.sighting.seen_with,
            hit.sighting.scene,
            [still.jpeg for still in hit.sighting.stills],
        )
        for hit in hits
    ]


@settings(
    derandomize=True, max_examples=40, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(
    tape=st.integers(0, 5),
    cuts=st.sets(st.sampled_from(range(STEP, FRAMES, STEP))).map(sorted),
    codec=st.sampled_from(sorted(CODECS)),
    stamping=st.sampled_from(sorted(STAMPS)),
    kept_frames=st.sampled_from([1, 2]),
    every=st.sampled_from([1, 2]),
    day_by_day=st.booleans(),
)
def test_the_same_people_come_out_at_the_same_times(
    model, tmp_path_factory, tape, cuts, codec, stamping, kept_frames, every, day_by_day
):
    folder = tmp_path_factory.mktemp("site")
    gallery = Gallery(folder / "index", model, "cpu")
    videos = []
    for first, end in zip([0, *cuts], [*cuts, FRAMES], strict=True):
        videos.append(record(folder, tape, range(first, end, kept_frames), codec, stamping)[0])
        if day_by_day or end == FRAMES:
            add(gallery, videos, every)
    between_samples = kept_frames * every / RATE
    assert len(gallery) == len(expected(tape))
    assert np.abs(np.subtract(seen(gallery), expected(tape))).max() < between_samples
    assert not gallery.info().not_covered
    assert gallery.info().cameras[0].hours_covered * 3600 == pytest.approx(FRAMES / RATE, abs=0.1)


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("chunk_frames", [12, 3000])
def test_segments_give_the_very_sightings_of_the_whole(gallery, model, tmp_path, monkeypatch, every, chunk_frames):
    monkeypatch.setattr(tracker, "_MAX_FRAMES", chunk_frames)
    add(gallery, cut(tmp_path / "a", 0, [8, 16, 48]), every)
    whole = Gallery(tmp_path / "whole", model, "cpu")
    add(whole, cut(tmp_path / "b", 0, []), every)
    assert described(gallery) == described(whole) and len(whole) == 6
    with gallery.index.store.transaction() as first, whole.index.store.transaction() as second:
        assert len(first.slots_seen_together()) == len(second.slots_seen_together()) > 0


def test_a_segment_with_only_unsure_boxes_is_judged_on_the_cameras_scale(gallery, tmp_path):
    videos = cut(tmp_path, 0, [32])
    late = videos[1].with_suffix(".txt")
    late.write_text(late.read_text().replace("0.9", "0.1"))
    assert add(gallery, videos) == 3


def test_a_video_is_decoded_once(gallery, tmp_path, monkeypatch):
    videos = cut(tmp_path, 0, [])
    monkeypatch.setattr(tracker, "_MAX_FRAMES", 12)
    packets = []
    decode = decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *call: packets.append(1) or decode(*call))
    assert add(gallery, videos) == 6
    assert FRAMES < len(packets) < FRAMES + 20  # the first frame is decoded beforehand, to check the file


@pytest.mark.parametrize("chunks", range(1, 5))
def test_a_kill_changes_nothing(gallery, model, tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(tracker, "_MAX_FRAMES", 12)
    videos = cut(tmp_path, 0, [8, 24, 32, 48])
    undisturbed = Gallery(tmp_path / "undisturbed", model, "cpu")
    add(undisturbed, videos)
    calls = iter(range(chunks + 1))
    put = Videos.put_sightings

    def put_or_die(*arguments):
        if next(calls, None) == chunks:
            raise KeyboardInterrupt
        return put(*arguments)

    monkeypatch.setattr(Videos, "put_sightings", put_or_die)
    with pytest.raises(KeyboardInterrupt):
        add(gallery, videos)
    assert gallery.info().not_covered
    add(gallery, videos)
    assert described(gallery) == described(undisturbed)
    assert not gallery.info().not_covered and not list(gallery.folder.glob("unfinished/*"))


@pytest.fixture
def segments(gallery, tmp_path):
    """Tape 0 in three indexed segments. Three people are in the last two."""
    videos = cut(tmp_path, 0, [32, 56])
    assert add(gallery, videos) == 6
    assert (
        sum(len(hit.later_videos) for hit in gallery.items())
        == len([passage for passage in passages(0) if 32 < passage.first < 57])
        > 1
    )
    return videos


def crossing(gallery):
    return next(hit for hit in gallery.items() if hit.later_videos)


def test_a_sighting_is_known_by_any_of_its_videos(gallery, segments):
    hit = crossing(gallery)
    assert hit.later_videos == ((segments[2], 25),) and hit.sighting.last_frame == 32
    assert gallery.sighting(f"{segments[2]}:{hit.track}") == hit
    with pytest.raises(InputError, match="no track"):
        gallery.sighting(f"{segments[0]}:{hit.track}")


def test_somebody_who_is_erased_stays_out_of_the_next_segment_and_of_the_whole(gallery, tmp_path):
    videos = cut(tmp_path / "a", 0, [56])
    add(gallery, videos[:1])
    erased = next(hit for hit in gallery.items() if hit.sighting.last_frame == 56)
    gallery.erase_sightings(f"{erased.path}:{erased.track}")
    add(gallery, videos[1:])
    others = [passage for passage in expected(0) if passage[:2] != (erased.box[0], erased.sighting.first_second)]
    assert seen(gallery) == others and len(others) == 5
    add(gallery, cut(tmp_path / "b", 0, []))
    assert seen(gallery) == sorted(2 * others)
    add(gallery, videos, restore=True)
    assert seen(gallery) == sorted(others + expected(0))


def test_erasing_a_video_erases_all_who_are_in_it(gallery, segments):
    assert gallery.erase(segments[2]) == 3
    assert seen(gallery) == expected(0)[::2]


@pytest.mark.parametrize("gone", [1, 2])
def test_a_segment_that_is_gone_takes_only_its_own_part(gallery, segments, gone):
    stills = [still for hit in gallery.items() if hit.later_videos for still in hit.sighting.stills]
    its_stills = {still.jpeg for still in stills if (still.frame > 24) == (gone == 2)} - {
        still.jpeg for still in stills if (still.frame > 24) != (gone == 2)
    }
    segments[gone].unlink()
    gallery.erase_missing(confirmed=True)
    late = [hit for hit in gallery.items() if hit.time > START.timestamp() + 8]
    assert len(late) >= 2 and {(hit.path, hit.later_videos) for hit in late} == {(segments[3 - gone], ())}
    for hit in late:
        assert 1 <= hit.sighting.first_frame <= hit.sighting.last_frame <= (8 if gone == 1 else 24)
        assert hit.sighting.first_second == pytest.approx((hit.sighting.first_frame - 1) / RATE)
        assert not its_stills & {still.jpeg for still in hit.sighting.stills}
        assert Image.open(io.BytesIO(hit.sighting.scene)).size == (160, 96)
    segments[3 - gone].unlink()
    gallery.erase_missing(confirmed=True)
    assert seen(gallery) == expected(0)[::2]


def test_other_options_replace_the_sightings_of_all_segments(gallery, segments):
    assert add(gallery, segments, every=2, overwrite=True) == len(gallery) == 6
    assert np.abs(np.subtract(seen(gallery), expected(0))).max() == 0.25


def test_a_copy_of_the_index_goes_on_as_the_index_does(gallery, model, tmp_path):
    videos = cut(tmp_path, 0, [32, 48, 56])
    copy = Gallery(tmp_path / "copy", model, "cpu")
    for count in (2, 3):
        add(gallery, videos[:count])
        copy.add_index(gallery.folder)
        assert described(copy) == described(gallery)
    add(copy, videos)
    assert seen(copy) == expected(0)


def test_a_segment_that_grows_after_the_next_has_begun(gallery, tmp_path):
    videos = cut(tmp_path, 0, [48])
    write_boxes(videos[0].with_suffix(".txt"), 0, range(40))
    tapes.write(videos[0], 0, 40)
    add(gallery, videos)
    add(gallery, cut(tmp_path, 0, [48]))
    for left, first, last in expected(0):
        parts = [passage for passage in seen(gallery) if passage[0] == left and first <= passage[1] <= last]
        assert (parts[0][1], max(passage[2] for passage in parts)) == (first, last)


def test_a_broken_segment_leaves_the_later_ones_their_times(gallery, tmp_path):
    videos = []
    for number, skip in enumerate(range(0, FRAMES, 16)):
        videos.append(tapes.write(tmp_path / f"seg{number}.mp4", 0, skip + 16, skip))
        write_boxes(videos[-1].with_suffix(".txt"), 0, range(skip, skip + 16))
    videos[1].write_bytes(b"broken")
    with pytest.raises(InputError, match=r"seg1\.mp4: it is no video"):
        add(gallery, videos, camera="door", time=START)
    assert seen(gallery)[1::2] == expected(0)[1::2]
