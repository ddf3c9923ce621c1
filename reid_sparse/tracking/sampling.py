"""How often footage is sampled. Its frames are split into groups, and each group gives one sample."""

from dataclasses import dataclass

import numpy as np

from reid_sparse.tracking.segments import Segment

_SLACK_SECONDS = 0.002  # for the rounding of times


@dataclass(frozen=True)
class FrameSampling:
    """Groups of `every` frames; or with a `rate`, so many groups in each second. Both count from the stream's start."""

    every: int = 1
    rate: float | None = None

    def group_starts(self, segment: Segment) -> np.ndarray:
        """Returns the segment's own numbers of the frames that begin a group."""
        if self.rate is None:
            return np.arange(-segment.frames_before % self.every, segment.footage.frame_count, self.every) + 1
        before = segment.times[0] - segment.footage.clock.period if segment.frames_before else -np.inf
        groups = np.floor((np.r_[before, segment.times] + _SLACK_SECONDS) * self.rate)
        return np.flatnonzero(np.diff(groups)) + 1
