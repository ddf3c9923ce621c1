"""Joins tracklets into tracks, the surest pair first.

A join's evidence is the log-odds that both sides are one person: the sum of what appearance and motion say. A tracklet
may also be put into a track's gap, so the clear views on both sides of a crossing are joined before the doubtful ones.
"""

import heapq
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from reid_sparse.tracking.boxes.table import NO_TRACK
from reid_sparse.tracking.linking.appearance import Appearance
from reid_sparse.tracking.linking.motion import Endpoint, Motion

_NEAREST_TRACKLETS = 100  # that are weighed as each one's successor, which bounds the work in a crowd
_TRIED_TRACKLETS = 6  # the likeliest of those
_MIN_PAIR_LOG_ODDS = -6.0  # a pair under them is not tried, even after both sides have grown
_LOW_SCORE_LOG_ODDS = -2.0  # for a box that may show nobody
_OCCLUDED_LOG_ODDS = -2.0  # for a step from or to an occluded person, through whom two others would be joined


@dataclass(frozen=True, eq=False)
class _Track:
    tracklets: list[int]  # in the order of time
    rows: np.ndarray  # of their boxes, likewise
    times: frozenset[float]
    total: np.ndarray  # the sum of their `Appearance.terms`
    is_numbered: bool  # whether it goes on from earlier footage
    is_confident: bool  # whether it is more than an unsure box
    # What has been measured so far:
    ends: dict[tuple[int, bool], Endpoint] = field(default_factory=dict)
    evidence: "WeakKeyDictionary[_Track, float]" = field(default_factory=WeakKeyDictionary)


class _Pair(NamedTuple):
    """Two tracklets. Pairs sort with the likeliest first."""

    cost: float  # the evidence, negated, when it was last measured
    earlier: int
    later: int


class TrackletJoiner:
    """Joins `tracklets`, which are rows of the boxes that `appearance` and `motion` were measured on.

    Two tracklets whose boxes have a track already are never joined. The `low_score_rows` may be added to a track once
    all else is joined, but make up none.
    """

    def __init__(
        self, tracklets: list[np.ndarray], low_score_rows: np.ndarray, appearance: Appearance, motion: Motion
    ) -> None:
        self._tracklets = [*tracklets, *low_score_rows[:, None]]
        self._is_confident = np.arange(len(self._tracklets)) < len(tracklets)
        self._appearance = appearance
        self._motion = motion
        boxes = motion.boxes
        self._first_times = [boxes.times[rows[0]] for rows in self._tracklets]
        self._last_times = [boxes.times[rows[-1]] for rows in self._tracklets]
        self._track_of = [
            _Track(
                tracklets=[number],
                rows=rows,
                times=frozenset(boxes.times[rows].tolist()),
                total=appearance.terms[rows].sum(0),
                is_numbered=boxes.tracks[rows[0]] != NO_TRACK,
                is_confident=self._is_confident[number],
            )
            for number, rows in enumerate(self._tracklets)
        ]

    def _end(self, tracklet: int, is_start: bool) -> Endpoint:
        """Returns one end of a tracklet. Its velocity is measured along the track that it is in by now."""
        track = self._track_of[tracklet]
        if (tracklet, is_start) not in track.ends:
            if is_start:
                rows = track.rows[track.rows >= self._tracklets[tracklet][0]]
            else:
                rows = track.rows[track.rows <= self._tracklets[tracklet][-1]][::-1]
            track.ends[tracklet, is_start] = self._motion.end(rows)
        return track.ends[tracklet, is_start]

    def _candidates(self, confident_sides: int) -> list[_Pair]:
        """Returns the pairs that are worth trying, among those in which so many of the two tracklets are sure."""
        start_list = [self._end(tracklet, is_start=True) for tracklet in range(len(self._tracklets))]
        starts = Endpoint(*map(np.array, zip(*start_list, strict=True)))
        confident_counts = np.where(self._is_confident, 1, 0)
        pairs = []
        for earlier, track in enumerate(self._track_of):
            end = self._end(earlier, is_start=False)
            is_in_time = (starts.time > end.time) & (
                starts.time <= end.time + self._motion.sample_rate.longest_gaps[end.row]
            )
            later = np.flatnonzero(is_in_time & (confident_counts + confident_counts[earlier] == confident_sides))
            if not len(later):
                continue
            distances = np.linalg.norm(starts.centre[later] - end.centre, axis=1)
            later = later[np.argsort(distances, kind="stable")[:_NEAREST_TRACKLETS]]
            totals = np.array([self._track_of[tracklet].total for tracklet in later])
            evidence = self._motion.evidence(end, Endpoint(*(column[later] for column in starts)))
            evidence += self._appearance.evidence(track.total, totals)
            best = np.argsort(-evidence, kind="stable")[:_TRIED_TRACKLETS]
            likely = best[evidence[best] > _MIN_PAIR_LOG_ODDS]
            pairs += [_Pair(-float(evidence[index]), earlier, int(later[index])) for index in likely]
        return pairs

    def _in_order(self, first: _Track, second: _Track) -> list[int]:
        return sorted(first.tracklets + second.tracklets, key=self._first_times.__getitem__)

    def _step_evidence(self, earlier: int, later: int) -> float:
        end = self._end(earlier, is_start=False)
        start = self._end(later, is_start=True)
        penalty = _OCCLUDED_LOG_ODDS if self._appearance.is_occluded[[end.row, start.row]].any() else 0
        return float(self._motion.evidence(end, start)) + penalty

    def _evidence(self, first: _Track, second: _Track) -> float:
        """Returns the log-odds that two tracks are one person. Where they alternate, the least likely step counts."""
        if (first.is_numbered and second.is_numbered) or not first.times.isdisjoint(second.times):
            return -np.inf
        neighbours = pairwise(self._in_order(first, second))
        steps = [
            (earlier, later) for earlier, later in neighbours if self._track_of[earlier] is not self._track_of[later]
        ]
        if any(self._first_times[later] <= self._last_times[earlier] for earlier, later in steps):
            return -np.inf
        motion = min(self._step_evidence(earlier, later) for earlier, later in steps)
        penalty = 0 if first.is_confident and second.is_confident else _LOW_SCORE_LOG_ODDS
        return motion + float(self._appearance.evidence(first.total, second.total)) + penalty

    def _merge(self, first: _Track, second: _Track) -> None:
        merged = _Track(
            tracklets=self._in_order(first, second),
            rows=np.union1d(first.rows, second.rows),
            times=first.times | second.times,
            total=first.total + second.total,
            is_numbered=first.is_numbered or second.is_numbered,
            is_confident=True,
        )
        for tracklet in merged.tracklets:
            self._track_of[tracklet] = merged

    def _join_once(self, pairs: list[_Pair]) -> bool:
        """Goes through the pairs, the likeliest first. Returns whether it has joined any."""
        has_joined = False
        queue = sorted(pairs)
        while queue:
            pair = heapq.heappop(queue)
            first = self._track_of[pair.earlier]
            second = self._track_of[pair.later]
            if second not in first.evidence:
                first.evidence[second] = self._evidence(first, second)
            cost = -first.evidence[second]
            if cost >= 0:
                continue
            if queue and cost > queue[0].cost:
                heapq.heappush(queue, pair._replace(cost=cost))
            else:
                self._merge(first, second)
                has_joined = True
        return has_joined

    def _join(self, pairs: list[_Pair]) -> None:
        """Joins until no pair is left that is likely. A pair that failed may pass once its tracks have grown."""
        while self._join_once(pairs):
            pairs = [pair._replace(cost=-np.inf) for pair in pairs]  # so that all are measured anew first

    def tracks(self) -> list[np.ndarray]:
        """Returns the rows of each track."""
        if not self._tracklets:
            return []
        pairs = self._candidates(confident_sides=2)
        self._join(pairs)
        if not self._is_confident.all():
            self._join(pairs + self._candidates(confident_sides=1))
        return [track.rows for track in dict.fromkeys(self._track_of) if track.is_confident]
