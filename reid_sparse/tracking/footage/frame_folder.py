"""A folder of images, which follow each other in the order of the numbers in their names."""

import configparser
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from reid_sparse.data.footage import frames_folder
from reid_sparse.data.images import open_image
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.tracking.footage.clock import Clock, regular_clock, repaired_clock
from reid_sparse.tracking.footage.frames import ASSUMED_FRAME_RATE, Footage, Frame, FrameRange, Size
from reid_sparse.tracking.footage.layouts import parse_path

log = logging.getLogger(__name__)

MIN_FRAME_RATE = 0.001
MAX_FRAME_RATE = 1000


def _stated_frame_rate(folder: Path) -> float | None:
    """Returns the rate in MOTChallenge's seqinfo.ini, which lies beside the folder of frames or in it."""
    for path in (folder / "seqinfo.ini", folder.parent / "seqinfo.ini"):
        if path.is_file():
            parser = configparser.ConfigParser()
            try:
                parser.read(path, encoding="utf-8-sig")
                rate = parser.getfloat("Sequence", "frameRate")
            except (configparser.Error, ValueError) as error:
                raise InputError(f"cannot read frameRate in {path}; mend it, or give --fps") from error
            if not MIN_FRAME_RATE <= rate <= MAX_FRAME_RATE:
                raise InputError(f"frameRate in {path} must be from {MIN_FRAME_RATE} to {MAX_FRAME_RATE}; got {rate}")
            return rate
    return None


def _clock_in_names(files: Sequence[Path]) -> Clock | None:
    """Returns the clock of a time lapse, whose frames are named by their times."""
    timestamps = []
    for file in files:
        parsed_path = parse_path(Path(file.name))
        if parsed_path.clock is None:
            return None
        timestamps.append(parsed_path.seconds_on_clock)
    return repaired_clock(np.array(timestamps))


def _load(file: Path, number: int) -> Image.Image | None:
    try:
        return open_image(file)
    except InputError as error:
        log.warning("Frame %d is left out: %s", number, error)
        return None


@dataclass(frozen=True)
class _FolderRange(FrameRange):
    files: Sequence[Path]
    after: int

    def frames(self) -> Iterator[Frame]:
        for number, file in enumerate(self.files, start=self.after + 1):
            yield Frame(number, partial(_load, file, number))


class FrameFolder(Footage):
    """The `files` of the folder at `path`. A `frame_rate` replaces the rate that the folder states."""

    def __init__(
        self, path: Path, files: Sequence[Path], frame_rate: float | None = None, assumed_rate: float | None = None
    ) -> None:
        self.path = path
        self._files = files
        self.keyframes = np.arange(len(files))
        if not files:
            raise UnreadableFootageError(f"there are no frames in {path}")
        if frame_rate := frame_rate or _stated_frame_rate(frames_folder(path)):
            self.clock = regular_clock(len(files), frame_rate)
        elif clock := _clock_in_names(files):
            self.clock = clock
        elif assumed_rate:
            self.clock = regular_clock(len(files), assumed_rate)
        else:
            log.warning("%s is taken to have %g frames a second; --fps gives another rate.", path, ASSUMED_FRAME_RATE)
            self.clock = regular_clock(len(files), ASSUMED_FRAME_RATE)

    def frame_range(self, after: int, last: int) -> FrameRange:
        return _FolderRange(self._files[after:last], after)

    def largest_size(self) -> Size:
        numbers = range(1, self.frame_count + 1, max(1, self.frame_count // 16))
        images = filter(None, (_load(self._files[number - 1], number) for number in numbers))
        widths, heights = zip(self.size, *(image.size for image in images), strict=True)
        return max(widths), max(heights)
