"""Finds people in a frame, with an object detector from the Hugging Face hub."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError
from reid_sparse.extras import require
from reid_sparse.tables import abbreviate
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.footage.frames import Frame

DEFAULT_DETECTOR = "facebook/detr-resnet-50"  # Apache-2.0

_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")  # no code, and nothing that is pickled
_LEAST_SCORE = 0.5
_PERSON_LABELS = ("person", "pedestrian")


def _folder_of(name: str) -> Path:
    """Returns the folder of a detector's files, after fetching them if need be."""
    from huggingface_hub import hf_hub_download

    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    try:
        paths = [Path(hf_hub_download(name, file)) for file in _FILES]
    except Exception as error:  # the hub's errors have no common base
        raise InputError(
            f"cannot download the detector {name} ({type(error).__name__}). It needs {', '.join(_FILES)}; "
            "fetch them elsewhere and give their folder as --detector, or give --detections"
        ) from error
    return paths[0].parent


def _load(name: str) -> tuple[Any, Any]:
    """Returns a detector's preprocessing and its network."""
    transformers = require("transformers")
    folder = _folder_of(name)
    safely = {"local_files_only": True, "trust_remote_code": False}
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it lists unused tensors at length
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, **safely)
        model, loaded = transformers.AutoModelForObjectDetection.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **safely
        )
    except Exception as error:  # the loaders' errors have no common base
        reason, _, _ = str(error).partition("\n")
        raise InputError(f"cannot load the detector {name}: {reason}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    if loaded["missing_keys"]:
        raise InputError(f"the detector {name} lacks the tensors {abbreviate(sorted(loaded['missing_keys']), 3)}")
    return processor, model


class Detector:
    """A detector that `transformers` can load, by its name on the hub or by its folder.

    With `min_score`, boxes under it are left out, and all others count as sure.
    """

    has_tracks = False

    def __init__(self, name: str, device: str | torch.device | None = None, min_score: float | None = None) -> None:
        self._name = name
        self._min_score = min_score
        self._device = pick_device(device)
        self._processor, model = _load(name)
        self._model = model.to(self._device).eval()
        self._people = [int(label) for label, word in model.config.id2label.items() if word.lower() in _PERSON_LABELS]
        if not self._people:
            raise InputError(f"the detector {name} has no class named {' or '.join(_PERSON_LABELS)}")

    def fingerprint(self, last_frame: int | None = None) -> str:
        return f"{self._name} {self._min_score}"

    @torch.no_grad()
    def find(self, frame: Frame) -> Boxes:
        if frame.image is None:
            return Boxes.empty()
        inputs = self._processor(images=frame.image, return_tensors="pt").to(self._device)
        least_score = _LEAST_SCORE if self._min_score is None else self._min_score
        (found,) = self._processor.post_process_object_detection(
            self._model(**inputs), threshold=least_score, target_sizes=[(frame.image.height, frame.image.width)]
        )
        corners = found["boxes"].float().cpu().numpy()
        scores = found["scores"].float().cpu().numpy() if self._min_score is None else np.ones(len(corners))
        is_person = np.isin(found["labels"].cpu().numpy(), self._people)
        is_kept = is_person & (corners[:, 2:] > corners[:, :2]).all(1)
        return Boxes.of_frame(frame.number, frame.time, corners[is_kept], scores[is_kept])
