"""Times Triton's tile sizes, and prints the best as lines for `TILES` in reid_sparse/ops/backends/triton/tiles.py.

Each candidate is checked against float64 first. With `--device cpu --small` it is a rehearsal in Triton's interpreter,
whose times say nothing.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import zip_longest

import torch
import triton
from torch import Tensor

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import as_cuda_graph, describe, interleave
from benchmarks.op import rivals
from reid_sparse.ops.backends.triton.launch import TritonLauncher
from reid_sparse.ops.backends.triton.tiles import TILES, CoreGradTile, SlabTile, Tile, TileKey
from reid_sparse.ops.jobs import Backward, Forward, Job
from reid_sparse.ops.live import live_entries


@dataclass(frozen=True)
class TuningShape:
    name: str
    batch: int
    ranks: tuple[int, int, int]
    dead: float  # the share of each mode


# By the last part of a key of `TILES`.
SHAPES = {
    "packed": TuningShape("A", 256, (512, 256, 64), 0.226),
    "in place": TuningShape("B", 4096, (256, 256, 256), 0),
}
SMALL_SHAPES = {
    "packed": TuningShape("small A", 5, (9, 4, 6), 0.226),
    "in place": TuningShape("small B", 5, (16, 16, 16), 0),
}

# By the first part: the job, and the places of its results among z, du, dcore and dv.
JOBS: dict[str, tuple[Job, list[int]]] = {
    "forward": (Forward(), [0]),
    "input grads": (Backward(for_inputs=True, for_core=False), [1, 3]),
    "core grad": (Backward(for_inputs=False, for_core=True), [2]),
}

# By the bits. Each fits in 99 KB of shared memory, so that any winner runs on every supported GPU.
SLAB_TILES = {
    16: [
        SlabTile(samples=128, slabs=8, j=32, depth=32, warps=8, stages=2),
        SlabTile(samples=128, slabs=16, j=8, depth=32, warps=8, stages=4),
        SlabTile(samples=128, slabs=8, j=8, depth=64, warps=8, stages=3),
        SlabTile(samples=64, slabs=8, j=16, depth=32, warps=4, stages=4),
        SlabTile(samples=64, slabs=8, j=8, depth=64, warps=4, stages=3),
    ],
    32: [
        SlabTile(samples=128, slabs=8, j=8, depth=32, warps=8, stages=3),
        SlabTile(samples=64, slabs=8, j=8, depth=32, warps=4, stages=3),
        SlabTile(samples=128, slabs=4, j=16, depth=32, warps=8, stages=3),
    ],
}
CORE_GRAD_TILES = {
    16: [
        CoreGradTile(i=256, k=2, j=64, samples=32, warps=8, stages=3),
        CoreGradTile(i=128, k=1, j=128, samples=64, warps=8, stages=3),
        CoreGradTile(i=128, k=1, j=64, samples=64, warps=4, stages=3),
    ],
    32: [
        CoreGradTile(i=64, k=2, j=64, samples=32, warps=8, stages=3),
        CoreGradTile(i=64, k=1, j=128, samples=16, warps=8, stages=3),
        CoreGradTile(i=64, k=1, j=64, samples=32, warps=4, stages=3),
    ],
}

_WRONG = "wrong"
_NO_TIME = "no time left"


def candidate_tiles(key: TileKey) -> list[Tile]:
    """Returns the tiles to try for a line of `TILES`, the present one first."""
    result, bits, _ = key
    others = CORE_GRAD_TILES[bits] if result == "core grad" else SLAB_TILES[bits]
    return list(dict.fromkeys([TILES[key], *others]))


def round_robin() -> Iterator[tuple[TileKey, Tile]]:
    """Yields each line's first candidate, then each one's second, and so on, so that a short budget serves them all."""
    for turn in zip_longest(*map(candidate_tiles, TILES)):
        yield from ((key, tile) for key, tile in zip(TILES, turn, strict=True) if tile is not None)


def planned_call(
    key: TileKey, tile: Tile, operands: rivals.Operands, masks: tuple[Tensor, ...]
) -> Callable[[], list[Tensor]]:
    """Returns a call of the key's job with this tile."""
    result, _, _ = key
    job, _ = JOBS[result]
    tensors = [operands.u, operands.core, operands.v]
    if isinstance(job, Backward):
        tensors.append(operands.dz)
    tiles = {other: tile if other[0] == result else current for other, current in TILES.items()}
    return partial(job.plan(TritonLauncher(tiles), tensors, masks), tensors, masks)


class ReferenceResult:
    """Random operands with a float32 core, their results in float64, and how far a kernel may be from those."""

    def __init__(self, shape: TuningShape, dtype: torch.dtype, device: torch.device) -> None:
        self.operands = rivals.Operands.random(shape.batch, shape.ranks, device, dtype)
        live = rivals.random_slices(shape.ranks, shape.dead, device) if shape.dead else None
        self.masks = () if live is None else live.masks
        self._expected = self.operands.expected(live)
        plain = rivals.Contender(rivals.Form(self._einsum), self.operands).forward_backward()
        self._limits = [
            float(2 * (plain_result - exact).norm() + torch.finfo(plain_result.dtype).eps / 2 * exact.norm())
            for plain_result, exact in zip(plain, self._expected, strict=True)
        ]

    def _einsum(self, u: Tensor, core: Tensor, v: Tensor) -> Tensor:
        return torch.einsum("bi,ikj,bj->bk", u, core * live_entries(self.masks) if self.masks else core, v)

    def error(self, results: list[Tensor], places: list[int]) -> float:
        """Returns the worst error as a share of the limit, which is twice plain PyTorch's and one rounding."""
        shares = [
            (result - self._expected[place]).norm() / self._limits[place]
            for result, place in zip(results, places, strict=True)
        ]
        return float(torch.stack(shares).max())


@dataclass(frozen=True)
class TileTrial:
    key: TileKey
    tile: Tile
    milliseconds: float | None = None
    error: float | None = None  # as a share of the limit
    skipped: str | None = None  # why it was not timed

    @property
    def is_fault(self) -> bool:
        """Whether it gave wrong results, or is the tile in use and did not run."""
        did_not_run = self.skipped not in (None, _NO_TIME)
        return self.skipped == _WRONG or (did_not_run and self.tile == TILES[self.key])


def try_tile(key: TileKey, tile: Tile, reference: ReferenceResult, device: torch.device, seconds: float) -> TileTrial:
    """Compiles and checks a candidate, and times it if it passes."""
    result, _, _ = key
    _, result_positions = JOBS[result]
    try:
        call = planned_call(key, tile, reference.operands, reference.masks)
        call()  # a plan's first call goes through Triton, and the timed ones do not
        error = reference.error(call(), result_positions)
    except Exception as failure:  # too little shared memory, or any of the compiler's errors
        return TileTrial(key, tile, skipped=f"{type(failure).__name__}: {failure}")
    if not error <= 1:
        return TileTrial(key, tile, error=error, skipped=_WRONG)
    is_gpu = device.type == "cuda"
    timed = as_cuda_graph(call) if is_gpu else call
    timings = interleave({"tile": timed}, device, seconds, rounds=5 if is_gpu else 2)
    return TileTrial(key, tile, timings["tile"].median, error)


def sweep(shapes: dict[str, TuningShape], device: torch.device, seconds: float, budget: float) -> list[TileTrial]:
    """Tries the candidates in turns, and starts none after `budget` seconds."""
    deadline = time.monotonic() + budget
    half = torch.bfloat16 if device.type == "cuda" else torch.float16  # the interpreter has no bfloat16
    references: dict[tuple[int, str], ReferenceResult] = {}
    trials = []
    for key, tile in round_robin():
        if time.monotonic() >= deadline:
            trials.append(TileTrial(key, tile, skipped=_NO_TIME))
            continue
        _, bits, storage = key
        if (bits, storage) not in references:
            references[bits, storage] = ReferenceResult(shapes[storage], half if bits == 16 else torch.float32, device)
        trials.append(try_tile(key, tile, references[bits, storage], device, seconds))
    return trials


def winning_lines(trials: list[TileTrial]) -> list[str]:
    """Returns the source line of the fastest tile, for each key that has a timed one."""
    lines = []
    for result, bits, storage in TILES:
        key_trials = [trial for trial in trials if trial.key == (result, bits, storage)]
        times = {trial.tile: trial.milliseconds for trial in key_trials if trial.milliseconds is not None}
        if times:
            lines.append(f'    ("{result}", {bits}, "{storage}"): {min(times, key=times.__getitem__)},')
    return lines


def _table_row(trial: TileTrial, shapes: dict[str, TuningShape]) -> list[str]:
    result, bits, storage = trial.key
    error = "" if trial.error is None else f"{trial.error:.2f}"
    outcome = f"{trial.milliseconds:.4g}" if trial.skipped is None else trial.skipped.splitlines()[0][:80]
    return [f"{result}, {bits} bits, {shapes[storage].name}", str(trial.tile), error, outcome]


def _parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=0.2, help="to time each tile for (default: %(default)s)")
    parser.add_argument(
        "--budget", type=float, default=300, metavar="SECONDS", help="start no tile after this (default: %(default)s)"
    )
    parser.add_argument("--small", action="store_true", help="use tiny shapes")
    args = parser.parse_args()
    if args.device.type == "cpu" and not args.small:
        parser.error("Triton's interpreter would take days at the full sizes; add --small")
    return args


def main() -> None:
    args = _parse_arguments()
    if args.device.type == "cpu" and not triton.knobs.runtime.interpret:  # Triton has read the switch on import
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"TRITON_INTERPRET": "1"})
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    torch.manual_seed(0)
    shapes = SMALL_SHAPES if args.small else SHAPES
    trials = sweep(shapes, args.device, args.seconds, args.budget)
    keys = list(TILES)
    trials.sort(key=lambda trial: keys.index(trial.key))
    lines = winning_lines(trials)
    rows = [_table_row(trial, shapes) for trial in trials]
    print_table(describe(args.device), [["kernel", "tile", "error / limit", "milliseconds"], *rows])
    use = "A rehearsal, so not for" if args.small else "For"
    print(f"\n{use} TILES in reid_sparse/ops/backends/triton/tiles.py:", *lines, sep="\n")
    write_json(args, shapes=list(map(asdict, shapes.values())), rows=list(map(asdict, trials)), lines=lines)
    if any(trial.is_fault for trial in trials):
        raise SystemExit("error: a tile computes wrong results, or one that is in use does not run; see the table")


if __name__ == "__main__":
    main()
