"""Footage, which is a video file or a folder of frames, and the reading of its frames."""

import configparser
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from PIL import Image

from reid_sparse.data.footage import frame_files, frames_folder
from reid_sparse.data.images import open_image
from reid_sparse.errors import InputError, UnreadableFootageError

log = logging.getLogger(__name__)

ASSUMED_FRAME_RATE = 25.0


@dataclass
class Frame:
    number: int  # counted from 1
    time: float  # in seconds from the first frame
    load: Callable[[], Image.Image | None]

    @cached_property
    def image(self) -> Image.Image | None:
        """The upright RGB picture, or None if it is damaged. It is made only for the frames that need it."""
        return self.load()

    @property
    def is_damaged(self) -> bool:
        """Whether its picture was asked for, and could not be made."""
        return "image" in vars(self) and self.image is None


# Returns the frame of a number, or None if it is lost. The numbers of successive calls must rise.
ReadFrame = Callable[[int], Frame | None]


class Footage(Protocol):
    path: Path
    frame_count: int
    frame_rate: float  # the mean, where it varies
    is_cut_short: bool  # whether the file should hold more frames than it does

    def reading(self) -> AbstractContextManager[ReadFrame]: ...


def first_image(footage: Footage) -> Image.Image:
    """Returns the first picture that can be read."""
    with footage.reading() as read:
        for number in range(1, footage.frame_count + 1):
            frame = read(number)
            if frame and frame.image:
                return frame.image
    raise UnreadableFootageError(f"cannot read {footage.path}: none of its frames can be decoded")


def _stated_frame_rate(folder: Path) -> float | None:
    """The rate in MOTChallenge's seqinfo.ini, which lies beside the folder of frames or in it."""
    for path in (folder / "seqinfo.ini", folder.parent / "seqinfo.ini"):
        if path.is_file():
            parser = configparser.ConfigParser()
            try:
                parser.read(path, encoding="utf-8-sig")
                return parser.getfloat("Sequence", "frameRate")
            except (configparser.Error, ValueError) as error:
                raise InputError(f"cannot read frameRate in {path}; mend it, or give --fps") from error
    return None


class FrameFolder:
    """A folder of images, which follow each other in the order of the numbers in their names."""

    is_cut_short = False

    def __init__(self, path: Path, frame_rate: float | None = None) -> None:
        self.path = path
        self._files = frame_files(path)
        self.frame_count = len(self._files)
        if not self._files:
            raise UnreadableFootageError(f"there are no frames in {path}")
        if frame_rate is None:
            frame_rate = _stated_frame_rate(frames_folder(path))
        if frame_rate is None:
            frame_rate = ASSUMED_FRAME_RATE
            log.warning("%s is taken to have %g frames a second; --fps gives another rate.", path, frame_rate)
        if not 0 < frame_rate < math.inf:
            raise InputError(f"the frame rate of {path} must be above 0; got {frame_rate}")
        self.frame_rate = frame_rate

    def _load(self, number: int) -> Image.Image | None:
        try:
            return open_image(self._files[number - 1])
        except InputError as error:
            log.warning("Frame %d is left out: %s", number, error)
            return None

    def _read(self, number: int) -> Frame:
        return Frame(number, (number - 1) / self.frame_rate, lambda: self._load(number))

    @contextmanager
    def reading(self) -> Iterator[ReadFrame]:
        yield self._read
