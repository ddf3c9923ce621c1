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
from reid_sparse.index.entries import Tags
from reid_sparse.index.store import Store, damaged
from reid_sparse.migrations import index_1 as shards
from reid_sparse.migrations.calibrations import upgraded_calibration
from reid_sparse.model import TwoStreamModel, read_model
from reid_sparse.retrieval import Calibration, TwoPart

log = logging.getLogger(__name__)

# `upgraded_calibration` converts the header.
CALIBRATION_FORMAT = Format("reid_sparse calibration", migrations=(dict, dict), private=True)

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

    def calibration(self) -> Calibration | None:
        """Returns the calibration that training stored with the model, if it did."""
        if "calibration" not in self.header:
            return None
        return Calibration(**upgraded_calibration(self.header["calibration"], is_of_index=False))

    def cohort(self) -> TwoPart | None:
        """Returns the cohort, if training stored one with the model."""
        if "cohort_u" not in self.header:
            return None
        return TwoPart(self.header["cohort_u"], self.header["cohort_v"])


def is_index(folder: Path) -> bool:
    """Returns whether the folder holds an index, or what is left of one."""
    return (folder / ITEMS).exists() or (folder / MODEL).exists() or bool(shards.shards_in(folder))


def _tags_in_names(paths: Sequence[Path]) -> list[Tags]:
    return [Tags(camera) for camera in cameras_in_names(paths)]


class IndexFolder:
    """Finds, makes and migrates the files in an index's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._scratch: tempfile.TemporaryDirectory | None = None

    def _maker(self) -> str | None:
        """The identity of the model that made the items, if there are any."""
        items = self.path / ITEMS
        if not items.exists():
            for shard in shards.shards_in(self.path).values():
                with suppress(InputError, OSError):  # another process is moving it, or `move_shards` will report it
                    _, maker = shards.read_shard(shard)
                    return maker
        if items.exists():  # that process may have made it by now
            return Store(items, model="").stored_model()
        return None

    def _is_in_use(self) -> bool:
        """Whether the path is a file, or a folder with visible files that are not an index's."""
        return self.path.is_file() or any(path.name not in (ITEMS, MODEL) for path in self.path.glob("[!.]*"))

    def _own_model(self, maker: str | None) -> ModelFile | None:
        """The folder's copy of the model. None if it is lost, damaged, or not the `maker` of the items."""
        with suppress(InputError):
            copy = ModelFile.read(self.path / MODEL)
            return copy if maker in (None, copy.identity) else None
        return None

    def find_model(self, given: Path | None) -> tuple[ModelFile, bool]:
        """Returns the index's model, and whether the folder holds a good copy of it."""
        maker = self._maker()
        exists = maker is not None or (self.path / MODEL).exists()
        if not exists and given is None:
            raise InputError(f"{self.path} is not an index; make one with `reid-sparse search index` and --model")
        if not exists and self._is_in_use():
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
        expected = own.identity if own else maker
        if expected and offered.identity != expected:
            raise InputError(
                f"{self.path} was made by another model than {given}; give that model a new index. "
                f"`reid-sparse search index NEW {self.path} --model {given}` fills it from this one"
            )
        return own or offered, own is not None

    def _migrate_to_scratch(self, identity: str) -> Store:
        """Migrates an index of version 1 that cannot be written to, into a temporary folder."""
        self._scratch = tempfile.TemporaryDirectory()
        store = Store(Path(self._scratch.name, ITEMS), identity)
        if (self.path / ITEMS).exists():
            shutil.copyfile(self.path / ITEMS, store.path)
        else:
            store.create()
        shards.move_shards(self.path, store, _tags_in_names, keep=True)
        return store

    def _make_private(self) -> None:
        files = [self.path / name for name in (*INDEX_FILES, ".lock")]
        for path in (self.path, *files):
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
        """Raises InputError unless the index can be changed."""
        if self._scratch or not os.access(self.path, os.W_OK):
            raise InputError(f"cannot change the index: {self.path} is gone, or cannot be written to")

    def own_calibration(self) -> Calibration | None:
        """Returns the calibration that was made on this index, if there is one."""
        path = self.path / CALIBRATION
        if not path.exists():
            return None
        try:
            _, header = CALIBRATION_FORMAT.read(path)
            return Calibration(**upgraded_calibration(header, is_of_index=True))
        except (InputError, LookupError, TypeError) as error:
            raise InputError(f"cannot use {path} ({error}); delete it, and calibrate again") from error

    def save_calibration(self, calibration: Calibration) -> None:
        CALIBRATION_FORMAT.write(self.path / CALIBRATION, tensors={}, header=asdict(calibration))
