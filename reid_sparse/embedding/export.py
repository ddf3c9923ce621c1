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
from reid_sparse.embedding.batches import embed_batches
from reid_sparse.embedding.plain_network import PlainNetwork
from reid_sparse.errors import InputError
from reid_sparse.files import write_atomically
from reid_sparse.model import TwoStreamModel

OUTPUTS = ("embedding", "identity_part", "attribute_part", "attribute_probabilities")
TOLERANCE = 1e-4  # of any entry of any output; all lie from -1 to 1
_CHECKED_BATCHES = (1, 2, 5)
_OPSET = 18


@dataclass(frozen=True)
class Target:
    """What a program that loads the file feeds it, and takes from it."""

    input_range: str = "0 to 1"
    mean: tuple[float, float, float] = (0, 0, 0)  # that it takes from pixels of 0 to 1, before it divides by `std`
    std: tuple[float, float, float] = (1, 1, 1)
    outputs: int = len(OUTPUTS)  # the first so many

    def prepare(self, images: Tensor) -> Tensor:
        return (images - torch.tensor(self.mean).view(3, 1, 1)) / torch.tensor(self.std).view(3, 1, 1)


TARGETS = {
    "any": Target(),
    "boxmot": Target(
        "0 to 1, less ImageNet's mean and over its deviation", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), outputs=1
    ),
    "ultralytics": Target(outputs=1),
}


class _Exported(nn.Module):
    def __init__(self, model: TwoStreamModel, target: Target) -> None:
        super().__init__()
        self.network = PlainNetwork(model)
        available = len(OUTPUTS) if model.attributes else len(OUTPUTS) - 1
        self.outputs = min(target.outputs, available)
        inner = self.network.model  # its own normalisation takes up where the target's ends
        inner.mean = target.prepare(inner.mean)
        inner.std = inner.std / torch.tensor(target.std).view(3, 1, 1)
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.network(images)[: self.outputs]


def _sample(model: TwoStreamModel, batch: int) -> Tensor:
    """Returns uint8 pixels: blocks of colour with noise, which is nearer to a photograph than noise alone."""
    generator = torch.Generator().manual_seed(batch)
    size = model.architecture.image_size
    blocks = torch.nn.functional.interpolate(torch.rand(batch, 3, 4, 2, generator=generator), size)
    images = blocks.lerp(torch.rand(batch, 3, *size, generator=generator), 0.2)
    return (255 * images).to(torch.uint8).permute(0, 2, 3, 1)


def _metadata(model: TwoStreamModel, target: Target) -> dict[str, str]:
    height, width = model.architecture.image_size
    return {
        "format": "reid_sparse onnx",
        "version": "1",
        "input_layout": "NCHW",
        "input_height": str(height),
        "input_width": str(width),
        "input_range": target.input_range,
        "channel_order": "RGB",
        "resize": "Pillow's BILINEAR on uint8, without keeping the aspect",
        "attributes": json.dumps(model.attributes),
    }


def _convert(model: TwoStreamModel, target: Target) -> bytes:
    network = _Exported(model, target)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it skips
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network,
            (to_model_input(_sample(model, 3)).contiguous(),),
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


@torch.no_grad()
def export_onnx(model: TwoStreamModel, path: str | Path, target: str = "any", overwrite: bool = True) -> float:
    """Writes the file only if onnxruntime agrees with PyTorch, and returns the largest difference.

    `target` is a key of TARGETS.
    """
    import onnxruntime

    content = _convert(model, TARGETS[target])
    unchanged = copy.deepcopy(model).eval()  # not `for_inference`, or a fault of that would be on both sides
    unchanged.fusion = unchanged.fusion.compact()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for batch in _CHECKED_BATCHES:
        pixels = _sample(model, batch)
        images = TARGETS[target].prepare(to_model_input(pixels)).contiguous()
        outputs = session.run(None, {"images": images.numpy()})
        expected = embed_batches(unchanged, [pixels], results_on=images.device).tensors()
        for found, right in zip(outputs, expected, strict=False):  # a target may take only the first
            differences.append((torch.from_numpy(found) - right).abs().max())
    worst = float(torch.stack(differences).max())
    if not worst <= TOLERANCE:
        raise InputError(
            f"onnxruntime differs from PyTorch by {worst:.2g}, more than {TOLERANCE:g}; nothing is written"
        )
    write_atomically(Path(path), content, overwrite=overwrite)
    return worst
