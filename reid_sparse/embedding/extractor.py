"""Embeddings and attributes from a trained model."""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reid_sparse.data.images import resized
from reid_sparse.devices import pick_device, use_one_thread_if_forked
from reid_sparse.embedding.batches import BATCH_SIZE, Features, embed_batches
from reid_sparse.embedding.boxes import crop_boxes, non_matching_embeddings
from reid_sparse.embedding.inputs import Pictures, as_rgb, each_picture
from reid_sparse.embedding.models import Model, open_model
from reid_sparse.embedding.onnx_model import OnnxModel
from reid_sparse.errors import InputError
from reid_sparse.retrieval import TwoPart

log = logging.getLogger(__name__)

_WARM_UP_BATCH_SIZE = 16


class Extractor:
    """Embeds one image or many: paths, PIL images, RGB arrays [h, w, 3] or RGB tensors [3, h, w]."""

    def __init__(self, model: Model, device: str | torch.device | None = None) -> None:
        self.device = pick_device(device)
        self.image_size = model.image_size
        self.attribute_values = model.attributes
        self._model = model.for_inference().to(self.device)
        self._rng = np.random.default_rng(0)  # for the rows of empty boxes
        if self.device.type == "cuda":  # the fusion's backend is checked, timed and compiled now, not in mid-stream
            self.extract_resized(np.zeros((_WARM_UP_BATCH_SIZE, *self.image_size, 3), np.uint8))

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device | None = None) -> "Extractor":
        """Loads a run's model.safetensors, or any re-identification model as .onnx. It runs on a GPU if it can."""
        model, _ = open_model(path)
        return cls(model, device)

    def extract(self, images: Pictures) -> Features:
        """Returns both embeddings and the attributes' probabilities, on the CPU, for the price of one pass."""
        return self.extract_resized(resized(as_rgb(image), self.image_size) for image in each_picture(images))

    def extract_resized(self, images: Iterable[np.ndarray], dtype: torch.dtype = torch.float32) -> Features:
        """Does what `extract` does for uint8 arrays that are at `image_size` already. The model computes in `dtype`."""
        use_one_thread_if_forked()
        features = embed_batches(self._model, self._batches(images), results_on=torch.device("cpu"), dtype=dtype)
        if not all(embedding.isfinite().all() for embedding in (features.flat, *features.two_part)):
            raise InputError("the model gives NaN or infinity, so its weights are damaged")
        return features

    def _batches(self, images: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Yields the images in batches: at least one, which may be empty."""
        remaining = iter(images)
        batch = list(islice(remaining, BATCH_SIZE))
        while True:
            yield torch.from_numpy(np.array(batch, np.uint8).reshape(-1, *self.image_size, 3))
            batch = list(islice(remaining, BATCH_SIZE))
            if not batch:
                return

    def embed(self, images: Pictures) -> Tensor:
        """Returns flat embeddings [n, d], whose dot product is their cosine."""
        return self.extract(images).flat

    def embed_two_part(self, images: Pictures) -> TwoPart:
        """Returns two-part embeddings, which rank better. Compare them with `retrieval.similarity`."""
        return self.extract(images).two_part

    def attributes(self, images: Pictures) -> list[dict[str, dict[str, float]]]:
        """Returns {attribute: {value: probability}} for each image, with the likeliest value first."""
        if isinstance(self._model, OnnxModel) and not self.attribute_values:
            log.warning(self._model.limits())
        return [self._probabilities_by_name(row) for row in self.extract(images).probabilities]

    def _probabilities_by_name(self, probabilities: Tensor) -> dict[str, dict[str, float]]:
        sizes = [len(values) for values in self.attribute_values.values()]
        by_name = {}
        for name, value_probabilities in zip(self.attribute_values, probabilities.split(sizes), strict=True):
            values = self.attribute_values[name]
            by_value = dict(zip(values, value_probabilities.tolist(), strict=True))
            by_name[name] = {value: by_value[value] for value in sorted(values, key=lambda value: -by_value[value])}
        return by_name

    def get_features(self, boxes_xyxy: Any, bgr_frame: np.ndarray) -> np.ndarray:
        """Returns a flat embedding for each box in an OpenCV frame, as trackers call it: float32 [n, d].

        `crop_boxes` has the kinds of box and frame. A box that holds no pixel gets a row that matches nobody.
        """
        crops = crop_boxes(boxes_xyxy, bgr_frame)
        is_empty = np.array([crop is None for crop in crops], bool)
        embedded = self.embed([crop for crop in crops if crop is not None]).numpy()
        rows = np.empty((len(crops), embedded.shape[1]), np.float32)
        rows[~is_empty] = embedded
        rows[is_empty] = non_matching_embeddings(int(is_empty.sum()), embedded, self._rng)
        return rows
