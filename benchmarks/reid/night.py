"""Times `reid-sparse search index` on a night of footage, against decoding every frame with PyAV.

    python -m benchmarks.reid.night runs/cpu/model.safetensors films PETS09-S2L1 MOT16-09 TUD-Campus --onnx picodet.onnx

Each sequence is one camera's scene. The command's times include its start and its workers.
"""

import argparse
import itertools
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import av

from benchmarks.harness.command_cost import Cost, cost_of_command
from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.night_footage import (
    DEFAULT_DETECTOR_LABEL,
    FRAME_RATE,
    Film,
    Gop,
    add_film_arguments,
    films_of,
    frame_count,
    write_video,
)
from reid_sparse.cli.options import positive
from reid_sparse.inference import Gallery

_NIGHT_HOURS = 8 * 12  # eight cameras for twelve hours
_START_TIME = datetime(2026, 5, 1, 22)
_DECODED_GOP_STEP = 7  # one group of frames in so many is decoded, and stands for the others


def write_camera(gops: list[Gop], folder: Path, segment_seconds: int) -> None:
    """Writes files that are named by their starts, as a recorder does."""
    first = frames_before = 0
    for end in range(1, len(gops) + 1):
        if frame_count(gops[first:end]) >= segment_seconds * FRAME_RATE or end == len(gops):
            start = _START_TIME + timedelta(seconds=frames_before / FRAME_RATE)
            write_video(gops[first:end], folder / f"{start:%Y%m%d%H%M%S}.mp4")
            frames_before += frame_count(gops[first:end])
            first = end


def write_site(films: Sequence[Film], has_people: bool, folder: Path, args: argparse.Namespace) -> float:
    """Writes the footage of all cameras. Returns its seconds."""
    seconds = 0.0
    for film in films:
        gops, _ = film.night(has_people)
        first, *copies = (folder / f"{film.scene.sequence.name}-{copy}" for copy in range(args.copies))
        write_camera(gops, first, args.segment_seconds)
        for copy in copies:
            shutil.copytree(first, copy, copy_function=os.link)
        seconds += args.copies * frame_count(gops) / FRAME_RATE
    return seconds


def decoding_cpu_seconds(folder: Path) -> float:
    """Returns what it costs to decode a second of the footage, on one thread and with no conversion to RGB."""
    cpu_seconds = 0.0
    keyframes = frames = 0
    for video in sorted(folder.glob("*-0/*.mp4")):
        with av.open(video) as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            for packet in container.demux(stream):
                if packet.is_keyframe:
                    keyframes += 1
                if keyframes % _DECODED_GOP_STEP == 1:
                    before = time.process_time()
                    frames += len(stream.decode(packet))
                    cpu_seconds += time.process_time() - before
    return cpu_seconds / frames * FRAME_RATE


def measure_index(folder: Path, hours: float, args: argparse.Namespace, *options: object) -> tuple[Cost, list[Any]]:
    """Returns the cost of indexing these hours of footage, and its sightings."""
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        words = ["search", "index", index, folder, "--model", args.model, "--device", args.device, *options]
        cost = cost_of_command(*words, "--layout", "{camera}/%Y%m%d%H%M%S.mp4", "--zone", "UTC")
        gallery = Gallery(index)
        covered_hours = sum(camera.hours_covered for camera in gallery.info().cameras)
        if not math.isclose(covered_hours, hours, rel_tol=0.001):
            raise SystemExit(f"error: the index covers {covered_hours:.3f} of {hours:.3f} hours; nothing is timed")
        hits = gallery.items()
        return cost, [(hit.path, hit.track, replace(hit.sighting, run="")) for hit in hits if hit.sighting]


class NightRun(NamedTuple):
    """One run of the command."""

    footage: str
    bit_rate: str
    detector: str
    workers: int
    footage_seconds: float
    decoding_seconds: float  # of CPU time, for every frame
    cost: Cost
    sightings: list[Any]


def index_nights(bit_rate: str, has_people: bool, args: argparse.Namespace) -> Iterator[NightRun]:
    """Films one kind of night, and indexes it with each detector and each number of workers."""
    detectors: dict[str, list[object]] = {DEFAULT_DETECTOR_LABEL: []}
    detectors |= {path.name: ["--detector", path] for path in args.onnx if has_people}
    footage = "with people" if has_people else "empty"
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch)
        seconds = write_site(films_of(args, bit_rate), has_people, folder, args)
        decoding_seconds = decoding_cpu_seconds(folder) * seconds
        for (detector, options), workers in itertools.product(detectors.items(), args.workers):
            cost, sightings = measure_index(folder, seconds / 3600, args, *options, "--workers", workers)
            yield NightRun(footage, bit_rate, detector, workers, seconds, decoding_seconds, cost, sightings)


def rows_of_nights(runs: Sequence[NightRun]) -> list[FigureRow]:
    """Returns each run's cost, its gain over the first number of workers, and the worst over the bit rates."""
    rows: list[FigureRow] = []
    first_runs: dict[tuple[str, str, str], NightRun] = {}
    worst_rows: dict[tuple[str, ...], FigureRow] = {}
    for run in runs:
        labels: FigureRow = {"footage": run.footage, "detector": run.detector, "workers": str(run.workers)}
        figures = {
            "footage_hours": run.footage_seconds / 3600,
            "decoding_seconds": run.decoding_seconds,
            "cpu_time_of_decoding": run.cost.cpu_seconds / run.decoding_seconds,
            "seconds": run.cost.seconds,
            "sightings": len(run.sightings),
        }
        rows.append(labels | {"bit_rate": run.bit_rate} | figures)
        first = first_runs.setdefault((run.footage, run.bit_rate, run.detector), run)
        if first is not run:
            gain = {
                "speedup": first.cost.seconds / run.cost.seconds,
                "same_sightings": run.sightings == first.sightings,
            }
            rows.append(labels | {"bit_rate": run.bit_rate, "against_workers": str(first.workers)} | gain)
        worst = worst_rows.setdefault(tuple(labels.values()), labels | {"night_hours": 0.0, "peak_gb": 0.0})
        worst["night_hours"] = max(worst["night_hours"], _NIGHT_HOURS * run.cost.seconds / run.footage_seconds)
        worst["peak_gb"] = max(worst["peak_gb"], run.cost.peak_bytes / 1e9)
    rows += worst_rows.values()
    if main_shares := [100 * run.cost.own_cpu_seconds / run.cost.cpu_seconds for run in runs if run.workers > 1]:
        rows.append({"least_main_share": min(main_shares), "most_main_share": max(main_shares)})
    return rows


def main() -> None:
    parser = make_parser(__doc__)
    add_film_arguments(parser)
    add = parser.add_argument
    add("--footage", nargs="+", choices=("empty", "mixed"), default=["empty", "mixed"], help="(default: both)")
    add("--workers", type=positive, nargs="+", default=[2], metavar="N", help="numbers to compare (default: 2)")
    add("--copies", type=positive, default=4, metavar="N", help="cameras that show each scene (default: 4)")
    add("--segment-seconds", type=positive, default=600, metavar="S", help="of a file (default: 600)")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    kinds = [(bit_rate, footage == "mixed") for bit_rate in args.bit_rates for footage in args.footage]
    runs = [run for kind in kinds for run in index_nights(*kind, args)]
    labels = {
        "model": model_label(args.model),
        "scenes": ", ".join(map(file_label, args.sequences)),
        "keyframe_seconds": str(args.keyframe_seconds),
        "file_seconds": str(args.segment_seconds),
    }
    report_rows(args, [labels | row for row in rows_of_nights(runs)])


if __name__ == "__main__":
    main()
