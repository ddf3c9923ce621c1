"""Scores models in float32, in int8 and in a mix of both, and times `search index` with and without int8.

python -m benchmarks.reid.int8 runs/cpu/model.safetensors --data cuhk01.csv cuhk03.csv --crops FOLDER
"""

import math
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import load_test_set, refuse_seen_people
from reid_sparse.data import Dataset
from reid_sparse.embedding import Extractor, Features, Model, OnnxModel, bulk
from reid_sparse.embedding.export import cosine_distance, onnx_bytes
from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery
from reid_sparse.model import load_model
from reid_sparse.retrieval import evaluate


def _maps(dataset: Dataset, queries: Features, gallery: Features) -> tuple[float, float]:
    """Takes two sets of features of all test images. Returns the mAP of the two-part embedding, and of the flat one."""
    count = len(dataset.query)
    two_part = evaluate(queries.two_part[:count], gallery.two_part[count:], *dataset.protocol())
    flat = evaluate(queries.flat[:count], gallery.flat[count:], *dataset.protocol())
    return 100 * two_part.mAP, 100 * flat.mAP


def score_precisions(model: Model, int8_model: Model, dataset: Dataset) -> FigureRow:
    """An index is searched in float32, and may hold crops of both precisions. So both mixes are scored."""
    refuse_seen_people(dataset, model)
    paths = [sample.path for sample in dataset.test]
    float32, int8 = (Extractor(one, "cpu").extract(paths) for one in (model, int8_model))
    is_even = (torch.arange(len(paths)) % 2 == 0)[:, None]
    pairs = zip(float32.tensors(), int8.tensors(), strict=True)
    half = Features.from_tensors(torch.where(is_even, one, other) for one, other in pairs)
    row: FigureRow = {"cosine": 1 - cosine_distance(int8, float32)}
    sides = {"float32": (float32, float32), "int8": (int8, int8), "mixed": (float32, int8), "half": (float32, half)}
    for name, (queries, gallery) in sides.items():
        row[f"{name}_mAP"], row[f"{name}_flat_mAP"] = _maps(dataset, queries, gallery)
    return row


def time_indexing(path: Path, crops: Path, min_seconds: float) -> FigureRow:
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(bulk, "MIN_SECONDS", min_seconds):
        started = time.perf_counter()
        count, _ = Gallery(Path(folder, "index"), path, "cpu").add(crops)
        return {"crops": f"{count:,}", "seconds": time.perf_counter() - started}


def model_rows(path: Path, datasets: dict[str, Dataset], crops: Path | None) -> list[FigureRow]:
    model = load_model(path)
    int8_model = OnnxModel(onnx_bytes(model, int8=True)[0], path)
    rows = [{"data": name} | score_precisions(model, int8_model, dataset) for name, dataset in datasets.items()]
    if crops:
        rows.append({"precision": "float32 alone"} | time_indexing(path, crops, math.inf))
        rows.append({"precision": "its own choice"} | time_indexing(path, crops, bulk.MIN_SECONDS))
    return [{"model": model_label(path)} | row for row in rows]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a run's model.safetensors")
    parser.add_argument("--data", type=Path, nargs="*", default=[], metavar="PATH", help="datasets with test sets")
    parser.add_argument("--crops", type=Path, metavar="FOLDER", help="crops to index")
    args = parser.parse_args()
    try:
        datasets = {file_label(path): load_test_set(path) for path in args.data}
        rows = [row for path in args.models for row in model_rows(path, datasets, args.crops)]
    except InputError as error:
        parser.error(str(error))
    report_rows(args, rows)


if __name__ == "__main__":
    main()
