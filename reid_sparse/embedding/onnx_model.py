"""A re-identification model in an ONNX file: one of our exports, or another toolkit's."""

import copy
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.embedding.onnx_file import parse_onnx
from reid_sparse.embedding.onnx_input import read_input_format
from reid_sparse.embedding.samples import sample_crops
from reid_sparse.errors import InputError
from reid_sparse.files import newer_format
from reid_sparse.model import Provenance
from reid_sparse.onnx_runtime import describe_shapes, open_session

FORMAT = "reid_sparse onnx"
VERSION = 1
OUTPUTS = ("embedding", "identity_part", "attribute_part", "attribute_probabilities")

_BATCH_CROPS = 16  # larger batches fall out of a core's cache
_PROBE_CROPS = 3
_BATCH_TOLERANCE = 1e-5  # of any entry of a unit embedding
_MIN_WIDTH = 8  # of another toolkit's embedding
_IMAGENET_CLASSES = 1000


class OnnxModel:
    """Runs in ONNX Runtime. It holds the file's bytes, so it can be sent to workers.

    It has the members of `TwoStreamModel` that embedding and scoring use. `path` only names it in messages.
    """

    def __init__(self, content: bytes, path: Path) -> None:
        self.path = path
        self.device = torch.device("cpu")
        self._content = content
        self._sessions: dict[tuple[int, torch.device, int], Any] = {}
        self._crops_per_run = 1
        with self._naming_the_file():
            model = parse_onnx(content)
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            self._is_export = metadata.get("format") == FORMAT
            if self._is_export and metadata.get("version") != str(VERSION):
                raise newer_format(path, metadata.get("version"), VERSION)
            self.input = read_input_format(self._session().get_inputs(), model.graph, metadata)
            output_names = self._checked_outputs()
            stated = json.loads(metadata["attributes"]) if OUTPUTS[-1] in output_names[1:] else {}
            self.attributes: dict[str, tuple[str, ...]] = {name: tuple(values) for name, values in stated.items()}
            self.provenance = Provenance(labelled_by=metadata.get("labelled_by", "") if self.attributes else "")
            self._probe()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}

    @property
    def image_size(self) -> tuple[int, int]:
        return self.input.image_size

    @property
    def attribute_sizes(self) -> list[int]:
        """How many values each attribute has."""
        return [len(values) for values in self.attributes.values()]

    @cached_property
    def content_hash(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def limits(self) -> str:
        """Says what it lacks of a model that was trained here."""
        lacks = "no calibration" if self.attributes else "no attributes and no calibration"
        return f"{self.path.name} is an ONNX model, and has {lacks}."

    def for_inference(self) -> Self:
        """Returns a copy, which may be moved to another device."""
        model = copy.copy(self)
        model._sessions = dict(self._sessions)
        return model

    def to(self, device: torch.device) -> Self:
        self.device = device
        return self

    def embed(self, pixels: Tensor) -> list[Tensor]:
        """Takes uint8 pixels [n, height, width, 3], with n above 0. Returns the tensors of `Features`, on the CPU."""
        runs = [self._run(crops) for crops in pixels.cpu().split(self._crops_per_run)]
        flat, *others = map(torch.cat, zip(*runs, strict=True))
        flat = functional.normalize(flat, dim=1)
        u, v = others[:2] or (flat, torch.ones(len(flat), 1))
        return [flat, u, v, others[2] if self.attributes else torch.empty(len(flat), 0)]

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the errors of ONNX Runtime have no common base
            raise InputError(f"cannot use {self.path} as a re-identification model: {error}") from error

    def _session(self) -> Any:
        """Returns a session with as many threads as torch has. A forked process lacks those of its parent's."""
        threads = torch.get_num_threads()
        key = os.getpid(), self.device, threads
        if key not in self._sessions:
            self._sessions[key] = open_session(self._content, self.device, threads)
        return self._sessions[key]

    def _checked_outputs(self) -> list[str]:
        outputs = self._session().get_outputs()
        names = [output.name for output in outputs]
        has_our_outputs = self._is_export and tuple(names) in (OUTPUTS, OUTPUTS[:-1])
        if len(names) != 1 and not has_our_outputs:
            raise InputError(f"it gives {describe_shapes(outputs)}, and not one embedding for each image")
        return names

    def _run(self, pixels: Tensor) -> list[Tensor]:
        """Returns each output as rows. A batch of a fixed size is filled up with copies of the crops."""
        batch = self.input.batch or len(pixels)
        filled = pixels[torch.arange(batch) % len(pixels)]
        session = self._session()
        outputs = session.run(None, {session.get_inputs()[0].name: self.input.prepare(filled)})
        for output in outputs:
            long_sides = [side for side in output.shape[1:] if side > 1]
            if output.ndim < 2 or len(output) != batch or len(long_sides) > 1 or output.dtype.kind != "f":
                raise InputError(
                    f"for {batch} image(s) it gives {output.dtype} {list(output.shape)}, and not one embedding for each"
                )
        return [torch.from_numpy(output).flatten(1).float()[: len(pixels)] for output in outputs]

    def _probe(self) -> None:
        """Refuses a model that gives no embeddings. One that embeds a crop alike in any batch then gets batches."""
        pixels = sample_crops(_PROBE_CROPS, self.image_size)
        runs = [self._run(crop) for crop in pixels.split(1)]
        alone, *others = map(torch.cat, zip(*runs, strict=True))
        if not alone.isfinite().all():
            raise InputError("it gives NaN or infinity, so its weights are damaged")
        if self.attributes and others[2].shape[1] != sum(self.attribute_sizes):
            raise InputError("its metadata lists other attributes than it gives")
        if not self._is_export:
            _check_embeddings(alone, self.image_size)
        batch = self.input.batch or _BATCH_CROPS
        try:
            together = self._run(pixels[:batch])[0]
        except Exception:  # some graphs allow any batch, but reshape to one image
            return
        difference = functional.normalize(together, dim=1) - functional.normalize(alone[:batch], dim=1)
        if difference.abs().max() <= _BATCH_TOLERANCE:
            self._crops_per_run = batch


def _check_embeddings(outputs: Tensor, image_size: tuple[int, int]) -> None:
    """Takes a model's outputs for different people. Refuses those of a classifier, and those that tell nobody apart."""
    width = outputs.shape[1]
    height_pixels, width_pixels = image_size
    if width < _MIN_WIDTH:
        raise InputError(f"it gives {width} number(s) for an image, too few for an embedding")
    if (outputs == outputs[0]).all():
        raise InputError("it gives the same numbers for every image")
    if outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 1e-2:
        raise InputError(f"it gives the probabilities of {width} classes, so it is a classifier")
    if width == _IMAGENET_CLASSES and height_pixels == width_pixels:
        raise InputError(f"it gives {width} scores for a square image, so it is a classifier of ImageNet")
