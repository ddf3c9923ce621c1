"""The folder of a run, which is never written over unasked."""

import json
import re
from pathlib import Path
from typing import Any

from reid_sparse.errors import InputError

CONFIG, CHECKPOINT, MODEL = "config.json", "checkpoint.safetensors", "model.safetensors"
METRICS, REPORT = "metrics.json", "report.html"
_RUN_FILES = (MODEL, CHECKPOINT, METRICS, REPORT, CONFIG)


def _numbered_runs(root: Path, name: str) -> dict[int, Path]:
    matches = (re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", folder.name) for folder in root.glob("*"))
    return {int(match[1] or 1): root / match[0] for match in matches if match}


def next_folder(root: Path, name: str) -> Path:
    """root/name, then root/name-2, and so on."""
    taken = _numbered_runs(root, name)
    return root / (f"{name}-{max(taken) + 1}" if taken else name)


def latest_folder(root: Path, name: str | None) -> Path:
    """The run that was started last: of the recipe `name`, or of any."""
    folders = _numbered_runs(root, name).values() if name else root.glob("*")
    configs = [folder / CONFIG for folder in folders if (folder / CONFIG).is_file()]
    if not configs:
        raise InputError(f"there is no run to resume in {root}; name its folder with --out")
    return max(configs, key=lambda config: config.stat().st_mtime_ns).parent


def check_free(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    if not overwrite and (found := [name for name in _RUN_FILES if (folder / name).exists()]):
        raise InputError(f"{folder} already holds a run ({found[0]}); use --resume, --overwrite or another --out")


def start(folder: Path, config: dict[str, Any], overwrite: bool) -> None:
    """Claims the folder by writing the config. Only a run's own files are removed."""
    check_free(folder, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    if overwrite:
        for name in _RUN_FILES:
            (folder / name).unlink(missing_ok=True)
    with (folder / CONFIG).open("x") as file:
        file.write(json.dumps(config, indent=2) + "\n")


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"there is no run to resume in {folder}: cannot read its {CONFIG} ({error})") from error


def differences(stored: Any, given: Any, name: str = "") -> list[str]:
    """Names each setting in which two configs differ."""
    if isinstance(stored, dict) and isinstance(given, dict):
        keys = sorted(stored.keys() | given.keys())
        return [line for key in keys for line in differences(stored.get(key), given.get(key), key)]
    return [] if stored == given else [f"{name} was {stored} and is now {given}"]
