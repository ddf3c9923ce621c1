"""What a run of `reid-sparse` costs, with Python's start and with its workers."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

import psutil

_PROGRAM = "import sys; from reid_sparse.cli.main import main; sys.exit(main())"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all its processes
    own_cpu_seconds: float  # without its workers
    peak_bytes: int  # of the largest process; Linux never gives less than the caller's own peak


def toolkit_command(*words: object) -> list[str]:
    """Returns the command line that runs `reid-sparse` with these words, under this Python."""
    return [sys.executable, "-c", _PROGRAM, *map(str, words)]


def cost_of_command(*words: object) -> Cost:
    """Runs the command in a process of its own, and exits if it fails."""
    before = time.perf_counter()
    process = subprocess.Popen(toolkit_command(*words), stdout=subprocess.DEVNULL)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # its own times can be read until it is reaped
    seconds = time.perf_counter() - before
    main_times = psutil.Process(process.pid).cpu_times()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit("error: the command failed; nothing is timed")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu_seconds, main_times.user + main_times.system, 1024 * usage.ru_maxrss)
