"""Embeds many crops on a CPU in int8, where that is faster and leaves their embeddings comparable."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from reid_sparse.embedding.batches import Features
from reid_sparse.embedding.export import cosine_distance, onnx_bytes
from reid_sparse.embedding.extractor import Extractor
from reid_sparse.embedding.models import Model
from reid_sparse.embedding.onnx_model import OnnxModel
from reid_sparse.model import TwoStreamModel

log = logging.getLogger(__name__)

MAX_COSINE_DISTANCE = 0.01  # from float32, on the user's own crops

_TRIAL_CROPS = 64
MIN_SECONDS = 20  # that the rest of a job would take in float32; converting a model takes up to half of that
_MIN_SPEEDUP = 1.2


def _timed(extractor: Extractor, crops: Sequence[np.ndarray]) -> tuple[Features, float]:
    started = time.perf_counter()
    features = extractor.extract_resized(crops)
    return features, time.perf_counter() - started


class BulkExtractor:
    """Embeds the crops of one job. It tries int8 once, on the first of them, and then keeps to its choice.

    The graph is the one that `export --int8` writes, so it does not depend on the job's crops.
    """

    def __init__(self, model: Model, extractor: Extractor) -> None:
        self.image_size = extractor.image_size
        self._extractor = extractor
        self._model_to_try = model if isinstance(model, TwoStreamModel) and extractor.device.type == "cpu" else None

    def extract_resized(self, crops: Sequence[np.ndarray], crops_to_come: int) -> Features:
        """Does what `Extractor.extract_resized` does. `crops_to_come` is how many the job may have after these."""
        if self._model_to_try is not None and len(crops) >= _TRIAL_CROPS and crops_to_come:
            self._extractor = self._faster(self._model_to_try, crops[:_TRIAL_CROPS], len(crops) + crops_to_come)
            self._model_to_try = None
        return self._extractor.extract_resized(crops)

    def _faster(self, model: TwoStreamModel, trial: Sequence[np.ndarray], job_crops: int) -> Extractor:
        expected, float_seconds = _timed(self._extractor, trial)
        if float_seconds * job_crops / len(trial) < MIN_SECONDS:
            return self._extractor
        try:
            content, _ = onnx_bytes(model, int8=True)
        except Exception as error:  # the errors of torch's exporter have no common base
            reason, _, _ = str(error).partition("\n")
            log.info("Embedding in float32, since the model cannot be converted to int8: %s", reason)
            return self._extractor
        int8 = Extractor(OnnxModel(content, Path("the model in int8")), torch.device("cpu"))
        found, int8_seconds = _timed(int8, trial)
        distance = cosine_distance(found, expected)
        if not distance <= MAX_COSINE_DISTANCE:
            log.info("Embedding in float32: in int8, these crops keep a cosine of only %.3f with it.", 1 - distance)
            return self._extractor
        if float_seconds < _MIN_SPEEDUP * int8_seconds:
            return self._extractor
        log.info("Embedding in int8, which is %.1f times as fast here.", float_seconds / int8_seconds)
        return int8
