"""The time that `reid-sparse search index` takes for a night of footage, against decoding every frame with PyAV.

Each sequence is one camera's scene. The command's times include its start and its workers.
"""

import argparse
import math
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import av

from benchmarks.harness.command_cost import Cost, cost_of_command
from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import describe
from benchmarks.reid.night_footage import RATE, Film, Gop, add_film_arguments, films_of, frame_count, write_video
from reid_sparse.cli.options import positive
from reid_sparse.inference import Gallery

_NIGHT_HOURS = 8 * 12
_DUSK = datetime(2026, 5, 1, 22)
_DECODED_SHARE = 7  # one group of frames in so many is decoded, and stands for the others


def write_camera(gops: list[Gop], folder: Path, segment_seconds: int) -> None:
    """Writes files that are named by their starts, as a recorder does."""
    first = frames_before = 0
    for end in range(1, len(gops) + 1):
        if frame_count(gops[first:end]) >= segment_seconds * RATE or end == len(gops):
            start = _DUSK + timedelta(seconds=frames_before / RATE)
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
        seconds += args.copies * frame_count(gops) / RATE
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
                keyframes += 1 if packet.is_keyframe else 0
                if keyframes % _DECODED_SHARE == 1:
                    before = time.process_time()
                    frames += len(stream.decode(packet))
                    cpu_seconds += time.process_time() - before
    return cpu_seconds / frames * RATE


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


def measure(bit_rate: str, has_people: bool, args: argparse.Namespace) -> list[dict[str, Any]]:
    detectors: dict[str, list[object]] = {"default": []}
    detectors |= {path.name: ["--detector", path] for path in args.onnx if has_people}
    results = []
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch)
        footage_seconds = write_site(films_of(args, bit_rate), has_people, folder, args)
        hours = footage_seconds / 3600
        decoding_seconds = decoding_cpu_seconds(folder) * footage_seconds
        for name, options in detectors.items():
            runs = {count: measure_index(folder, hours, args, *options, "--workers", count) for count in args.workers}
            first, first_sightings = runs[args.workers[0]]
            results += [
                {
                    "bit rate": bit_rate,
                    "footage": "mixed" if has_people else "empty",
                    "hours": round(hours, 2),
                    "detector": name,
                    "workers": count,
                    "decoding, CPU s": round(decoding_seconds),
                    "of that": round(cost.cpu_seconds / decoding_seconds, 3),
                    "in the command itself": round(cost.own_cpu_seconds / cost.cpu_seconds, 2),
                    "seconds": round(cost.seconds),
                    "speed-up": round(first.seconds / cost.seconds, 2),
                    "a night, h": round(_NIGHT_HOURS * cost.seconds / footage_seconds, 2),
                    "peak, GB": round(cost.peak_bytes / 1e9, 2),
                    "sightings": len(sightings),
                    "the same": sightings == first_sightings,
                }
                for count, (cost, sightings) in runs.items()
            ]
    return results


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
    results = [result for kind in kinds for result in measure(*kind, args)]
    title = f"{describe(args.device)}; a keyframe every {args.keyframe_seconds} s; files of {args.segment_seconds} s"
    print_table(title, [list(results[0]), *(list(map(str, result.values())) for result in results)])
    write_json(args, runs=results)


if __name__ == "__main__":
    main()
