"""Trains `default` in a process that outlives the piece which starts it. It holds a lock for as long as it runs."""

import fcntl
import math
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import IO

from gpu_check.steps import Runner
from gpu_check.training import DEFAULT, train_in_time
from gpu_check.workspace import ROOT, Workspace

OVERRUN_SECONDS = 120  # past its planned end, before the run is stopped


def _open_lock(workspace: Workspace) -> IO[str]:
    return (workspace.folder / "background.lock").open("w")


def _acquire(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def start(runner: Runner, seconds: float) -> None:
    """Starts the run, planned to take `seconds`, unless it is under way."""
    workspace = runner.workspace
    command = [sys.executable, "-m", "gpu_check.background", str(workspace.folder), workspace.device, str(seconds)]
    with _open_lock(workspace) as lock, runner.log_of("background").open("a") as log:
        if _acquire(lock):
            subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=workspace.environment(),
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )


def wait(runner: Runner, seconds: float = math.inf) -> None:
    """Waits for the run, for at most `seconds` and the time that is left. Then prints how it stands."""
    with _open_lock(runner.workspace) as lock:
        is_over = runner.wait(partial(_acquire, lock), seconds)
    log = runner.log_of("background")
    steps = log.read_text() if log.exists() else "It was never started.\n"
    print(f"In the background, `default` is {'over' if is_over else 'still running'}:\n{steps}", end="", flush=True)


def main(folder: str, device: str, seconds: str) -> None:
    runner = Runner(Workspace(Path(folder), is_rehearsal=device == "cpu"), float(seconds) + OVERRUN_SECONDS)
    runner.stop_on_signals()
    runner.together(partial(train_in_time, runner, DEFAULT, OVERRUN_SECONDS))


if __name__ == "__main__":
    main(*sys.argv[1:])
