"""The folder of a run, which is never written over unasked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reid_sparse.errors import InputError
from reid_sparse.files import locked, write_json

CONFIG = "config.json"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
METRICS = "metrics.json"
REPORT = "report.html"
BOARD = "tensorboard"
_RUN_FILES = (MODEL, CHECKPOINT, METRICS, REPORT, CONFIG)


def _numbered_runs(root: Path, name: str) -> dict[int, Path]:
    matches = (re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", folder.name) for folder in root.glob("*"))
    return {int(match[1] or 1): root / match[0] for match in matches if match}


@contextmanager
def new_folder(root: Path, name: str) -> Iterator[Path]:
    """Makes root/name, or root/name-2 and so on, so that no other run takes it. It goes again if it stays empty."""
    if Path(name).name != name:
        raise InputError(f"the recipe's name {name!r} cannot name a folder; give --out")
    made = [] if root.exists() else [root]
    root.mkdir(parents=True, exist_ok=True)
    while True:
        taken = _numbered_runs(root, name)
        folder = root / (f"{name}-{max(taken) + 1}" if taken else name)
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    try:
        yield folder
    finally:
        with suppress(OSError):
            for empty in (folder, *made):
                empty.rmdir()


def latest_folder(root: Path, name: str | None) -> Path:
    """Returns the run that was started last: of the recipe `name`, or of any."""
    folders = _numbered_runs(root, name).values() if name else root.glob("*")
    configs = [folder / CONFIG for folder in folders if (folder / CONFIG).is_file()]
    if not configs:
        raise InputError(f"there is no run to resume in {root}; name its folder with --out")
    return max(configs, key=lambda config: config.stat().st_mtime_ns).parent


def check_free(folder: Path, may_hold_a_run: bool) -> None:
    """Refuses a place that a new run must not write to."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    if not may_hold_a_run and (found := [name for name in _RUN_FILES if (folder / name).exists()]):
        raise InputError(f"{folder} already holds a run ({found[0]}); use --resume, --overwrite or another --out")


@contextmanager
def claimed(folder: Path, config: dict[str, Any], resume: bool, overwrite: bool) -> Iterator[None]:
    """Keeps other runs out, and writes the config. Only a run's own files are removed."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        check_free(folder, resume or overwrite)
        if resume and (folder / MODEL).exists():
            raise InputError(f"another process has just finished the run in {folder}")
        if overwrite:
            for path in (*(folder / name for name in _RUN_FILES), *(folder / BOARD).glob("events.out.tfevents.*")):
                path.unlink(missing_ok=True)
        write_json(folder / CONFIG, config)
        yield
