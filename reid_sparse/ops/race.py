"""Picks the fastest of several GPU backends by timing them, once for each kind of call."""

from collections.abc import Callable, Hashable, Sequence

import torch

_RUNS = 10
_winners: dict[Hashable, str] = {}


def _milliseconds(call: Callable[[], object]) -> float:
    """The mean of back-to-back calls, so that the host's time to launch them counts where it is the limit."""
    call()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(_RUNS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / _RUNS


def fastest(backends: Sequence[str], device: torch.device, kind: Hashable, call: Callable[[str], object]) -> str:
    """`call(backend)` may be run many times. Calls of one `kind` are taken to have the same winner.

    Timings vary from run to run, so with deterministic algorithms on, the first backend wins untimed. So it does
    for a new kind of call while a CUDA graph is being captured, which allows no waiting.
    """
    if len(backends) == 1 or torch.are_deterministic_algorithms_enabled():
        return backends[0]
    key = device, kind, tuple(backends)
    if key not in _winners:
        if torch.cuda.is_current_stream_capturing():
            return backends[0]
        with torch.cuda.device(device):
            _winners[key] = min(backends, key=lambda backend: _milliseconds(lambda: call(backend)))
    return _winners[key]
