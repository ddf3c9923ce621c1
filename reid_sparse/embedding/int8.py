"""Makes an ONNX graph multiply in 8-bit integers, in such a way that no crop's result depends on its batch."""

import logging
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

# Without VNNI, an x86 processor adds two products of 8 bits in 16, which can overflow unless the weights have 7.
_WEIGHT_LIMIT = 63
_ACTIVATION_LIMIT = 127
_MIN_MATRIX_SIDE = 64  # a smaller product gains nothing
_MAP_OPERATORS = ("Conv", "Add", "Relu", "Clip", "MaxPool")


def _large_products(graph: GraphProto) -> list[NodeProto]:
    """Returns the products with a large constant matrix: a transformer's layers, and the core.

    The projections after the streams are no `MatMul`. They stay in float32, since whitening would magnify rounding.
    """
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer if len(tensor.dims) == 2}
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in shapes]
    return [node for node in products if min(shapes[node.input[1]]) >= _MIN_MATRIX_SIDE]


def _has_mostly_convolutions(graph: GraphProto) -> bool:
    """Returns whether the streams have more weights in convolutions than in products with tokens."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    ranks = _ranks(graph)
    in_convolutions = sum(sizes.get(node.input[1], 0) for node in graph.node if node.op_type == "Conv")
    in_tokens = sum(sizes[node.input[1]] for node in _large_products(graph) if ranks.get(node.output[0], 0) > 2)
    return in_convolutions > in_tokens


def _ranks(graph: GraphProto) -> dict[str, int]:
    return {value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info}


def _int8_product(product: NodeProto, matrix: np.ndarray) -> tuple[list[NodeProto], dict[str, np.ndarray]]:
    """Returns the nodes and constants that replace a product. Each row and each column gets a scale of its own.

    ONNX Runtime's dynamic quantisation has one scale for the whole batch, so a crop's neighbours would change it.
    """
    rows, _ = product.input
    (result,) = product.output
    column_scales = np.maximum(np.abs(matrix).max(0), 1e-12) / _WEIGHT_LIMIT
    constants = {
        "matrix": np.rint(matrix / column_scales).astype(np.int8),
        "column_scales": column_scales / np.float32(_ACTIVATION_LIMIT),
        "step": np.array(1 / _ACTIVATION_LIMIT, np.float32),
        "zero": np.array(_ACTIVATION_LIMIT + 1, np.uint8),
        "floor": np.array(1e-12, np.float32),
        "last_axis": np.array([-1]),
    }
    steps = [
        ("Abs", ["rows"], "sizes"),
        ("ReduceMax", ["sizes", "last_axis"], "peaks"),
        ("Max", ["peaks", "floor"], "row_scales"),
        ("Reciprocal", ["row_scales"], "inverse_scales"),
        ("Mul", ["rows", "inverse_scales"], "unit_rows"),
        ("QuantizeLinear", ["unit_rows", "step", "zero"], "integer_rows"),
        ("MatMulInteger", ["integer_rows", "matrix", "zero"], "integer_result"),
        ("Cast", ["integer_result"], "unscaled_result"),
        ("Mul", ["unscaled_result", "column_scales"], "unit_result"),
        ("Mul", ["unit_result", "row_scales"], "result"),
    ]

    def full_name(name: str) -> str:
        return {"rows": rows, "result": result}.get(name, f"{result}/{name}")

    nodes = []
    for operator, inputs, output in steps:
        attributes: dict[str, Any] = {"to": onnx.TensorProto.FLOAT} if operator == "Cast" else {}
        nodes.append(helper.make_node(operator, list(map(full_name, inputs)), [full_name(output)], **attributes))
    return nodes, {full_name(name): value for name, value in constants.items()}


def _quantise_products(graph: GraphProto) -> None:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    results = {node.output[0] for node in _large_products(graph)}
    nodes = []
    for node in graph.node:
        if node.output[0] not in results:
            nodes.append(node)
            continue
        new_nodes, constants = _int8_product(node, numpy_helper.to_array(tensors[node.input[1]]))
        nodes += new_nodes
        tensors |= {name: numpy_helper.from_array(value, name) for name, value in constants.items()}
    used = {name for node in nodes for name in node.input}
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.ClearField("initializer")
    graph.initializer.extend(tensor for name, tensor in tensors.items() if name in used)


def _pool_after_relu(graph: GraphProto) -> None:
    """Swaps a maximum with the ReLU after it, which changes no result. The ReLU then merges into its convolution."""
    for pool, relu in pairwise(graph.node):
        uses = sum(pool.output[0] in node.input for node in graph.node) if pool.op_type == "MaxPool" else 0
        if uses == 1 and relu.op_type == "Relu" and relu.input[0] == pool.output[0]:
            first = helper.make_node("Relu", pool.input, [f"{relu.output[0]}/unpooled"], relu.name)
            relu.CopyFrom(helper.make_node("MaxPool", first.output, list(relu.output), pool.name))
            relu.attribute.extend(pool.attribute)
            pool.CopyFrom(first)


def _pad_colour_channels(graph: GraphProto) -> None:
    """Gives the first convolution a fourth input channel of zeros. ONNX Runtime's fast kernel takes them in fours."""
    place, first = next((place, node) for place, node in enumerate(graph.node) if node.op_type == "Conv")
    weight = next((tensor for tensor in graph.initializer if tensor.name == first.input[1]), None)
    if weight is None or weight.dims[1] != 3 or sum(weight.name in node.input for node in graph.node) > 1:
        return
    padded = np.pad(numpy_helper.to_array(weight), [(0, 0), (0, 1), (0, 0), (0, 0)])
    weight.CopyFrom(numpy_helper.from_array(padded, weight.name))
    graph.initializer.append(numpy_helper.from_array(np.array([0, 0, 0, 0, 0, 1, 0, 0]), "fourth_channel"))
    pad = helper.make_node("Pad", [first.input[0], "fourth_channel"], ["padded_images"], "pad_images")
    first.input[0] = pad.output[0]
    graph.node.insert(place, pad)


@contextmanager
def _without_root_log() -> Iterator[None]:
    """Drops the advice that ONNX Runtime logs to the root. The handler keeps `logging` from adding one for good."""
    root = logging.getLogger()
    handler = logging.NullHandler()
    only_ours = logging.Filter("reid_sparse")
    root.addHandler(handler)
    root.addFilter(only_ours)
    try:
        yield
    finally:
        root.removeFilter(only_ours)
        root.removeHandler(handler)


def _with_int8_convolutions(model: ModelProto, batches: Iterable[np.ndarray]) -> ModelProto:
    """Gives each map a fixed scale, from the largest values that it takes on the batches."""
    from onnxruntime.quantization import QuantType, quantize_static

    _pool_after_relu(model.graph)
    _pad_colour_channels(model.graph)
    model.graph.ClearField("value_info")
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    ranks = _ranks(model.graph)
    map_nodes = [node for node in model.graph.node if node.op_type in _MAP_OPERATORS and ranks.get(node.output[0]) == 4]
    inputs = ({model.graph.input[0].name: batch} for batch in batches)
    with tempfile.TemporaryDirectory() as folder, _without_root_log():
        path = Path(folder, "int8.onnx")
        quantize_static(
            model,
            path,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            op_types_to_quantize=list(_MAP_OPERATORS),
            nodes_to_quantize=[node.name for node in map_nodes],
            per_channel=True,
            reduce_range=True,  # to _WEIGHT_LIMIT
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )
        return onnx.load(path)


def quantised(content: bytes, batches: Iterable[np.ndarray]) -> bytes:
    """Returns an export with its streams and its core in int8. `batches` are typical inputs, for the convolutions."""
    model = onnx.load_model_from_string(content)
    if _has_mostly_convolutions(model.graph):
        model = _with_int8_convolutions(model, batches)
    _quantise_products(model.graph)
    return model.SerializeToString()
