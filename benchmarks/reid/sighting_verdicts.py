"""Measures how often the threshold from people in one frame lets a stranger match, and how often it finds a person.

    python -m benchmarks.reid.sighting_verdicts runs/cpu/model.safetensors Market-1501-v15.09.15 cuhk03.csv

It needs many people on several cameras, so sightings are made of a labelled set of crops: a person's crops on one
camera are pooled, and each is taken to have shared a frame with four others of that camera.
"""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument, mean_embedding
from reid_sparse import Extractor
from reid_sparse.cli.options import positive
from reid_sparse.data import Dataset, load_dataset
from reid_sparse.retrieval import concatenated, similarity
from reid_sparse.retrieval.same_frame import fit_cameras
from reid_sparse.video.stills import MAX_STILLS

_DEALS = 100
_MAX_PEOPLE = 200
_LATER_NEIGHBOURS = 2  # with whom a sighting shares a frame, beside as many earlier ones


class PooledSightings:
    """A sighting for each test person and camera, with the cosines of two kinds of query: [queries, sightings]."""

    def __init__(self, dataset: Dataset, extractor: Extractor) -> None:
        identities = sorted({sample.identity for sample in dataset.query})[-_MAX_PEOPLE:]
        cameras = list(dict.fromkeys(sample.camera for sample in dataset.test))
        crops = defaultdict(list)
        for sample in dataset.test:
            if sample.identity in identities:
                crops[identities.index(sample.identity), cameras.index(sample.camera)].append(sample.path)
        self.people, self.cameras = np.array(list(crops)).T
        stills = [extractor.embed_two_part(paths[:MAX_STILLS]) for paths in crops.values()]
        items = concatenated([mean_embedding(track) for track in stills])
        single_crops = concatenated([track[:1] for track in stills])
        self.cosines = {"one crop": similarity(single_crops, items), "a track": similarity(items, items)}

    def thresholds(self, indexed: np.ndarray, rate: float, rng: np.random.Generator) -> torch.Tensor:
        """Returns the threshold of each of the `indexed` sightings."""
        pairs = []
        for camera in np.unique(self.cameras[indexed]):
            passing = rng.permutation(indexed[self.cameras[indexed] == camera])
            pairs += [
                (row, later) for place, row in enumerate(passing) for later in passing[place + 1 :][:_LATER_NEIGHBOURS]
            ]
        first, second = np.array(pairs).T
        fits = fit_cameras(self.cosines["a track"][first, second], torch.from_numpy(self.cameras[first]))
        item_fits = [fits.get(camera) or fits.get(None) for camera in self.cameras[indexed].tolist()]
        return torch.tensor([fit.threshold(len(indexed), rate) if fit else torch.inf for fit in item_fits])

    def match_rates(self, size: int, rate: float) -> list[FigureRow]:
        """Returns the percentages of each kind of query that get a match, over random indexes of `size` people."""
        rng = np.random.default_rng(0)
        strangers = defaultdict(list)
        present = defaultdict(list)
        for _ in range(_DEALS):
            is_present = np.isin(self.people, rng.permutation(np.unique(self.people))[:size])
            indexed = np.flatnonzero(is_present)
            thresholds = self.thresholds(indexed, rate, rng)
            is_same_person = self.people[:, None] == self.people[indexed]
            is_true = is_same_person & (self.cameras[:, None] != self.cameras[indexed])
            for query, cosines in self.cosines.items():
                matches = (cosines[:, indexed] > thresholds).numpy()
                strangers[query].append(matches[~is_present].any(1).mean())
                present[query].append((matches & is_true)[is_true.any(1)].any(1).mean())
        return [
            {
                "query": query,
                "present_match": 100 * fmean(present[query]),
                "strangers_match": 100 * fmean(strangers[query]),
            }
            for query in self.cosines
        ]


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    parser.add_argument("data", type=Path, nargs="+", help="datasets with named cameras")
    parser.add_argument("--people", type=positive, nargs="+", default=[12, 100], help="in an index (default: 12 100)")
    parser.add_argument("--false-accept-rate", type=float, default=0.01, help="(default: 0.01)")
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    rows = []
    for path in args.data:
        sightings = PooledSightings(load_dataset(path), extractor)
        labels = {
            "model": model_label(args.model),
            "false_accept_rate": f"{100 * args.false_accept_rate:g}%",
            "data": file_label(path),
        }
        for size in args.people:
            if size >= sightings.people.max() + 1:
                raise SystemExit(f"error: an index of {size} people leaves no strangers in {path}")
            rows += [
                labels | {"people": str(size)} | row for row in sightings.match_rates(size, args.false_accept_rate)
            ]
    report_rows(args, rows)


if __name__ == "__main__":
    main()
