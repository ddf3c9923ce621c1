"""Runs commands as steps. Each has a time limit and a log, and one that fails stops no other."""

import math
import os
import shlex
import signal
import subprocess
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from gpu_check.workspace import ROOT, Workspace

Command = Sequence[object]

PASSED = "passed"
POLL_SECONDS = 0.1

_GRACE_SECONDS = 10  # after Ctrl-C, for pytest to list its failures and for a run to save itself
_REHEARSAL_SLOWNESS = 8  # a rehearsal's seconds are this much longer, since it may have far fewer cores
_SHOWN_LINES = 12  # of a failed step's log


def _stop(process: subprocess.Popen) -> None:
    """Interrupts the process and all that it started, and then kills what is left."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(_GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Runner:
    """Runs steps until `seconds` from now. `failures` has the names of those that did not pass."""

    def __init__(self, workspace: Workspace, seconds: float) -> None:
        self.workspace = workspace
        self.failures: list[str] = []
        self._deadline = self._now() + seconds
        for name in ("logs", "outcomes", "parts"):
            (workspace.results / name).mkdir(parents=True, exist_ok=True)

    def _now(self) -> float:
        return time.monotonic() / (_REHEARSAL_SLOWNESS if self.workspace.is_rehearsal else 1)

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - self._now())

    def stop_on_signals(self) -> None:
        """Makes Ctrl-C and SIGTERM end the time, so that the steps are stopped and their results are kept."""

        def end_time(*_: object) -> None:
            self._deadline = -math.inf

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, end_time)

    def log_of(self, name: str) -> Path:
        return self.workspace.results / "logs" / f"{name}.log"

    def has_passed(self, name: str) -> bool:
        """Returns whether the step passed when it last ran, in this piece or in an earlier one."""
        path = self.workspace.results / "outcomes" / name
        return path.exists() and path.read_text() == PASSED

    def note(self, name: str, outcome: str, seconds: float = 0) -> None:
        """Records a step's outcome, and prints it."""
        (self.workspace.results / "outcomes" / name).write_text(outcome)
        line = f"{name}: {outcome} ({seconds:.0f} s)\n"
        with (self.workspace.results / "summary.txt").open("a") as summary:
            summary.write(line)
        if outcome != PASSED:
            self.failures.append(name)
        print(line, end="", flush=True)

    def wait(self, is_done: Callable[[], bool], seconds: float = math.inf) -> bool:
        """Waits for at most `seconds`, and no longer than the time that is left. Returns whether it is done."""
        limit = self._now() + seconds
        while not is_done():
            if self._now() >= min(limit, self._deadline):
                return False
            time.sleep(POLL_SECONDS)
        return True

    def run(self, name: str, command: Command, seconds: float, variables: Mapping[str, str] | None = None) -> bool:
        """Runs a step from the repository's root. Returns whether it passed."""
        if not self.seconds_left:
            self.note(name, "not run: no time was left")
            return False
        started = time.monotonic()
        outcome = self._outcome(name, list(map(str, command)), seconds, variables or {})
        self.note(name, outcome, time.monotonic() - started)
        if outcome != PASSED:
            lines = self.log_of(name).read_text(errors="replace").splitlines()
            print("".join(f"    {line[:200]}\n" for line in lines[-_SHOWN_LINES:]), end="", flush=True)
        return outcome == PASSED

    def _outcome(self, name: str, words: list[str], seconds: float, variables: Mapping[str, str]) -> str:
        environment = self.workspace.environment() | dict(variables)
        with self.log_of(name).open("w") as log:
            print("$", shlex.join(words), file=log, flush=True)
            try:
                process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=ROOT, env=environment, process_group=0
                )
            except OSError as error:
                return f"failed to start: {error}"
        has_ended = self.wait(lambda: process.poll() is not None, seconds)
        _stop(process)
        if not has_ended:
            return "stopped at its time limit"
        return PASSED if process.returncode == 0 else f"failed with status {process.returncode}"

    def together(self, *lanes: Callable[[], object]) -> None:
        """Calls the functions side by side. An exception in one counts as a failed step."""
        with ThreadPoolExecutor(max(1, len(lanes))) as threads:
            futures = [threads.submit(lane) for lane in lanes]
        for future in futures:
            if error := future.exception():
                traceback.print_exception(error)
                self.note("script", f"failed: {error!r}")
