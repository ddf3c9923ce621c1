"""Joins tracklets into tracks, the surest pair first.

A join's evidence is the log-odds that both sides are one person: the sum of what appearance and motion say. A tracklet
may also be put into a track's gap, so the clear views on both sides of a crossing are joined before the doubtful ones.
"""

import heapq
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.linking.appearance import Appearance
from reid_sparse.tracking.linking.motion import End, motion_evidence
from reid_sparse.tracking.linking.pace import Pace

_CANDIDATES = 6  # later tracklets that each one is tried with
_FOLLOWED = 1.0  # the evidence of the tracker's having taken both for one


@dataclass(frozen=True, eq=False)
class _Track:
    tracklets: list[int]  # in the order of time
    rows: np.ndarray  # of their boxes, likewise
    looks: np.ndarray  # their `Appearance.total`
    is_numbered: bool  # whether it goes on from earlier footage
    ends: dict[tuple[int, bool], End] = field(default_factory=dict)  # those that have been measured


class Joiner:
    """Joins `tracklets`, which are rows of `boxes`. `followed` is each box's track by motion alone.

    Two tracklets whose boxes have a number in `boxes.tracks` are never joined.
    """

    def __init__(
        self, boxes: Boxes, tracklets: list[np.ndarray], followed: np.ndarray, appearance: Appearance, pace: Pace
    ) -> None:
        self._longest_gaps = pace.longest_gaps[[rows[-1] for rows in tracklets]]
        self._boxes = boxes
        self._tracklets = tracklets
        self._appearance = appearance
        self._first_times = [boxes.times[rows[0]] for rows in tracklets]
        self._last_times = [boxes.times[rows[-1]] for rows in tracklets]
        self._followed = np.array([followed[rows[-1]] for rows in tracklets])
        self._track_of = [
            _Track([number], rows, appearance.total(rows), is_numbered=boxes.tracks[rows[0]] != NO_TRACK)
            for number, rows in enumerate(tracklets)
        ]

    def _end(self, tracklet: int, is_start: bool) -> End:
        """Returns one end of a tracklet. Its velocity is measured along the track that it is in by now."""
        track = self._track_of[tracklet]
        if (tracklet, is_start) not in track.ends:
            if is_start:
                rows = track.rows[track.rows >= self._tracklets[tracklet][0]]
            else:
                rows = track.rows[track.rows <= self._tracklets[tracklet][-1]][::-1]
            track.ends[tracklet, is_start] = End.of(self._boxes, rows)
        return track.ends[tracklet, is_start]

    def _motion(self, earlier: int, later: np.ndarray | int, start: End) -> np.ndarray:
        """Returns what motion says of the step from one tracklet to one or several others, which begin at `start`."""
        end = self._end(earlier, is_start=False)
        is_followed = (self._followed[later] == self._followed[earlier]) & (self._followed[earlier] != NO_TRACK)
        return motion_evidence(end, start) + _FOLLOWED * is_followed

    def _candidates(self) -> list[tuple[int, int]]:
        """Returns the pairs of tracklets that are worth trying."""
        each_start = [self._end(tracklet, is_start=True) for tracklet in range(len(self._tracklets))]
        starts = End(*map(np.array, zip(*each_start, strict=True)))
        looks = np.array([track.looks for track in self._track_of])
        pairs = []
        for earlier, last_time in enumerate(self._last_times):
            later = np.flatnonzero((starts.time > last_time) & (starts.time <= last_time + self._longest_gaps[earlier]))
            evidence = self._motion(earlier, later, End(*(column[later] for column in starts)))
            evidence += self._appearance.evidence(looks[earlier], looks[later])
            best = later[np.argsort(-evidence, kind="stable")[:_CANDIDATES]]
            pairs += [(earlier, other) for other in best.tolist()]
        return pairs

    def _in_order(self, one: _Track, other: _Track) -> list[int]:
        return sorted(one.tracklets + other.tracklets, key=self._first_times.__getitem__)

    def _evidence(self, one: _Track, other: _Track) -> float:
        """Returns the log-odds that two tracks are one person. Where they alternate, the least likely step counts."""
        if one is other or (one.is_numbered and other.is_numbered):
            return -np.inf
        neighbours = pairwise(self._in_order(one, other))
        steps = [(first, second) for first, second in neighbours if self._track_of[first] is not self._track_of[second]]
        if any(self._first_times[later] <= self._last_times[earlier] for earlier, later in steps):
            return -np.inf
        motion = min(float(self._motion(earlier, later, self._end(later, is_start=True))) for earlier, later in steps)
        return motion + float(self._appearance.evidence(one.looks, other.looks))

    def _merge(self, one: _Track, other: _Track) -> None:
        rows = np.union1d(one.rows, other.rows)
        merged = _Track(self._in_order(one, other), rows, one.looks + other.looks, one.is_numbered or other.is_numbered)
        for tracklet in merged.tracklets:
            self._track_of[tracklet] = merged

    def _join_once(self, pairs: list[tuple[int, int]]) -> bool:
        """Goes through the pairs, the likeliest first. Returns whether it has joined any."""
        has_joined = False
        queue = [(-np.inf, *pair) for pair in pairs]  # the evidence, negated, when it was last measured
        heapq.heapify(queue)
        while queue:
            promised, earlier, later = heapq.heappop(queue)
            one = self._track_of[earlier]
            other = self._track_of[later]
            evidence = self._evidence(one, other)
            if evidence >= -promised:
                self._merge(one, other)
                has_joined = True
            elif evidence > 0:
                heapq.heappush(queue, (-evidence, earlier, later))
        return has_joined

    def tracks(self) -> list[np.ndarray]:
        """Returns the rows of each track."""
        pairs = self._candidates()
        while self._join_once(pairs):  # a longer track has more looks, so a pair that failed may pass now
            pass
        return [track.rows for track in dict.fromkeys(self._track_of)]
