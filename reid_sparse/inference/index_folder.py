"""The files of an index: its items, a copy of the model that made them, and perhaps a calibration."""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from reid_sparse.data.cameras import cameras_in_names
from reid_sparse.errors import InputError
from reid_sparse.files import Format, locked, read_safetensors, write_atomically
from reid_sparse.model import TwoStreamModel, read_model
from reid_sparse.retrieval import Calibration, shards
from reid_sparse.retrieval.entries import Tags
from reid_sparse.retrieval.store import Store, damaged

log = logging.getLogger(__name__)

# Version 2 adds fields to the header, which are None where they are missing.
CALIBRATION_FORMAT = Format("reid_sparse calibration", (dict,), private=True)

ITEMS = "items.sqlite"
MODEL = "index-model.safetensors"
CALIBRATION = "calibration.safetensors"
INDEX_FILES = (ITEMS, MODEL, CALIBRATION)


@dataclass(frozen=True)
class ModelFile:
    """A model, with the very bytes that it was read from."""

    content: bytes
    model: TwoStreamModel
    header: dict[str, Any]
    identity: str  # a hash of all that decides the embeddings

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        content = read_safetensors(path)
        model, header = read_model(path, content)
        digest = hashlib.sha256()
        for _, tensor in sorted(model.state_dict().items()):
            digest.update(tensor.contiguous().numpy().tobytes())
        digest.update(json.dumps([model.architecture.image_size, model.attributes]).encode())
        return cls(content, model, header, digest.hexdigest())


def _tags_in_names(paths: Sequence[Path]) -> list[Tags]:
    return [Tags(camera) for camera in cameras_in_names(paths)]


class IndexFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._scratch: tempfile.TemporaryDirectory | None = None

    def _maker(self) -> str | None:
        """The identity of the model that made the items, if there are any."""
        for shard in () if (self.path / ITEMS).exists() else shards.shards_in(self.path).values():
            with suppress(InputError, OSError):  # another process is moving it, or `move_shards` will name its fault
                return shards.read_shard(shard)[1]
        return Store(self.path / ITEMS, "").stored_model() if (self.path / ITEMS).exists() else None

    def _own_model(self, maker: str | None) -> ModelFile | None:
        """None if the copy is lost, damaged, or another model's."""
        with suppress(InputError):
            copy = ModelFile.read(self.path / MODEL)
            return copy if maker in (None, copy.identity) else None
        return None

    def find_model(self, given: Path | None) -> tuple[ModelFile, bool]:
        """Returns the index's model, and whether the folder holds a good copy of it."""
        maker = self._maker()
        is_index = maker is not None or (self.path / MODEL).exists()
        if not is_index and given is None:
            raise InputError(f"{self.path} is not an index; make one with `reid-sparse search index` and --model")
        if not is_index and (self.path.is_file() or any(p.name not in (ITEMS, MODEL) for p in self.path.glob("[!.]*"))):
            raise InputError(f"{self.path} is neither an index nor an empty folder")
        own = self._own_model(maker)
        if given is None:
            if own is None:
                raise InputError(
                    f"{self.path / MODEL} is lost, unreadable, or was made by another model than the items; "
                    "run `reid-sparse search index` with --model and the model that made them"
                )
            return own, True
        offered = ModelFile.read(given)
        if offered.identity != (own.identity if own else maker or offered.identity):
            raise InputError(f"{self.path} was made by another model than {given}; give that model a new index")
        return own or offered, own is not None

    def _migrate_to_scratch(self, identity: str) -> Store:
        self._scratch = tempfile.TemporaryDirectory()
        store = Store(Path(self._scratch.name, ITEMS), identity)
        if (self.path / ITEMS).exists():
            shutil.copyfile(self.path / ITEMS, store.path)
        else:
            store.create()
        shards.move_shards(self.path, store, _tags_in_names, keep=True)
        return store

    def _make_private(self) -> None:
        for path in (self.path, *(self.path / name for name in (*INDEX_FILES, ".lock"))):
            with suppress(FileNotFoundError, PermissionError):  # only its owner may change a file's mode
                path.chmod(path.stat().st_mode & 0o700)

    def open_store(self, model: ModelFile, has_copy: bool, may_create: bool) -> Store:
        """Returns the store of the items. It makes what is missing, and migrates an index of version 1."""
        store = Store(self.path / ITEMS, model.identity)
        has_shards = bool(shards.shards_in(self.path))
        if store.path.exists() and has_copy and not has_shards:
            return store
        if not (store.path.exists() or has_shards or may_create):
            raise damaged(store.path, f"{ITEMS} is gone")
        if has_shards and not os.access(self.path, os.W_OK):
            return self._migrate_to_scratch(model.identity)
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        with locked(self.path, wait=True):
            self._make_private()
            if not store.path.exists():
                shards.check_numbers(self.path, moved=0)
                store.create()
            if store.stored_model() != model.identity:
                raise InputError(f"another process has just made {self.path}, with another model")
            if not has_copy:
                write_atomically(self.path / MODEL, model.content, private=True)
            if shards.shards_in(self.path):
                log.info("Moving the items of %s to the index format of this release.", self.path)
                for partial in self.path.glob(".items-*.partial"):
                    partial.unlink()
                shards.move_shards(self.path, store, _tags_in_names)
        return store

    def check_writable(self) -> None:
        if self._scratch or not os.access(self.path, os.W_OK):
            raise InputError(f"cannot change the index: {self.path} is gone, or cannot be written to")

    def own_calibration(self) -> Calibration | None:
        path = self.path / CALIBRATION
        if not path.exists():
            return None
        try:
            return Calibration(**CALIBRATION_FORMAT.read(path)[1])
        except (InputError, TypeError) as error:
            raise InputError(f"cannot use {path} ({error}); delete it, and calibrate again") from error

    def save_calibration(self, calibration: Calibration) -> None:
        CALIBRATION_FORMAT.write(self.path / CALIBRATION, {}, asdict(calibration))
