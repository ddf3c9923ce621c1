"""What a detector needs of the network behind it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from reid_sparse.tracking.footage.frames import Size


class Detections(NamedTuple):
    """The people in one picture."""

    corners: np.ndarray  # [n, 4], as shares of its width and height
    scores: np.ndarray  # [n]


class ScoreThresholds(NamedTuple):
    low: float  # the probability from which a box can go on with a track
    high: float  # and from which it can start one


def on_canvas(picture: Image.Image, size: Size, colour: tuple[int, int, int] = (0, 0, 0)) -> Image.Image:
    """Returns the picture in the top left corner of a larger one."""
    canvas = Image.new("RGB", size, colour)
    canvas.paste(picture)
    return canvas


class Network(ABC):
    """It is loaded at first use, and again in each worker that it is sent to."""

    @cached_property
    def loaded(self) -> Any:
        return self._load()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "loaded"}

    @abstractmethod
    def _load(self) -> Any:
        """Returns what runs the network, or raises InputError."""

    @property
    @abstractmethod
    def content_hash(self) -> str:
        """Tells its weights from others."""

    @property
    @abstractmethod
    def input_size(self) -> Size | None:
        """The only size of picture that it takes, or None if it takes any."""

    @property
    @abstractmethod
    def thresholds(self) -> ScoreThresholds:
        """Those that suit its probabilities."""

    @abstractmethod
    def detect(self, pictures: Sequence[Image.Image], min_probability: float, at_native_size: bool) -> list[Detections]:
        """Returns the people in each picture, with their probabilities."""
