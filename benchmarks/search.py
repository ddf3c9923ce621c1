"""Exact search of a generated index, after the query is embedded: time, and the peak memory of the whole process."""

import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import torch
from command_line import make_parser, print_table, write_json
from timing import Timing, describe, in_new_process, interleave

from reid_sparse.cli.options import positive
from reid_sparse.retrieval import TwoPart
from reid_sparse.retrieval.index import Index

_SHARD, _CPU = 16384, torch.device("cpu")


def _items(count: int, seed: int) -> TwoPart:
    torch.manual_seed(seed)
    return TwoPart(torch.randn(count, 512), torch.randn(count, 64))


def build(folder: Path, items: int) -> None:
    index = Index(folder, "generated")
    for first in range(0, items, _SHARD):
        files = [(f"/crops/camera-{n % 12}/{n:07d}.jpg", (0, 0)) for n in range(first, min(first + _SHARD, items))]
        index.append(files, _items(len(files), first), torch.rand(len(files), 39))


def query(folder: Path, items: int) -> tuple[float, dict[str, Timing]]:
    before = time.perf_counter()
    index = Index(folder, "generated")
    opening = time.perf_counter() - before
    wanted, conditions = (
        TwoPart(*(part[-1:] for part in _items(min(items, _SHARD), 0))),
        [(range(2), 1), (range(20, 28), 22)],
    )
    if int(index.search(wanted)[0].path.stem) != min(items, _SHARD) - 1:
        raise SystemExit("error: an item does not find itself; nothing is timed")
    calls = {
        "by image": lambda: index.search(wanted),
        "by attributes": lambda: index.search(None, conditions),
        "by both": lambda: index.search(wanted, conditions),
    }
    return opening, interleave(calls, _CPU, seconds=0, rounds=10)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--items", type=positive, default=1_000_000, help="default: a million, which take 1.3 GB of disk"
    )
    args = parser.parse_args()
    args.device = _CPU  # search always runs there
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder), args.items)
        (opening, times), peak = in_new_process(query, Path(folder), args.items)
    heading = f"{describe(_CPU)}; {args.items:,} items of 512 + 64 numbers; top 10"
    print_table(heading, [["query", "ms"], *([name, str(timing)] for name, timing in times.items())])
    print(f"Opening the index: {opening:.2f} s. Peak memory: {peak / 1e9:.2f} GB.")
    write_json(args, items=args.items, opening=opening, peak_bytes=peak, times={k: asdict(t) for k, t in times.items()})


if __name__ == "__main__":
    main()
