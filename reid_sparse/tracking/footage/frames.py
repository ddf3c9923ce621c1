"""Footage, which is a video file or a folder of frames, as later steps see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from reid_sparse.errors import UnreadableFootageError
from reid_sparse.tracking.footage.clock import Clock
from reid_sparse.tracking.footage.probes import choose_probes

ASSUMED_FRAME_RATE = 25.0

Size = tuple[int, int]  # width, height

_CELL_PIXELS = 8


def thumbnail_size(size: Size) -> Size:
    """Returns the size of a frame's thumbnail, which has one pixel for each cell of the frame."""
    width, height = (max(1, round(side / _CELL_PIXELS)) for side in size)
    return width, height


@dataclass
class Frame:
    number: int  # counted from 1
    load: Callable[[], Image.Image | None]
    stored_size: Size | None = None  # upright; None if it is that of the picture
    lost_before: int = 0  # frames that the decoder has dropped, and that other programs therefore do not count
    make_thumbnail: Callable[[], np.ndarray] | None = None  # if that can be done without the picture

    @cached_property
    def image(self) -> Image.Image | None:
        """The RGB picture as a player shows it, or None if it is damaged. It is made only when it is needed."""
        return self.load()

    @cached_property
    def thumbnail(self) -> np.ndarray | None:
        """The brightness and the two differences of colour in each cell: uint8 [3, rows, columns]. None if damaged."""
        if self.make_thumbnail:
            return self.make_thumbnail()
        if self.image is None:
            return None
        small = self.image.resize(thumbnail_size(self.image.size), Image.Resampling.BOX)
        return np.asarray(small.convert("YCbCr")).transpose(2, 0, 1).copy()

    @property
    def size(self) -> Size | None:
        """The pixels that boxes in this frame are measured in, or None if it is damaged."""
        return self.stored_size or (self.image.size if self.image else None)


class FrameRange(ABC):
    """Consecutive frames. It holds no file open, and is small enough to be sent to a worker."""

    @abstractmethod
    def frames(self) -> Iterator[Frame]:
        """Yields them, but for lost ones."""

    def thumbnails(self, numbers: Sequence[int]) -> list[np.ndarray | None]:
        """Returns the thumbnails of these frames, with None for one that is lost."""
        wanted = set(numbers)
        by_number = {frame.number: frame.thumbnail for frame in self.frames() if frame.number in wanted}
        return [by_number.get(number) for number in numbers]


class Footage(ABC):
    """Frames and their times. It holds no file open."""

    path: Path
    clock: Clock
    keyframes: np.ndarray  # the indices, from 0, of the frames that need no other to be decoded
    is_cut_short = False  # whether the file should hold more frames than it does

    @abstractmethod
    def frame_range(self, after: int, last: int) -> FrameRange:
        """Returns the frames that follow frame `after`, up to frame `last`."""

    def frames(self, after: int = 0, lost_before: int = 0) -> Iterator[Frame]:
        """Yields the frames that follow frame `after`, but for lost ones. Up to there, `lost_before` were lost."""
        return self.frame_range(after, self.frame_count).frames()

    def probes(self) -> np.ndarray:
        """Returns the numbers of the frames whose thumbnails show where anything happens."""
        return choose_probes(self.times, self.clock.period, self.keyframes) + 1

    def probed_range(self, after: int, last: int) -> FrameRange:
        """Returns a `frame_range`, of which only the thumbnails of `probes` are needed."""
        return self.frame_range(after, last)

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
        for frame in self.frame_range(0, self.frame_count).frames():
            if frame.size:
                return frame.size
        raise UnreadableFootageError(f"cannot read {self.path}: none of its frames can be decoded")
