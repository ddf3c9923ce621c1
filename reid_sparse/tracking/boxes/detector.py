"""Finds people in pictures, with a network from the Hugging Face hub or in an ONNX file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from reid_sparse.devices import pick_device
from reid_sparse.tracking.boxes.hub_network import HubNetwork
from reid_sparse.tracking.boxes.network import Detections, Network
from reid_sparse.tracking.boxes.onnx_network import OnnxNetwork
from reid_sparse.tracking.boxes.table import MAX_BOXES
from reid_sparse.tracking.footage.frames import Size
from reid_sparse.tracking.linking.duplicates import distinct_rows
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE

DEFAULT_DETECTOR = "facebook/detr-resnet-50"  # Apache-2.0

_GPU_BATCH_PICTURES = 16  # on a CPU a batch is no faster


class Detector:
    """A detector by its name on the hub, its folder or its ONNX file. It is loaded at first use.

    With `min_score`, boxes under it are left out, and all others count as sure.
    """

    has_tracks = False

    def __init__(
        self, name: str | Path, device: str | torch.device | None = None, min_score: float | None = None
    ) -> None:
        self.device = pick_device(device)
        self._name = str(name)
        self._min_score = min_score

    @cached_property
    def _network(self) -> Network:
        path = Path(self._name).expanduser()
        if path.is_file() or (path.suffix.lower() == ".onnx" and not path.is_dir()):
            return OnnxNetwork(path, self.device)
        return HubNetwork(self._name, self.device)

    def fingerprint(self, last_frame: int | None = None) -> str:
        """Returns a text that tells its weights and settings from others, wherever they lie."""
        return f"{self._network.content_hash} {self._min_score}"

    def check(self) -> None:
        """Raises InputError unless the detector can be loaded."""
        _ = self.input_size

    @property
    def input_size(self) -> Size | None:
        """The only size of picture that it takes, or None if it takes any."""
        return self._network.input_size

    @property
    def batch_size(self) -> int:
        return _GPU_BATCH_PICTURES if self.device.type == "cuda" else 1

    def _rescored(self, detections: Detections) -> Detections:
        corners = detections.corners.astype(np.float64).clip(0, 1)
        rows = np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(1))
        rows = rows[distinct_rows(corners[rows], detections.scores[rows].astype(np.float64))[:MAX_BOXES]]
        if self._min_score is not None:
            return Detections(corners[rows], np.ones(len(rows)))
        scores = np.interp(detections.scores[rows], [0, self._network.thresholds.high, 1], [0, CONFIDENT_SCORE, 1])
        return Detections(corners[rows], scores)

    def detect(self, pictures: Sequence[Image.Image], at_native_size: bool = False) -> list[Detections]:
        """Returns the people in each picture, with scores on the tracker's scale.

        A network that takes any size gets the pictures as they are. `at_native_size` resizes them as its makers would.
        """
        min_probability = self._network.thresholds.low if self._min_score is None else self._min_score
        return [
            self._rescored(detections) for detections in self._network.detect(pictures, min_probability, at_native_size)
        ]
