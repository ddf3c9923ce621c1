"""The files in a run's folder, and how they are named, deleted and replaced.

A run that overwrites another works in the subfolder `replacement`. The old run stays whole until that holds a model.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reid_sparse.errors import InputError
from reid_sparse.files import locked, remove_partial_files, write_json

CONFIG = "config.json"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
METRICS = "metrics.json"
REPORT = "report.html"
TENSORBOARD = "tensorboard"
REPLACEMENT = "replacement"
_RUN_FILES = (MODEL, CHECKPOINT, METRICS, REPORT, CONFIG)
_EVENT_FILES = f"{TENSORBOARD}/events.out.tfevents.*"


def _numbered_runs(root: Path, name: str) -> dict[int, Path]:
    matches = (re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", folder.name) for folder in root.glob("*"))
    return {int(match[1] or 1): root / match[0] for match in matches if match}


@contextmanager
def new_folder(root: Path, name: str) -> Iterator[Path]:
    """Makes root/name, or root/name-2 and so on, so that no other run takes it. It goes again if it stays empty."""
    if Path(name).name != name:
        raise InputError(f"the recipe's name {name!r} cannot name a folder; give --out")
    new_parents = [] if root.exists() else [root]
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
            for empty in (folder, *new_parents):
                empty.rmdir()


def latest_folder(root: Path, name: str | None) -> Path:
    """Returns the run that was started last: of the recipe `name`, or of any."""
    folders = _numbered_runs(root, name).values() if name else root.glob("*")
    configs = {config: folder for folder in folders for config in (folder / CONFIG, folder / REPLACEMENT / CONFIG)}
    existing = [config for config in configs if config.is_file()]
    if not existing:
        raise InputError(f"there is no run to resume in {root}; name its folder with --out")
    return configs[max(existing, key=lambda config: config.stat().st_mtime_ns)]


def files_in(folder: Path) -> list[Path]:
    """Returns the files of a run that are there."""
    paths = (folder / name for name in (*_RUN_FILES, f"{REPLACEMENT}/{CONFIG}"))
    return [path for path in paths if path.exists()]


def start_writing(folder: Path, config: dict[str, Any]) -> None:
    """Writes the config of a run that starts or goes on, and deletes what would pass for its own later files."""
    folder.mkdir(exist_ok=True)
    for name in _RUN_FILES:
        remove_partial_files(folder / name)
    (folder / METRICS).unlink(missing_ok=True)
    write_json(folder / CONFIG, config)


def remove_checkpoint(folder: Path) -> None:
    """Deletes the checkpoint, and what a killed write of one has left."""
    remove_partial_files(folder / CHECKPOINT)
    (folder / CHECKPOINT).unlink(missing_ok=True)


def remove_run(folder: Path, except_file: str = "") -> None:
    """Deletes a run's files, but for `except_file`. Other files stay. An empty folder goes too."""
    for name in _RUN_FILES:
        remove_partial_files(folder / name)
    paths = [folder / name for name in _RUN_FILES if name != except_file]
    for path in (*folder.glob(_EVENT_FILES), *paths):
        path.unlink(missing_ok=True)
    for empty in (folder / TENSORBOARD, folder):
        with suppress(OSError):
            empty.rmdir()


def promote_replacement(folder: Path, model: Path) -> None:
    """Puts a replacement that has its model in the old run's place. After a kill, another call does the rest."""
    replacement = folder / REPLACEMENT
    if not (replacement / MODEL).exists():
        return
    if (replacement / CONFIG).exists():  # it moves first, so nothing has moved yet
        remove_run(folder, except_file=MODEL)
    (folder / TENSORBOARD).mkdir(exist_ok=True)
    for path in (*(replacement / name for name in (CONFIG, CHECKPOINT, METRICS)), *replacement.glob(_EVENT_FILES)):
        if path.exists():
            path.replace(folder / path.relative_to(replacement))
    (replacement / MODEL).replace(model)
    remove_run(replacement)


def last_started(folder: Path, model: Path) -> Path:
    """Returns the folder of an unfinished replacement, or else `folder`. A finished one is first put in place."""
    replacement = folder / REPLACEMENT
    if (replacement / MODEL).exists():
        with locked(folder):
            promote_replacement(folder, model)
    return replacement if (replacement / CONFIG).exists() else folder
