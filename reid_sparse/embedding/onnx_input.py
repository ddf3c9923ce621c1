"""The form in which an ONNX model takes its crops, and how a file tells it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reid_sparse.errors import InputError
from reid_sparse.onnx_runtime import describe_shapes

if TYPE_CHECKING:
    from onnx import GraphProto

UNIT_RANGE = "0 to 1"
BYTE_RANGE = "0 to 255"
IMAGENET_RANGE = "0 to 1, less ImageNet's mean and over its deviation"

# The mean and the deviation of each range. The input is (rgb - mean) / deviation, with rgb from 0 to 1.
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NORMALISATIONS = {
    UNIT_RANGE: ((0, 0, 0), (1, 1, 1)),
    BYTE_RANGE: ((0, 0, 0), (1 / 255, 1 / 255, 1 / 255)),
    IMAGENET_RANGE: _IMAGENET,
    "imagenet": _IMAGENET,
}
_DTYPES = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16, "tensor(uint8)": torch.uint8}
_DEFAULT_SIZE = (256, 128)  # torchreid's and boxmot's
_MAX_SIDE_PIXELS = 2048
_MAX_BATCH = 256


def normalisation(input_range: str) -> tuple[Tensor, Tensor]:
    """Returns the mean and the deviation, each [3, 1, 1], that take RGB from 0 to 1 to this range."""
    mean, deviation = torch.tensor(_NORMALISATIONS[input_range], dtype=torch.float32).view(2, 3, 1, 1)
    return mean, deviation


@dataclass(frozen=True)
class InputFormat:
    image_size: tuple[int, int]
    input_range: str = UNIT_RANGE
    channel_order: str = "RGB"
    layout: str = "NCHW"
    dtype: torch.dtype = torch.float32
    batch: int | None = None  # if it is fixed

    def prepare(self, pixels: Tensor) -> np.ndarray:
        """Takes uint8 RGB pixels [n, height, width, 3]. Returns the model's input."""
        images = pixels.permute(0, 3, 1, 2).contiguous()
        if self.dtype != torch.uint8:
            mean, deviation = normalisation(self.input_range)
            images = images.float().sub_(255 * mean).div_(255 * deviation).to(self.dtype)
        if self.channel_order == "BGR":
            images = images.flip(1)
        if self.layout == "NHWC":
            images = images.permute(0, 2, 3, 1).contiguous()
        return images.numpy()

    def metadata(self) -> dict[str, str]:
        height, width = self.image_size
        return {
            "input_layout": self.layout,
            "input_height": str(height),
            "input_width": str(width),
            "input_range": self.input_range,
            "channel_order": self.channel_order,
        }


def _range_in_graph(graph: "GraphProto", input_name: str) -> str:
    """Returns the range that a graph expects. One that starts by subtracting a mean colour normalises by itself.

    fast-reid's exports do, and take 0 to 255. torchreid's and boxmot's do not.
    """
    from onnx import numpy_helper

    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    image_names = {input_name}
    for node in graph.node:
        if not node.input or node.input[0] not in image_names:
            continue
        if node.op_type in ("Cast", "Identity", "Transpose"):
            image_names.update(node.output)
        elif node.op_type in ("Sub", "Div") and node.input[1] in constants:
            operand = numpy_helper.to_array(constants[node.input[1]]).mean()
            if operand > 1:
                return BYTE_RANGE
            if node.op_type == "Sub" and operand > 0:
                return UNIT_RANGE
    return IMAGENET_RANGE


def _stated(metadata: Mapping[str, str], key: str, choices: list[str], default: str) -> str:
    """Returns the choice that the metadata names, in any letter case."""
    stated = metadata.get(key, default)
    for choice in choices:
        if choice.lower() == stated.strip().lower():
            return choice
    raise InputError(f"its metadata has the {key} {stated!r}, which must be one of: {'; '.join(choices)}")


def _side(fixed: int | None, metadata: Mapping[str, str], key: str, default: int) -> int:
    stated = str(fixed or metadata.get(key, default)).strip()
    if not (stated.isdecimal() and 0 < int(stated) <= _MAX_SIDE_PIXELS):
        raise InputError(f"its {key} is {stated}, but must be from 1 to {_MAX_SIDE_PIXELS}")
    return int(stated)


def read_input_format(inputs: list[Any], graph: "GraphProto", metadata: Mapping[str, str]) -> InputFormat:
    """Takes a session's inputs. Their shape comes first, then the metadata, and then the conventions of torchreid."""
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or 3 not in inputs[0].shape[1::2]:
        raise InputError(f"it takes {describe_shapes(inputs)}, and not images [batch, 3, height, width]")
    (images,) = inputs
    if images.type not in _DTYPES:
        raise InputError(f"it takes a {images.type}, and not float32, float16 or uint8")
    batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in images.shape)
    if batch and batch > _MAX_BATCH:
        raise InputError(f"it takes {batch} images at once, past the limit of {_MAX_BATCH}")
    layout = "NCHW" if sides[0] == 3 else "NHWC"
    height, width = sides[1:] if layout == "NCHW" else sides[:2]
    default_height, default_width = _DEFAULT_SIZE
    size = _side(height, metadata, "input_height", default_height), _side(width, metadata, "input_width", default_width)
    input_range = _stated(metadata, "input_range", list(_NORMALISATIONS), _range_in_graph(graph, images.name))
    channel_order = _stated(metadata, "channel_order", ["RGB", "BGR"], "RGB")
    return InputFormat(size, input_range, channel_order, layout, _DTYPES[images.type], batch)
