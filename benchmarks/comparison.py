"""Our kernel against the three baselines: stock dense, stock pruned, and itself with nothing dead."""

import math
from dataclasses import dataclass
from functools import lru_cache

import rivals
import torch
from timing import Call, Ceilings, Timing, as_cuda_graph, extra_bytes, interleave

from reid_sparse import LiveSlices

PASSES = {"forward": "forward", "forward + backward": "forward_backward"}
BASELINES = ("stock dense", "stock pruned", "ours dense")

_CLOSE = 1.3  # a stock form this near the fastest in a short trial stays in the race


@dataclass(frozen=True)
class Setup:
    device: torch.device
    backend: str = "auto"
    seconds: float = 3.0  # of timing, for each comparison
    with_compile: bool = True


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
        return Comparison(entries, ceilings.floor(times, *self._work(which != "forward")), *ceilings.rates(times))
