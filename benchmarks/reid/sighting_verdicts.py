"""How often the threshold from people in one frame lets a stranger match, and how often it finds a person.

It needs many people on several cameras, so sightings are made of a labelled set of crops: a person's crops on one
camera are pooled, and each is taken to have shared a frame with four others of that camera.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness.command_line import make_parser, print_table, write_json
from reid_sparse import Extractor
from reid_sparse.cli.options import positive
from reid_sparse.data import Dataset, load_dataset
from reid_sparse.retrieval import TwoPart, similarity
from reid_sparse.retrieval.embeddings import pooled
from reid_sparse.retrieval.same_frame import fit_cameras
from reid_sparse.video.stills import STILLS

_DEALS = 100
_MOST_PEOPLE = 200


class Sightings:
    """One for each test person and camera, with the cosines of two kinds of query: [queries, sightings]."""

    def __init__(self, dataset: Dataset, extractor: Extractor) -> None:
        identities = sorted({sample.identity for sample in dataset.query})[-_MOST_PEOPLE:]
        cameras = list(dict.fromkeys(sample.camera for sample in dataset.test))
        crops = defaultdict(list)
        for sample in dataset.test:
            if sample.identity in identities:
                crops[identities.index(sample.identity), cameras.index(sample.camera)].append(sample.path)
        self.people, self.cameras = np.array(list(crops)).T
        stills = [extractor.embed_two_part(paths[:STILLS]) for paths in crops.values()]
        items = _stacked([pooled(track, torch.ones(1, len(track))) for track in stills])
        single_crops = _stacked([track[:1] for track in stills])
        self.cosines = {"one crop": similarity(single_crops, items), "a track": similarity(items, items)}

    def thresholds(self, indexed: np.ndarray, rate: float, rng: np.random.Generator) -> torch.Tensor:
        """Returns the threshold of each of the `indexed` sightings."""
        pairs = []
        for camera in np.unique(self.cameras[indexed]):
            passing = rng.permutation(indexed[self.cameras[indexed] == camera])
            pairs += [(one, other) for place, one in enumerate(passing) for other in passing[place + 1 : place + 3]]
        first, second = np.array(pairs).T
        fits = fit_cameras(self.cosines["a track"][first, second], torch.from_numpy(self.cameras[first]))
        item_fits = [fits.get(camera) or fits.get(None) for camera in self.cameras[indexed].tolist()]
        return torch.tensor([fit.threshold(len(indexed), rate) if fit else torch.inf for fit in item_fits])

    def rates(self, size: int, rate: float) -> dict[str, float]:
        """Returns the shares of queries that get a match, over random indexes of `size` people."""
        rng = np.random.default_rng(0)
        shares = defaultdict(list)
        for _ in range(_DEALS):
            is_present = np.isin(self.people, rng.permutation(np.unique(self.people))[:size])
            indexed = np.flatnonzero(is_present)
            thresholds = self.thresholds(indexed, rate, rng)
            is_same_person = self.people[:, None] == self.people[indexed]
            is_true = is_same_person & (self.cameras[:, None] != self.cameras[indexed])
            for query, cosines in self.cosines.items():
                matches = (cosines[:, indexed] > thresholds).numpy()
                shares[f"strangers, {query}"].append(matches[~is_present].any(1).mean())
                shares[f"present, {query}"].append((matches & is_true)[is_true.any(1)].any(1).mean())
        return {name: float(np.mean(dealt)) for name, dealt in sorted(shares.items())}


def _stacked(rows: list[TwoPart]) -> TwoPart:
    return TwoPart(torch.cat([row.u for row in rows]), torch.cat([row.v for row in rows]))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="a run's model.safetensors")
    parser.add_argument("data", type=Path, nargs="+", help="datasets with named cameras")
    parser.add_argument("--people", type=positive, nargs="+", default=[12, 100], help="in an index (default: 12 100)")
    parser.add_argument("--false-accept-rate", type=float, default=0.01, help="(default: 0.01)")
    args = parser.parse_args()
    extractor = Extractor.load(args.model, args.device)
    results = {}
    for path in args.data:
        sightings = Sightings(load_dataset(path), extractor)
        for size in args.people:
            if size >= sightings.people.max() + 1:
                raise SystemExit(f"error: an index of {size} people leaves no strangers in {path}")
            results[f"{path}, {size} people"] = sightings.rates(size, args.false_accept_rate)
    rows = [["match", *next(iter(results.values()))]]
    rows += [[name, *(f"{share:.1%}" for share in rates.values())] for name, rates in results.items()]
    print_table("", rows)
    write_json(args, results=results)


if __name__ == "__main__":
    main()
