"""The time that `reid-sparse search index` takes for a night of footage, against decoding every frame with PyAV.

Each sequence is one camera's scene. The command's times include its start and its workers.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import av
from command_line import make_parser, print_table, write_json
from night_footage import RATE, Film, Gop, add_film_arguments, films_of, frame_count, write_video
from timing import describe

from reid_sparse.cli.options import positive
from reid_sparse.inference import Gallery

_NIGHT_HOURS = 8 * 12
_DUSK = datetime(2026, 5, 1, 22)
_DECODED_SHARE = 7  # one group of frames in so many is decoded, and stands for the others
_COMMAND = "import sys; from reid_sparse.cli.main import main; sys.exit(main())"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # of the largest process
    sightings: list[Any]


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


def measure_index(folder: Path, args: argparse.Namespace, *options: object) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        words = ["search", "index", index, folder, "--model", args.model, "--device", args.device, *options]
        words += ["--layout", "{camera}/%Y%m%d%H%M%S.mp4", "--zone", "UTC"]
        before = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-c", _COMMAND, *map(str, words)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - before
        process.returncode = status
        if status:
            raise SystemExit("error: the command failed; nothing is timed")
        sightings = [
            (hit.path, hit.track, replace(hit.sighting, run="")) for hit in Gallery(index).items() if hit.sighting
        ]
    return Cost(seconds, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss, sightings)


def measure(bit_rate: str, has_people: bool, args: argparse.Namespace) -> list[dict[str, Any]]:
    detectors: dict[str, list[object]] = {"default": []}
    detectors |= {path.name: ["--detector", path] for path in args.onnx if has_people}
    results = []
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch)
        footage_seconds = write_site(films_of(args, bit_rate), has_people, folder, args)
        decoding_seconds = decoding_cpu_seconds(folder) * footage_seconds
        for name, options in detectors.items():
            costs = {count: measure_index(folder, args, *options, "--workers", count) for count in args.workers}
            first = costs[args.workers[0]]
            results += [
                {
                    "bit rate": bit_rate,
                    "footage": "mixed" if has_people else "empty",
                    "hours": round(footage_seconds / 3600, 2),
                    "detector": name,
                    "workers": count,
                    "decoding, CPU s": round(decoding_seconds),
                    "of that": round(cost.cpu_seconds / decoding_seconds, 3),
                    "seconds": round(cost.seconds),
                    "speed-up": round(first.seconds / cost.seconds, 2),
                    "a night, h": round(_NIGHT_HOURS * cost.seconds / footage_seconds, 2),
                    "peak, GB": round(cost.peak_bytes / 1e9, 2),
                    "sightings": len(cost.sightings),
                    "the same": cost.sightings == first.sightings,
                }
                for count, cost in costs.items()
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
