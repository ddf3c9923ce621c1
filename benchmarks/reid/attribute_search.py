"""Scores a search by one attribute among a dataset's queries, beside chance and beside SigLIP 2 by itself.

    python -m benchmarks.reid.attribute_search runs/cpu/model.safetensors --data Market-1501-v15.09.15 --siglip

The dataset needs attribute labels that people made. SigLIP sees each query alone, with one plain sentence a value.
"""

import time
from collections.abc import Mapping
from pathlib import Path

import torch

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import refuse_seen_people
from reid_sparse.data import Attribute, Dataset, load_dataset
from reid_sparse.embedding import Extractor, open_model
from reid_sparse.errors import InputError
from reid_sparse.evaluation import COMMON_ATTRIBUTES, mean_attribute_search, score_attribute_search
from reid_sparse.labelling import DEFAULT_LABELLER, AttributeScorer, AttributeWords, Siglip

BATCH_CROPS = 16

_PLAIN_PHRASES = {
    "gender": "a {} person",
    "hair": "a person with {} hair",
    "upper": "a person wearing a {} top",
    "lower": "a person wearing {} pants",
}


def _rows(model: str, labels: str, precisions: Mapping[str, float]) -> list[FigureRow]:
    shown = {name: precisions[name] for name in COMMON_ATTRIBUTES if name in precisions}
    if not shown:
        raise InputError(f"{model} and the data share none of {', '.join(COMMON_ATTRIBUTES)}")
    shown["mean"] = mean_attribute_search(shown)
    return [{"model": model, "labels": labels, "attribute": name, "mAP": 100 * shown[name]} for name in shown]


def chance_rows(dataset: Dataset) -> list[FigureRow]:
    values = dataset.attribute_values
    same_scores = torch.zeros(len(dataset.query), sum(map(len, values.values())))
    return _rows("chance", "none", score_attribute_search(values, same_scores, dataset))


def model_rows(path: Path, dataset: Dataset, device: torch.device) -> list[FigureRow]:
    model, _ = open_model(path)
    refuse_seen_people(dataset, model)
    probabilities = Extractor(model, device).extract(sample.path for sample in dataset.query).probabilities
    labels = "model-labelled" if model.provenance.labelled_by else "the dataset's"
    return _rows(model_label(path), labels, score_attribute_search(model.attributes, probabilities, dataset))


def _plain_words(attribute: Attribute) -> AttributeWords:
    if attribute.name not in _PLAIN_PHRASES:
        return AttributeWords(values={"no": ["a person"], "yes": [f"a person wearing a {attribute.name}"]})
    return AttributeWords(values={value: [_PLAIN_PHRASES[attribute.name].format(value)] for value in attribute.values})


def siglip_rows(labeller: str, dataset: Dataset, device: torch.device) -> list[FigureRow]:
    words = {one.name: _plain_words(one) for one in dataset.attributes if one.name in COMMON_ATTRIBUTES}
    scorer = AttributeScorer(Siglip(labeller, device), words)
    groups = [[sample.path] for sample in dataset.query]
    started = time.perf_counter()
    batches = (groups[start : start + BATCH_CROPS] for start in range(0, len(groups), BATCH_CROPS))
    probabilities = torch.cat([torch.cat(scorer.probabilities(batch), dim=1) for batch in batches])
    seconds = time.perf_counter() - started
    values = {name: list(attribute.values) for name, attribute in words.items()}
    rows = _rows("SigLIP 2", "none", score_attribute_search(values, probabilities, dataset))
    return [*rows, {"model": "SigLIP 2", "seconds_per_crop": seconds / len(groups)}]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("models", type=Path, nargs="*", metavar="MODEL", help="a .safetensors or an .onnx file")
    parser.add_argument("--data", type=Path, required=True, metavar="PATH", help="a dataset with labelled queries")
    parser.add_argument("--siglip", nargs="?", const=DEFAULT_LABELLER, metavar="MODEL", help="score SigLIP 2 as well")
    args = parser.parse_args()
    try:
        dataset = load_dataset(args.data)
        rows = chance_rows(dataset)
        model_figures = [row for path in args.models for row in model_rows(path, dataset, args.device)]
        rows += siglip_rows(args.siglip, dataset, args.device) if args.siglip else []
    except InputError as error:
        parser.error(str(error))
    report_rows(args, rows + model_figures)


if __name__ == "__main__":
    main()
