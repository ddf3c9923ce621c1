"""Our kernel against the three baselines: stock dense, stock pruned, and itself with nothing dead."""

import argparse
import math
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import rivals
import torch
from timing import Call, Ceilings, Timing, as_cuda_graph, describe, extra_bytes, interleave

from reid_sparse import LiveSlices
from reid_sparse.ops import BACKENDS, describe_choice

PASSES = {"inference": "inference", "forward": "forward", "forward + backward": "forward_backward"}
BASELINES = ("stock dense", "stock pruned", "ours dense")
DEFAULT_RANKS = {"cpu": (256, 256, 64), "cuda": (512, 256, 64)}

_CLOSE = 1.3  # a stock form this near the fastest in a short trial stays in the race


@dataclass(frozen=True)
class Setup:
    device: torch.device
    backend: str = "auto"
    seconds: float = 3.0  # of timing, for each comparison
    with_compile: bool = True

    def __str__(self) -> str:
        precision = "bfloat16 autocast" if self.device.type == "cuda" else "float32"
        return f"{describe(self.device)}; backend {describe_choice(self.backend, self.device)}; {precision}"


def parse_setup(parser: argparse.ArgumentParser, seconds: float) -> tuple[argparse.Namespace, Setup]:
    """Adds the options of a race to `parser`, and parses."""
    add = parser.add_argument
    add("--backend", choices=("auto", *BACKENDS), default="auto")
    add("--seconds", type=float, default=seconds, help="of timing, for each line (default: %(default)s)")
    add("--no-compile", action="store_true", help="leave torch.compile out of the stock forms")
    args = parser.parse_args()
    try:
        describe_choice(args.backend, args.device)
    except ValueError as error:
        parser.error(str(error))
    return args, Setup(args.device, args.backend, args.seconds, not args.no_compile)


@dataclass(frozen=True)
class Entry:
    form: str
    time: Timing
    extra_bytes: int


@dataclass(frozen=True)
class Comparison:
    entries: dict[str, Entry]  # "ours", and each baseline's fastest form
    floor_ms: float
    gflops: float  # the machine's, as measured alongside
    gigabytes_per_second: float

    def speedup(self, baseline: str) -> float:
        return self.entries[baseline].time.median / self.entries["ours"].time.median

    @property
    def floor_share(self) -> float:
        return self.floor_ms / self.entries["ours"].time.median

    def figures(self) -> dict[str, Any]:
        speedups = {name: self.speedup(name) for name in BASELINES}
        return {"speedup": speedups, "floor_share": self.floor_share, **asdict(self)}


@lru_cache(maxsize=1)
def _ceilings(device: torch.device) -> Ceilings:
    return Ceilings(device, torch.bfloat16 if device.type == "cuda" else torch.float32)


@lru_cache(maxsize=1)
def _dense(setup: Setup, batch: int, ranks: tuple[int, ...]) -> tuple[rivals.Operands, dict]:
    operands = rivals.Operands.random(batch, ranks, setup.device)
    return operands, {
        "stock dense": rivals.stock(operands, setup.with_compile),
        "ours dense": {setup.backend: rivals.ours(operands, None, setup.backend)},
    }


class Race:
    """All contenders for one batch size and live set, checked against float64."""

    def __init__(self, setup: Setup, batch: int, live: LiveSlices) -> None:
        self._setup, self._batch, self._live = setup, batch, live
        operands, dense = _dense(setup, batch, tuple(len(mask) for mask in live.masks))
        self._operands = operands
        self._teams = dense | {
            "stock pruned": rivals.stock(operands.cut(live), setup.with_compile),
            "ours": {setup.backend: rivals.ours(operands, live, setup.backend)},
        }

    def _work(self, backward: bool) -> tuple[int, int]:
        """Flops, and the bytes that must move: the live float32 core once a pass, and its whole gradient."""
        volume, whole = math.prod(self._live.counts), math.prod(len(mask) for mask in self._live.masks)
        return (
            (6 * self._batch * volume, 4 * (2 * volume + whole)) if backward else (2 * self._batch * volume, 4 * volume)
        )

    def run(self, which: str, graphs: bool = False) -> Comparison:
        """`which` is a key of PASSES."""
        device, ceilings = self._setup.device, _ceilings(self._setup.device)
        calls: dict[str, Call] = dict(ceilings.calls)
        finalists = {}
        for team, forms in self._teams.items():
            trial: dict[str, Call] = {form: getattr(contender, PASSES[which]) for form, contender in forms.items()}
            if graphs:
                trial = {form: as_cuda_graph(call) for form, call in trial.items()}
            times = interleave(trial, device, seconds=self._setup.seconds / 20, rounds=3)
            finalists[team] = [form for form in forms if times[form].low <= _CLOSE * min(t.low for t in times.values())]
            calls |= {f"{team}/{form}": trial[form] for form in finalists[team]}
        times = interleave(calls, device, self._setup.seconds)
        entries = {}
        for team, names in finalists.items():
            _, form = min((times[f"{team}/{form}"].median, form) for form in names)
            memory = extra_bytes(getattr(self._teams[team][form], PASSES[which]), device)
            entries[team] = Entry(form, times[f"{team}/{form}"], memory)
        return Comparison(
            entries, ceilings.floor(times, *self._work(which.endswith("backward"))), *ceilings.rates(times)
        )

    def against_bilinear(self) -> dict[str, Timing]:
        """Forward + backward of nn.Bilinear on the whole core, and ours. It is too slow to join every round."""
        contenders = {"nn.Bilinear": rivals.bilinear(self._operands), "ours": self._teams["ours"][self._setup.backend]}
        calls = {name: contender.forward_backward for name, contender in contenders.items()}
        return interleave(calls, self._setup.device, seconds=0, rounds=3)
