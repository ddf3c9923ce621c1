"""Times a call on the current GPU."""

from collections.abc import Callable

import torch

from reid_sparse.ops.torch_internals import keep_gpu_busy

_TIMED_RUNS = 5
_HEAD_START_CYCLES = 20_000_000  # about 10 ms: the host queues all runs within them


def milliseconds(call: Callable[[], object], hide_host: bool) -> float:
    """Returns the mean time of back-to-back calls.

    In eager calls the host's time to launch the kernels counts, where it is the limit. A CUDA graph has no such time,
    and `hide_host` leaves it out.
    """
    call()  # it may compile
    torch.cuda.synchronize()
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    if hide_host:
        keep_gpu_busy(_HEAD_START_CYCLES)
    start.record()
    for _ in range(_TIMED_RUNS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / _TIMED_RUNS
