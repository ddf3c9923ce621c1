"""Rank-1 and mAP of models on several test sets, with the embedding that a tracker gets; and their speed on one core.

A model is a run's model.safetensors, or another toolkit's as ONNX. That must take RGB [n, 3, height, width], less
ImageNet's mean and over its deviation, as torchreid's and boxmot's do, and give one embedding for each image.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime
import torch
from torch import Tensor

from benchmarks.harness.command_line import make_parser, print_table, write_json
from reid_sparse.data import Dataset, load_dataset
from reid_sparse.data.checks import check
from reid_sparse.data.images import to_model_input
from reid_sparse.data.store import ImageStore
from reid_sparse.embedding.export import TARGETS
from reid_sparse.embedding.loop import embed_batches
from reid_sparse.errors import InputError
from reid_sparse.evaluation import unseen_test_set
from reid_sparse.model import load_model
from reid_sparse.model.provenance import Provenance
from reid_sparse.retrieval import evaluate

BATCH = 16  # about as many people as a frame holds
TIMED_BATCHES = 20


class Embedder(NamedTuple):
    image_size: tuple[int, int]
    embed: Callable[[Tensor], Tensor]  # from uint8 pixels [n, height, width, 3]
    provenance: Provenance


def own_embedder(path: Path, device: torch.device) -> Embedder:
    model = load_model(path).for_inference().to(device)

    def embed(pixels: Tensor) -> Tensor:
        return embed_batches(model, [pixels], results_on=torch.device("cpu")).flat

    return Embedder(model.architecture.image_size, embed, model.provenance)


def onnx_embedder(path: Path) -> Embedder:
    """It runs on the CPU, on as many threads as torch has now."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    _, _, height, width = given.shape

    def embed(pixels: Tensor) -> Tensor:
        images = TARGETS["boxmot"].prepare(to_model_input(pixels)).contiguous()
        return torch.from_numpy(session.run(None, {given.name: images.numpy()})[0])

    return Embedder((height, width), embed, Provenance())


def open_embedder(path: Path, device: torch.device) -> Embedder:
    return onnx_embedder(path) if path.suffix.lower() == ".onnx" else own_embedder(path, device)


def score(embedder: Embedder, dataset: Dataset) -> dict[str, float]:
    """Refuses a test set whose people the model has seen, since the rows would then not be comparable."""
    unseen = unseen_test_set(dataset, embedder.provenance)
    if unseen.left_out:
        raise InputError(unseen.explain())
    images = ImageStore([sample.path for sample in dataset.test], embedder.image_size)
    batches = torch.arange(len(images)).split(BATCH)
    embeddings = torch.cat([embedder.embed(images[rows.numpy()]) for rows in batches])
    query, gallery = embeddings.split([len(dataset.query), len(dataset.gallery)])
    scores = evaluate(query, gallery, *dataset.protocol())
    return {"rank1": scores.rank1, "mAP": scores.mAP}


def crops_per_core_second(path: Path) -> float:
    """Times resized crops in float32 on one thread, and takes the median batch."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    embedder = open_embedder(path, torch.device("cpu"))
    pixels = torch.randint(256, (BATCH, *embedder.image_size, 3), dtype=torch.uint8)
    seconds = []
    for _ in range(TIMED_BATCHES):
        started = time.perf_counter()
        embedder.embed(pixels)
        seconds.append(time.perf_counter() - started)
    torch.set_num_threads(threads)
    return BATCH / float(torch.tensor(seconds).median())


def measure(path: Path, datasets: list[Dataset], device: torch.device) -> dict[str, Any]:
    embedder = open_embedder(path, device)
    scores = [score(embedder, dataset) for dataset in datasets]
    return {"model": str(path), "scores": scores, "crops_per_core_second": crops_per_core_second(path)}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a .safetensors or an .onnx file")
    parser.add_argument("--data", type=Path, nargs="*", default=[], metavar="PATH", help="datasets with test sets")
    args = parser.parse_args()
    try:
        if missing := [path for path in args.models if not path.is_file()]:
            raise InputError(f"{missing[0]} is not a file")
        datasets = [load_dataset(path, attributes=False) for path in args.data]
        for dataset in datasets:
            check(dataset, training=False)
        rows = [measure(path, datasets, args.device) for path in args.models]
    except InputError as error:
        parser.error(str(error))
    table = [["model", *map(str, args.data), "crops a core-second"]]
    for row in rows:
        cells = [f"{100 * own['rank1']:.1f} / {100 * own['mAP']:.1f}" for own in row["scores"]]
        table.append([row["model"], *cells, f"{row['crops_per_core_second']:.0f}"])
    print_table("Rank-1 / mAP", table)
    write_json(args, data=list(map(str, args.data)), rows=rows)


if __name__ == "__main__":
    main()
