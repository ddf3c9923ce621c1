"""A detector that `transformers` loads, from the Hugging Face hub or from a folder."""

import ctypes
import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from reid_sparse.errors import InputError
from reid_sparse.extras import require
from reid_sparse.hub import OFFLINE_OPTIONS, loading_quietly, local_folder
from reid_sparse.precision import fastest_dtype
from reid_sparse.tables import abbreviate
from reid_sparse.tracking.boxes.network import Detections, Network, ScoreThresholds, on_canvas
from reid_sparse.tracking.boxes.table import PERSON_LABELS
from reid_sparse.tracking.footage.frames import Size

_MODEL_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")  # no code, and nothing that is pickled
_NORM_AFTER = {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3", "0": "1", "convolution": "normalization"}  # in ResNets
_NORM_EPSILON = 1e-5  # of `transformers`' frozen batch norms
_CALLS_BETWEEN_TRIMS = 16

_calls = count(1)


def _local_folder(name: str) -> Path:
    """Returns the folder of a detector's files, after fetching them if need be."""
    return local_folder(name, _MODEL_FILES, "detector", advice=", or give --detections")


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


def _pretrained(name: str, folder: Path) -> tuple[Any, Any]:
    """Returns a detector's preprocessing, and its network in float32."""
    transformers = require("transformers")
    with loading_quietly(transformers, f"the detector {name}"):
        config = _config_in(folder)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, config=config, **OFFLINE_OPTIONS)
        model, loading_info = transformers.AutoModelForObjectDetection.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **OFFLINE_OPTIONS,
        )
    if loading_info["missing_keys"]:
        raise InputError(f"the detector {name} lacks the tensors {abbreviate(sorted(loading_info['missing_keys']), 3)}")
    return processor, model


class _Float32Linear(nn.Module):
    """A layer that stays exact under autocast. In bfloat16, the edges of a box would be several pixels off."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.linear(features.float())


def _fold_batch_norms(model: nn.Module) -> None:
    for module in list(model.modules()):
        for (name, convolution), (norm_name, norm) in pairwise(list(module.named_children())):
            is_pair = _NORM_AFTER.get(name) == norm_name and type(norm).__name__.endswith("FrozenBatchNorm2d")
            if is_pair and isinstance(convolution, nn.Conv2d):
                mean, variance, scale, shift = map(norm.get_buffer, ("running_mean", "running_var", "weight", "bias"))
                convolution.weight, convolution.bias = fuse_conv_bn_weights(
                    convolution.weight, convolution.bias, mean, variance, _NORM_EPSILON, scale, shift
                )
                setattr(module, norm_name, nn.Identity())


def _for_inference(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Returns the model with its products' weights in `dtype`, but for the layers that give boxes."""
    _fold_batch_norms(model)
    for path, module in list(model.named_modules()):
        if "bbox" in path and isinstance(module, nn.Linear):
            model.set_submodule(path, _Float32Linear(module))
        elif isinstance(module, nn.Conv2d | nn.Linear):
            module.to(dtype)  # autocast would convert them in every call
    return model.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def _trim_heap_now_and_then() -> None:
    """Gives free memory back. oneDNN caches a little for each new size of picture, and that splinters glibc's heap."""
    if next(_calls) % _CALLS_BETWEEN_TRIMS == 0:
        ctypes.CDLL(None).malloc_trim(0)


class _LoadedModel(NamedTuple):
    processor: Any
    model: nn.Module
    person_classes: list[int]


class HubNetwork(Network):
    """It runs in half precision where the hardware has that."""

    def __init__(self, name: str, device: torch.device) -> None:
        folder = Path(name).expanduser()
        self._name = str(folder.resolve()) if folder.is_dir() else name  # a worker may be in another folder
        self._device = device

    @cached_property
    def content_hash(self) -> str:
        folder = _local_folder(self._name)
        digest = hashlib.sha256()
        for path in sorted({*folder.glob("*.safetensors"), *folder.glob("*config.json")}):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        """A worker reads its own files, which may differ."""
        return {"_name": self._name, "_device": self._device}

    def _load(self) -> _LoadedModel:
        processor, model = _pretrained(self._name, _local_folder(self._name))
        person_classes = [int(label) for label, word in model.config.id2label.items() if word.lower() in PERSON_LABELS]
        if not person_classes:
            raise InputError(f"the detector {self._name} has no class named {' or '.join(PERSON_LABELS)}")
        return _LoadedModel(
            processor, _for_inference(model, fastest_dtype(self._device)).to(self._device), person_classes
        )

    @property
    def input_size(self) -> Size | None:
        size = self.loaded.processor.size
        if size.get("shortest_edge"):
            return None
        return size.get("width") or size.get("max_width"), size.get("height") or size.get("max_height")

    @property
    def thresholds(self) -> ScoreThresholds:
        is_overconfident = self.loaded.model.config.model_type == "detr"
        return ScoreThresholds(low=0.4, high=0.8) if is_overconfident else ScoreThresholds(low=0.1, high=0.5)

    def _inputs(self, pictures: Sequence[Image.Image], at_native_size: bool) -> tuple[Any, np.ndarray]:
        """Returns the network's inputs, and the share of its input's width and height that each picture fills."""
        processor = self.loaded.processor
        sizes = np.array([picture.size for picture in pictures])
        if self.input_size:
            return processor(images=list(pictures), return_tensors="pt"), np.ones(sizes.shape)
        canvas_size = sizes.max(0)
        canvases = [on_canvas(picture, tuple(canvas_size.tolist())) for picture in pictures]
        is_too_large = canvas_size.min() > processor.size.get("shortest_edge")
        inputs = processor(images=canvases, do_resize=at_native_size or bool(is_too_large), return_tensors="pt")
        return inputs, sizes / canvas_size

    @torch.no_grad()
    def detect(self, pictures: Sequence[Image.Image], min_probability: float, at_native_size: bool) -> list[Detections]:
        processor, model, person_classes = self.loaded
        inputs, filled_shares = self._inputs(pictures, at_native_size)
        inputs["pixel_values"] = inputs["pixel_values"].contiguous(memory_format=torch.channels_last)
        dtype = fastest_dtype(self._device)
        with torch.autocast(self._device.type, dtype, enabled=dtype != torch.float32):
            outputs = model(**inputs.to(self._device))
        outputs.logits = outputs.logits.float()
        results = processor.post_process_object_detection(outputs, threshold=min_probability)
        detections = []
        for result, filled in zip(results, filled_shares, strict=True):
            corners, scores, labels = (result[name].float().cpu().numpy() for name in ("boxes", "scores", "labels"))
            is_person = np.isin(labels, person_classes)
            detections.append(Detections(corners[is_person] / np.tile(filled, 2), scores[is_person]))
        _trim_heap_now_and_then()
        return detections
