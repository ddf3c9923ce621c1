"""Times the pages of `serve` over HTTP, on a large generated index: alone, and while `search index` adds to it.

    python -m benchmarks.reid.serving runs/cpu/model.safetensors

The index holds one night of eight cameras in segments of ten seconds, as Frigate records them. Its embeddings are
random, ten near each other for each person. At the end, a tenth of the night is erased by age.
"""

import json
import shutil
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice, product
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness.command_cost import toolkit_command
from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument
from reid_sparse.cli.options import positive
from reid_sparse.data.masking import jpeg_of
from reid_sparse.data.pedestrians import Camera, Person, photograph
from reid_sparse.index import Recording, Sighting, SightingEntry, Still, Vectors, make_rows
from reid_sparse.inference import Gallery
from reid_sparse.retrieval import TwoPart
from reid_sparse.video import write_demo

_START = datetime(2026, 5, 1, 20, tzinfo=UTC).timestamp()
_CAMERAS = 8
_SEGMENT_SECONDS = 10
_SIGHTINGS_PER_SEGMENT = 3
_SIGHTINGS_PER_PERSON = 10
_ROUNDS = 11
_COPIES_TO_INDEX = 200  # of a demo clip; the command is stopped before it is through


def _crop(seed: int) -> bytes:
    rng = np.random.default_rng(seed)
    return jpeg_of(photograph(Person.random(rng), Camera.random(rng), rng), quality=90)


def _rows(gallery: Gallery, count: int) -> np.ndarray:
    """Returns random rows of the model's widths."""
    example = gallery.extractor.extract([])
    people = torch.randint(max(1, count // _SIGHTINGS_PER_PERSON), (count,))
    parts = []
    for width in (part.shape[1] for part in example.two_part):
        person_parts = torch.randn(count, width)[people]
        parts.append(functional.normalize(0.7 * torch.randn(width) + person_parts + 0.6 * torch.randn(count, width)))
    return make_rows(Vectors(TwoPart(*parts), torch.rand(count, example.probabilities.shape[1])))


def _recording(camera: int, segment: int) -> Recording:
    start = _START + segment * _SEGMENT_SECONDS
    path = Path(f"/recordings/{datetime.fromtimestamp(start, UTC):%Y-%m-%d/%H/camera{camera}/%M.%S}.mp4")
    frames = 10 * _SEGMENT_SECONDS
    return Recording(
        *(f"{camera}-{segment}", path, f"camera{camera}", start, "UTC"),
        digest=str(path),
        identity=(0, hash((camera, segment))),
        frame_count=frames,
        frames_done=frames,
        frame_rate=10,
        length=_SEGMENT_SECONDS,
        covered=((0, _SEGMENT_SECONDS),),
        is_finished=True,
    )


def build_index(gallery: Gallery, count: int) -> float:
    """Fills the index with sightings that have eight stills each. Returns the seconds that they span."""
    torch.manual_seed(0)
    box = (10.0, 20.0, 74.0, 148.0)
    stills = tuple(Still(10 * number + 1, number, box, 1, _crop(number)) for number in range(8))
    tracks = tuple(range(1, _SIGHTINGS_PER_SEGMENT + 1))
    boxes = {still.frame: box for still in stills}
    sighting = Sighting(1, 71, 0, 7, boxes, tracks, stills, (640, 360), scene=_crop(8))
    segment_count = -(-count // (_CAMERAS * len(tracks)))
    places = islice(product(range(segment_count), range(_CAMERAS), tracks), count)
    rows = _rows(gallery, count)
    with gallery.index.store.transaction(writing=True) as transaction:
        for (segment, camera, track), row in zip(places, rows, strict=True):
            recording = _recording(camera, segment)
            if track == tracks[0]:
                transaction.put_recording(recording)
            transaction.put(SightingEntry.of(recording, track, sighting), row)
    gallery.keep_statistics()
    return segment_count * _SEGMENT_SECONDS


@contextmanager
def _running(*words: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(toolkit_command(*words), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def _fetch(url: str, upload: bytes | None = None) -> bytes:
    origin, *_ = url.rsplit("/", 2)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, upload, {"Origin": origin})) as response:
        return response.read()


def _jobs(gallery: Gallery, url: str) -> dict[str, Callable[[int], bytes]]:
    """Returns a call for each job, which takes the number of its round."""
    hits, _ = gallery.page(1, 30 + _ROUNDS)
    keys = [hit.key for hit in hits]
    attribute, (value, *_) = next(iter(gallery.extractor.attribute_values.items()))
    photo = _crop(9)

    def with_feedback(turn: int) -> bytes:
        judged = (f"{'no' if number % 6 else 'yes'}={key}" for number, key in enumerate(keys[turn : turn + 30]))
        return _fetch(f"{url}?{'&'.join(judged)}")

    return {
        "A page of the whole night": lambda turn: _fetch(f"{url}?page={1 + 100 * turn}"),
        "A page of one minute": lambda turn: _fetch(f"{url}?from={_START + turn}&to={_START + turn + 60}"),
        "Search by a sighting": lambda turn: _fetch(f"{url}?yes={keys[turn]}"),
        "Search with 5 confirmed and 25 rejected": with_feedback,
        "Search by a photo": lambda turn: _fetch(url + json.loads(_fetch(f"{url}photo", photo))["url"][2:]),
        "Search by an attribute": lambda turn: _fetch(f"{url}?has.{attribute}={value}"),
    }


def _timed(jobs: dict[str, Callable[[int], bytes]], load: str) -> list[FigureRow]:
    rows: list[FigureRow] = []
    for name, job in jobs.items():
        milliseconds = []
        for turn in range(_ROUNDS):
            started = time.perf_counter()
            page = job(turn)
            milliseconds.append(1000 * (time.perf_counter() - started))
            if b'class="card"' not in page:
                raise SystemExit(f"error: {name} lists nothing, so nothing is timed")
        rows.append({"job": name, "load": load, "median": statistics.median(milliseconds), "worst": max(milliseconds)})
    return rows


@contextmanager
def _indexing(gallery: Gallery, folder: Path) -> Iterator[None]:
    """Runs the block while `search index` adds sightings, with all the workers that it takes by default."""
    video, boxes, *_ = write_demo(folder / "clips")
    words: list[object] = []
    (folder / "footage").mkdir()
    for number in range(_COPIES_TO_INDEX):
        shutil.copy(video, folder / f"footage/cam{number}.mp4")
        words += ["--detections", boxes]
    count = len(gallery)
    with _running("search", "index", gallery.folder, folder / "footage", *words) as process:
        while len(gallery) == count and process.poll() is None:
            time.sleep(0.1)
        yield
        if process.poll() is not None:
            raise SystemExit("error: the indexing has ended too soon")


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    parser.add_argument("--items", type=positive, default=100_000, help="sightings (default: 100,000, 4 GB of disk)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        gallery = Gallery(Path(folder, "index"), args.model, args.device)
        seconds = build_index(gallery, args.items)
        with _running("serve", gallery.folder, "--device", args.device) as server:
            assert server.stdout is not None
            url = next(line for line in server.stdout if line.startswith("http")).strip()
            jobs = _jobs(gallery, url)
            rows = _timed(jobs, "Alone")
            with _indexing(gallery, Path(folder)):
                rows += _timed(jobs, "While indexing")
        started = time.perf_counter()
        erased = gallery.erase_before(_START + seconds / 10)
        rows.append({"erased": erased, "seconds": time.perf_counter() - started})
    report_rows(args, [{"items": f"{args.items:,}"} | row for row in rows])


if __name__ == "__main__":
    main()
