"""A model as ONNX, in standard operators."""

import copy
import json
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from reid_sparse.data.images import to_model_input
from reid_sparse.embedding.batches import Features, embed_batches
from reid_sparse.embedding.onnx_input import IMAGENET_RANGE, UNIT_RANGE, InputFormat, normalisation
from reid_sparse.embedding.onnx_model import FORMAT, OUTPUTS, VERSION, OnnxModel
from reid_sparse.embedding.plain_network import PlainNetwork
from reid_sparse.embedding.samples import sample_crops
from reid_sparse.errors import InputError
from reid_sparse.files import write_atomically
from reid_sparse.model import TwoStreamModel
from reid_sparse.onnx_runtime import open_session

TOLERANCE = 1e-4  # of any entry of any output; all lie from -1 to 1
INT8_TOLERANCE = 0.02  # of 1 - cosine, between the embeddings of one crop in int8 and in float32, on average

_CHECKED_BATCHES = (1, 2, 5)
_INT8_CROPS = 64  # that set the scales; as many others check the result
_OPSET = 18
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Target:
    """What a program that loads the file feeds it, and takes from it."""

    input_range: str = UNIT_RANGE
    outputs: int = len(OUTPUTS)  # the first so many

    def input_format(self, model: TwoStreamModel) -> InputFormat:
        return InputFormat(model.image_size, self.input_range)


TARGETS = {"any": Target(), "boxmot": Target(IMAGENET_RANGE, outputs=1), "ultralytics": Target(outputs=1)}


class _Exported(nn.Module):
    def __init__(self, model: TwoStreamModel, target: Target) -> None:
        super().__init__()
        self.network = PlainNetwork(model)
        available = len(OUTPUTS) if model.attributes else len(OUTPUTS) - 1
        self.outputs = min(target.outputs, available)
        mean, deviation = normalisation(target.input_range)
        inner = self.network.model  # its own normalisation takes up where the target's ends
        inner.mean = (inner.mean - mean) / deviation
        inner.std = inner.std / deviation
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.network(images)[: self.outputs]


def _metadata(model: TwoStreamModel, target: Target) -> dict[str, str]:
    labelled_by = model.provenance.labelled_by
    return {
        "format": FORMAT,
        "version": str(VERSION),
        **target.input_format(model).metadata(),
        "resize": "Pillow's BILINEAR on uint8, without keeping the aspect",
        "attributes": json.dumps(model.attributes),
        **({"labelled_by": labelled_by} if labelled_by else {}),
    }


def _convert(model: TwoStreamModel, target: Target) -> bytes:
    network = _Exported(model, target)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it skips
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network,
            (to_model_input(sample_crops(3, model.image_size)).contiguous(),),
            input_names=["images"],
            output_names=OUTPUTS[: network.outputs],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(_metadata(model, target))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto.SerializeToString()


def _run(content: bytes, input_format: InputFormat, batches: list[Tensor]) -> list[Tensor]:
    """Returns each output of a graph, over all batches of pixels."""
    session = open_session(content, _CPU, torch.get_num_threads())
    runs = [map(torch.from_numpy, session.run(None, {"images": input_format.prepare(pixels)})) for pixels in batches]
    return [torch.cat(pieces) for pieces in zip(*runs, strict=True)]


def _largest_difference(found: list[Tensor], expected: list[Tensor]) -> float:
    pairs = zip(found, expected, strict=False)  # a target may take only the first outputs
    return float(torch.stack([(one - other).abs().max() for one, other in pairs]).max())


def _checked_float32(model: TwoStreamModel, target: Target) -> tuple[bytes, float]:
    """Returns the graph, and its largest difference from PyTorch. Refuses one that differs by more than TOLERANCE."""
    content = _convert(model, target)
    unchanged = copy.deepcopy(model).eval()  # not `for_inference`, or a fault of that would be on both sides
    unchanged.fusion = unchanged.fusion.compact()
    batches = list(sample_crops(sum(_CHECKED_BATCHES), model.image_size).split(_CHECKED_BATCHES))
    expected = embed_batches(unchanged, batches, results_on=_CPU).tensors()
    difference = _largest_difference(_run(content, target.input_format(model), batches), expected)
    if not difference <= TOLERANCE:
        raise InputError(
            f"onnxruntime differs from PyTorch by {difference:.2g}, more than {TOLERANCE:g}; nothing is written"
        )
    return content, difference


def cosine_distance(found: Features, expected: Features) -> float:
    """Returns the mean of 1 - cosine between each crop's two embeddings: flat or two-part, whichever is more."""
    flat = (found.flat * expected.flat).sum(1)
    two_part = (found.two_part.u * expected.two_part.u).sum(1) * (found.two_part.v * expected.two_part.v).sum(1)
    return float(1 - torch.minimum(flat.mean(), two_part.mean()))


def _checked_int8(float32: bytes, input_format: InputFormat) -> tuple[bytes, float]:
    """Returns the graph in int8, and its `cosine_distance` from float32."""
    from reid_sparse.embedding.int8 import quantised

    crops = sample_crops(2 * _INT8_CROPS, input_format.image_size)
    content = quantised(float32, map(input_format.prepare, crops[0::2].split(8)))
    checked = crops[1::2]
    alone = _run(content, input_format, list(checked.split(1)))
    if not _largest_difference(_run(content, input_format, [checked]), alone) <= TOLERANCE:
        raise InputError("in int8, a crop's embedding would depend on the rest of its batch")
    found, expected = (
        embed_batches(OnnxModel(graph, Path("the export")), [checked], _CPU) for graph in (content, float32)
    )
    distance = cosine_distance(found, expected)
    if not distance <= INT8_TOLERANCE:
        raise InputError(
            f"this model does not keep its embeddings in int8: their cosine with those in float32 is "
            f"{1 - distance:.3f}, under {1 - INT8_TOLERANCE:g}"
        )
    return content, distance


@torch.no_grad()
def onnx_bytes(model: TwoStreamModel, target: str = "any", int8: bool = False) -> tuple[bytes, float]:
    """Returns what `export_onnx` writes, and what it returns."""
    content, difference = _checked_float32(model, TARGETS[target])
    if not int8:
        return content, difference
    return _checked_int8(content, TARGETS[target].input_format(model))


def export_onnx(
    model: TwoStreamModel, path: str | Path, target: str = "any", overwrite: bool = True, int8: bool = False
) -> float:
    """Writes the file only if onnxruntime agrees with PyTorch, and returns the largest difference.

    `target` is a key of TARGETS. With `int8`, it returns the mean of 1 - cosine between int8 and float32 instead.
    """
    content, difference = onnx_bytes(model, target, int8)
    write_atomically(Path(path), content, overwrite=overwrite)
    return difference
