"""A look is a frame that is searched for people. All that is needed of its picture is taken as the frame goes by."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from PIL import Image

from reid_sparse.data.images import pixels_in, resized
from reid_sparse.data.masking import BLUR_CELLS, jpeg_of
from reid_sparse.embedding import Extractor
from reid_sparse.tracking.boxes.journal import Journal
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.footage.frames import Frame, Size

_VIEWS_A_SECOND = 8  # looks whose boxes are cut out and embedded; those in between would add little
_CROP_SIZES = ((64, 128), (128, 256))  # width, height; the second is for boxes that are larger than the first
_SAVE_SECONDS = 15  # of work
_MOST_WAITING = 256  # crops that are not yet embedded

CROP_QUALITY = 90  # of a JPEG
FOUND = "found"  # in the journal: the boxes of some frames


class BoxSource(Protocol):
    """Says where the people in a frame are."""

    has_tracks: bool  # whether it says who is who as well

    def fingerprint(self, last_frame: int | None = None) -> str: ...

    def has_looked_at(self, frame: Frame) -> bool: ...

    def find(self, frame: Frame) -> Boxes: ...


class Finder:
    """Finds the boxes of the frames after `done`: in the journal, or else with the source, and then it saves them."""

    def __init__(self, source: BoxSource, journal: Journal, done: int) -> None:
        self._source = source
        self._journal = journal
        self._saved, self._saved_until = journal.read_after(FOUND, done)
        self._unsaved: list[Boxes] = []
        self._last_save = time.monotonic()

    def find(self, frame: Frame) -> Boxes:
        if frame.number <= self._saved_until:
            return self._saved[self._saved.frames == frame.number]
        boxes = self._source.find(frame)
        self._unsaved.append(boxes)
        self.save(frame.number, after_seconds=_SAVE_SECONDS)
        return boxes

    def save(self, last_frame: int, after_seconds: float = 1) -> None:
        """Writes what has been found up to this frame, if that is the work of so many seconds."""
        if self._unsaved and time.monotonic() - self._last_save >= after_seconds:
            self._journal.write(FOUND, self._saved_until, Boxes.concatenated(self._unsaved), last_frame)
            self._saved_until = last_frame
            self._unsaved = []
            self._last_save = time.monotonic()


def _crops(image: Image.Image, corners: np.ndarray, size: Size) -> dict[int, Image.Image]:
    """Cuts out each box that touches the picture, by its row. The boxes are in a frame of this size."""
    scale = np.tile(np.divide(image.size, size), 2)
    regions = (pixels_in(box * scale, image.size) for box in corners)
    return {row: image.crop(region) for row, region in enumerate(regions) if region}


def _jpeg(crop: Image.Image) -> bytes:
    small, large = _CROP_SIZES
    size = small if crop.height <= small[1] else large
    return jpeg_of(crop.resize(size, Image.Resampling.BICUBIC), CROP_QUALITY)


@dataclass(frozen=True)
class View:
    """What is kept of a frame's picture, so that stills can be made of it without decoding it again."""

    shown_size: Size
    backdrop: Image.Image  # all of it, tiny and grey
    crops: dict[bytes, bytes]  # a JPEG of each box, by the bytes of its corners

    @classmethod
    def of(cls, image: Image.Image, corners: np.ndarray, size: Size) -> "View":
        """Takes a view of the boxes in a picture. They are measured in a frame of this size."""
        backdrop = image.reduce(math.ceil(max(image.size) / BLUR_CELLS)).convert("L")
        crops = {corners[row].tobytes(): _jpeg(crop) for row, crop in _crops(image, corners, size).items()}
        return cls(image.size, backdrop, crops)

    def crop(self, corners: np.ndarray) -> bytes | None:
        return self.crops.get(corners.tobytes())


@dataclass
class Look:
    frame: int  # in the stream
    time: float
    boxes: Boxes  # in the pixels of the stream's first frame
    view: View | None = None
    crop_count: int = 0  # of the boxes that are embedded


class Viewer:
    """Keeps views of a few looks in each second, and embeds their boxes in batches if there is an `extractor`."""

    def __init__(self, extractor: Extractor | None, size: Size) -> None:
        self._extractor = extractor
        self._size = size
        self._last_slot = -1  # the share of a second in which boxes were last embedded
        self._last_viewed = Boxes.empty()
        self._waiting: list[tuple[Look, dict[int, np.ndarray]]] = []  # each with the pixels of some of its rows
        self._waiting_count = 0

    def view(self, look: Look, frame: Frame) -> None:
        """Gives the look a view if one is due, or if somebody has come in. Its embeddings may wait until `flush`."""
        boxes = look.boxes
        slot = math.floor(look.time * _VIEWS_A_SECOND)
        is_due = slot > self._last_slot
        has_newcomer = len(boxes) > len(self._last_viewed) or not set(boxes.tracks) <= set(self._last_viewed.tracks)
        if not (len(boxes) and (is_due or has_newcomer) and frame.image):
            return
        look.view = View.of(frame.image, boxes.corners, self._size)
        self._last_viewed = boxes
        self._last_slot = slot
        if self._extractor and is_due:
            crops = _crops(frame.image, boxes.corners, self._size)
            self._waiting.append(
                (look, {row: resized(crop, self._extractor.image_size) for row, crop in crops.items()})
            )
            look.crop_count = len(crops)
            self._waiting_count += len(crops)
        if self._waiting_count >= _MOST_WAITING:
            self.flush()

    def flush(self) -> None:
        """Puts the embeddings that are still missing into their looks."""
        if self._extractor and self._waiting_count:
            all_pixels: Iterable[np.ndarray] = (pixels for _, crops in self._waiting for pixels in crops.values())
            flat = self._extractor.extract_resized(all_pixels).flat.numpy()
            ends = np.cumsum([len(crops) for _, crops in self._waiting])
            for (look, crops), rows in zip(self._waiting, np.split(flat, ends[:-1]), strict=True):
                embeddings = np.zeros((len(look.boxes), flat.shape[1]), np.float16)
                embeddings[list(crops)] = rows
                look.boxes = replace(look.boxes, embeddings=embeddings)
        self._waiting = []
        self._waiting_count = 0
