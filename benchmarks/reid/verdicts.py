"""Measures how often search says "match" and "absent", of strangers and of people who are in the index.

    python -m benchmarks.reid.verdicts runs/cpu/model.safetensors --home Market-1501-v15.09.15 --away cuhk01.csv

Each test set's people are dealt into three groups: one to calibrate on, one in the index, and strangers. A person
in the index is searched for from one camera, whose crops of them are kept out of it.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import trange

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument
from reid_sparse import Extractor
from reid_sparse.cli.options import positive
from reid_sparse.data import Dataset, Sample, load_dataset
from reid_sparse.errors import InputError
from reid_sparse.index import Index, MemoryCrop, Tags, Vectors, put_crops
from reid_sparse.retrieval import Calibration, TwoPart, concatenated
from reid_sparse.search.folder import ModelFile
from reid_sparse.search.strangers import index_calibration
from reid_sparse.search.verdict import answer_by_appearance
from reid_sparse.training.finish import held_out_calibration

_FEW_PEOPLE = 20
_LINGERING_FACTOR = 3  # one person's crops are repeated until they are so many times the rest


class EmbeddedCrop(NamedTuple):
    sample: Sample
    embedding: TwoPart


PersonCrops = list[list[EmbeddedCrop]]  # their crops, camera by camera


def people_of(dataset: Dataset, embeddings: TwoPart) -> list[PersonCrops]:
    """Returns the test people who are on several cameras. `embeddings` are those of `dataset.test`."""
    queried = {sample.identity for sample in dataset.query}
    crops: dict[str, dict] = defaultdict(lambda: defaultdict(list))
    for row, sample in enumerate(dataset.test):
        if sample.identity in queried:
            crops[sample.identity][sample.camera].append(EmbeddedCrop(sample, embeddings[row : row + 1]))
    return [list(by_camera.values()) for by_camera in crops.values() if len(by_camera) > 1]


def _crops(people: Sequence[PersonCrops]) -> list[EmbeddedCrop]:
    return [crop for person in people for view in person for crop in view]


def _indexed(people: Sequence[PersonCrops]) -> list[EmbeddedCrop]:
    """Returns the people's crops, less those on the camera that they are searched for from."""
    return _crops([person[1:] for person in people])


def _embeddings(crops: Sequence[EmbeddedCrop]) -> TwoPart:
    return concatenated([crop.embedding for crop in crops])


def _relabelled(crops: Sequence[EmbeddedCrop], **labels: Any) -> list[EmbeddedCrop]:
    return [EmbeddedCrop(replace(crop.sample, **labels), crop.embedding) for crop in crops]


def make_index(folder: Path, crops: Sequence[EmbeddedCrop]) -> Index:
    """Returns an index whose items are named by their places in `crops`."""
    embeddings = _embeddings(crops)
    index = Index.create(folder / "items", model="benchmark", attribute_width=embeddings.v.shape[1])
    items = [MemoryCrop(str(n), Tags(crop.sample.camera), str(n), n, thumbnail=b"") for n, crop in enumerate(crops)]
    put_crops(index.store, items, lambda places: Vectors(embeddings[places], torch.zeros(len(places), 0)))
    return index


@dataclass(frozen=True)
class SearchCase:
    """An index, how it is calibrated, and who is searched for in it."""

    items: list[EmbeddedCrop]
    present: list[PersonCrops]
    strangers: list[PersonCrops]
    cohort: TwoPart | None
    model_calibration: Calibration | None
    calibrators: Sequence[PersonCrops] = ()  # the strangers of the index's calibration, if it has one


def _deal(people: Sequence[PersonCrops], rng: np.random.Generator) -> tuple[list[PersonCrops], ...]:
    """Returns the calibrators, the present people and the strangers, each person's cameras in a random order."""
    shuffled = [people[n] for n in rng.permutation(len(people))]
    shuffled = [[person[n] for n in rng.permutation(len(person))] for person in shuffled]
    return shuffled[::3], shuffled[1::3], shuffled[2::3]


def _model_calibration(calibrators: Sequence[PersonCrops], cohort: TwoPart | None) -> Calibration:
    crops = _crops(calibrators)
    samples = [crop.sample for crop in crops]
    embeddings = _embeddings(crops)
    return held_out_calibration("", embeddings, samples, embeddings, [sample.identity for sample in samples], cohort)


def home_cases(
    people: Sequence[PersonCrops], cohort: TwoPart | None, rng: np.random.Generator
) -> dict[str, SearchCase]:
    """Returns the cases on the model's cameras. Its calibration is made again, on the calibrators alone."""
    calibrators, present, strangers = _deal(people, rng)
    usual = SearchCase(_indexed(present), present, strangers, cohort, _model_calibration(calibrators, cohort))
    few_people = present[:_FEW_PEOPLE]
    lingering = _indexed([max(present, key=len)])
    lingering *= _LINGERING_FACTOR * len(usual.items) // len(lingering)
    return {
        "all crops": usual,
        "no cohort": replace(usual, cohort=None, model_calibration=_model_calibration(calibrators, None)),
        "one crop of each person": replace(usual, items=[person[1][0] for person in present]),
        f"{_FEW_PEOPLE} people": replace(usual, items=_indexed(few_people), present=few_people),
        "one person is three quarters of it": replace(usual, items=usual.items + lingering),
        "calibrated": replace(usual, calibrators=calibrators),
        f"calibrated on {_FEW_PEOPLE} people": replace(usual, calibrators=calibrators[:_FEW_PEOPLE]),
    }


def away_cases(
    people: Sequence[PersonCrops], home: Sequence[PersonCrops], model: ModelFile, rng: np.random.Generator
) -> dict[str, SearchCase]:
    """Returns the cases on other cameras. `home` are people on the model's cameras, if any are at hand."""
    calibrators, present, strangers = _deal(people, rng)
    usual = SearchCase(_indexed(present), present, strangers, model.cohort(), model.calibration())
    cases = {"all crops": usual, "calibrated": replace(usual, calibrators=calibrators)}
    if home:
        home_crops = _relabelled(_indexed(_deal(home, rng)[1]), identity="of the model's cameras")
        cases["as one camera beside the model's"] = replace(
            usual, items=home_crops + _relabelled(usual.items, camera="new")
        )
        mixed = home_crops[: 2 * len(usual.items)] + usual.items
        cases["a third of it, among the model's, no cameras named"] = replace(
            usual, items=_relabelled(mixed, camera=None)
        )
    return cases


def _outcomes(case: SearchCase, rate: float, rng: np.random.Generator) -> Iterator[tuple[str, str, bool]]:
    """Searches for everybody. Yields the kind of query, a column of the table, and whether that came about."""
    views = [("present", person[0]) for person in case.present]
    views += [("strangers", view) for person in case.strangers for view in person[:2]]
    with tempfile.TemporaryDirectory() as folder:
        index = make_index(Path(folder), case.items)
        calibration = None
        if crops := _crops(case.calibrators):
            identities = [crop.sample.identity for crop in crops]
            calibration = index_calibration("", _embeddings(crops), identities, index, case.cohort)
        for who, view in views:
            for kind, query in {"one crop": [view[rng.integers(len(view))]], "all crops on one camera": view}.items():
                answer = answer_by_appearance(
                    index,
                    _embeddings(query),
                    index_calibration=calibration,
                    model_calibration=case.model_calibration,
                    cohort=case.cohort,
                    top=10 if who == "present" else 1,
                    rate=rate,
                )
                yield kind, f"{who}_match", answer.status == "match"
                yield kind, f"{who}_absent", answer.status == "absent"
                for hit, label in zip(answer.hits, answer.labels, strict=True):
                    if case.items[int(hit.path.name)].sample.identity == view[0].sample.identity:
                        yield kind, "true_hits_unlikely", label == "unlikely"


def verdict_rates(
    people: Sequence[PersonCrops], home: Sequence[PersonCrops], model: ModelFile, deals: int, rate: float
) -> list[FigureRow]:
    """Returns a row of percentages for each case and kind of query."""
    outcomes: dict[tuple[str, str], dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for seed in trange(deals, leave=False, disable=None):
        rng = np.random.default_rng(seed)
        cases = home_cases(people, model.cohort(), rng) if people is home else away_cases(people, home, model, rng)
        for name, case in cases.items():
            for kind, column, outcome in _outcomes(case, rate, np.random.default_rng(seed)):
                outcomes[name, kind][column].append(outcome)
    return [
        {"index": name, "query": kind} | {column: 100 * float(np.mean(columns[column])) for column in sorted(columns)}
        for (name, kind), columns in outcomes.items()
    ]


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    parser.add_argument("--home", type=Path, help="the dataset that the model was trained and scored on")
    parser.add_argument("--away", type=Path, nargs="+", default=[], help="datasets of other cameras")
    parser.add_argument("--deals", type=positive, default=10, help="random deals of the people (default: 10)")
    parser.add_argument(
        "--false-accept-rate", type=float, default=0.01, metavar="R", help="the rate to ask for (default: 0.01)"
    )
    args = parser.parse_args()
    try:
        model = ModelFile.read(args.model)
        datasets = {path: load_dataset(path, attributes=False) for path in [args.home, *args.away] if path}
    except InputError as error:
        parser.error(str(error))
    if not datasets or model.calibration() is None:
        parser.error("give --home or --away, and a model whose run had a test set")
    extractor = Extractor(model.model, args.device)
    people = {}
    rows = []
    labels = {"model": model_label(args.model), "false_accept_rate": f"{100 * args.false_accept_rate:g}%"}
    for path, dataset in datasets.items():
        people[path] = people_of(dataset, extractor.embed_two_part([sample.path for sample in dataset.test]))
        rates = verdict_rates(people[path], people.get(args.home, []), model, args.deals, args.false_accept_rate)
        rows += [labels | {"data": file_label(path)} | row for row in rates]
    report_rows(args, rows)


if __name__ == "__main__":
    main()
