"""Says where a sighting's person and the others are in each of its frames. An index has one box for each second.

The sighting's person is the subject. Frames count from the start of the stream. Boxes are interpolated over ticks,
which count as frames do, but go on through a break between two recordings, and step back where these overlap.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reid_sparse.data.masking import boxes_overlap
from reid_sparse.index import Box, Index, Recording, Sighting, SightingEntry

# A box moves straight from one stored box to the next. Where they are further apart than this, it is not known.
_MAX_SUBJECT_GAP_SECONDS = 2.0  # those of a person who is never missed are one second apart
_MAX_BYSTANDER_GAP_SECONDS = 6.0
_BYSTANDER_LINGER_SECONDS = 1.0  # for which they are taken to be where their boxes begin or end
_BYSTANDER_MARGIN = 0.1  # of their width, on all sides
_TWO_PEOPLE_WIDTH_RATIO = 1.5  # of a box to both its neighbours in a track

Route = Mapping[int, Box]  # one person's known boxes, in order, by tick


class FrameBoxes(NamedTuple):
    """The people in one frame."""

    subject: Box | None  # None where it is not sure enough to be shown
    others: list[Box]
    may_hide_somebody: bool = False  # whether a person who has no box may be within the subject's

    @property
    def has_overlap(self) -> bool:
        """Whether another person reaches into the subject's box, or may do so."""
        subject = self.subject
        if subject is None:
            return False
        return self.may_hide_somebody or any(boxes_overlap(subject, other) for other in self.others)


class _Ticks:
    """Gives the tick of each frame in and around some recordings of a stream."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._ends = [recording.frames_before for recording in recordings[1:]]
        self._shifts = [0]
        for previous, recording in pairwise(recordings):
            pause = recording.seconds_before - previous.seconds_before - previous.length
            is_adjacent = previous.last_frame_in_stream == recording.frames_before
            self._shifts.append(self._shifts[-1] + (round(pause * previous.rate) if is_adjacent else 0))

    def __call__(self, frame: int) -> int:
        return frame + self._shifts[bisect_left(self._ends, frame)]

    def route(self, boxes: Mapping[int, Box]) -> Route:
        """Returns the route of boxes that are given by frame."""
        return dict(sorted((self(frame), box) for frame, box in boxes.items()))


def _stored_boxes(sighting: Sighting) -> dict[int, Box]:
    return sighting.boxes | {still.frame: still.box for still in sighting.stills}


def _boxes_at(route: Route, ticks: np.ndarray) -> list[Box]:
    """Interpolates a route. Beyond its ends, the box stands still."""
    edges = np.array(list(route.values())).T
    corners = np.column_stack([np.interp(ticks, list(route), edge) for edge in edges])
    return list(map(tuple, corners.tolist()))


def _known_boxes(route: Route, ticks: range, max_gap_ticks: float, linger_ticks: int = 0) -> dict[int, Box]:
    """Returns a person's box in those of the ticks that lie in a short gap of the route, or near one of its boxes."""
    boxed = np.array(list(route))
    wanted = np.arange(max(ticks.start, boxed[0] - linger_ticks), min(ticks.stop, boxed[-1] + linger_ticks + 1))
    padded = np.r_[-np.inf, boxed, np.inf]
    since_last = wanted - padded[boxed.searchsorted(wanted, side="right")]
    until_next = padded[boxed.searchsorted(wanted) + 1] - wanted
    wanted = wanted[(since_last + until_next <= max_gap_ticks) | (np.minimum(since_last, until_next) <= linger_ticks)]
    return dict(zip(wanted.tolist(), _boxes_at(route, wanted), strict=True))


def _narrowed(route: Route) -> Route:
    """Replaces each box that is much wider than both its neighbours, since it holds two people."""
    ticks = np.array(list(route))
    widths = np.array([right - left for left, _, right, _ in route.values()])
    is_wide = np.zeros(len(ticks), bool)
    is_wide[1:-1] = widths[1:-1] > _TWO_PEOPLE_WIDTH_RATIO * np.maximum(widths[:-2], widths[2:])
    others = {tick: route[tick] for tick in ticks[~is_wide].tolist()}
    return dict(zip(route, _boxes_at(others, ticks), strict=True))


def _with_margin(box: Box) -> Box:
    left, top, right, bottom = box
    margin = _BYSTANDER_MARGIN * (right - left)
    return left - margin, top - margin, right + margin, bottom + margin


class ClipBoxes:
    """The people in the frames of one sighting."""

    def __init__(self, index: Index, entry: SightingEntry) -> None:
        sighting = entry.sighting_in_stream
        self._index = index
        self._frame_size = sighting.frame_size
        self._rate = entry.recording.rate
        self._ticks = _Ticks(entry.recordings)
        self._subject = _narrowed(self._ticks.route(_stored_boxes(sighting)))
        self._still_ticks = sorted(self._ticks(still.frame) for still in sighting.stills)
        near = self._around(range(sighting.first_frame, sighting.last_frame + 1))
        others = (other for other in index.videos.entries_in(entry.recordings, near) if other.key != entry.key)
        self._others = [self._ticks.route(_stored_boxes(other.sighting_in_stream)) for other in others]

    def _around(self, frames: range) -> range:
        reach = round(_MAX_BYSTANDER_GAP_SECONDS * self._rate)
        return range(frames.start - reach, frames.stop + reach)

    def _ticks_shared_with(self, route: Route) -> Iterator[int]:
        """Yields the ticks at which somebody may be within the subject's box, undetected.

        One whose track begins at that box came out of it, and one whose track ends there went into it. They may have
        been there since the subject's last still, or until the next.
        """
        first, last = min(self._subject), max(self._subject)
        begins, ends = min(route), max(route)
        subject_at_beginning, subject_at_end = _boxes_at(self._subject, np.array([begins, ends]))
        if first < begins <= last and boxes_overlap(subject_at_beginning, route[begins]):
            yield from range(max((tick + 1 for tick in self._still_ticks if tick <= begins), default=first), begins)
        if first <= ends < last and boxes_overlap(subject_at_end, route[ends]):
            yield from range(ends + 1, min((tick for tick in self._still_ticks if tick >= ends), default=last + 1))

    def _erased_routes(self, recording: Recording, frame_hashes: np.ndarray, frames: range) -> Iterator[Route]:
        hashes = {
            frame: int(frame_hashes[frame - recording.frames_before - 1])
            for frame in self._around(frames)
            if 0 < frame - recording.frames_before <= len(frame_hashes)
        }
        scale = np.tile(self._frame_size, 2)
        for shares_by_frame in self._index.videos.erased_routes(hashes):
            yield self._ticks.route({frame: tuple(shares * scale) for frame, shares in shares_by_frame.items()})

    def in_frames(self, recording: Recording, frame_hashes: np.ndarray, frames: range) -> dict[int, FrameBoxes]:
        """Returns the people in some frames of one of the sighting's recordings. Erased people are among the others.

        Before the first still and after the last, a box that may hold two people is not shown: nobody has checked it.
        """
        ticks = range(self._ticks(frames[0]), self._ticks(frames[-1]) + 1)
        subject = _known_boxes(self._subject, ticks, _MAX_SUBJECT_GAP_SECONDS * self._rate)
        routes = [*self._others, *self._erased_routes(recording, frame_hashes, frames)]
        shared_ticks = {tick for route in routes for tick in self._ticks_shared_with(route)}
        boxes = {}
        for tick in ticks:
            is_shown = self._still_ticks[0] <= tick <= self._still_ticks[-1] or tick not in shared_ticks
            boxes[tick] = FrameBoxes(subject.get(tick) if is_shown else None, [], tick in shared_ticks)
        linger_ticks = max(1, round(_BYSTANDER_LINGER_SECONDS * self._rate))
        for route in routes:
            for tick, box in _known_boxes(route, ticks, _MAX_BYSTANDER_GAP_SECONDS * self._rate, linger_ticks).items():
                boxes[tick].others.append(_with_margin(box))
        return dict(zip(frames, boxes.values(), strict=True))
