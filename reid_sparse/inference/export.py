"""A model as ONNX, in standard operators."""

import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor

from reid_sparse.errors import InputError
from reid_sparse.files import write_atomically
from reid_sparse.inference.network import OUTPUTS, Deployed
from reid_sparse.model import TwoStreamModel

TOLERANCE = 1e-4  # of any entry of any output; all lie from -1 to 1
_CHECKED_BATCHES = (1, 2, 5)
_OPSET = 18


def _sample(model: TwoStreamModel, batch: int) -> Tensor:
    """Blocks of colour with noise: nearer to a photograph than noise alone."""
    generator, size = torch.Generator().manual_seed(batch), model.architecture.image_size
    blocks = torch.nn.functional.interpolate(torch.rand(batch, 3, 4, 2, generator=generator), size)
    return blocks.lerp(torch.rand(batch, 3, *size, generator=generator), 0.2)


def _metadata(model: TwoStreamModel) -> dict[str, str]:
    height, width = model.architecture.image_size
    return {
        "format": "reid_sparse onnx",
        "version": "1",
        "input_layout": "NCHW",
        "input_height": str(height),
        "input_width": str(width),
        "input_range": "0 to 1",
        "channel_order": "RGB",
        "resize": "Pillow's BILINEAR on uint8, without keeping the aspect; normalisation is inside the graph",
        "attributes": json.dumps(model.attributes),
    }


def _convert(model: TwoStreamModel) -> bytes:
    network = Deployed(model).to(memory_format=torch.contiguous_format)
    if network.model.fusion:
        network.model.fusion.backend = "reference"
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it skips
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network,
            (_sample(model, 3),),
            input_names=["images"],
            output_names=OUTPUTS if model.attributes else OUTPUTS[:3],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(_metadata(model))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto.SerializeToString()


@torch.no_grad()
def export_onnx(model: TwoStreamModel, path: str | Path) -> float:
    """Writes the file only if onnxruntime agrees with PyTorch, and returns the largest difference."""
    import onnxruntime

    content, network = _convert(model), Deployed(model)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for batch in _CHECKED_BATCHES:
        images = _sample(model, batch)
        for found, expected in zip(session.run(None, {"images": images.numpy()}), network(images), strict=True):
            differences.append((torch.from_numpy(found) - expected).abs().max())
    if not (worst := float(torch.stack(differences).max())) <= TOLERANCE:
        raise InputError(
            f"onnxruntime differs from PyTorch by {worst:.2g}, more than {TOLERANCE:g}; nothing is written"
        )
    write_atomically(Path(path), content)
    return worst
