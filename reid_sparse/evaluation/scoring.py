"""Embeds a test set, and scores both embeddings and the attributes."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from reid_sparse.data import UNKNOWN, Dataset
from reid_sparse.data.checks import label_matrix
from reid_sparse.data.image_store import ImageStore
from reid_sparse.embedding import Model, OnnxModel, embed_rows
from reid_sparse.evaluation.attribute_search import score_attribute_search
from reid_sparse.evaluation.camera_pairs import score_camera_pairs
from reid_sparse.files import cache_folder
from reid_sparse.model import side_by_side
from reid_sparse.processes import World
from reid_sparse.retrieval import AttributeScores, Embeddings, Scores, evaluate, roc, score_attributes

_FALSE_POSITIVE_RATES = (1e-2, 1e-3, 1e-4)
_CONCAT_WEIGHTS = (0.2, 0.35, 0.5, 0.7, 1.0)


def read_images(paths: Sequence[Path | bytes], size: tuple[int, int], world: World) -> ImageStore:
    """Decodes the images. The processes of one machine read a share each, into one file."""
    if world.size == 1:
        return ImageStore(paths, size)
    path = cache_folder() / world.on_main(lambda: f"images-{secrets.token_hex(8)}")
    try:
        shared = world.on_all(lambda: os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b"))
    finally:
        path.unlink(missing_ok=True)  # before it holds a picture, so that a kill leaves none
    return world.on_all(lambda: ImageStore(paths, size, shared, (world.local_rank, world.local_size)))


def read_test_images(dataset: Dataset, model: Model, world: World) -> ImageStore:
    """Decodes the queries and then the gallery, at the model's size."""
    return read_images([sample.path for sample in dataset.test], model.image_size, world)


def _attribute_scores(model: Model, dataset: Dataset, probabilities: Tensor) -> AttributeScores | None:
    """Scores the attributes that model and data both have, by name. A value that the data lacks is wrong."""
    by_name = dict(zip(model.attributes, probabilities.cpu().split(model.attribute_sizes, dim=1), strict=True))
    shared = {
        column: attribute for column, attribute in enumerate(dataset.attributes) if attribute.name in model.attributes
    }
    predicted = torch.empty(len(probabilities), len(shared), dtype=torch.long)
    for position, attribute in enumerate(shared.values()):
        values = attribute.values
        dataset_labels = [
            values.index(value) if value in values else UNKNOWN for value in model.attributes[attribute.name]
        ]
        predicted[:, position] = torch.tensor(dataset_labels)[by_name[attribute.name].argmax(1)]
    labels = torch.from_numpy(label_matrix(dataset.gallery)).long()[:, list(shared)]
    return score_attributes(predicted, labels, {attribute.name: attribute.values for attribute in shared.values()})


def _ranking_metrics(scores: Scores) -> dict[str, Any]:
    return {
        **{f"rank{k}": scores.rank(k) for k in (1, 5, 10)},
        "mAP": scores.mAP,
        "mAP_trapezoid": scores.mAP_trapezoid,
        "mINP": scores.mINP,
        "cmc": scores.cmc(),
    }


def describe(model: Model, dataset: Dataset) -> dict[str, Any]:
    """Returns the metrics that need no test set."""
    if isinstance(model, OnnxModel):
        head = {"fusion": "ONNX", "sparsity": [], "ranks": [], "live_ranks": [], "backend": "onnxruntime"}
    else:
        head = {"fusion": model.architecture.fusion, **model.fusion.describe()}
    return {
        **head,
        "labelled_by": model.provenance.labelled_by or dataset.labelled_by,
        "dataset": dataset.name,
        "synthetic": dataset.synthetic,
        "device": str(model.device),
    }


class Evaluation:
    """A model on a test set. `images` ends with the queries and the gallery."""

    def __init__(
        self, model: Model, dataset: Dataset, images: ImageStore, world: World, with_streams: bool = False
    ) -> None:
        self._model = model
        self.dataset = dataset
        self.protocol = dataset.protocol()
        fast_model = model.for_inference()
        gallery_rows = range(len(images) - len(dataset.gallery), len(images))
        query_rows = range(gallery_rows.start - len(dataset.query), gallery_rows.start)
        self.query = embed_rows(fast_model, images, query_rows, world, with_streams)
        self.gallery = embed_rows(fast_model, images, gallery_rows, world, with_streams)
        self.two_part = evaluate(self.query.two_part, self.gallery.two_part, *self.protocol)

    def _true_positive_rates(self, query: Embeddings, gallery: Embeddings) -> dict[str, Any]:
        curve = roc(query, gallery, *self.protocol)
        return {
            "tpr_at_fpr": {f"{rate:g}": curve.tpr_at(rate) for rate in _FALSE_POSITIVE_RATES if curve.can_show(rate)}
        }

    def _stream_metrics(self) -> dict[str, Any]:
        """Scores each stream of this model alone, and both side by side at each weight of g."""
        query_f, query_g = self.query.streams
        gallery_f, gallery_g = self.gallery.streams
        pairs = {"identity": (query_f, gallery_f), "attributes": (query_g, gallery_g)}
        for weight in _CONCAT_WEIGHTS:
            query = side_by_side(query_f, query_g, weight)
            pairs[f"concat {weight:g}"] = query, side_by_side(gallery_f, gallery_g, weight)
        return {name: _ranking_metrics(evaluate(*pair, *self.protocol)) for name, pair in pairs.items()}

    def metrics(self, rerank: bool = False) -> dict[str, Any]:
        """Returns every score, as metrics.json holds them."""
        two_parts = self.query.two_part, self.gallery.two_part
        flats = self.query.flat, self.gallery.flat
        metrics = _ranking_metrics(self.two_part) | self._true_positive_rates(*two_parts)
        metrics["flat"] = _ranking_metrics(evaluate(*flats, *self.protocol)) | self._true_positive_rates(*flats)
        if rerank:
            metrics["reranked"] = _ranking_metrics(evaluate(*two_parts, *self.protocol, rerank=True))
        if len(self.query.streams) == 2:
            metrics["streams"] = self._stream_metrics()
        attributes = _attribute_scores(self._model, self.dataset, self.gallery.probabilities)
        return {
            **metrics,
            **describe(self._model, self.dataset),
            "attributes": asdict(attributes) if attributes else None,
            "attribute_search": score_attribute_search(self._model.attributes, self.query.probabilities, self.dataset),
            "camera_pairs": score_camera_pairs(self.dataset, *two_parts),
            "queries": len(self.dataset.query),
            "skipped_queries": self.two_part.skipped_queries,
            "gallery": len(self.dataset.gallery),
            "test_people": len({sample.identity for sample in self.dataset.test}),
        }
