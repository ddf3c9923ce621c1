"""Scores models on several test sets, with the embedding that a tracker gets, and times them on one core.

    python -m benchmarks.reid.transfer runs/cpu/model.safetensors osnet_x0_25.onnx --data cuhk01.csv cuhk03.csv

A model is a run's model.safetensors, or another toolkit's as ONNX. Each is timed in float32 and in int8.
"""

import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import load_test_set, refuse_seen_people
from reid_sparse.data import Dataset
from reid_sparse.embedding import Extractor, Model, OnnxModel, open_model
from reid_sparse.embedding.export import onnx_bytes
from reid_sparse.embedding.onnx_file import parse_onnx
from reid_sparse.embedding.samples import sample_crops
from reid_sparse.errors import InputError
from reid_sparse.retrieval import evaluate

BATCH_CROPS = 16  # about as many people as a frame holds
TIMED_BATCHES = 40


def score_model(model: Model, dataset: Dataset, device: torch.device) -> dict[str, float]:
    """Returns rank-1 and mAP."""
    refuse_seen_people(dataset, model)
    embeddings = Extractor(model, device).embed(sample.path for sample in dataset.test)
    query, gallery = embeddings.split([len(dataset.query), len(dataset.gallery)])
    scores = evaluate(query, gallery, *dataset.protocol())
    return {"rank1": 100 * scores.rank1, "mAP": 100 * scores.mAP}


def _peer_in_int8(model: OnnxModel) -> bytes:
    """Returns another toolkit's model as ONNX Runtime's static quantisation makes it, to be timed."""
    input_name = parse_onnx(model.path.read_bytes()).graph.input[0].name
    batches = iter([{input_name: model.input.prepare(sample_crops(model.input.batch or 8, model.image_size))}])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    with tempfile.TemporaryDirectory() as folder:
        prepared, quantised = Path(folder, "prepared.onnx"), Path(folder, "int8.onnx")
        quant_pre_process(model.path, prepared, skip_symbolic_shape=True)
        quantize_static(prepared, quantised, reader, per_channel=True, activation_type=QuantType.QUInt8)
        return quantised.read_bytes()


def by_runtime(model: Model, path: Path) -> dict[str, Model]:
    """Returns the model in each form that is timed. Ours are exported with the flat embedding alone."""
    if isinstance(model, OnnxModel):
        return {"ONNX Runtime": model, "ONNX Runtime, int8": OnnxModel(_peer_in_int8(model), path)}
    float32, int8 = (OnnxModel(onnx_bytes(model, "boxmot", is_int8)[0], path) for is_int8 in (False, True))
    return {"PyTorch": model, "ONNX Runtime": float32, "ONNX Runtime, int8": int8}


def crops_per_core_second(models: list[Model]) -> list[float]:
    """Times resized crops on one thread, and takes the median batch. The models take turns, since machines drift."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    extractors = [Extractor(model, "cpu") for model in models]
    batches = [sample_crops(BATCH_CROPS, model.image_size).numpy() for model in models]
    seconds: list[list[float]] = [[] for _ in models]
    for _ in range(TIMED_BATCHES):
        for extractor, pixels, timings in zip(extractors, batches, seconds, strict=True):
            extractor.extract_resized(pixels)  # the others have pushed its weights out of the cache
            started = time.perf_counter()
            extractor.extract_resized(pixels)
            timings.append(time.perf_counter() - started)
    torch.set_num_threads(threads)
    return [BATCH_CROPS / statistics.median(timings) for timings in seconds]


def score_and_time(paths: list[Path], datasets: dict[str, Dataset], device: torch.device) -> list[FigureRow]:
    """Returns a row for each model on each test set, and one for each of its speeds."""
    rows: list[FigureRow] = []
    timed_rows: list[FigureRow] = []
    timed_models: list[Model] = []
    for path, (model, _) in [(path, open_model(path)) for path in paths]:
        label = {"model": model_label(path)}
        rows += [label | {"data": name, **score_model(model, dataset, device)} for name, dataset in datasets.items()]
        forms = by_runtime(model, path)
        timed_rows += [label | {"runtime": runtime} for runtime in forms]
        timed_models += forms.values()
    speeds = crops_per_core_second(timed_models)
    return rows + [row | {"crops_per_second": speed} for row, speed in zip(timed_rows, speeds, strict=True)]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a .safetensors or an .onnx file")
    parser.add_argument("--data", type=Path, nargs="*", default=[], metavar="PATH", help="datasets with test sets")
    args = parser.parse_args()
    try:
        rows = score_and_time(args.models, {file_label(path): load_test_set(path) for path in args.data}, args.device)
    except InputError as error:
        parser.error(str(error))
    report_rows(args, rows)


if __name__ == "__main__":
    main()
