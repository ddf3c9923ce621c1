"""A model as ONNX, in standard operators."""

import json
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from reid_sparse.errors import InputError
from reid_sparse.files import write_atomically
from reid_sparse.inference.network import OUTPUTS, Deployed
from reid_sparse.inference.plain_network import PlainNetwork
from reid_sparse.model import TwoStreamModel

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
        self.outputs = min(target.outputs, len(OUTPUTS) - (not model.attributes))
        inner = self.network.model  # its own normalisation takes up where the target's ends
        inner.mean = target.prepare(inner.mean)
        inner.std = inner.std / torch.tensor(target.std).view(3, 1, 1)
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.network(images)[: self.outputs]


def _sample(model: TwoStreamModel, batch: int) -> Tensor:
    """Blocks of colour with noise: nearer to a photograph than noise alone."""
    generator, size = torch.Generator().manual_seed(batch), model.architecture.image_size
    blocks = torch.nn.functional.interpolate(torch.rand(batch, 3, 4, 2, generator=generator), size)
    return blocks.lerp(torch.rand(batch, 3, *size, generator=generator), 0.2)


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
            (_sample(model, 3),),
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
    network = Deployed(model)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for batch in _CHECKED_BATCHES:
        images = _sample(model, batch)
        outputs = session.run(None, {"images": TARGETS[target].prepare(images).numpy()})
        for found, expected in zip(outputs, network(images)[: TARGETS[target].outputs], strict=True):
            differences.append((torch.from_numpy(found) - expected).abs().max())
    if not (worst := float(torch.stack(differences).max())) <= TOLERANCE:
        raise InputError(
            f"onnxruntime differs from PyTorch by {worst:.2g}, more than {TOLERANCE:g}; nothing is written"
        )
    write_atomically(Path(path), content, overwrite=overwrite)
    return worst
