"""Scores models on several test sets, with the embedding that a tracker gets, and times them on one core.

    python -m benchmarks.reid.transfer runs/cpu/model.safetensors osnet_x0_25.onnx --data cuhk01.csv cuhk03.csv

A model is a run's model.safetensors, or another toolkit's as ONNX. That must take RGB [n, 3, height, width] as
`(rgb - mean) / std` with ImageNet's values, as torchreid's and boxmot's do, and give one embedding for each image.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnxruntime
import torch
from torch import Tensor

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import load_test_set
from reid_sparse.data import Dataset
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.images import to_model_input
from reid_sparse.embedding.batches import embed_batches
from reid_sparse.embedding.export import TARGETS
from reid_sparse.errors import InputError
from reid_sparse.evaluation import unseen_test_set
from reid_sparse.model import load_model
from reid_sparse.model.provenance import Provenance
from reid_sparse.retrieval import evaluate

BATCH_CROPS = 16  # about as many people as a frame holds
TIMED_BATCHES = 20


class Embedder(NamedTuple):
    runtime: str
    image_size: tuple[int, int]
    embed: Callable[[Tensor], Tensor]  # from uint8 pixels [n, height, width, 3]
    provenance: Provenance


def torch_embedder(path: Path, device: torch.device) -> Embedder:
    model = load_model(path).for_inference().to(device)

    def embed(pixels: Tensor) -> Tensor:
        return embed_batches(model, [pixels], results_on=torch.device("cpu")).flat

    return Embedder("PyTorch", model.architecture.image_size, embed, model.provenance)


def onnx_embedder(path: Path) -> Embedder:
    """Loads an ONNX model, to run on the CPU on as many threads as torch has now."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    (model_input,) = session.get_inputs()
    _, _, height, width = model_input.shape

    def embed(pixels: Tensor) -> Tensor:
        images = TARGETS["boxmot"].prepare(to_model_input(pixels)).contiguous()
        return torch.from_numpy(session.run(None, {model_input.name: images.numpy()})[0])

    return Embedder("ONNX Runtime", (height, width), embed, Provenance())


def open_embedder(path: Path, device: torch.device) -> Embedder:
    return onnx_embedder(path) if path.suffix.lower() == ".onnx" else torch_embedder(path, device)


def score_embedder(embedder: Embedder, dataset: Dataset) -> dict[str, float]:
    """Returns rank-1 and mAP. A test set whose people the model has seen is refused, as it would not compare."""
    unseen = unseen_test_set(dataset, embedder.provenance)
    if unseen.left_out:
        raise InputError(unseen.explain())
    images = ImageStore([sample.path for sample in dataset.test], embedder.image_size)
    batches = torch.arange(len(images)).split(BATCH_CROPS)
    embeddings = torch.cat([embedder.embed(images[rows.numpy()]) for rows in batches])
    query, gallery = embeddings.split([len(dataset.query), len(dataset.gallery)])
    scores = evaluate(query, gallery, *dataset.protocol())
    return {"rank1": 100 * scores.rank1, "mAP": 100 * scores.mAP}


def crops_per_core_second(path: Path) -> float:
    """Times resized crops in float32 on one thread, and takes the median batch."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    embedder = open_embedder(path, torch.device("cpu"))
    pixels = torch.randint(256, (BATCH_CROPS, *embedder.image_size, 3), dtype=torch.uint8)
    seconds = []
    for _ in range(TIMED_BATCHES):
        started = time.perf_counter()
        embedder.embed(pixels)
        seconds.append(time.perf_counter() - started)
    torch.set_num_threads(threads)
    return BATCH_CROPS / float(torch.tensor(seconds).median())


def score_and_time(path: Path, datasets: dict[str, Dataset], device: torch.device) -> list[FigureRow]:
    """Returns a row for each test set, and one of the speed."""
    embedder = open_embedder(path, device)
    rows: list[FigureRow] = [{"data": name, **score_embedder(embedder, dataset)} for name, dataset in datasets.items()]
    rows.append({"runtime": embedder.runtime, "crops_per_second": crops_per_core_second(path)})
    return [{"model": model_label(path)} | row for row in rows]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a .safetensors or an .onnx file")
    parser.add_argument("--data", type=Path, nargs="*", default=[], metavar="PATH", help="datasets with test sets")
    args = parser.parse_args()
    try:
        if missing := [path for path in args.models if not path.is_file()]:
            raise InputError(f"{missing[0]} is not a file")
        datasets = {file_label(path): load_test_set(path) for path in args.data}
        rows = [row for path in args.models for row in score_and_time(path, datasets, args.device)]
    except InputError as error:
        parser.error(str(error))
    report_rows(args, rows)


if __name__ == "__main__":
    main()
