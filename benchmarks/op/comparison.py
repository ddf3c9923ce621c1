"""Our kernel against the three baselines: stock dense, stock pruned, and itself with nothing dead."""

import argparse
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import torch

from benchmarks.harness.timing import Call, Timing, as_cuda_graph, describe, extra_bytes, interleave
from benchmarks.op import rivals
from benchmarks.op.roofline import Roofline
from reid_sparse import LiveSlices
from reid_sparse.allocator import keep_freed_memory
from reid_sparse.ops import BACKENDS, describe_choice
from reid_sparse.ops.dispatch.plans import recording_backends
from reid_sparse.precision import fastest_dtype

PASSES = {
    "inference": "inference",
    "forward": "forward",
    "forward + backward": "forward_backward",
    "second derivatives": "second_derivatives",
}
BASELINES = ("stock dense", "stock pruned", "ours dense")
DEFAULT_RANKS = {"cpu": (256, 256, 64), "cuda": (512, 256, 64)}

_SHORTLIST_TIME_RATIO = 1.3  # a stock form this near the fastest in a short trial is timed in full


@dataclass(frozen=True)
class Setup:
    device: torch.device
    dtype: torch.dtype = torch.float32  # of autocast, unless it is float32
    backend: str = "auto"
    seconds: float = 3.0  # of timing, for each comparison
    with_compile: bool = True

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def __str__(self) -> str:
        precision = self.precision if self.dtype == torch.float32 else f"{self.precision} autocast"
        return f"{describe(self.device)}; backend {describe_choice(self.backend, self.device, self.dtype)}; {precision}"


def parse_setups(parser: argparse.ArgumentParser, seconds: float) -> tuple[argparse.Namespace, list[Setup]]:
    """Adds the options of a comparison to `parser`, and parses. Returns a setup for each precision."""
    add = parser.add_argument
    add("--backend", choices=("auto", *BACKENDS), default="auto")
    add(
        "--precision",
        choices=("float32", "bfloat16", "float16"),
        nargs="+",
        help="default: what training uses on this device, and on the CPU float32 too",
    )
    add("--seconds", type=float, default=seconds, help="of timing, for each line (default: %(default)s)")
    add("--no-compile", action="store_true", help="leave torch.compile out of the stock forms")
    add("--fresh-memory", action="store_true", help="on the CPU, do not give stock reused memory and huge pages")
    args = parser.parse_args()
    dtypes = [torch.float32] if args.device.type == "cpu" else []
    dtypes.append(fastest_dtype(args.device))
    if args.precision:
        dtypes = [getattr(torch, name) for name in args.precision]
    try:
        for dtype in dtypes:
            describe_choice(args.backend, args.device, dtype)
    except ValueError as error:
        parser.error(str(error))
    if args.device.type == "cpu" and not args.fresh_memory:
        args.fresh_memory = not keep_freed_memory()
    setups = (Setup(args.device, dtype, args.backend, args.seconds, not args.no_compile) for dtype in dtypes)
    return args, list(dict.fromkeys(setups))


@dataclass(frozen=True)
class FormTiming:
    form: str
    time: Timing
    extra_bytes: int
    backend: str  # ours that ran: one, or one for each pass where they differ. Empty for a stock form.


def time_fastest_forms(
    teams: Mapping[str, Mapping[str, rivals.Contender]],
    pass_name: str,
    device: torch.device,
    seconds: float,
    graphs: bool = False,
    alongside: Mapping[str, Call] | None = None,
    with_memory: bool = True,
) -> tuple[dict[str, FormTiming], dict[str, Timing]]:
    """Times the pass `pass_name`, a key of PASSES. Returns each team's fastest form, and all timings by name."""
    calls = dict(alongside or {})
    shortlists = {}
    for team, forms in teams.items():
        trial: dict[str, Call] = {form: getattr(contender, PASSES[pass_name]) for form, contender in forms.items()}
        if graphs:
            trial = {form: as_cuda_graph(call) for form, call in trial.items()}
        shortlists[team] = _shortlist(trial, device, seconds / 20)
        calls |= {f"{team}/{form}": trial[form] for form in shortlists[team]}
    times = interleave(calls, device, seconds)
    entries = {}
    for team, names in shortlists.items():
        _, form = min((times[f"{team}/{form}"].median, form) for form in names)
        call = getattr(teams[team][form], PASSES[pass_name])
        memory = extra_bytes(call, device) if with_memory else 0
        entries[team] = FormTiming(form, times[f"{team}/{form}"], memory, backends_of(call, graphs))
    return entries, times


def backends_of(call: Call, graphs: bool = False) -> str:
    """Runs the call, or captures it in a CUDA graph. Returns the names of our backends that it used."""
    with recording_backends() as names:
        if graphs:
            as_cuda_graph(call, before_capture=names.clear)
        else:
            call()
    return ", ".join(dict.fromkeys(names))


def _shortlist(calls: Mapping[str, Call], device: torch.device, seconds: float) -> list[str]:
    if len(calls) == 1:
        return list(calls)
    times = interleave(calls, device, seconds, rounds=3)
    fastest = min(timing.low for timing in times.values())
    return [name for name, timing in times.items() if timing.low <= _SHORTLIST_TIME_RATIO * fastest]


@dataclass(frozen=True)
class Comparison:
    entries: dict[str, FormTiming]  # "ours", and each baseline's fastest form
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
def _roofline(setup: Setup) -> Roofline:
    return Roofline(setup.device, setup.dtype)


@lru_cache(maxsize=1)
def _dense(setup: Setup, batch: int, ranks: tuple[int, ...]) -> tuple[rivals.Operands, dict]:
    operands = rivals.Operands.random(batch, ranks, setup.device, setup.dtype)
    return operands, {
        "stock dense": rivals.stock(operands, setup.with_compile),
        "ours dense": {setup.backend: rivals.ours(operands, None, setup.backend)},
    }


class Contenders:
    """All contenders for one batch size and live set, checked against float64."""

    def __init__(self, setup: Setup, batch: int, live: LiveSlices) -> None:
        self._setup = setup
        self._batch = batch
        self._live = live
        operands, dense = _dense(setup, batch, tuple(len(mask) for mask in live.masks))
        self._operands = operands
        self._teams = dense | {
            "stock pruned": rivals.stock_pruned(operands, live, setup.with_compile),
            "ours": {setup.backend: rivals.ours(operands, live, setup.backend)},
        }

    def _work(self, backward: bool) -> tuple[int, int]:
        """Returns the flops, and the bytes that must move: the live entries of the core and of its gradient."""
        volume = math.prod(self._live.counts)
        products = 3 if backward else 1
        return products * 2 * self._batch * volume, products * 4 * volume

    def run(self, pass_name: str, graphs: bool = False, duration_factor: int = 1) -> Comparison:
        """Times the pass `pass_name`, a key of PASSES."""
        device = self._setup.device
        roofline = _roofline(self._setup)
        seconds = duration_factor * self._setup.seconds
        entries, times = time_fastest_forms(self._teams, pass_name, device, seconds, graphs, roofline.calls)
        return Comparison(
            entries, roofline.floor(times, *self._work(pass_name.endswith("backward"))), *roofline.rates(times)
        )

    def against_bilinear(self) -> dict[str, Timing]:
        """Times forward + backward of nn.Bilinear on the whole core, and ours. It is too slow to join every round."""
        contenders = {
            "nn.Bilinear": rivals.torch_bilinear(self._operands),
            "ours": self._teams["ours"][self._setup.backend],
        }
        calls = {name: contender.forward_backward for name, contender in contenders.items()}
        return interleave(calls, self._setup.device, seconds=0, rounds=3)
