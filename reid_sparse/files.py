"""Atomic writes, and the versioned tensor files that models and checkpoints are stored in."""

import glob
import json
import logging
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import safetensors
import safetensors.torch
from torch import Tensor

from reid_sparse.errors import InputError

log = logging.getLogger(__name__)

_SILENT_WAIT_SECONDS = 2  # of waiting for a lock
_HEADER_LENGTH_BYTES = 8  # a safetensors file starts with the length of its header, and then that header, which is JSON


def cache_folder() -> Path:
    """Returns the folder for files that can be made again. Only its owner may read it: it holds images of people."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "reid_sparse"
    folder = Path(os.environ.get("REID_SPARSE_CACHE") or default).expanduser()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuses, before the work is done, a file that cannot be written, is an input, or would be replaced unasked."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists and can be written to")
    if not path.exists():
        return
    if any(input_path and input_path.exists() and path.samefile(input_path) for input_path in inputs):
        raise InputError(f"{path} is an input of this command; name another output")
    if not overwrite:
        raise InputError(f"{path} exists; use --overwrite or another name")


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Keeps other writers out of a folder. The system lets go of the lock when its holder dies.

    If another process holds the lock, this raises InputError, or with `wait`, says so and waits for it.
    """
    lock = filelock.FileLock(folder / ".lock")
    try:
        acquired = lock.acquire(timeout=_SILENT_WAIT_SECONDS if wait else 0)
    except filelock.Timeout as error:
        if not wait:
            raise InputError(f"another process is writing to {folder}") from error
        log.warning("Another process is writing to %s. Waiting for it; Ctrl-C stops this.", folder)
        acquired = lock.acquire()
    with acquired:
        yield


def remove_partial_files(path: Path) -> None:
    """Deletes what killed writes of `path` have left. The caller makes sure that no other process is writing it."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}*.partial"):
        partial.unlink(missing_ok=True)


def write_atomically(
    path: Path, content: bytes | str, *, overwrite: bool = True, durable: bool = True, private: bool = False
) -> None:
    """Writes a file. After a crash or a full disk, `path` holds either its old content or the new, whole.

    Without `overwrite`, a file that is there stays, the content goes beside it, and an error says where.
    A `durable` file is on the disk before this returns. A `private` file can be read by its owner alone.
    """
    token = secrets.token_hex(4)
    partial = path.with_name(f".{path.name}.{token}.partial")
    partial.touch(0o600 if private else 0o666, exist_ok=False)
    try:
        with partial.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if path.exists() and not overwrite:
            fallback_path = partial.replace(path.with_stem(f"{path.stem}-{token}"))
            raise InputError(f"another process has written {path} meanwhile, so this result is in {fallback_path}")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object, overwrite: bool = True, private: bool = False) -> None:
    """Writes indented JSON, as `write_atomically` does."""
    write_atomically(path, json.dumps(content, indent=2) + "\n", overwrite=overwrite, private=private)


def is_onnx(path: str | Path) -> bool:
    """Returns whether a model's file is named as ONNX."""
    return Path(path).suffix.lower() == ".onnx"


def read_safetensors(path: Path) -> bytes:
    """Returns the file's bytes. It is not mapped, so nothing that happens to it later can harm this process."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    with path.open("rb", buffering=0) as file:
        length = int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")
        if length > path.stat().st_size or file.read(1) != b"{":
            raise InputError(f"{path} is damaged or is not a safetensors file")
        file.seek(0)
        return file.readall()


def read_tensors(path: Path, content: bytes | None = None) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Returns the tensors, on the CPU, and the metadata of a safetensors file. `content` is its bytes, if at hand."""
    content = content or read_safetensors(path)
    try:
        tensors = safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or is not a safetensors file ({error})") from error
    header_end = _HEADER_LENGTH_BYTES + int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[_HEADER_LENGTH_BYTES:header_end])
    return tensors, header.get("__metadata__") or {}


def newer_format(path: Path, version: object, newest_version: int) -> InputError:
    """Returns the error for a file whose format version this release does not know."""
    return InputError(
        f"{path} has format version {version}, but this release reads up to version {newest_version}; "
        "upgrade reid_sparse"
    )


@dataclass(frozen=True)
class Format:
    """A safetensors file whose metadata holds `format`, `version` and a JSON `header`."""

    name: str
    migrations: tuple[Callable[[dict[str, Any]], dict[str, Any]], ...] = ()  # of the header: from version 1 to 2, ...
    private: bool = False

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def write(self, path: Path, tensors: dict[str, Tensor], header: dict[str, Any], overwrite: bool = True) -> None:
        """Writes the tensors and the header atomically, in the newest version of the format."""
        metadata = {"format": self.name, "version": str(self.version), "header": json.dumps(header)}
        cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        # safetensors refuses tied weights.
        storage_counts = Counter(tensor.untyped_storage() for tensor in cpu_tensors.values())
        cpu_tensors |= {
            name: tensor.clone() for name, tensor in cpu_tensors.items() if storage_counts[tensor.untyped_storage()] > 1
        }
        write_atomically(path, safetensors.torch.save(cpu_tensors, metadata), overwrite=overwrite, private=self.private)

    def read(self, path: Path, content: bytes | None = None) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Returns the tensors, and the header in the newest version's form. `content` is as in `read_tensors`."""
        tensors, metadata = read_tensors(path, content)
        if metadata.get("format") != self.name:
            raise InputError(f"{path} is not a {self.name} file: its format is {metadata.get('format', 'not stated')}")
        known_versions = [str(version) for version in range(1, self.version + 1)]
        if metadata.get("version") not in known_versions:
            raise newer_format(path, metadata.get("version"), self.version)
        try:
            header = json.loads(metadata.get("header", ""))
            for migrate in self.migrations[int(metadata["version"]) - 1 :]:
                header = migrate(header)
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path} has a damaged header ({error})") from error
        return tensors, header
