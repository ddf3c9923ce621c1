"""Atomic writes, and the versioned tensor files that models and checkpoints are stored in."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import safetensors
import safetensors.torch
from torch import Tensor

from reid_sparse.errors import InputError


def cache_folder() -> Path:
    """For what can be made again. Only its owner may read it, since it holds images of people."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "reid_sparse"
    folder = Path(os.environ.get("REID_SPARSE_CACHE") or default).expanduser()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def check_output(path: Path, overwrite: bool) -> None:
    """Refuses, before the work is done, a file that cannot be written or would be written over unasked."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists and can be written to")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; use --overwrite or another name")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One writer at a time. The system lets go of the lock when its holder dies."""
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"another process is writing to {folder}") from error
    with lock:
        yield


def write_atomically(path: Path, content: bytes | str, durable: bool = True) -> None:
    """After a crash or a full disk, `path` holds either its old content or the new, whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    write_atomically(path, json.dumps(content, indent=2) + "\n")


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, on the CPU, and the metadata of a safetensors file."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or is not a safetensors file ({error})") from error


@dataclass(frozen=True)
class Format:
    """A safetensors file whose metadata holds `format`, `version` and a JSON `header`."""

    name: str
    migrations: tuple[Callable[[dict[str, Any]], dict[str, Any]], ...] = ()  # of the header: from version 1 to 2, ...

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def write(self, path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        metadata = {"format": self.name, "version": str(self.version), "header": json.dumps(header)}
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        write_atomically(path, safetensors.torch.save(plain, metadata))

    def read(self, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, metadata = read_tensors(path)
        if metadata.get("format") != self.name:
            raise InputError(f"{path} is not a {self.name} file: its format is {metadata.get('format', 'not stated')}")
        if metadata.get("version", "") not in map(str, range(1, self.version + 1)):
            raise InputError(
                f"{path} has format version {metadata.get('version')}, but this release reads up to version "
                f"{self.version}; upgrade reid_sparse"
            )
        try:
            header = json.loads(metadata.get("header", ""))
            for migrate in self.migrations[int(metadata["version"]) - 1 :]:
                header = migrate(header)
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{path} has a damaged header ({error})") from error
        return tensors, header
