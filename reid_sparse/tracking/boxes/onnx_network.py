"""A detector in an ONNX file, in one of the two forms that Ultralytics' exports have made common."""

import ast
import hashlib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.ops import box_convert, nms

from reid_sparse.errors import InputError
from reid_sparse.onnx_runtime import describe_shapes, open_session
from reid_sparse.tracking.boxes.network import Detections, Network, ScoreThresholds, on_canvas
from reid_sparse.tracking.boxes.table import PERSON_LABELS
from reid_sparse.tracking.footage.frames import Size

_EXPECTED_FORMS = (
    "It must take one picture, [batch, 3, height, width] as RGB from 0 to 1, and have one output in pixels: "
    "[batch, 4 + classes, boxes] with cx, cy, w, h and probabilities, as YOLOv8 and YOLO11 export it; or "
    "[batch, boxes, 6] with x1, y1, x2, y2, probability and class, as YOLOv10, YOLO26 and nms=True do"
)
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_PADDING_COLOUR = (114, 114, 114)
_DEFAULT_SIDE_PIXELS = 640  # of an input that may have any size
_MAX_SIDE_PIXELS = 4096
_MAX_BATCH = 256
_LARGEST_SHARE = 2  # if no number of any box is larger, they are not in pixels
_NMS_IOU = 0.6  # of two boxes, the less likely is then dropped


class _Session(NamedTuple):
    runtime: Any
    input_name: str
    input_type: type
    size: Size
    batch: int | None  # if it is fixed
    person_classes: list[int]


class OnnxNetwork(Network):
    """The file's content travels with it, so a cluster's workers need no copy."""

    def __init__(self, path: Path, device: torch.device) -> None:
        import onnx

        self._path = path
        self._device = device
        try:
            self._content = onnx.load(path, format="protobuf").SerializeToString()
        except Exception as error:  # the errors of protobuf and ONNX have no common base
            cause = getattr(error, "strerror", None) or f"it is no whole ONNX model ({error})"
            raise InputError(f"cannot load the detector {path}: {cause}") from error
        self._content_hash = hashlib.sha256(self._content).hexdigest()

    @property
    def content_hash(self) -> str:
        return self._content_hash

    @property
    def input_size(self) -> Size:
        return self.loaded.size

    @property
    def thresholds(self) -> ScoreThresholds:
        return ScoreThresholds(low=0.25, high=0.45)

    def _wrong_form(self, problem: str) -> InputError:
        return InputError(f"the detector {self._path} {problem}. {_EXPECTED_FORMS}")

    def _person_classes(self, names: str | None) -> list[int]:
        """Returns the classes of people, by the metadata `names`. Without it, they are COCO's first."""
        if names is None:
            return [0]
        class_names = ast.literal_eval(names)
        numbered = class_names.items() if isinstance(class_names, dict) else enumerate(class_names)
        person_classes = [int(number) for number, name in numbered if name.lower() in PERSON_LABELS]
        if not person_classes:
            raise InputError(f"the detector {self._path} has no class named {' or '.join(PERSON_LABELS)}")
        return person_classes

    def _open(self) -> _Session:
        runtime = open_session(self._content, self._device, threads=1)
        inputs, outputs = runtime.get_inputs(), runtime.get_outputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].shape[1] != 3:
            raise self._wrong_form(f"takes {describe_shapes(inputs)}")
        if inputs[0].type not in _INPUT_TYPES:
            raise self._wrong_form(f"takes a {inputs[0].type}")
        if len(outputs) != 1:
            raise self._wrong_form(f"gives {describe_shapes(outputs)}")
        metadata = runtime.get_modelmeta().custom_metadata_map
        batch, _, *sides = (side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape)
        stated = np.broadcast_to(ast.literal_eval(metadata.get("imgsz", str(_DEFAULT_SIDE_PIXELS))), 2).tolist()
        height, width = (side or int(stated_side) for side, stated_side in zip(sides, stated, strict=True))
        if max(height, width) > _MAX_SIDE_PIXELS or (batch or 1) > _MAX_BATCH:
            raise InputError(
                f"{self._path} passes the limit of {_MAX_BATCH} inputs of {_MAX_SIDE_PIXELS} pixels a side"
            )
        person_classes = self._person_classes(metadata.get("names"))
        return _Session(runtime, inputs[0].name, _INPUT_TYPES[inputs[0].type], (width, height), batch, person_classes)

    def _load(self) -> _Session:
        """Opens the network, and runs it once, since only that shows the form of its output."""
        try:
            session = self._open()
            self._detect(session, [Image.linear_gradient("L").convert("RGB")], min_probability=1)
        except InputError:
            raise
        except Exception as error:  # the errors of ONNX Runtime have no common base
            raise InputError(f"cannot load the detector {self._path}: {error}") from error
        return session

    def _from_columns(self, output: np.ndarray, person_classes: list[int], min_probability: float) -> Detections:
        """Reads [4 + classes, boxes], which has many boxes for each person."""
        probabilities = output[4:]
        if probabilities.min() < 0 or probabilities.max() > 1 or max(person_classes) >= len(probabilities):
            raise self._wrong_form(f"gives {[1, *output.shape]}, whose rows after the fourth are no classes")
        if output[:4].max() < _LARGEST_SHARE:
            raise self._wrong_form(f"gives {[1, *output.shape]}, whose boxes are not in pixels")
        scores = probabilities[person_classes].max(0)
        columns = np.flatnonzero(scores >= min_probability)
        columns = columns[scores[columns] >= probabilities[:, columns].max(0)]
        corners = box_convert(torch.from_numpy(output[:4, columns].T), "cxcywh", "xyxy")
        best = nms(corners, torch.from_numpy(scores[columns]), _NMS_IOU).numpy()
        return Detections(corners.numpy()[best], scores[columns][best])

    def _from_rows(self, output: np.ndarray, person_classes: list[int], min_probability: float) -> Detections:
        """Reads [boxes, 6]."""
        corners, scores, classes = output[:, :4], output[:, 4], output[:, 5]
        if (classes % 1).any() or (scores > 1).any():
            raise self._wrong_form(f"gives {[1, *output.shape]}, whose last columns are no probability and class")
        if 0 < corners.max(initial=0) < _LARGEST_SHARE:
            raise self._wrong_form(f"gives {[1, *output.shape]}, whose boxes are not in pixels")
        is_kept = np.isin(classes, person_classes) & (scores >= min_probability)
        return Detections(corners[is_kept], scores[is_kept])

    def _detect(self, session: _Session, pictures: Sequence[Image.Image], min_probability: float) -> list[Detections]:
        fitted = [ImageOps.contain(picture, session.size, Image.Resampling.BILINEAR) for picture in pictures]
        canvases = [np.asarray(on_canvas(picture, session.size, _PADDING_COLOUR)) for picture in fitted]
        pixels = np.stack(canvases).transpose(0, 3, 1, 2)
        pixels = np.resize(pixels, (session.batch or len(pixels), *pixels.shape[1:]))
        (outputs,) = session.runtime.run(
            None, {session.input_name: (pixels / np.float32(255)).astype(session.input_type)}
        )
        is_rows = outputs.ndim == 3 and outputs.shape[2] == 6
        is_columns = outputs.ndim == 3 and 4 < outputs.shape[1] < outputs.shape[2]
        if not (is_rows or is_columns) or len(outputs) != len(pixels):
            raise self._wrong_form(f"gives {list(outputs.shape)}")
        if not np.isfinite(outputs).all():
            raise InputError(f"the detector {self._path} gives NaN or infinity, so its weights are damaged")
        read = self._from_rows if is_rows else self._from_columns
        detections = (read(output.astype(np.float32), session.person_classes, min_probability) for output in outputs)
        return [
            Detections(corners / np.tile(picture.size, 2), scores)
            for picture, (corners, scores) in zip(fitted, detections, strict=False)
        ]

    def detect(self, pictures: Sequence[Image.Image], min_probability: float, at_native_size: bool) -> list[Detections]:
        step = self.loaded.batch or len(pictures)
        batches = (pictures[start : start + step] for start in range(0, len(pictures), step))
        return list(chain.from_iterable(self._detect(self.loaded, batch, min_probability) for batch in batches))
