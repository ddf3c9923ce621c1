"""Small ONNX files in the forms that other toolkits export."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
SIZE = (32, 16)
WEIGHT = np.random.default_rng(0).normal(size=(3 * 8 * 4, 24)).astype(np.float32)
_CONSTANTS = {"weight": WEIGHT, "mean": MEAN, "std": STD, "mean255": 255 * MEAN, "std255": 255 * STD}

# From normalised images `x` to `rows`: the colours of 8 x 4 blocks, projected.
EMBED = """
    blocks = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (x)
    flat = Flatten (blocks)
    rows = MatMul (flat, weight)
"""


def reference(pixels):
    """Returns the unit embeddings that EMBED gives for uint8 RGB pixels [n, 32, 16, 3]."""
    images = (pixels.transpose(0, 3, 1, 2) / 255 - MEAN) / STD
    rows = images.reshape(-1, 3, 8, 4, 4, 4).mean((3, 5)).reshape(len(pixels), -1) @ WEIGHT
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def write_model(
    path,
    takes="float[n, 3, 32, 16] images",
    before="x = Identity (images)",
    after="output = Identity (rows)",
    gives="float[n, 24] output",
    metadata=None,
    **constants,
):
    """Writes EMBED between two other steps. By default, that is the form of torchreid's exports."""
    header = '<ir_version: 8, opset_import: ["": 13]>'
    model = parser.parse_model(f"{header} model ({takes}) => ({gives}) {{ {before} {EMBED} {after} }}")
    used = {name for node in model.graph.node for name in node.input}
    for name, value in (_CONSTANTS | constants).items():
        if name in used:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path
