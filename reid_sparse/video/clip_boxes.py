"""Says where a sighting's person and the others are in each of its frames. An index has one box for each second."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from reid_sparse.index import Box, Index, Recording, Sighting, SightingEntry

# A box moves straight from one stored box to the next. Where they are further apart than this, it is not known.
_MAX_SUBJECT_GAP_SECONDS = 2.0  # those of a person who is never missed are one second apart
_MAX_BYSTANDER_GAP_SECONDS = 6.0
_BYSTANDER_LINGER_SECONDS = 1.0  # for which they are taken to be where their boxes begin or end
_BYSTANDER_MARGIN = 0.1  # of their width, on all sides


class FrameBoxes(NamedTuple):
    """The people in one frame."""

    subject: Box | None  # None where the tracker had lost them
    others: list[Box]

    @property
    def has_overlap(self) -> bool:
        """Whether another person's box reaches into the subject's."""
        if self.subject is None:
            return False
        left, top, right, bottom = self.subject
        return any(x1 < right and left < x2 and y1 < bottom and top < y2 for x1, y1, x2, y2 in self.others)


def _known_boxes(sighting: Sighting) -> dict[int, Box]:
    return sighting.boxes | {still.frame: still.box for still in sighting.stills}


def _interpolated(
    known: Mapping[int, Box], frames: range, max_gap_frames: float, linger_frames: float = 0
) -> Iterator[tuple[int, Box]]:
    """Yields those of the frames in which a person's box is known or can be interpolated, with that box."""
    known_frames = np.array(sorted(known))
    wanted = np.arange(frames.start, frames.stop)
    padded = np.r_[-np.inf, known_frames, np.inf]
    since_last = wanted - padded[known_frames.searchsorted(wanted, side="right")]
    until_next = padded[known_frames.searchsorted(wanted) + 1] - wanted
    wanted = wanted[(since_last + until_next <= max_gap_frames) | (np.minimum(since_last, until_next) <= linger_frames)]
    edges = np.array([known[frame] for frame in known_frames.tolist()]).T
    corners = np.column_stack([np.interp(wanted, known_frames, edge) for edge in edges])
    return zip(wanted.tolist(), map(tuple, corners.tolist()), strict=True)


def _with_margin(box: Box) -> Box:
    left, top, right, bottom = box
    margin = _BYSTANDER_MARGIN * (right - left)
    return left - margin, top - margin, right + margin, bottom + margin


def _bystander_tracks(
    index: Index, entry: SightingEntry, recording: Recording, frame_hashes: np.ndarray, frames: range
) -> Iterable[Mapping[int, Box]]:
    """Returns the known boxes of each other person near these frames, erased people too. Frames are the stream's."""
    reach = round(_MAX_BYSTANDER_GAP_SECONDS * recording.rate)
    near = range(frames.start - reach, frames.stop + reach)
    tracks = [
        _known_boxes(other.sighting_in_stream)
        for other in index.videos.entries_in(recording, near)
        if other.key != entry.key
    ]
    hashes = {
        frame: int(frame_hashes[frame - recording.frames_before - 1])
        for frame in near
        if 0 < frame - recording.frames_before <= len(frame_hashes)
    }
    scale = np.tile(entry.sighting.frame_size, 2)
    for route in index.videos.erased_routes(hashes):
        tracks.append({frame: tuple(shares * scale) for frame, shares in route.items()})
    return tracks


def boxes_by_frame(
    index: Index, entry: SightingEntry, recording: Recording, frame_hashes: np.ndarray, frames: range
) -> dict[int, FrameBoxes]:
    """Returns the people in some frames of one of a sighting's recordings. Frames count from the stream's start."""
    rate = recording.rate
    subject = dict(_interpolated(_known_boxes(entry.sighting_in_stream), frames, _MAX_SUBJECT_GAP_SECONDS * rate))
    boxes = {frame: FrameBoxes(subject.get(frame), []) for frame in frames}
    linger_frames = max(1, _BYSTANDER_LINGER_SECONDS * rate)
    for track in _bystander_tracks(index, entry, recording, frame_hashes, frames):
        for frame, box in _interpolated(track, frames, _MAX_BYSTANDER_GAP_SECONDS * rate, linger_frames):
            boxes[frame].others.append(_with_margin(box))
    return boxes
