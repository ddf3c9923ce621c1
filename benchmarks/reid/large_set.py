"""Measures the peak memory of `reid-sparse train` on a huge generated set, through some steps and a checkpoint.

    python -m benchmarks.reid.large_set --seconds 30

The images are links to a few thousand files. Decoded, they take 6 kB each in the cache folder while it runs.
"""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import safetensors

from benchmarks.harness.command_line import make_parser
from benchmarks.harness.timing import peak_bytes
from benchmarks.reid.figure_rows import report_rows
from reid_sparse.cli.options import positive
from reid_sparse.data.demo import generate_demo

_IMAGES_PER_IDENTITY = 10
_SOURCE_PEOPLE = 100  # generated people, whose images all the identities link to


def write_dataset(folder: Path, identities: int) -> Path:
    """Writes a dataset of this many training identities, and returns the path of its table."""
    demo = generate_demo(folder / "source", train_identities=min(identities, _SOURCE_PEOPLE), test_identities=10)
    hat = list(demo.attribute_values).index("hat")
    images_per_source = len(demo.train) // len(demo.train_identities)
    path = folder / "large.csv"
    with path.open("w") as table:
        table.write("path,identity,camera,split,hat\n")
        for sample in demo.gallery:
            table.write(f"{sample.path},test {sample.identity},{sample.camera},test,{sample.labels[hat]}\n")
        for person in range(identities):
            (folder / str(person)).mkdir()
            first = person % _SOURCE_PEOPLE * images_per_source
            for number, sample in enumerate(demo.train[first : first + _IMAGES_PER_IDENTITY]):
                name = f"{person}/{number}.jpg"
                (folder / name).hardlink_to(sample.path)
                table.write(f"{name},{person},{sample.camera},train,{sample.labels[hat]}\n")
    return path


def watch_memory(run: subprocess.Popen, peaks: list[int], until: Callable[[], bool]) -> None:
    """Appends the run's peak memory to `peaks` again and again, until the run ends or `until()` is true."""
    while run.poll() is None and not until():
        with contextlib.suppress(IndexError, OSError):  # it has just ended
            peaks.append(peak_bytes(run.pid))
        time.sleep(0.05)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--identities",
        type=positive,
        default=100_000,
        help=f"training identities, of {_IMAGES_PER_IDENTITY} images each (default: 100000)",
    )
    parser.add_argument("--seconds", type=float, default=60, help="how long to train for (default: 60)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        out = Path(name) / "run"
        table = write_dataset(Path(name), args.identities)
        flags = ["--data", table, "--recipe", "demo", "--epochs", 1000, "--device", args.device, "--out", out]
        peaks: list[int] = []
        start_time = time.monotonic()
        with subprocess.Popen([sys.executable, "-m", "reid_sparse.train", *map(str, flags)]) as run:
            watch_memory(run, peaks, until=lambda: any(out.glob("tensorboard/*")))
            first_step_time = time.monotonic()
            watch_memory(run, peaks, until=lambda: time.monotonic() > first_step_time + args.seconds)
            run.terminate()
            watch_memory(run, peaks, until=lambda: False)
        if run.returncode != 128 + signal.SIGTERM:
            raise SystemExit(f"error: the run ended with status {run.returncode}")
        with safetensors.safe_open(out / "checkpoint.safetensors", "pt") as checkpoint:
            steps = json.loads(checkpoint.metadata()["header"])["steps"]
    row = {
        "images": f"{args.identities * _IMAGES_PER_IDENTITY:,}",
        "identities": f"{args.identities:,}",
        "seconds_to_first_step": first_step_time - start_time,
        "steps": steps,
        "peak_gb": max(peaks) / 1e9,
    }
    report_rows(args, [row])


if __name__ == "__main__":
    main()
