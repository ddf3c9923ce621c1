"""The one loop that takes images through a model. Scoring, the refit, `Extractor` and the check of ONNX all use it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.embedding.models import Model
from reid_sparse.embedding.onnx_model import OnnxModel
from reid_sparse.model import Outputs, TwoStreamModel
from reid_sparse.precision import exact_float32
from reid_sparse.processes import World
from reid_sparse.retrieval import TwoPart

BATCH_SIZE = 64


@dataclass(frozen=True)
class Features:
    """What a model gives for some images. Each tensor has a row for each image, and embeddings have length 1."""

    flat: Tensor
    two_part: TwoPart
    probabilities: Tensor  # of every value of every attribute, in the model's order
    streams: tuple[Tensor, ...] = ()  # if they were asked for: f and g, as far as the model has them

    @classmethod
    def of(cls, outputs: Outputs, with_streams: bool = False) -> "Features":
        z, u, v = (functional.normalize(embedding, dim=1) for embedding in (outputs.z, outputs.u, outputs.v))
        per_attribute = [logits.softmax(1) for logits in outputs.attribute_logits]
        probabilities = torch.cat(per_attribute, dim=1) if per_attribute else z.new_empty(len(z), 0)
        streams = tuple(features for features in (outputs.f, outputs.g) if with_streams and features is not None)
        return cls(z, TwoPart(u, v), probabilities, streams)

    @classmethod
    def from_tensors(cls, tensors: Iterable[Tensor]) -> "Features":
        flat, u, v, probabilities, *streams = tensors
        return cls(flat, TwoPart(u, v), probabilities, tuple(streams))

    def tensors(self) -> list[Tensor]:
        return [self.flat, *self.two_part, self.probabilities, *self.streams]


def _run_in_torch(model: TwoStreamModel, pixels: Tensor, with_streams: bool, dtype: torch.dtype) -> list[Tensor]:
    images = to_model_input(pixels.to(model.device))
    with exact_float32(model.device) if dtype == torch.float32 else torch.autocast(model.device.type, dtype):
        outputs = model(images).in_float32()
    return Features.of(outputs, with_streams).tensors()


@torch.no_grad()
def embed_batches(
    model: Model,
    batches: Iterable[Tensor],
    results_on: torch.device,
    with_streams: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Features:
    """Runs the model on at least one batch of uint8 pixels [n, height, width, 3], which may be empty.

    An ONNX model has no streams, and computes as its file says and not in `dtype`.
    """
    pieces = []
    for pixels in batches:
        non_empty = pixels if len(pixels) else pixels.new_zeros(1, *pixels.shape[1:])  # some backbones need it
        if isinstance(model, OnnxModel):
            tensors = model.embed(non_empty)
        else:
            tensors = _run_in_torch(model, non_empty, with_streams, dtype)
        pieces.append([tensor[: len(pixels)].to(results_on) for tensor in tensors])
    return Features.from_tensors(map(torch.cat, zip(*pieces, strict=True)))


def embed_rows(
    model: Model,
    images: ImageStore,
    rows: range | np.ndarray,
    world: World,
    with_streams: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Features:
    """Embeds some stored images, on the model's device. Each process takes whole batches, and all get the result."""
    all_starts = range(0, len(rows), BATCH_SIZE)
    starts = [all_starts[number] for number in world.share(len(all_starts))] or [len(rows)]
    progress = tqdm(starts, "embedding", leave=False, unit="batch", disable=not world.is_main or None)
    count = min(starts[-1] + BATCH_SIZE, len(rows)) - starts[0]
    results: list[Tensor] = []  # filled in place, since joining pieces would need the memory twice
    for start in progress:
        pixels = images[rows[start : start + BATCH_SIZE]]
        batch = embed_batches(model, [pixels], model.device, with_streams, dtype).tensors()
        results = results or [tensor.new_empty(count, tensor.shape[1]) for tensor in batch]
        for result, tensor in zip(results, batch, strict=True):
            result[start - starts[0] :][:BATCH_SIZE] = tensor
    return Features.from_tensors(world.gather(result, starts[0], len(rows)) for result in results)
