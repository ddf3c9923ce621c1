"""Runs the scripts of benchmarks/reid at a toy size, without the seconds that a new Python takes to import torch."""

import importlib
import json
import mmap
import os
import runpy
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import psutil
import torch

from benchmarks.publishing.measured_tables import MEASURED_BLOCKS
from benchmarks.publishing.measurements import MEASUREMENTS_FOLDER, CommandRun, read_runs

REAL_POPEN = subprocess.Popen


def calibrate_briefly(monkeypatch):
    """Calibrates on one order of the gallery. All of them take longer than a toy run trains."""
    monkeypatch.setattr("reid_sparse.retrieval.calibration._GALLERY_ORDERS", 1)


def run_script(monkeypatch, folder, name, /, *words, **constants):
    """Calls the script's `main` with these of its constants replaced. Returns its JSON."""
    calibrate_briefly(monkeypatch)
    module = importlib.import_module(f"benchmarks.reid.{name}")
    for constant, value in constants.items():
        monkeypatch.setattr(module, constant, value)
    words = name, *words, "--device", "cpu", "--json", folder / "figures.json"
    monkeypatch.setattr(sys, "argv", list(map(str, words)))
    module.main()
    return json.loads((folder / "figures.json").read_text())


def rows_where(rows, **labels):
    return [row for row in rows if labels.items() <= row.items()]


def assert_fills_the_page(measurement, rows, but=()):
    """Asserts that new rows have the fields of the stored ones, but for these, and that the page shows them."""
    stored_runs = read_runs(MEASUREMENTS_FOLDER / f"{measurement}.json")
    stored_fields = {key for run in stored_runs for row in run.rows for key in row}
    assert stored_fields - {key for row in rows for key in row} <= set(but)
    measurements = {measurement: [CommandRun("toy command", "Toy", 1, None, "a test", rows)]}
    assert any("toy command" in block.markdown(measurements) for block in MEASURED_BLOCKS.values())


def peak_gb():
    """Returns the most memory that this process has held."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e9


def hold_memory(gigabytes):
    """Takes so much memory for a moment."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    mmap.mmap(-1, int(gigabytes * 1e9), flags).close()


def raise_peak(gigabytes):
    """Raises this process's peak memory by so much. Returns the new peak."""
    hold_memory(peak_gb() - psutil.Process().memory_info().rss / 1e9 + gigabytes)
    return peak_gb()


def _run_python(program, *words):
    if program == "reid-sparse":
        words = "-c", "import sys; from reid_sparse.cli.main import main; sys.exit(main())", *words
    if words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        exec(words[1], {})
    elif words[0] == "-m":
        sys.argv = list(words[1:])
        if hasattr(module := sys.modules.get(words[1]), "main"):  # as a test has patched it
            sys.exit(module.main())
        runpy.run_module(words[1], run_name="__main__")
    else:
        sys.argv = list(words)
        runpy.run_path(words[0], run_name="__main__")


class ForkedPython:
    """Stands in for `Popen` of a Python command. It is a process of its own, but a fork, with torch imported."""

    def __init__(self, command, stdout=None, **_):
        read_end, write_end = os.pipe()
        self.returncode = None
        self.pid = os.fork()
        if self.pid == 0:
            os._exit(self._run(list(map(str, command)), write_end if stdout == subprocess.PIPE else os.dup(1)))
        os.close(write_end)
        self.stdout = os.fdopen(read_end)

    @staticmethod
    def _run(command, output):
        try:
            torch.set_num_threads(1)  # the parent's threads are not here
            sys.stdout = os.fdopen(output, "w", buffering=1)
            _run_python(*command)
        except SystemExit as stop:
            return 1 if isinstance(stop.code, str) else stop.code or 0
        except BaseException:
            traceback.print_exc()
            return 1
        return 0

    def poll(self, flags=os.WNOHANG):
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, flags)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.poll(flags=0)
        self.stdout.close()


def fork_python_commands(monkeypatch):
    """Makes `Popen` fork for commands of Python. Beside a GPU, autograd does not work in a fork, so it does not."""

    def popen(command, **options):
        is_python = command[0] in (sys.executable, "reid-sparse")
        return (ForkedPython if is_python else REAL_POPEN)(command, **options)

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    if not torch.cuda.is_available():
        monkeypatch.setattr(subprocess, "Popen", popen)
