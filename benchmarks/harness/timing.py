"""How every benchmark measures time and memory."""

import multiprocessing
import os
import platform
import random
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

Call = Callable[[], object]

_FLUSH_BYTES = 256 << 20  # several times a GPU's L2 cache
_BURST_MILLISECONDS = 5


@dataclass(frozen=True)
class Timing:
    """Milliseconds: the median and the quartiles."""

    median: float
    low: float
    high: float

    def __str__(self) -> str:
        digits = f"{self.median:.0f}" if self.median >= 100 else f"{self.median:#.3g}"
        return f"{digits} ±{(self.high - self.low) / 2 / self.median:.0%}"


def _processor_name() -> str:
    info = Path("/proc/cpuinfo")
    if info.exists():
        for line in info.read_text().splitlines():
            if "model name" in line:
                return line.split(":")[1].strip()
    return platform.machine()


def describe(device: torch.device) -> str:
    """Returns the GPU's name, or the processor's with torch's number of threads."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{_processor_name()}, {torch.get_num_threads()} threads"


@cache
def _flush_buffer(device: torch.device) -> torch.Tensor:
    return torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=device)


def _milliseconds(call: Call, device: torch.device, burst: int = 1) -> float:
    if device.type != "cuda":
        before = time.perf_counter()
        for _ in range(burst):
            call()
        return (time.perf_counter() - before) * 1e3 / burst
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    _flush_buffer(device).zero_()
    torch.cuda.synchronize(device)  # or the host would launch the call's kernels unseen, behind the flush
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def _shortest_milliseconds(call: Call, device: torch.device) -> float:
    first = _milliseconds(call, device)
    if first > 2 * _BURST_MILLISECONDS:
        return first
    return min(_milliseconds(call, device) for _ in range(3))


def interleave(calls: Mapping[str, Call], device: torch.device, seconds: float, rounds: int = 5) -> dict[str, Timing]:
    """Times the calls in turns, in a new order each round, so that a change in the machine's speed meets them all.

    Goes on for `seconds`, and for at least `rounds` rounds after one of warm-up. On the CPU a short call is repeated
    within its turn, or most of its time would be that of fetching Python's and torch's code into the caches.
    """
    bursts = {}
    for name, call in calls.items():
        call()
        bursts[name] = max(1, int(_BURST_MILLISECONDS / _shortest_milliseconds(call, device)))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    rng = random.Random(0)
    deadline = time.monotonic() + seconds
    rounds_done = 0
    while rounds_done < rounds or time.monotonic() < deadline:
        for name in rng.sample(list(calls), len(calls)):
            samples[name].append(_milliseconds(calls[name], device, burst=bursts[name]))
        rounds_done += 1
    timings = {}
    for name, times in samples.items():
        low, median, high = statistics.quantiles(times, n=4, method="inclusive")
        timings[name] = Timing(median, low, high)
    return timings


def as_cuda_graph(call: Call, before_capture: Call = lambda: None) -> Call:
    """Warms the call up, captures it once, and returns its replay."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.current_stream().wait_stream(side)
    before_capture()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def extra_bytes(call: Call, device: torch.device) -> int:
    """Returns the most memory that torch holds during the call, beyond what it held before and the call's results."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        _results = call()
        return torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        _results = call()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = 0
    peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak - held


def peak_bytes(process: int | str = "self") -> int:
    """Returns the most memory that a process has held, mapped files and torch's libraries included. Linux only."""
    status = Path(f"/proc/{process}/status").read_text()
    kibibytes = status.split("VmHWM:")[1].split()[0]
    return int(kibibytes) * 1024


def _with_peak(job: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    return job(*arguments), peak_bytes()


def in_new_process(job: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """Runs the job in a process that does nothing else. Returns its result, and that process's peak memory."""
    with ProcessPoolExecutor(max_workers=1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, job, *arguments).result()
