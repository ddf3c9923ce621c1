"""The peak memory of `reid-sparse train` on a huge generated set, through some steps and a checkpoint.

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
from command_line import make_parser, write_json
from timing import describe, peak_bytes

from reid_sparse.cli.options import positive
from reid_sparse.data.demo import generate_demo

_EACH = 10  # images of an identity


def write_set(folder: Path, identities: int) -> Path:
    demo = generate_demo(folder / "source", min(identities, 100), 10)
    with (folder / "large.csv").open("w") as table:
        table.write("path,identity,camera,split,hat\n")
        table.writelines(f"{s.path},test {s.identity},{s.camera},test,{s.labels[-2]}\n" for s in demo.gallery)
        for person in range(identities):
            (folder / str(person)).mkdir()
            for n, sample in enumerate(demo.train[person % 100 * 12 :][:_EACH]):
                (folder / f"{person}/{n}.jpg").hardlink_to(sample.path)
                table.write(f"{person}/{n}.jpg,{person},{sample.camera},train,{sample.labels[-2]}\n")
    return folder / "large.csv"


def watch(run: subprocess.Popen, peaks: list[int], until: Callable[[], bool]) -> None:
    while run.poll() is None and not until():
        with contextlib.suppress(IndexError, OSError):  # it has just ended
            peaks.append(peak_bytes(run.pid))
        time.sleep(0.05)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--identities", type=positive, default=100_000, help=f"of {_EACH} images each (default: 100000)"
    )
    parser.add_argument("--seconds", type=float, default=60, help="of training (default: 60)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        out, table = Path(name) / "run", write_set(Path(name), args.identities)
        flags = "--data", table, "--recipe", "demo", "--epochs", 1000, "--device", args.device, "--out", out
        started, peaks = time.monotonic(), list[int]()
        with subprocess.Popen([sys.executable, "-m", "reid_sparse.train", *map(str, flags)]) as run:
            watch(run, peaks, until=lambda: any(out.glob("tensorboard/*")))
            first_step = time.monotonic()
            watch(run, peaks, until=lambda: time.monotonic() > first_step + args.seconds)
            run.terminate()
            watch(run, peaks, until=lambda: False)
        if run.returncode != 128 + signal.SIGTERM:
            raise SystemExit(f"error: the run ended with status {run.returncode}")
        with safetensors.safe_open(out / "checkpoint.safetensors", "pt") as checkpoint:
            steps = json.loads(checkpoint.metadata()["header"])["steps"]
    print(
        f"{describe(args.device)}; recipe demo; {args.identities * _EACH:,} images of {args.identities:,} identities\n"
        f"First step after {first_step - started:.0f} s. "
        f"{steps} steps and a checkpoint: peak memory {max(peaks) / 1e9:.2f} GB."
    )
    write_json(args, identities=args.identities, steps=steps, peak_bytes=max(peaks))


if __name__ == "__main__":
    main()
