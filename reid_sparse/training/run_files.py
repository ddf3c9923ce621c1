"""The folder of a run, which is never written over unasked.

A run that overwrites another works in the subfolder `replacement`. The old run stays whole until that holds a model.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from reid_sparse.errors import InputError
from reid_sparse.files import locked, partial_file, write_json
from reid_sparse.processes import World

CONFIG = "config.json"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
METRICS = "metrics.json"
REPORT = "report.html"
BOARD = "tensorboard"
REPLACEMENT = "replacement"
_RUN_FILES = (MODEL, CHECKPOINT, METRICS, REPORT, CONFIG)
_BOARD_FILES = f"{BOARD}/events.out.tfevents.*"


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
    configs = {config: folder for folder in folders for config in (folder / CONFIG, folder / REPLACEMENT / CONFIG)}
    written = [config for config in configs if config.is_file()]
    if not written:
        raise InputError(f"there is no run to resume in {root}; name its folder with --out")
    return configs[max(written, key=lambda config: config.stat().st_mtime_ns)]


def _run_files_in(folder: Path) -> list[str]:
    return [name for name in (*_RUN_FILES, f"{REPLACEMENT}/{CONFIG}") if (folder / name).exists()]


def check_free(folder: Path, may_hold_a_run: bool) -> None:
    """Refuses a place that a new run must not write to."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    if not may_hold_a_run and (found := _run_files_in(folder)):
        raise InputError(f"{folder} already holds a run ({found[0]}); use --resume, --overwrite or another --out")


def remove_checkpoint(folder: Path) -> None:
    """Deletes the checkpoint, and what a killed write of one has left."""
    partial_file(folder / CHECKPOINT).unlink(missing_ok=True)
    (folder / CHECKPOINT).unlink(missing_ok=True)


def remove_run(folder: Path, but: str = "") -> None:
    """Deletes a run's files, except the one named `but`. Other files stay. An empty folder goes too."""
    paths = [folder / name for name in _RUN_FILES if name != but]
    for path in (*map(partial_file, paths), *folder.glob(_BOARD_FILES), *paths):
        path.unlink(missing_ok=True)
    for empty in (folder / BOARD, folder):
        with suppress(OSError):
            empty.rmdir()


def _promote_replacement(folder: Path, model: Path) -> None:
    """Puts a replacement that has its model in the old run's place. After a kill, another call does the rest."""
    replacement = folder / REPLACEMENT
    if not (replacement / MODEL).exists():
        return
    if (replacement / CONFIG).exists():  # it moves first, so nothing has moved yet
        remove_run(folder, but=MODEL)
    (folder / BOARD).mkdir(exist_ok=True)
    for path in (*(replacement / name for name in (CONFIG, CHECKPOINT, METRICS)), *replacement.glob(_BOARD_FILES)):
        if path.exists():
            path.replace(folder / path.relative_to(replacement))
    (replacement / MODEL).replace(model)
    remove_run(replacement)


def last_started(folder: Path, model: Path | None = None) -> Path:
    """Returns the folder of the run to resume: that of an unfinished replacement, or else `folder`.

    A finished replacement is first put in place. `model` is as in `claimed`.
    """
    replacement = folder / REPLACEMENT
    if (replacement / MODEL).exists():
        with locked(folder):
            _promote_replacement(folder, model or folder / MODEL)
    return replacement if (replacement / CONFIG).exists() else folder


@contextmanager
def claimed(
    folder: Path, config: dict[str, Any], world: World, resume: bool, overwrite: bool, model: Path | None = None
) -> Iterator[Path]:
    """Keeps other runs out, writes the config, and yields the folder to work in. All processes call this together.

    If that is the replacement, the run must write its model there, under the name MODEL. It moves to `model`, which by
    default is in `folder`, when the block ends.
    """
    model_file = model or folder / MODEL

    def claim() -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        lock.enter_context(locked(folder))
        check_free(folder, resume or overwrite)
        _promote_replacement(folder, model_file)
        work = last_started(folder) if resume else folder
        if resume and (work / MODEL).exists():
            raise InputError(f"another process has just finished the run in {folder}")
        if overwrite and (model_file.exists() or _run_files_in(folder)):
            work = folder / REPLACEMENT
            remove_run(work)
            work.mkdir(exist_ok=True)
        partial_file(work / CHECKPOINT).unlink(missing_ok=True)  # a new write would take over its permissions
        write_json(work / CONFIG, config)
        return work

    with ExitStack() as lock:
        yield world.by_leader(claim)
        world.by_leader(lambda: _promote_replacement(folder, model_file))
