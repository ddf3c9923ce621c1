"""Embeddings and attributes from a trained model."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reid_sparse.data.images import resized, to_model_input
from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError
from reid_sparse.inference.boxes import cut_out, unlike_anyone
from reid_sparse.inference.inputs import Pictures, as_rgb, each_picture
from reid_sparse.inference.network import Deployed
from reid_sparse.model import TwoStreamModel, load_model
from reid_sparse.precision import exact_float32
from reid_sparse.retrieval import TwoPart

_BATCH = 64
_WARM_UP_BATCH = 16


@dataclass(frozen=True)
class Features:
    """One row an image, on the CPU. Embeddings have unit length."""

    flat: Tensor
    two_part: TwoPart
    probabilities: Tensor  # of every value of every attribute, in the order of `Extractor.attribute_values`


class Extractor:
    """Its methods take one image or many: paths, PIL images, RGB arrays [h, w, 3] or RGB tensors [3, h, w]."""

    def __init__(self, model: TwoStreamModel, device: str | torch.device | None = None) -> None:
        self.device, self.image_size = pick_device(device), model.architecture.image_size
        self.attribute_values = model.attributes
        self._network = Deployed(model).to(self.device)
        self._rng = np.random.default_rng(0)  # for the rows of empty boxes
        if self.device.type == "cuda":  # the fusion's backend is checked, timed and compiled now, not in mid-stream
            self.extract_resized(np.zeros((_WARM_UP_BATCH, *self.image_size, 3), np.uint8))

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device | None = None) -> "Extractor":
        """From a run's model.safetensors. It runs on a GPU if there is one."""
        return cls(load_model(path), device)

    def extract(self, images: Pictures) -> Features:
        """Everything at once, for the price of one pass."""
        return self.extract_resized(resized(as_rgb(image), self.image_size) for image in each_picture(images))

    @torch.no_grad()
    def extract_resized(self, images: Iterable[np.ndarray]) -> Features:
        """From uint8 arrays that are at `image_size` already."""
        remaining, pieces = iter(images), list[list[Tensor]]()
        while (batch := list(islice(remaining, _BATCH))) or not pieces:
            pixels = torch.from_numpy(np.array(batch, np.uint8).reshape(-1, *self.image_size, 3))
            with exact_float32(self.device):
                pieces.append([x.cpu() for x in self._network(to_model_input(pixels.to(self.device)))])
        flat, u, v, *probabilities = map(torch.cat, zip(*pieces, strict=True))
        if not all(x.isfinite().all() for x in (flat, u, v)):
            raise InputError("the model gives NaN or infinity, so its weights are damaged")
        return Features(flat, TwoPart(u, v), probabilities[0] if probabilities else flat[:, :0])

    def embed(self, images: Pictures) -> Tensor:
        """Flat embeddings [n, d], whose dot product is their cosine."""
        return self.extract(images).flat

    def embed_two_part(self, images: Pictures) -> TwoPart:
        """These rank better. Compare them with `retrieval.similarity`."""
        return self.extract(images).two_part

    def attributes(self, images: Pictures) -> list[dict[str, dict[str, float]]]:
        """For each image, {attribute: {value: probability}}, with the likeliest value first."""
        found = []
        for row in map(iter, self.extract(images).probabilities.tolist()):
            chances = {name: [(value, next(row)) for value in values] for name, values in self.attribute_values.items()}
            found.append({name: dict(sorted(pairs, key=lambda pair: -pair[1])) for name, pairs in chances.items()})
        return found

    def get_features(self, boxes_xyxy: Any, bgr_frame: np.ndarray) -> np.ndarray:
        """Returns a flat embedding for each box in an OpenCV frame, as trackers call it: float32 [n, d].

        `cut_out` has the kinds of box and frame. A box that holds no pixel gets a row that matches nobody.
        """
        crops = cut_out(boxes_xyxy, bgr_frame)
        is_empty = np.array([crop is None for crop in crops], bool)
        embedded = self.embed([crop for crop in crops if crop is not None]).numpy()
        rows = np.empty((len(crops), embedded.shape[1]), np.float32)
        rows[~is_empty] = embedded
        rows[is_empty] = unlike_anyone(int(is_empty.sum()), embedded, self._rng)
        return rows
