"""Embeds a test set, and scores both embeddings and the attributes."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from reid_sparse.data import UNKNOWN, Dataset
from reid_sparse.data.checks import label_matrix
from reid_sparse.data.images import to_model_input
from reid_sparse.data.store import ImageStore
from reid_sparse.files import cache_folder
from reid_sparse.model import TwoStreamModel
from reid_sparse.model.two_stream import side_by_side
from reid_sparse.precision import exact_float32
from reid_sparse.retrieval import AttributeScores, Roc, Scores, TwoPart, evaluate, roc, score_attributes
from reid_sparse.training.world import World

_BATCH = 64
_FALSE_POSITIVE_RATES = (1e-2, 1e-3, 1e-4)
_CONCAT_WEIGHTS = (0.2, 0.35, 0.5, 0.7, 1.0)


def read_images(paths: Sequence[Path], size: tuple[int, int], world: World) -> ImageStore:
    """The processes of one machine read a share each, into one file."""
    if world.size == 1:
        return ImageStore(paths, size)
    name = world.by_leader(lambda: f"images-{secrets.token_hex(8)}")
    try:
        return world.together(lambda: ImageStore(paths, size, cache_folder() / name, world.local))
    finally:
        (cache_folder() / name).unlink(missing_ok=True)  # all hold it open by now


@dataclass(frozen=True)
class Embedded:
    two_part: TwoPart
    flat: Tensor
    attributes: Tensor  # [n, attributes]: the index of the likeliest value
    f: Tensor  # these two have no channels unless they were asked for
    g: Tensor


@torch.no_grad()
def embed(
    model: TwoStreamModel, images: ImageStore, rows: range | np.ndarray, world: World, streams: bool = False
) -> Embedded:
    """In float32, on the model's device. Each process takes whole batches, and all get the whole result."""
    starts = range(0, len(rows), _BATCH)
    mine, pieces = [starts[n] for n in world.share(len(starts))], []
    for start in tqdm(mine or [len(rows)], "embedding", leave=False, unit="batch", disable=not world.leads or None):
        with exact_float32(model.device):
            out = model(to_model_input(images[rows[start : start + _BATCH]].to(model.device)))
        choices = torch.cat([out.z[:, :0], *(logits.argmax(1, True).float() for logits in out.attribute_logits)], 1)
        parts = [out.u, out.v, out.z, choices, *(x if streams else x[:, :0] for x in (out.f, out.g))]
        pieces.append(torch.cat(parts, 1))
    whole = world.gather(torch.cat(pieces), mine[0] if mine else 0, len(rows))
    u, v, z, choices, f, g = whole.split([part.shape[1] for part in parts], 1)
    return Embedded(TwoPart(u, v), z, choices.long(), f, g)


def _attribute_scores(model: TwoStreamModel, dataset: Dataset, choices: Tensor) -> AttributeScores | None:
    """Of the attributes that model and data both have, by name. A value that the data lacks is wrong."""
    labels, names = torch.from_numpy(label_matrix(dataset.gallery)).long(), list(model.attributes)
    common = {n: attribute for n, attribute in enumerate(dataset.attributes) if attribute.name in model.attributes}
    predicted = torch.empty(len(choices), len(common), dtype=torch.long)
    for column, attribute in enumerate(common.values()):
        own = model.attributes[attribute.name]
        places = [attribute.values.index(value) if value in attribute.values else UNKNOWN for value in own]
        predicted[:, column] = torch.tensor(places)[choices[:, names.index(attribute.name)].cpu()]
    return score_attributes(predicted, labels[:, list(common)], {a.name: a.values for a in common.values()})


def _figures(scores: Scores, curve: Roc | None = None) -> dict[str, Any]:
    figures: dict[str, Any] = {f"rank{k}": scores.rank(k) for k in (1, 5, 10)}
    figures |= {"mAP": scores.mAP, "mAP_trapezoid": scores.mAP_trapezoid, "mINP": scores.mINP}
    figures["cmc"] = scores.cmc()
    if curve:
        figures["tpr_at_fpr"] = {f"{r:g}": curve.tpr_at(r) for r in _FALSE_POSITIVE_RATES if curve.can_show(r)}
    return figures


def describe(model: TwoStreamModel, dataset: Dataset) -> dict[str, Any]:
    """Returns the metrics that need no test set."""
    fusion = model.fusion
    return {
        "fusion": model.architecture.fusion,
        "sparsity": list(fusion.live.sparsity) if fusion else [],
        "ranks": list(fusion.ranks) if fusion else [],
        "live_ranks": list(fusion.live.counts) if fusion else [],
        "dataset": dataset.name,
        "synthetic": dataset.synthetic,
        "device": str(model.device),
    }


class Evaluation:
    """A model on a test set. `images` ends with the queries and the gallery."""

    def __init__(
        self, model: TwoStreamModel, dataset: Dataset, images: ImageStore, world: World, streams: bool = False
    ) -> None:
        self._model = model
        self.dataset = dataset
        self.protocol = dataset.protocol()
        fast, border = model.for_inference(), len(images) - len(dataset.gallery)
        sides = range(border - len(dataset.query), border), range(border, len(images))
        self.query, self.gallery = (embed(fast, images, rows, world, streams) for rows in sides)
        self.two_part = evaluate(self.query.two_part, self.gallery.two_part, *self.protocol)

    def _both(self, query: Any, gallery: Any, scores: Scores | None = None) -> dict[str, Any]:
        return _figures(scores or evaluate(query, gallery, *self.protocol), roc(query, gallery, *self.protocol))

    def _stream_figures(self) -> dict[str, Any]:
        """Each stream of this model alone, and both side by side at each weight of g."""
        sides = self.query, self.gallery
        pairs = {"identity": [side.f for side in sides], "attributes": [side.g for side in sides]}
        pairs |= {f"concat {w:g}": [side_by_side(side.f, side.g, w) for side in sides] for w in _CONCAT_WEIGHTS}
        return {name: _figures(evaluate(query, gallery, *self.protocol)) for name, (query, gallery) in pairs.items()}

    def metrics(self, rerank: bool = False) -> dict[str, Any]:
        model, dataset, query, gallery = self._model, self.dataset, self.query, self.gallery
        fusion, attributes = model.fusion, _attribute_scores(model, dataset, gallery.attributes)
        metrics = self._both(query.two_part, gallery.two_part, self.two_part)
        metrics["flat"] = self._both(query.flat, gallery.flat) if fusion else dict(metrics)
        if rerank:
            metrics["reranked"] = _figures(evaluate(query.two_part, gallery.two_part, *self.protocol, rerank=True))
        if query.f.shape[1] and query.g.shape[1]:
            metrics["streams"] = self._stream_figures()
        return (
            metrics
            | describe(model, dataset)
            | {
                "attributes": asdict(attributes) if attributes else None,
                "queries": len(dataset.query),
                "skipped_queries": self.two_part.skipped_queries,
                "gallery": len(dataset.gallery),
                "test_people": len({sample.identity for sample in dataset.test}),
            }
        )
