"""Linking at low rates, of people who are alone, under a moving camera, and of doubled boxes. All is generated."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.reid.sighting_scores import SightingScores, read_truth, score_sightings, write_moving_copy
from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.linking.camera_motion import compensate_camera_motion
from reid_sparse.tracking.linking.sample_rate import SampleRate
from reid_sparse.tracking.linking.tracklets import context_seconds, link, longest_gap

DIRECTIONS = 8 * np.linalg.qr(np.random.default_rng(1).normal(size=(64, 20)))[0].T  # at right angles to each other


def film(paths, times, turn=lambda second: 0):
    """Returns true boxes. `paths` gives each person's x and y at a second, or None. `turn` changes how all look."""
    rng = np.random.default_rng(0)
    tables = []
    for frame, second in enumerate(times, start=1):
        places = {person: place for person, path in paths.items() if (place := path(second))}
        people = np.array(list(places), int)
        corners = rng.normal([(x, y, x + 40, y + 100) for x, y in places.values()], 1)
        embeddings = DIRECTIONS[people] + turn(second) * DIRECTIONS[-1] + rng.normal(0, 0.3, (len(people), 64))
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        boxes = Boxes.of_frame(frame, second, corners, np.ones(len(people)), people)
        tables.append(replace(boxes, embeddings=embeddings.astype(np.float16)))
    return Boxes.concatenated(tables)


def walk(start, speed, y):
    first_x = 0 if speed > 0 else 800
    return lambda second: (first_x + speed * (second - start), y) if 0 <= second - start < 800 / abs(speed) else None


def stand(start, end, x=300):
    return lambda second: (x, 100) if start <= second < end else None


WALKERS = {person: walk(1.5 * person, (70 + 3 * person) * (-1) ** person, 110 * (person % 4)) for person in range(8)}


def detections(truth):
    return replace(truth, tracks=np.full(len(truth), NO_TRACK))


def linked(boxes, times):
    return link(Boxes.empty(), detections(boxes), times, next_track=1)


def assert_one_track_each(truth, tracked):
    assert np.array_equal(tracked.corners, truth.corners)
    pairs = set(zip(truth.tracks, tracked.tracks, strict=True))
    assert len(pairs) == len(set(truth.tracks)) == len(set(tracked.tracks))


@pytest.mark.parametrize("interval", [0.2, 0.5, 1, 2, 5, 10])
def test_each_walker_is_one_track_at_any_rate(interval):
    times = np.arange(0, 24, interval)
    truth = film(WALKERS, times)
    assert_one_track_each(truth, linked(truth, times))


def test_the_rate_may_change_and_the_clock_may_start_anywhere():
    times = np.concatenate([np.arange(0, 5, 0.1), np.arange(5, 15), np.arange(15, 24, 0.2)])
    truth = film(WALKERS, times)
    truth = replace(truth, times=truth.times + 1.8e9)
    assert_one_track_each(truth, linked(truth, times + 1.8e9))


def test_boxes_on_only_every_twentieth_sample():
    times = np.arange(240) / 10
    truth = film(WALKERS, times[::20])
    assert_one_track_each(truth, linked(truth, times))


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_a_person_in_all_frames_of_a_very_short_clip(frames):
    times = np.arange(frames) / 25
    assert linked(film({0: stand(0, 1)}, times), times).tracks.tolist() == [1] * frames


def test_an_unsure_box_goes_on_with_a_slow_track_but_starts_none():
    times = np.arange(8.0)
    truth = film({0: WALKERS[0], 1: stand(0, 8, x=900)}, times)
    scores = np.where((truth.tracks == 1) | (truth.times == 4), 0.2, 1)
    assert_one_track_each(truth[truth.tracks == 0], linked(replace(truth, scores=scores), times))


def test_gaps_and_context_follow_the_rate_and_not_a_pause():
    with_pause = np.concatenate([np.arange(50), np.arange(9000, 9050)]) / 10
    assert (longest_gap(with_pause), context_seconds(with_pause)) == (3, 6)
    assert (longest_gap(np.arange(0, 100, 10.0)), context_seconds(np.arange(0, 100, 10.0))) == (35, 50)
    assert context_seconds(np.zeros(0)) == context_seconds(np.zeros(1)) == 6


@pytest.mark.parametrize("interval", [0.1, 1])
@pytest.mark.parametrize("gap", [0, 1, 2.5])
@pytest.mark.parametrize("people", [2, 6])
def test_people_who_stand_at_one_spot_in_turn(people, gap, interval):
    times = np.arange(0, people * (3 + gap), interval)
    truth = film({person: stand(person * (3 + gap), person * (3 + gap) + 3) for person in range(people)}, times)
    assert_one_track_each(truth, linked(truth, times))


@pytest.mark.parametrize(("successor", "track"), [(0, 1), (1, 2)])
def test_only_the_same_person_goes_on_with_an_earlier_track_at_their_spot(successor, track):
    times = np.arange(60) / 10
    earlier = linked(film({0: stand(0, 3)}, times), times[:30])
    new = detections(film({successor: stand(3, 6)}, times))
    assert link(earlier, new, times, next_track=2).tracks.tolist() == [track] * 30


@pytest.mark.parametrize("interval", [0.1, 1])
def test_a_lone_person_who_turns_round_while_missed_is_one_track(interval):
    times = np.arange(0, 8, interval)
    truth = film({0: stand(0, 8)}, times, turn=lambda second: 0.9 if second > 3.5 else 0)
    truth = truth[(truth.times < 3) | (truth.times >= 4)]
    assert_one_track_each(truth, linked(truth, times))


def test_a_look_alike_who_comes_in_where_somebody_left_is_another_track():
    times = np.arange(0, 24.0)
    leaving, coming = walk(0, 80, 0), walk(12, -80, 0)
    truth = film({0: lambda second: leaving(second) or coming(second)}, times)
    truth = replace(truth, tracks=np.where(truth.times < 11, 0, 1))
    assert_one_track_each(truth, linked(truth, times))


def test_doubled_boxes_are_one_person_and_two_who_overlap_are_two():
    times = np.arange(40) / 10
    truth = film({0: stand(0, 4), 1: stand(0, 4, x=314)}, times)
    twins = replace(truth, corners=truth.corners + np.array([2, 1, 1, -1]), scores=truth.scores - 0.1)
    doubled = Boxes.concatenated([twins, truth])
    assert_one_track_each(truth, linked(doubled[np.argsort(doubled.frames, kind="stable")], times))


def test_the_moves_of_a_camera_are_taken_out_and_a_fixed_one_is_left_alone():
    times = np.arange(0, 12, 0.5)
    truth = film({person: stand(0, 12, x=150 * person) for person in range(5)}, times)
    shifts = np.tile(np.random.default_rng(0).normal(0, 50, (len(times), 2)), 2)[truth.frames - 1]
    shaken = replace(truth, corners=truth.corners * (1 + 0.2 * np.sin(truth.times / 2))[:, None] + shifts)
    tracks = list(truth.by_track())
    sample_rate = SampleRate.measure(truth.times, times)

    def mean_step(boxes):
        return np.mean([abs(np.diff(boxes.centres[rows], axis=0)) / boxes.heights[rows[1:], None] for rows in tracks])

    assert mean_step(compensate_camera_motion(shaken, tracks, sample_rate)) < 0.1 * mean_step(shaken)
    assert np.array_equal(compensate_camera_motion(truth, tracks, sample_rate).corners, truth.corners)
    assert_one_track_each(shaken, linked(shaken, times))


def test_a_crowd():
    times = np.arange(3.0)
    grid = np.mgrid[:20, :15].reshape(2, -1).T * (60, 120)
    embeddings = np.random.default_rng(0).normal(0, 1 / 16, (len(grid), 256)).astype(np.float16)
    tables = []
    for frame, second in enumerate(times, start=1):
        corners = np.hstack([grid, grid + np.array([40, 100])]) + 20 * second
        boxes = Boxes.of_frame(frame, second, corners, np.ones(len(grid)), np.arange(len(grid)))
        tables.append(replace(boxes, embeddings=embeddings))
    truth = Boxes.concatenated(tables)
    assert_one_track_each(truth, linked(truth, times))


def test_sighting_scores_count_lost_shattered_and_mixed_people():
    times = np.arange(10.0)
    truth = film({0: stand(0, 7), 1: stand(7, 10), 2: stand(0, 10, x=500), 3: stand(0, 1, x=700)}, times)
    tracks = np.select([truth.tracks < 2, truth.tracks == 3, truth.times < 5], [1, 2, 3], 4)
    scores = score_sightings(replace(truth, tracks=tracks), truth, frame_rate=1)
    assert scores == SightingScores(people=3, people_with_sighting=2, sightings=3, tracks=4, mixed_tracks=1)
    assert scores.tracks_per_person == 1.5


def test_the_boxes_of_a_moving_copy_stay_on_their_pixels(tmp_path):
    sequence = tmp_path / "fixed"
    for folder in ("img1", "gt"):
        (sequence / folder).mkdir(parents=True)
    info = "[Sequence]\nimDir=img1\nimExt=.png\nframeRate=1\nimWidth=200\nimHeight=100\n"
    (sequence / "seqinfo.ini").write_text(info)
    (sequence / "gt" / "gt.txt").write_text("".join(f"{frame},1,90,40,20,20,1,1,1\n" for frame in range(1, 6)))
    image = Image.new("L", (200, 100))
    image.paste(255, (90, 40, 110, 60))
    for frame in range(1, 6):
        image.save(sequence / "img1" / f"{frame}.png")
    write_moving_copy(sequence, tmp_path / "moving")
    truth = read_truth(tmp_path / "moving")
    assert len(truth) == 5
    assert np.ptp(truth.centres[:, 0]) > 20
    for frame, corners in zip(truth.frames, truth.corners, strict=True):
        with Image.open(tmp_path / "moving" / "img1" / f"{frame}.png") as view:
            assert view.point(lambda level: 255 if level > 127 else 0).getbbox() == pytest.approx(corners, abs=1)
