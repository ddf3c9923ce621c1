"""Scores tracks as sightings against a sequence's true tracks, and films a sequence again with a moving camera.

A sequence is a folder in MOTChallenge's layout. Its frames are counted from 1, and the first look is at frame 1.
"""

import configparser
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.linking.duplicates import box_ious

# The columns of MOTChallenge text.
FRAME_COLUMN = 0
_TRACK_COLUMN = 1
_TOP_LEFT_COLUMNS = slice(2, 4)
_SIZE_COLUMNS = slice(4, 6)
_IS_SCORED_COLUMN = 6  # of true boxes

_MIN_MATCH_IOU = 0.5  # at which a box shows a true person, as in MOTChallenge
_MIN_STILL_IOU = 0.4  # at which a still is of a true person
_MIN_LOOKS_IN_VIEW = 2
_MIXED_TRACK_SECONDS = 3.0  # for which a mixed track holds a second person

# The moving camera sees a window of the frame. Sizes and places are shares of the frame's width and height.
_WINDOW_SIZES = (0.55, 0.75)
_ZOOM_PERIOD_SECONDS = 13.0
_PAN_PERIODS_SECONDS = np.array([9.0, 14.0])  # sideways, and up and down
_SHAKE_SHARE = 0.005  # the standard deviation of the window's place, anew in each frame
_MIN_SHARE_IN_VIEW = 0.5  # of a box that is kept


@dataclass(frozen=True)
class SightingScores:
    """Counts of people and of tracks."""

    people: int  # who are in view for two looks or more
    people_with_sighting: int  # those of them who are more than half of some track's boxes
    sightings: int  # the tracks in which they are that
    tracks: int  # all of them
    mixed_tracks: int  # that hold a second person for 3 seconds or more

    @property
    def tracks_per_person(self) -> float:
        """Returns how many tracks a person has on average, among those who have any."""
        return self.sightings / max(1, self.people_with_sighting)


def _read_info(sequence: Path) -> configparser.ConfigParser:
    info = configparser.ConfigParser()
    info.read_string((sequence / "seqinfo.ini").read_text())
    return info


def frame_rate_of(sequence: Path) -> float:
    return _read_info(sequence).getfloat("Sequence", "frameRate")


def read_box_rows(path: Path) -> np.ndarray:
    """Returns the rows of a file of MOTChallenge text: [n, columns]."""
    return np.loadtxt(path, delimiter=",", ndmin=2)


def _corners(rows: np.ndarray) -> np.ndarray:
    return np.hstack([rows[:, _TOP_LEFT_COLUMNS], rows[:, _TOP_LEFT_COLUMNS] + rows[:, _SIZE_COLUMNS]])


def read_truth(sequence: Path) -> Boxes:
    """Returns the true boxes of the pedestrians in gt/gt.txt. Their tracks are the people."""
    rows = read_box_rows(sequence / "gt" / "gt.txt")
    rows = rows[rows[:, _IS_SCORED_COLUMN] != 0]
    rows = rows[np.argsort(rows[:, FRAME_COLUMN], kind="stable")]
    frames = rows[:, FRAME_COLUMN].astype(np.int64)
    return Boxes(
        frames=frames,
        times=(frames - 1) / frame_rate_of(sequence),
        corners=_corners(rows),
        scores=np.ones(len(rows)),
        tracks=rows[:, _TRACK_COLUMN].astype(np.int64),
        embeddings=np.zeros((len(rows), 0), np.float16),
    )


def true_people(boxes: Boxes, truth: Boxes) -> np.ndarray:
    """Returns the person whom each box shows, or NO_TRACK: [n]. A person has at most one box in a frame."""
    people = np.full(len(boxes), NO_TRACK)
    for rows in boxes.by_frame():
        true_rows = np.flatnonzero(truth.frames == boxes.frames[rows[0]])
        ious = box_ious(boxes.corners[rows], truth.corners[true_rows])
        ious[ious < _MIN_MATCH_IOU] = 0
        box_places, true_places = linear_sum_assignment(ious, maximize=True)
        is_match = ious[box_places, true_places] > 0
        people[rows[box_places[is_match]]] = truth.tracks[true_rows[true_places[is_match]]]
    return people


def person_in_box(box: Sequence[float], frame: int, truth: Boxes) -> int | None:
    """Returns the true person whom one box of a sighting shows, if it shows any."""
    true_boxes = truth[truth.frames == frame]
    (ious,) = box_ious(np.array([box], np.float64), true_boxes.corners)
    return int(true_boxes.tracks[ious.argmax()]) if ious.max(initial=0) >= _MIN_STILL_IOU else None


def _at_looks(boxes: Boxes, every: int) -> Boxes:
    return boxes[(boxes.frames - 1) % every == 0]


def score_sightings(tracked: Boxes, truth: Boxes, frame_rate: float, every: int = 1) -> SightingScores:
    """Scores the tracked boxes of every `every`th frame. Each box stands for the seconds from one look to the next."""
    tracked = _at_looks(tracked, every)
    truth = _at_looks(truth, every)
    looks_in_view = Counter(truth.tracks.tolist())
    in_view = {person for person, looks in looks_in_view.items() if looks >= _MIN_LOOKS_IN_VIEW}
    people = true_people(tracked, truth)
    tracks = list(tracked.by_track())
    majorities = []
    mixed_tracks = 0
    for rows in tracks:
        counts = Counter(person for person in people[rows].tolist() if person != NO_TRACK).most_common(2)
        majorities += [person for person, count in counts if count > len(rows) / 2 and person in in_view]
        if any(count * every / frame_rate >= _MIXED_TRACK_SECONDS for _, count in counts[1:]):
            mixed_tracks += 1
    return SightingScores(len(in_view), len(set(majorities)), len(majorities), len(tracks), mixed_tracks)


def score_sequence(tracked: Boxes, sequence: Path, every: int = 1) -> SightingScores:
    """Scores tracked boxes against the sequence's gt/gt.txt."""
    return score_sightings(tracked, read_truth(sequence), frame_rate_of(sequence), every)


def camera_windows(times: np.ndarray, frame_size: tuple[int, int], seed: int = 0) -> np.ndarray:
    """Returns the corners of what a camera that pans, zooms and shakes sees of the frame at each time: [n, 4]."""
    rng = np.random.default_rng(seed)
    periods = np.append(_PAN_PERIODS_SECONDS, _ZOOM_PERIOD_SECONDS)
    swings = (1 + np.sin(2 * np.pi * (times[:, None] / periods + rng.random(len(periods))))) / 2
    pans, zooms = np.hsplit(swings, [2])
    sizes = np.interp(zooms, (0, 1), _WINDOW_SIZES)
    shaken = pans * (1 - sizes) + rng.normal(0, _SHAKE_SHARE, pans.shape)
    top_left = shaken.clip(0, 1 - sizes)
    return np.hstack([top_left, top_left + sizes]) * np.tile(frame_size, 2)


def clip_to_frame(corners: np.ndarray, frame_size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the part of each box that is in the frame, and whether that is at least half of it."""
    clipped = corners.clip(0, np.tile(frame_size, 2))
    shares = ((clipped[:, 2:] - clipped[:, :2]) / (corners[:, 2:] - corners[:, :2])).prod(1)
    return clipped, shares >= _MIN_SHARE_IN_VIEW


def seen_through(
    corners: np.ndarray, windows: np.ndarray, frame_size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each box as it lies in its window, once that is enlarged to `frame_size`, and whether it is in view."""
    size = np.tile(frame_size, 2)
    moved = (corners - np.tile(windows[:, :2], 2)) * size / np.tile(windows[:, 2:] - windows[:, :2], 2)
    return clip_to_frame(moved, frame_size)


def _write_moved_boxes(source: Path, target: Path, windows: np.ndarray, frame_size: tuple[int, int]) -> None:
    rows = read_box_rows(source)
    corners, is_in_view = seen_through(_corners(rows), windows[rows[:, FRAME_COLUMN].astype(int) - 1], frame_size)
    rows[:, _TOP_LEFT_COLUMNS] = corners[:, :2]
    rows[:, _SIZE_COLUMNS] = corners[:, 2:] - corners[:, :2]
    target.parent.mkdir(exist_ok=True)
    np.savetxt(target, rows[is_in_view], delimiter=",", fmt="%.7g")


def write_moving_copy(sequence: Path, folder: Path, seed: int = 0) -> None:
    """Writes the sequence into `folder` as a camera that pans, zooms and shakes would have filmed it.

    The frames keep their size. Each .txt file in the sequence's folder, in its gt/ and in its det/ is taken for boxes,
    and is written under the same name.
    """
    info = _read_info(sequence)
    frames_folder = info.get("Sequence", "imDir")
    frame_size = (info.getint("Sequence", "imWidth"), info.getint("Sequence", "imHeight"))
    frames = sorted((sequence / frames_folder).glob("*" + info.get("Sequence", "imExt")))
    windows = camera_windows(np.arange(len(frames)) / frame_rate_of(sequence), frame_size, seed)
    (folder / frames_folder).mkdir(parents=True, exist_ok=True)
    for frame, window in zip(frames, windows, strict=True):
        with Image.open(frame) as image:
            view = image.resize(frame_size, Image.Resampling.BICUBIC, box=tuple(window))
        view.save(folder / frames_folder / frame.name, quality=95)
    for pattern in ("*.txt", "gt/*.txt", "det/*.txt"):
        for source in sequence.glob(pattern):
            _write_moved_boxes(source, folder / source.relative_to(sequence), windows, frame_size)
    shutil.copyfile(sequence / "seqinfo.ini", folder / "seqinfo.ini")
