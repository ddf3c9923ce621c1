"""A sample is a frame in which people are detected. The docs and `--looks` call it a look.

Its crops are cut out and embedded while the frame is decoded, so that no frame is decoded twice.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from reid_sparse.data.images import pixels_in, resized
from reid_sparse.data.masking import BLUR_CELLS, jpeg_of
from reid_sparse.embedding import Extractor
from reid_sparse.precision import fastest_dtype
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.footage.frames import Frame, Size
from reid_sparse.tracking.worker_models import WorkerModels
from reid_sparse.workers import Workers

_CROPPED_SAMPLES_PER_SECOND = 8  # samples whose boxes are cut out and embedded; those in between would add little
_CROP_SIZES = ((64, 128), (128, 256))  # width, height; the second is for boxes that are larger than the first
_BATCH_CROPS = 128  # that are embedded in one call

CROP_QUALITY = 90  # of a JPEG


def _cut_out(image: Image.Image, corners: np.ndarray, size: Size) -> dict[int, Image.Image]:
    """Cuts out each box that touches the picture, by its row. The boxes are in a frame of this size."""
    scale = np.tile(np.divide(image.size, size), 2)
    regions = (pixels_in(box * scale, image.size) for box in corners)
    return {row: image.crop(region) for row, region in enumerate(regions) if region}


def _jpeg(crop: Image.Image) -> bytes:
    small, large = _CROP_SIZES
    size = small if crop.height <= small[1] else large
    return jpeg_of(crop.resize(size, Image.Resampling.BICUBIC), CROP_QUALITY)


@dataclass(frozen=True)
class FrameCrops:
    """The crops and the backdrop of a frame, so that stills can be made of it without decoding it again."""

    shown_size: Size
    backdrop: Image.Image  # all of it, tiny and grey
    jpegs: dict[bytes, bytes]  # a JPEG of each box, by the bytes of its corners

    @classmethod
    def of(cls, image: Image.Image, corners: np.ndarray, size: Size) -> "FrameCrops":
        """Cuts the boxes out of a picture. They are measured in a frame of this size."""
        backdrop = image.reduce(math.ceil(max(image.size) / BLUR_CELLS)).convert("L")
        jpegs = {corners[row].tobytes(): _jpeg(crop) for row, crop in _cut_out(image, corners, size).items()}
        return cls(image.size, backdrop, jpegs)

    def crop(self, corners: np.ndarray) -> bytes | None:
        return self.jpegs.get(corners.tobytes())


@dataclass
class FrameSample:
    frame: int  # in its segment, until a tracker puts it into the stream
    time: float
    boxes: Boxes  # in the pixels of the stream's first frame
    crops: FrameCrops | None = None
    embedded_count: int = 0  # of the boxes that are embedded
    group_start: int = 0  # the first of the frames that it stands for, in the stream


def _embed_for_linking(crops: list[np.ndarray], extractor: Extractor) -> np.ndarray:
    """Returns embeddings that only link boxes, and are not stored. So bfloat16 is exact enough."""
    has_bfloat16 = fastest_dtype(extractor.device) == torch.bfloat16
    features = extractor.extract_resized(crops, torch.bfloat16 if has_bfloat16 else torch.float32)
    return features.flat.numpy().astype(np.float16)


def _embed_in_worker(crops: list[np.ndarray], models: WorkerModels) -> np.ndarray:
    return _embed_for_linking(crops, models.extractor)


class _CropBatch(NamedTuple):
    rows: list[tuple[FrameSample, list[int]]]  # of each sample, those that are in it
    embeddings: Callable[[], np.ndarray]  # it waits for them


class CropEmbedder:
    """Keeps the crops of a few samples in each second. Their boxes are measured in frames of `size`.

    With an `extractor`, it embeds the boxes in batches: in this process, or else with the `workers`.
    """

    def __init__(self, size: Size, extractor: Extractor | None, workers: Workers | None = None) -> None:
        self._size = size
        self._extractor = extractor
        self._workers = workers
        self._last_slot = -1  # the share of a second in which boxes were last embedded
        self._last_cropped = Boxes.empty()
        self._waiting_rows: list[tuple[FrameSample, list[int]]] = []
        self._waiting_crops: list[np.ndarray] = []
        self._batches: deque[_CropBatch] = deque()

    def take_crops(self, sample: FrameSample, frame: Frame) -> None:
        """Cuts out a sample's crops if they are due, or if somebody has come in. Embeddings may wait until `flush`."""
        boxes = sample.boxes
        slot = math.floor(sample.time * _CROPPED_SAMPLES_PER_SECOND)
        is_due = slot > self._last_slot
        has_newcomer = len(boxes) > len(self._last_cropped) or not set(boxes.tracks) <= set(self._last_cropped.tracks)
        if not (len(boxes) and (is_due or has_newcomer) and frame.image):
            return
        sample.crops = FrameCrops.of(frame.image, boxes.corners, self._size)
        self._last_cropped = boxes
        self._last_slot = slot
        if self._extractor and is_due:
            crops = _cut_out(frame.image, boxes.corners, self._size)
            sample.embedded_count = len(crops)
            self._waiting_rows.append((sample, list(crops)))
            self._waiting_crops += [resized(crop, self._extractor.image_size) for crop in crops.values()]
        if len(self._waiting_crops) >= _BATCH_CROPS:
            self._send()
            self._receive(max_pending=2 * (self._workers.count - 1) if self._workers else 0)

    def _send(self) -> None:
        if self._extractor and self._waiting_crops:
            if self._workers:
                embeddings = self._workers.submit(partial(_embed_in_worker, self._waiting_crops)).result
            else:
                embeddings = partial(_embed_for_linking, self._waiting_crops, self._extractor)
            self._batches.append(_CropBatch(self._waiting_rows, embeddings))
        self._waiting_rows = []
        self._waiting_crops = []

    def _receive(self, max_pending: int) -> None:
        """Puts embeddings into their samples, until only so many batches are left."""
        while len(self._batches) > max_pending:
            batch = self._batches.popleft()
            flat = batch.embeddings()
            ends = np.cumsum([len(rows) for _, rows in batch.rows])
            for (sample, rows), row_embeddings in zip(batch.rows, np.split(flat, ends[:-1]), strict=True):
                embeddings = np.zeros((len(sample.boxes), flat.shape[1]), np.float16)
                embeddings[rows] = row_embeddings
                sample.boxes = replace(sample.boxes, embeddings=embeddings)

    def flush(self) -> None:
        """Puts the embeddings that are still missing into their samples."""
        self._send()
        self._receive(max_pending=0)
