"""A stream is footage of one camera that is tracked as a whole. Each of its files is a segment."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from reid_sparse.tracking.footage.frames import Footage

_TIME_DECIMALS = 3  # the coarsest containers count milliseconds, and all should give the same tracks


@dataclass(frozen=True, eq=False)
class Segment:
    """Footage at its place in a stream. The stream's frames count from 1, and its seconds from its start."""

    footage: Footage
    frames_before: int = 0
    seconds_before: float = 0
    overlap: float = 0  # seconds by which it starts before the last segment ends
    lost_frames: list[int] = field(default_factory=list)  # its own numbers of those that could not be read, so far

    @cached_property
    def times(self) -> np.ndarray:
        """Each frame's time in the stream. After an overlap, time runs at half speed until it has caught up."""
        times = np.maximum(self.footage.times, self.overlap + self.footage.times / 2)
        return (self.seconds_before + times).round(_TIME_DECIMALS)

    @property
    def last_frame(self) -> int:
        return self.frames_before + self.footage.frame_count
