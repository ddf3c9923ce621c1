"""How often search says "match" and "absent", of strangers and of people who are in the index.

Each test set's people are dealt into three groups: one to calibrate on, one in the index, and strangers. A person
in the index is searched for from one camera, whose crops of them are kept out of it.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from command_line import make_parser, print_table, write_json
from tqdm import trange

from reid_sparse import Extractor
from reid_sparse.cli.options import positive
from reid_sparse.data import Dataset, load_dataset
from reid_sparse.errors import InputError
from reid_sparse.index import Index, MemoryCrop, Tags, Vectors, put_crops
from reid_sparse.model import read_model
from reid_sparse.retrieval import Calibration, TwoPart
from reid_sparse.search.strangers import own_calibration
from reid_sparse.search.verdict import answer_by_images
from reid_sparse.training.finish import held_out_calibration

Person = list[list[int]]  # the rows of their crops, camera by camera
Key = tuple[str, str, str]  # the index, the calibration and the query


@dataclass(frozen=True)
class TestSet:
    """A dataset, with the embeddings of its test images."""

    dataset: Dataset
    embeddings: TwoPart
    people: list[Person]  # those on several cameras

    @classmethod
    def of(cls, dataset: Dataset, extractor: Extractor) -> "TestSet":
        queried = {sample.identity for sample in dataset.query}
        crops: dict[str, dict] = defaultdict(lambda: defaultdict(list))
        for row, sample in enumerate(dataset.test):
            if sample.identity in queried:
                crops[sample.identity][sample.camera].append(row)
        people = [list(by_camera.values()) for by_camera in crops.values() if len(by_camera) > 1]
        return cls(dataset, extractor.embed_two_part([sample.path for sample in dataset.test]), people)


def _rows(people: Sequence[Person]) -> list[int]:
    return [row for person in people for view in person for row in view]


def _make_index(path: Path, data: TestSet, rows: list[int]) -> Index:
    embeddings = data.embeddings[rows]
    index = Index.create(path, model="benchmark", attribute_width=embeddings.v.shape[1])
    crops = [MemoryCrop(str(row), Tags(data.dataset.test[row].camera), str(row), row, thumbnail=b"") for row in rows]
    put_crops(index.store, crops, lambda places: Vectors(embeddings[places], torch.zeros(len(places), 0)))
    return index


class Calibrations(NamedTuple):
    """What a search is given to set its thresholds by."""

    name: str
    own: Calibration | None
    stored: Calibration | None


def _calibrations(
    data: TestSet, rows: list[int], index: Index, stored: Calibration | None, cohort: TwoPart | None
) -> Iterator[Calibrations]:
    """Yields those to try. On the model's own cameras, the stored one is made again on these rows alone."""
    samples = [data.dataset.test[row] for row in rows]
    embeddings = data.embeddings[rows]
    identities = [sample.identity for sample in samples]
    if stored is None:
        remade = held_out_calibration("", embeddings, samples, embeddings, identities, cohort)
        yield Calibrations("stored", own=None, stored=remade)
    else:
        yield Calibrations("stored", own=None, stored=stored)
        yield Calibrations("own", own=own_calibration("", embeddings, identities, index, cohort), stored=stored)


def _statuses(
    index: Index, queries: Sequence[TwoPart], calibrations: Calibrations, cohort: TwoPart | None, rate: float
) -> list[str]:
    return [
        answer_by_images(
            index,
            query,
            index_calibration=calibrations.own,
            model_calibration=calibrations.stored,
            cohort=cohort,
            top=1,
            rate=rate,
        ).status
        for query in queries
    ]


def deal(
    data: TestSet, seed: int, cohort: TwoPart | None, stored: Calibration | None, rate: float
) -> Iterator[tuple[Key, str, list[str]]]:
    """Yields what was tried, on whom, and the status of each query. `stored` is None on the model's own cameras."""
    rng = np.random.default_rng(seed)
    shuffled = [data.people[n] for n in rng.permutation(len(data.people))]
    people = [[person[n] for n in rng.permutation(len(person))] for person in shuffled]
    calibrators = people[::3]
    present = people[1::3]
    strangers = people[2::3]
    views = {
        "present": [person[0] for person in present],
        "strangers": [view for person in strangers for view in person[:2]],
    }
    indexed = _rows([person[1:] for person in present])
    one_crop_each = [person[1][0] for person in present]
    indexes = [("all crops", indexed, cohort), ("one crop each", one_crop_each, cohort)]
    if stored is None and cohort is not None:
        indexes.append(("all crops, no handicap", indexed, None))
    for kind, rows, its_cohort in indexes:
        with tempfile.TemporaryDirectory() as folder:
            index = _make_index(Path(folder, "items"), data, rows)
            for calibrations in _calibrations(data, _rows(calibrators), index, stored, its_cohort):
                for who, their_views in views.items():
                    single = [data.embeddings[[int(rng.choice(view))]] for view in their_views]
                    several = [data.embeddings[view] for view in their_views]
                    for query_kind, queries in (("one crop", single), ("one camera's", several)):
                        key = (kind, calibrations.name, query_kind)
                        yield key, who, _statuses(index, queries, calibrations, its_cohort, rate)


def measure(data: TestSet, deals: int, cohort: TwoPart | None, stored: Calibration | None, rate: float) -> list[dict]:
    """Returns a row for each kind of index, calibration and query, with the shares of "match" and "absent"."""
    counts: dict[Key, dict[str, Counter]] = defaultdict(lambda: defaultdict(Counter))
    for seed in trange(deals, desc=data.dataset.name, leave=False, disable=None):
        for key, who, statuses in deal(data, seed, cohort, stored, rate):
            counts[key][who].update(statuses)
    rows = []
    for key, by_whom in counts.items():
        row: dict = dict(zip(("index", "calibration", "query"), key, strict=True))
        for who, count in by_whom.items():
            row |= {f"{who}: {status}": count[status] / count.total() for status in ("match", "absent")}
        rows.append(row)
    return rows


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="a run's model.safetensors")
    parser.add_argument("--home", type=Path, help="the dataset that the model was trained and scored on")
    parser.add_argument("--away", type=Path, nargs="+", default=[], help="datasets of other cameras")
    parser.add_argument("--deals", type=positive, default=10, help="random deals of the people (default: 10)")
    parser.add_argument(
        "--false-accept-rate", type=float, default=0.01, metavar="R", help="the rate to ask for (default: 0.01)"
    )
    args = parser.parse_args()
    places = list(args.away)
    if args.home and args.home not in places:
        places.append(args.home)
    try:
        model, header = read_model(args.model)
        datasets = {path: load_dataset(path, attributes=False) for path in places}
    except InputError as error:
        parser.error(str(error))
    if not places or "calibration" not in header:
        parser.error("give --home or --away, and a model whose run had a test set")
    cohort = TwoPart(header["cohort_u"], header["cohort_v"]) if "cohort_u" in header else None
    extractor = Extractor(model, args.device)
    results = {}
    for path, dataset in datasets.items():
        data = TestSet.of(dataset, extractor)
        stored = None if path == args.home else Calibration(**header["calibration"])
        rows = measure(data, args.deals, cohort, stored, args.false_accept_rate)
        results[path.name] = rows
        cells = [[cell if isinstance(cell, str) else f"{cell:.1%}" for cell in row.values()] for row in rows]
        print_table(f"{path.name}: {len(data.people)} people, {args.deals} deals", [list(rows[0]), *cells])
    write_json(args, false_accept_rate=args.false_accept_rate, results=results)


if __name__ == "__main__":
    main()
