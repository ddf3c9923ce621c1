"""Times opening, searching, adding and erasing in a large generated index, with the process's peak memory.

python -m benchmarks.reid.search
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness.command_line import make_parser
from benchmarks.harness.timing import in_new_process
from benchmarks.publishing.measurements import FigureRow
from benchmarks.reid.figure_rows import report_rows
from reid_sparse.cli.options import positive
from reid_sparse.data.fingerprints import digest_of
from reid_sparse.index import FileCrop, Tags, Vectors, put_crops
from reid_sparse.inference import Gallery
from reid_sparse.model import Architecture, TwoStreamModel, save_model
from reid_sparse.retrieval import TwoPart, calibrate

# A small backbone, so that the index is what is timed, with the embeddings of a ResNet-50 that has nothing dead.
_ARCHITECTURE = Architecture("resnet10_narrow", (32, 16), last_stage=2, stripes=8, ranks=(512, 8, 64))
_ATTRIBUTES = {f"attribute{n}": ("a", "b", "c") for n in range(13)}
_BATCH_ITEMS = 16384
_ROUNDS = 11
_SMALL_INDEX_ITEMS = 1000


def _embeddings(count: int) -> TwoPart:
    u = functional.normalize(torch.randn(count, 512))
    v = functional.normalize(torch.randn(count, 64))
    return TwoPart(u, v)


def _picture(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, (32, 16, 3), np.uint8)


def _vectors(places: list[int]) -> Vectors:
    return Vectors(_embeddings(len(places)), torch.rand(len(places), 3 * len(_ATTRIBUTES)))


def _crop(number: int) -> FileCrop:
    tags = Tags(camera=number % 12, time=number / 25, track=number // 50, box=(10, 20, 74, 148))
    name = f"/crops/camera-{tags.camera}/{tags.track}/{number:07d}.jpg"
    return FileCrop(name, tags, digest_of(name.encode()), picture_key=number, stamp=(2000, number, number))


def build_index(folder: Path, items: int) -> float:
    """Makes an index of random embeddings, and of picture 0. Returns the seconds of its threshold of absence."""
    torch.manual_seed(0)
    calibration = calibrate("random numbers", _embeddings(200), _embeddings(200))
    save_model(TwoStreamModel(_ARCHITECTURE, 8, _ATTRIBUTES), folder / "model", calibration=asdict(calibration))
    gallery = Gallery(folder / "index", model=folder / "model", device="cpu")
    gallery.add(_picture(0), name="wanted")
    for first in range(1, items, _BATCH_ITEMS):
        numbers = range(first, min(first + _BATCH_ITEMS, items))
        put_crops(gallery.index.store, [_crop(number) for number in numbers], _vectors)
    return _median_seconds(lambda _: gallery.keep_statistics(), rounds=1)  # as a large `add` does


def _median_seconds(call: Callable[[int], object], rounds: int = _ROUNDS) -> float:
    seconds = []
    for turn in range(rounds):
        before = time.perf_counter()
        call(turn)
        seconds.append(time.perf_counter() - before)
    return statistics.median(seconds)


def time_jobs(folder: Path) -> list[FigureRow]:
    """Returns a row for each job. A search includes embedding its query, and its verdict."""
    before = time.perf_counter()
    gallery = Gallery(folder / "index", device="cpu")
    if gallery.search(_picture(0)).hits[0].path.name != "wanted":
        raise SystemExit("error: an item does not find itself; nothing is timed")
    opening = {"job": "Open, and search once", "seconds": time.perf_counter() - before}
    attributes = {"attribute0": "a", "attribute7": "c"}
    jobs: dict[str, Callable[[int], object]] = {
        "Search by image": lambda turn: gallery.search(_picture(turn)),
        "Search by attributes": lambda turn: gallery.search(attributes=attributes),
        "Search by both": lambda turn: gallery.search(_picture(turn), attributes),
        "Search by image, camera and time": lambda turn: gallery.search(_picture(turn), camera=3, after=10),
        "Add one item": lambda turn: gallery.add(_picture(100 + turn), name=f"new/{turn}"),
        "Erase one item": lambda turn: gallery.erase(f"new/{turn}"),
    }
    return [opening, *({"job": name, "milliseconds": 1e3 * _median_seconds(job)} for name, job in jobs.items())]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--items", type=positive, default=1_000_000, help="items in the index (default: a million, 2.2 GB of disk)"
    )
    args = parser.parse_args()
    args.device = torch.device("cpu")  # search always runs there
    rows = []
    for items in dict.fromkeys((min(_SMALL_INDEX_ITEMS, args.items), args.items)):
        with tempfile.TemporaryDirectory() as folder:
            threshold_seconds, _ = in_new_process(build_index, Path(folder), items)
            jobs, peak_bytes = in_new_process(time_jobs, Path(folder))
        jobs.append({"job": "Peak memory of the process", "peak_gb": peak_bytes / 1e9})
        if items > _SMALL_INDEX_ITEMS:  # a small index stores no threshold
            jobs.append({"job": "Measure the threshold of absence", "seconds": threshold_seconds})
        rows += [{"items": f"{items:,}"} | job for job in jobs]
    report_rows(args, rows)


if __name__ == "__main__":
    main()
