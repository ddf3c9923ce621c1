"""Says where a sighting's person and the others are in each of its frames. An index has one box for each second.

The sighting's person is the subject. Frames count from the start of the stream.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from reid_sparse.index import Box, Index, Recording, Sighting, SightingEntry

# A box moves straight from one stored box to the next. Where they are further apart than this, it is not known.
_MAX_SUBJECT_GAP_SECONDS = 2.0  # those of a person who is never missed are one second apart
_MAX_BYSTANDER_GAP_SECONDS = 6.0
_BYSTANDER_LINGER_SECONDS = 1.0  # for which they are taken to be where their boxes begin or end
_BYSTANDER_MARGIN = 0.1  # of their width, on all sides
_TWO_PEOPLE_WIDTH_RATIO = 1.5  # of a box to both its neighbours in a track

Route = Mapping[int, Box]  # one person's known boxes, by frame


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
        return self.may_hide_somebody or any(_overlap(subject, other) for other in self.others)


def _overlap(box: Box, other: Box) -> bool:
    lefts, tops, rights, bottoms = zip(box, other, strict=True)
    return max(lefts) < min(rights) and max(tops) < min(bottoms)


def _route_of(sighting: Sighting) -> Route:
    return dict(sorted((sighting.boxes | {still.frame: still.box for still in sighting.stills}).items()))


def _boxes_at(route: Route, frames: np.ndarray) -> list[Box]:
    """Interpolates a route. Beyond its ends, the box stands still."""
    edges = np.array(list(route.values())).T
    corners = np.column_stack([np.interp(frames, list(route), edge) for edge in edges])
    return list(map(tuple, corners.tolist()))


def _known_boxes(route: Route, frames: range, max_gap_frames: float, linger_frames: int = 0) -> dict[int, Box]:
    """Returns a person's box in those of the frames that lie in a short gap of the route, or near one of its boxes."""
    boxed = np.array(list(route))
    wanted = np.arange(max(frames.start, boxed[0] - linger_frames), min(frames.stop, boxed[-1] + linger_frames + 1))
    padded = np.r_[-np.inf, boxed, np.inf]
    since_last = wanted - padded[boxed.searchsorted(wanted, side="right")]
    until_next = padded[boxed.searchsorted(wanted) + 1] - wanted
    wanted = wanted[(since_last + until_next <= max_gap_frames) | (np.minimum(since_last, until_next) <= linger_frames)]
    return dict(zip(wanted.tolist(), _boxes_at(route, wanted), strict=True))


def _narrowed(route: Route) -> Route:
    """Replaces each box that is much wider than both its neighbours, since it holds two people."""
    frames = np.array(list(route))
    widths = np.array([right - left for left, _, right, _ in route.values()])
    is_wide = np.zeros(len(frames), bool)
    is_wide[1:-1] = widths[1:-1] > _TWO_PEOPLE_WIDTH_RATIO * np.maximum(widths[:-2], widths[2:])
    others = {frame: route[frame] for frame in frames[~is_wide].tolist()}
    return dict(zip(route, _boxes_at(others, frames), strict=True))


def _with_margin(box: Box) -> Box:
    left, top, right, bottom = box
    margin = _BYSTANDER_MARGIN * (right - left)
    return left - margin, top - margin, right + margin, bottom + margin


class ClipBoxes:
    """The people in the frames of one sighting."""

    def __init__(self, index: Index, entry: SightingEntry) -> None:
        self._index = index
        self._sighting = entry.sighting_in_stream
        self._rate = entry.recording.rate
        self._subject = _narrowed(_route_of(self._sighting))
        self._still_frames = sorted(still.frame for still in self._sighting.stills)
        near = self._around(range(self._sighting.first_frame, self._sighting.last_frame + 1))
        others = index.videos.entries_in(entry.recordings, near)
        self._others = [_route_of(other.sighting_in_stream) for other in others if other.key != entry.key]
        self._shared_spans = [span for route in self._others for span in self._spans_shared_with(route)]

    def _around(self, frames: range) -> range:
        reach = round(_MAX_BYSTANDER_GAP_SECONDS * self._rate)
        return range(frames.start - reach, frames.stop + reach)

    def _spans_shared_with(self, route: Route) -> Iterator[range]:
        """Yields the frames in which somebody may be within the subject's box, undetected.

        One whose track begins at that box came out of it, and one whose track ends there went into it. They may have
        been there since the subject's last still, or until the next.
        """
        first, last = self._sighting.first_frame, self._sighting.last_frame
        begins, ends = min(route), max(route)
        subject_at_beginning, subject_at_end = _boxes_at(self._subject, np.array([begins, ends]))
        if first < begins <= last and _overlap(subject_at_beginning, route[begins]):
            yield range(max((frame + 1 for frame in self._still_frames if frame <= begins), default=first), begins)
        if first <= ends < last and _overlap(subject_at_end, route[ends]):
            yield range(ends + 1, min((frame for frame in self._still_frames if frame >= ends), default=last + 1))

    def _erased_routes(self, recording: Recording, frame_hashes: np.ndarray, frames: range) -> Iterator[Route]:
        hashes = {
            frame: int(frame_hashes[frame - recording.frames_before - 1])
            for frame in self._around(frames)
            if 0 < frame - recording.frames_before <= len(frame_hashes)
        }
        scale = np.tile(self._sighting.frame_size, 2)
        for route in self._index.videos.erased_routes(hashes):
            yield {frame: tuple(route[frame] * scale) for frame in sorted(route)}

    def in_frames(self, recording: Recording, frame_hashes: np.ndarray, frames: range) -> dict[int, FrameBoxes]:
        """Returns the people in some frames of one of the sighting's recordings. Erased people are among the others.

        Before the first still and after the last, a box that may hold two people is not shown: nobody has checked it.
        """
        subject = _known_boxes(self._subject, frames, _MAX_SUBJECT_GAP_SECONDS * self._rate)
        erased = list(self._erased_routes(recording, frame_hashes, frames))
        shared_spans = [*self._shared_spans, *(span for route in erased for span in self._spans_shared_with(route))]
        boxes = {}
        for frame in frames:
            is_shared = any(frame in span for span in shared_spans)
            is_between_stills = self._still_frames[0] <= frame <= self._still_frames[-1]
            boxes[frame] = FrameBoxes(subject.get(frame) if is_between_stills or not is_shared else None, [], is_shared)
        linger_frames = max(1, round(_BYSTANDER_LINGER_SECONDS * self._rate))
        max_gap_frames = _MAX_BYSTANDER_GAP_SECONDS * self._rate
        for route in (*self._others, *erased):
            for frame, box in _known_boxes(route, frames, max_gap_frames, linger_frames).items():
                boxes[frame].others.append(_with_margin(box))
        return boxes
