from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reid_sparse.data.fingerprints import Fingerprint, digest_of
from reid_sparse.errors import InputError
from reid_sparse.index.videos import Videos
from reid_sparse.inference import Gallery
from reid_sparse.tracking import Detector, tracker
from reid_sparse.tracking.activity.mosaic import Mosaic
from reid_sparse.tracking.activity.motion_gate import MotionGate
from reid_sparse.tracking.detection import collector
from reid_sparse.tracking.footage import decoding
from reid_sparse.tracking.footage.probes import choose_probes
from reid_sparse.video import TrackingSettings, add_videos
from reid_sparse.video.tracking_settings import open_footage

from .scenes import RATE, SIZE, Walk, pictures, write

# Each is in view for exactly two seconds, at another distance from the keyframes. Every second one never moves.
BRIEF = [
    Walk((start, start + 2), (left, left + 70 * (number % 2)))
    for number, (start, left) in enumerate(zip((10.1, 17.6, 24.0, 31.3, 37.9), (40, 200, 130, 90, 270), strict=True))
]


@pytest.fixture
def add(gallery, finds_red):
    def add(*videos, into=gallery, workers=1, **options):
        add_videos(into, videos, TrackingSettings(detector=finds_red, **options), workers=workers)
        return sorted(into.items(), key=lambda hit: hit.time)

    return add


@pytest.fixture
def detected(monkeypatch):
    """The pictures that the detector is given."""
    given = []
    detect = Detector.detect
    monkeypatch.setattr(
        Detector, "detect", lambda self, batch, *more: given.extend(batch) or detect(self, batch, *more)
    )
    return given


@pytest.fixture
def decoded(monkeypatch):
    packets = []
    decode = decoding.decode
    monkeypatch.setattr(
        decoding, "decode", lambda stream, packet: (packet and packets.append(1)) or decode(stream, packet)
    )
    return packets


def assert_are(hits, walks, start=0):
    assert len(hits) == len(walks)
    for hit, walk in zip(hits, walks, strict=True):
        assert (hit.time - start, hit.last_time - start) == pytest.approx((walk.seconds[0], walk.seconds[-1]), abs=0.6)
        for still in hit.sighting.stills:
            assert still.box == pytest.approx(
                walk.box(hit.time - start + still.second - hit.sighting.first_second), abs=4
            )


@pytest.fixture(scope="module")
def brief():
    return list(pictures(44, BRIEF))


@pytest.fixture(scope="module")
def brief_video(brief, tmp_path_factory):
    return write(tmp_path_factory.mktemp("brief") / "a.mp4", brief)


@pytest.fixture(scope="module")
def brief_transport_stream(brief, tmp_path_factory):
    return write(tmp_path_factory.mktemp("brief") / "a.ts", brief, bf="0").read_bytes()


X265 = {"codec": "libx265", "x265-params": "log-level=none:pools=none:scenecut=0"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"keyframe_seconds": 0.5}),
        ("a.mp4", {"keyframe_seconds": 2, "bf": "0", "b": "300k", "maxrate": "300k", "bufsize": "300k"}),
        ("a.mkv", {"keyframe_seconds": 2.3}),
        ("a.ts", {"keyframe_seconds": 10, "bf": "0"}),
        ("a.mp4", {"keyframe_seconds": 100}),
        ("a.h264", {"keyframe_seconds": 5, "x264-params": "open-gop=1"}),
        ("a.mp4", {"keyframe_seconds": 2, "bf": "0", "intra-refresh": "1"}),
        ("a.mp4", {"keyframe_seconds": 5, **X265}),
        ("a.avi", {"keyframe_seconds": 3, "codec": "mpeg4", "bf": "2", "b": "1M", "sc_threshold": "1000000000"}),
        ("frames", {}),
    ],
)
def test_nobody_who_stays_two_seconds_is_lost(name, options, brief, add, gallery, tmp_path):
    assert_are(add(write(tmp_path / name, brief, **options)), BRIEF)
    assert not gallery.info().not_covered


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 400), st.sampled_from([0.3, 2, 7, 15, 29.97]), st.sets(st.integers(0, 399)), st.integers(0, 3))
def test_probes_are_at_most_two_seconds_apart(count, rate, keyframes, slack):
    times = np.arange(count + 1) / rate
    keyframes = np.array(sorted({0, *(place for place in keyframes if place < count)}))
    probes = np.r_[choose_probes(times[:-1], 1 / rate, keyframes, slack), count]
    assert probes[0] == 0 and (np.diff(probes) > 0).all()
    assert (np.diff(probes) <= max(1, round(2 * rate))).all()


def fading(pixels, second):
    return pixels * np.interp(second, [20, 40], [1, 0.4])


def cloud(pixels, second):
    """It is too quick for the threshold of noise to cover it."""
    return pixels * np.interp(second, [30, 32, 50, 52], [1, 0.7, 0.7, 1])


def infrared(pixels, second):
    return pixels if second < 30.5 else (200 - pixels[..., 1:2]) * np.linspace(0.5, 1.2, SIZE[0])[:, None] * [1, 1, 1]


@pytest.mark.parametrize(("light", "max_samples"), [(None, 0), (fading, 0), (cloud, 0), (infrared, 7)])
def test_noise_a_clock_and_light_do_not_keep_it_busy(light, max_samples, add, detected, decoded, gallery, tmp_path):
    add(
        write(tmp_path / "start.mp4", pictures(14, light=light)),
        into=Gallery(tmp_path / "b", gallery.folder / "index-model.safetensors"),
    )
    samples_at_start, packets_at_start = len(detected), len(decoded)
    assert not add(write(tmp_path / "a.mp4", pictures(70, light=light)))
    assert len(detected) - 2 * samples_at_start <= max_samples
    assert len(decoded) - 2 * packets_at_start <= (70 - 14) / 2 + RATE * max_samples
    (recording,) = gallery.index.videos.all()
    assert recording.covered == ((0, 70),)


def test_a_clock_is_learned_while_the_light_changes():
    gate = MotionGate()
    needs_detector = []
    for number in range(10):
        thumbnail = np.full((3, 135, 240), 128, np.uint8)
        thumbnail[0] = 200 - 12 * number
        thumbnail[0, 4:9, 50:53] = 60 * (number % 2)
        gate.add(2 * number, thumbnail)
        needs_detector.append(gate.reference_for(2 * number) is not None)
    assert needs_detector == [True] * 5 + [False] * 5


def test_probes_far_from_a_keyframe_do_not_drift_from_their_frames(tmp_path):
    video = write(tmp_path / "a.mp4", pictures(12), keyframe_seconds=100, bf="0")
    footage = open_footage(Fingerprint(video))
    numbers = footage.probes().tolist()
    whole = (0, footage.frame_count)
    assert len(numbers) >= 6
    assert np.array_equal(
        footage.probed_range(*whole).thumbnails(numbers), footage.frame_range(*whole).thumbnails(numbers)
    )


def test_a_detector_is_shown_few_sizes_and_people_keep_their_shape():
    sizes = set()
    for width in range(100, 200):
        changed = np.zeros((135, 240), bool)
        changed[20:100, 10 : 10 + width] = True
        mosaic = Mosaic.around(changed, (1920, 1080), None)
        size = mosaic.tiles[0, 2:]
        across, down = size / (mosaic.regions[0, 2:] - mosaic.regions[0, :2])
        assert across == pytest.approx(down, rel=0.13)
        sizes.add(tuple(size))
    assert len(sizes) <= 8


def test_only_what_has_changed_is_shown_to_the_detector():
    changed = np.zeros((135, 240), bool)
    changed[10:16, 20:22] = changed[100:112, 200:204] = True
    mosaic = Mosaic.around(changed, (1920, 1080), None)
    size = mosaic.tiles[:, 2:].max(0)
    assert len(mosaic.regions) == 2 and size.prod() < 200_000
    corners, is_cut = mosaic.in_frame(mosaic.tiles / np.tile(size, 2))
    assert corners == pytest.approx(mosaic.regions) and is_cut.all()
    assert (corners[:, :2] < [[160, 80], [1600, 800]]).all() and (corners[:, 2:] > [[176, 128], [1632, 896]]).all()


STANDING = [
    Walk((10, 14, 54, 58), (20, 140, 140, 280), top=10, height=72),
    Walk((30, 35), (280, 40), top=100, height=54),
]


@pytest.fixture(scope="module")
def standing_video(tmp_path_factory):
    return write(tmp_path_factory.mktemp("standing") / "a.mp4", pictures(64, STANDING, fading, has_clock=False))


@pytest.mark.parametrize("options", [{}, {"every": 1}, {"looks_per_second": 1}])
def test_somebody_who_stands_still_stays_one_sighting(options, standing_video, add, detected, monkeypatch):
    monkeypatch.setattr(tracker, "_MAX_SECONDS", 15)
    hits = add(standing_video, **options)
    assert [(round(hit.time), round(hit.last_time, -1)) for hit in hits] == [(10, 60), (30, 30)]
    assert len(hits[0].sighting.boxes) >= 47
    samples = 64 * options.get("looks_per_second", RATE if options else 2)
    assert len(detected) < samples / 3


def test_somebody_who_is_there_from_the_start_is_found_and_let_go(add, tmp_path):
    walks = [Walk((0, 21), (200, 200))]
    assert_are(add(write(tmp_path / "a.mp4", pictures(40, walks))), walks)


def test_a_small_movement_does_not_cut_a_tall_person_up(add, tmp_path):
    frames = list(pictures(20, [Walk((0, 20), (200, 200), top=4, height=150)], has_clock=False))
    for picture in frames[80:120]:
        picture.paste((120, 20, 20), (213, 72, 237, 88))
    (hit,) = add(write(tmp_path / "a.mp4", frames))
    assert np.array(list(hit.sighting.boxes.values())) == pytest.approx(np.tile([200, 4, 250, 154], (21, 1)), abs=6)


def test_skipping_goes_on_across_segments(add, decoded, tmp_path):
    walks = [Walk((18.1, 20.1), (260, 260)), Walk((26, 28, 48, 50), (20, 100, 100, 200))]
    frames = pictures(70, walks)
    for start in range(0, 70, 10):
        write(tmp_path / f"door/20260501_22{start // 60:02}{start % 60:02}.mp4", islice(frames, 10 * RATE))
    hits = add(tmp_path / "door")
    assert_are(hits, walks, start=hits[0].time // 3600 * 3600)
    assert len(decoded) < 70 * RATE / 2


@pytest.mark.parametrize("rate", [3, 10, 30])
def test_samples_are_counted_in_seconds(rate, add, detected, tmp_path):
    video = write(tmp_path / "a.mp4", pictures(6, rate=rate), rate=rate)
    add(video, whole_frames=True)
    assert [picture.size for picture in detected] == [SIZE] * 12


def test_a_gpus_batches_give_the_same_sightings(brief_video, add, model, tmp_path, monkeypatch):
    one_by_one = [replace(hit.sighting, run="") for hit in add(brief_video)]
    monkeypatch.setattr(Detector, "batch_size", 5)
    in_batches = [replace(hit.sighting, run="") for hit in add(brief_video, into=Gallery(tmp_path / "b", model))]
    assert in_batches == one_by_one


def test_after_a_kill_nothing_is_detected_twice(brief_video, add, detected, monkeypatch):
    monkeypatch.setattr(collector, "_MIN_SAVE_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Videos, "put_sightings", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            add(brief_video)
    detected.clear()
    assert_are(add(brief_video), BRIEF)
    assert not detected


@pytest.mark.parametrize("every", [None, 5])
def test_a_video_that_release_0_3_has_begun_goes_on_under_the_same_options(
    every, brief_transport_stream, add, gallery, finds_red, tmp_path
):
    video = tmp_path / "a.ts"
    whole = brief_transport_stream
    video.write_bytes(whole[: len(whole) // 376 * 188])
    assert len(add(video, every=every)) == 2
    (recording,) = gallery.index.videos.all()
    as_it_was_stored = digest_of(f"{finds_red} None {every or 1} {RATE:.3f}".encode())
    gallery.index.videos.change(recording, lambda stored: replace(stored, settings=as_it_was_stored))
    video.write_bytes(whole)
    assert_are(add(video, every=every), BRIEF)


def test_a_file_that_goes_while_it_waits_does_not_stop_the_others(add, gallery, tmp_path, monkeypatch):
    walks = [Walk((3, 6), (20, 200)), Walk((23, 26), (280, 100))]
    frames = pictures(30, walks)
    videos = [write(tmp_path / f"door/20260501_2200{start:02}.mp4", islice(frames, 100)) for start in (0, 10, 20)]
    thumbnails = decoding.ProbedVideoRange.thumbnails

    def remove_the_second(frame_range, numbers):
        if frame_range.path == videos[1]:
            videos[1].unlink()
        return thumbnails(frame_range, numbers)

    monkeypatch.setattr(decoding.ProbedVideoRange, "thumbnails", remove_the_second)
    with pytest.raises(InputError, match="1 video"):
        add(tmp_path / "door")
    assert sorted(hit.path for hit in gallery.items()) == [videos[0], videos[2]]
    assert [gap.path for gap in gallery.info().not_covered] == [videos[1]]


@pytest.mark.parametrize(
    "options",
    [{"every": 2, "looks_per_second": 1}, {"looks_per_second": float("nan")}, {"whole_frames": True, "tracks": "a"}],
)
def test_settings_that_cannot_be_are_refused(options):
    with pytest.raises(InputError, match=r"looks|--whole-frames"):
        TrackingSettings(**options)
