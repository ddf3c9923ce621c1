"""Boxes move on given paths, and each person's embeddings scatter around a direction of their walker."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from python_tests.benchmarks.reid_scripts import fork_python_commands
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.linking.smoothing import boxes_in_gaps, smoothed
from reid_sparse.tracking.linking.tracklets import link

RATE = 10
SAMPLE_TIMES = np.arange(6 * RATE) / RATE
BYSTANDERS = {8: lambda second: 900, 9: lambda second: 1100}


def scene(paths, seconds=6, shared=0.0):
    """`paths` gives each person's x at a second, or None. With `shared`, all cosines are high, as some models' are."""
    rng = np.random.default_rng(0)
    tables = []
    for frame in range(1, seconds * RATE + 1):
        second = (frame - 1) / RATE
        places = {person: x for person, path in (paths | BYSTANDERS).items() if (x := path(second)) is not None}
        corners = rng.normal([(x, 100, x + 40, 200) for x in places.values()], 1)
        embeddings = np.eye(16)[list(places)] + rng.normal(shared, 0.1, (len(places), 16))
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        boxes = Boxes.of_frame(frame, second, corners, np.ones(len(places)), np.array(list(places)))
        tables.append(replace(boxes, embeddings=embeddings.astype(np.float16)))
    return Boxes.concatenated(tables)


def unnumbered(boxes):
    return replace(boxes, tracks=np.full(len(boxes), -1))


def people_of_tracks(truth, tracked):
    """The people in each track, the bystanders' left out."""
    person_at = dict(zip(map(bytes, truth.corners), truth.tracks.tolist(), strict=True))
    people = [sorted({person_at[bytes(box)] for box in tracked.corners[rows]}) for rows in tracked.by_track()]
    return sorted(in_track for in_track in people if in_track not in ([8], [9]))


def linked(truth, by_appearance=True):
    boxes = unnumbered(truth if by_appearance else truth.without_embeddings())
    return people_of_tracks(truth, link(Boxes.empty(), boxes, SAMPLE_TIMES, next_track=1))


@pytest.mark.parametrize("shared", [0, 1])
def test_two_people_who_meet_unseen_and_turn_back_keep_their_tracks(shared):
    def away(second):
        return None if abs(second - 3) < 0.6 else 60 * abs(second - 3)

    paths = {
        1: lambda second: away(second) and 400 - away(second),
        2: lambda second: away(second) and 400 + away(second),
    }
    truth = scene(paths, shared=shared)
    assert linked(truth) == [[1], [2]]
    assert linked(truth, by_appearance=False) == [[1, 2], [1, 2]]


@pytest.mark.parametrize("shared", [0, 1])
def test_a_track_that_changes_person_is_split(shared):
    paths = {
        1: lambda second: 50 * second if second < 3 else None,
        2: lambda second: 50 * second if second >= 3 else None,
    }
    truth = scene(paths, shared=shared)
    assert linked(truth) == [[1], [2]]
    assert linked(truth, by_appearance=False) == [[1, 2]]


def test_a_person_who_comes_back_much_later_gets_a_new_track():
    assert linked(scene({1: lambda second: None if 1 < second < 5 else 300})) == [[1], [1]]


def test_a_box_that_comes_and_goes_is_nobody():
    assert linked(scene({1: lambda second: 300 if second in (1, 1.1) else None})) == []


def test_a_brief_second_box_on_somebody_is_nobody():
    assert linked(scene({1: lambda second: 300, 2: lambda second: 320 if 1 < second < 2 else None})) == [[1]]
    assert linked(scene({1: lambda second: 300, 2: lambda second: 320 if 1 < second < 5 else None})) == [[1], [2]]


def test_detections_in_every_fifth_frame():
    truth = scene({1: lambda second: 100 + 90 * second, 2: lambda second: 700 - 90 * second})
    assert linked(truth[truth.frames % 5 == 1]) == [[1], [2]]


def test_tracks_go_on_in_the_next_chunk():
    truth = scene({1: lambda second: None if 2.5 < second < 3.5 else 50 * second, 2: lambda s: 600 if s > 4 else None})
    boxes = unnumbered(truth)
    first = link(Boxes.empty(), boxes[boxes.times < 3], SAMPLE_TIMES, next_track=1)
    second = link(first, boxes[boxes.times >= 3], SAMPLE_TIMES, next_track=4)
    assert people_of_tracks(truth, Boxes.concatenated([first, second])) == [[1], [2]]
    assert set(second.tracks) == {1, 2, 3, 4}


def test_short_gaps_are_filled_and_jitter_is_taken_out():
    truth = scene({1: lambda second: None if 0.5 < second < 1 or 2 < second < 5.5 else 50 * second})
    walker = truth[truth.tracks == 1]
    filled = boxes_in_gaps(walker)
    assert filled.frames.tolist() == [7, 8, 9, 10]
    assert filled.corners[:, 0] == pytest.approx(50 * filled.times, abs=3)
    assert np.std(smoothed(walker).corners[:, 0] - 50 * walker.times) < 0.6 * np.std(
        walker.corners[:, 0] - 50 * walker.times
    )


def test_tracking_works_where_opencv_cannot_be_loaded(tmp_path, monkeypatch):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    fork_python_commands(monkeypatch)
    code = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
for name in list(sys.modules):  # a fork has them already
    if name.startswith(("cv2", "supervision", "trackers", "reid_sparse.extras", "reid_sparse.tracking")):
        del sys.modules[name]
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.linking.association import run_bytetrack
boxes = Boxes.concatenated([Boxes.of_frame(n, n / 10, [(n, 0, n + 40, 100)], [1]) for n in range(1, 5)])
print(*run_bytetrack(boxes, 10), "cv2" in sys.modules)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.read().split() == ["-1", "0", "0", "0", "False"]
    assert process.returncode == 0
