"""Footage, which is a video file or a folder of frames, as later steps see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from reid_sparse.errors import UnreadableFootageError
from reid_sparse.tracking.footage.clock import Clock

ASSUMED_FRAME_RATE = 25.0

Size = tuple[int, int]  # width, height


@dataclass
class Frame:
    number: int  # counted from 1
    load: Callable[[], Image.Image | None]
    stored_size: Size | None = None  # upright; None if it is that of the picture
    lost_before: int = 0  # frames that the decoder has dropped, and that other programs therefore do not count

    @cached_property
    def image(self) -> Image.Image | None:
        """The RGB picture as a player shows it, or None if it is damaged. It is made only when it is needed."""
        return self.load()

    @property
    def size(self) -> Size | None:
        """The pixels that boxes in this frame are measured in, or None if it is damaged."""
        return self.stored_size or (self.image.size if self.image else None)


class Footage(ABC):
    """Frames and their times. It holds no file open."""

    path: Path
    clock: Clock
    is_cut_short = False  # whether the file should hold more frames than it does

    @abstractmethod
    def frames(self, after: int = 0, lost_before: int = 0) -> Iterator[Frame]:
        """Yields the frames that follow frame `after`, but for lost ones. Up to there, `lost_before` were lost."""

    @abstractmethod
    def largest_size(self) -> Size:
        """Returns a size that holds every frame. It may take a while."""

    @property
    def times(self) -> np.ndarray:
        """Each frame's time, in seconds from the start."""
        return self.clock.times

    @property
    def frame_count(self) -> int:
        return len(self.times)

    @property
    def seconds(self) -> float:
        """The length, up to where a next frame would be."""
        return round(float(self.times[-1]) + self.clock.period, 6)

    @property
    def frame_rate(self) -> float:
        """The mean, where it varies."""
        if self.frame_count == 1:
            return 1 / self.clock.period
        return (self.frame_count - 1) / float(self.times[-1] - self.times[0])

    @cached_property
    def size(self) -> Size:
        """That of the first frame that can be read."""
        for frame in self.frames():
            if frame.size:
                return frame.size
        raise UnreadableFootageError(f"cannot read {self.path}: none of its frames can be decoded")
