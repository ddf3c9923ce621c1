"""Finds people in a frame, with an object detector from the Hugging Face hub."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError
from reid_sparse.extras import require
from reid_sparse.hub import download
from reid_sparse.tables import abbreviate
from reid_sparse.tracking.boxes.table import MAX_BOXES, PERSON_LABELS, Boxes
from reid_sparse.tracking.footage.frames import Frame
from reid_sparse.tracking.linking.motion import SURE_SCORE

DEFAULT_DETECTOR = "facebook/detr-resnet-50"  # Apache-2.0

_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")  # no code, and nothing that is pickled
_SURE_PROBABILITY = 0.5  # from which a box can start a track
_LEAST_PROBABILITY = 0.1  # from which it can go on with one


def _folder_of(name: str) -> Path:
    """Returns the folder of a detector's files, after fetching them if need be."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    try:
        paths = [download(name, file) for file in _FILES]
    except Exception as error:  # the hub's errors have no common base
        raise InputError(
            f"cannot download the detector {name} ({type(error).__name__}). It needs {', '.join(_FILES)}; "
            "fetch them elsewhere and give their folder as --detector, or give --detections"
        ) from error
    return paths[0].parent


def _config_in(folder: Path) -> Any:
    """Reads a detector's configuration. Where it only names its backbone, `transformers` would ask the hub for that."""
    transformers = require("transformers")
    stored, _ = transformers.PreTrainedConfig.get_config_dict(folder, local_files_only=True)
    if stored.get("backbone") and not stored.get("backbone_config"):
        if not stored.get("use_timm_backbone", True):
            raise ValueError("its config.json lacks backbone_config; save it again with transformers 5")
        if options := stored.pop("backbone_kwargs", None):
            stored["backbone_config"] = transformers.TimmBackboneConfig(backbone=stored.pop("backbone"), **options)
    return transformers.AutoConfig.for_model(**stored)


def _load(name: str, folder: Path) -> tuple[Any, Any]:
    """Returns a detector's preprocessing, and its network in float32."""
    transformers = require("transformers")
    safely = {"local_files_only": True, "trust_remote_code": False}
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it lists unused tensors at length
    try:
        config = _config_in(folder)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, config=config, **safely)
        model, loaded = transformers.AutoModelForObjectDetection.from_pretrained(
            folder, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **safely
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
    """A detector that `transformers` can load, by its name on the hub or by its folder. It is loaded at first use.

    With `min_score`, boxes under it are left out, and all others count as sure.
    """

    has_tracks = False

    def __init__(self, name: str, device: str | torch.device | None = None, min_score: float | None = None) -> None:
        self._name = name
        self._min_score = min_score
        self._device = pick_device(device)

    @cached_property
    def _folder(self) -> Path:
        return _folder_of(self._name)

    @cached_property
    def _content_hash(self) -> str:
        digest = hashlib.sha256()
        for path in sorted({*self._folder.glob("*.safetensors"), *self._folder.glob("*config.json")}):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def fingerprint(self, last_frame: int | None = None) -> str:
        """Returns a text that tells its weights and settings from others, wherever they lie."""
        return f"{self._content_hash} {self._min_score}"

    @cached_property
    def _network(self) -> tuple[Any, Any, list[int]]:
        """The preprocessing, the network, and its labels of people."""
        processor, model = _load(self._name, self._folder)
        people = [int(label) for label, word in model.config.id2label.items() if word.lower() in PERSON_LABELS]
        if not people:
            raise InputError(f"the detector {self._name} has no class named {' or '.join(PERSON_LABELS)}")
        return processor, model.to(self._device).eval(), people

    def check(self) -> None:
        """Raises InputError unless the detector can be loaded."""
        _ = self._network

    def has_looked_at(self, frame: Frame) -> bool:
        return True

    @torch.no_grad()
    def find(self, frame: Frame) -> Boxes:
        if frame.image is None or frame.size is None:
            return Boxes.empty()
        processor, model, people = self._network
        inputs = processor(images=frame.image, return_tensors="pt").to(self._device)
        threshold = _LEAST_PROBABILITY if self._min_score is None else self._min_score
        (found,) = processor.post_process_object_detection(
            model(**inputs), threshold=threshold, target_sizes=[frame.size[::-1]]
        )
        corners, scores, labels = (found[name].cpu().numpy() for name in ("boxes", "scores", "labels"))
        kept = np.flatnonzero(np.isin(labels, people) & (corners[:, 2:] > corners[:, :2]).all(1))
        kept = kept[np.argsort(-scores[kept], kind="stable")[:MAX_BOXES]]
        if self._min_score is None:
            scores = np.interp(scores, [0, _SURE_PROBABILITY, 1], [0, SURE_SCORE, 1])
        else:
            scores = np.ones(len(scores))
        return Boxes.of_frame(frame.number, 0, corners[kept], scores[kept])
