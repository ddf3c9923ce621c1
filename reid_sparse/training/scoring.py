"""Embeds a test set, and scores both embeddings and the attributes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm import tqdm

from reid_sparse.data import Dataset
from reid_sparse.data.images import to_model_input
from reid_sparse.model import TwoStreamModel
from reid_sparse.retrieval import AttributeScores, Scores, TwoPart, evaluate, score_attributes

_BATCH = 64


@dataclass(frozen=True)
class Embedded:
    two_part: TwoPart
    flat: Tensor
    attributes: Tensor  # [n, attributes]: the index of the likeliest value


@dataclass(frozen=True)
class Evaluation:
    two_part: Scores
    flat: Scores
    attributes: AttributeScores | None  # over the labelled gallery images
    query: Embedded
    gallery: Embedded


@torch.no_grad()
def embed(model: TwoStreamModel, pixels: Tensor, label: str) -> Embedded:
    """`pixels` is uint8 [n, height, width, 3]. The result is on the model's device."""
    device, batches = model.fusion.core.device, []
    for batch in tqdm(pixels.split(_BATCH), desc=label, unit="batch", leave=False, disable=None):
        out = model(to_model_input(batch.to(device)))
        choices = out.z.new_empty(len(batch), len(model.attributes), dtype=torch.long)
        for n, logits in enumerate(out.attribute_logits):
            choices[:, n] = logits.argmax(1)
        batches.append((out.u, out.v, out.z, choices))
    u, v, z, choices = map(torch.cat, zip(*batches, strict=True))
    return Embedded(TwoPart(u, v), z, choices)


def score(model: TwoStreamModel, dataset: Dataset, query_pixels: Tensor, gallery_pixels: Tensor) -> Evaluation:
    model = model.for_inference()
    query, gallery = embed(model, query_pixels, "embedding queries"), embed(model, gallery_pixels, "embedding gallery")
    identities = [[sample.identity for sample in split] for split in (dataset.query, dataset.gallery)]
    cameras = [[sample.camera for sample in split] for split in (dataset.query, dataset.gallery)]
    protocol = identities[0], identities[1], cameras[0], cameras[1]
    labels = torch.tensor([sample.labels for sample in dataset.gallery], dtype=torch.long)
    return Evaluation(
        two_part=evaluate(query.two_part, gallery.two_part, *protocol),
        flat=evaluate(query.flat, gallery.flat, *protocol),
        attributes=score_attributes(gallery.attributes.cpu(), labels, model.attribute_sizes),
        query=query,
        gallery=gallery,
    )
