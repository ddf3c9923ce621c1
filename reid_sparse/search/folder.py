"""The files of an index: its items, a copy of the model that made them, and perhaps a calibration."""

import os
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from reid_sparse import migrations
from reid_sparse.embedding import Model, model_hash, open_model, read_model_bytes
from reid_sparse.errors import InputError
from reid_sparse.files import Format, is_onnx, locked, write_atomically
from reid_sparse.index import Index, damaged_index_error
from reid_sparse.retrieval import Calibration, TwoPart
from reid_sparse.search.audit import AUDIT_FILE

# `upgraded_calibration` converts the header.
CALIBRATION_FORMAT = Format("reid_sparse calibration", migrations=(dict, dict), private=True)

ITEMS_FILE = "items.sqlite"
MODEL_FILE = "index-model.safetensors"
ONNX_MODEL_FILE = "index-model.onnx"  # in place of MODEL_FILE
CALIBRATION_FILE = "calibration.safetensors"
INDEX_FILES = (ITEMS_FILE, MODEL_FILE, ONNX_MODEL_FILE, CALIBRATION_FILE, AUDIT_FILE)


@dataclass(frozen=True)
class ModelFile:
    """A model, with what its file says of it."""

    model: Model
    header: dict[str, Any]
    hash: str  # of all that decides the embeddings

    @classmethod
    def read(cls, path: Path, content: bytes | None = None) -> "ModelFile":
        """Loads a model file. `content` is the file's bytes, if they are at hand."""
        model, header = open_model(path, content)
        return cls(model, header, model_hash(model))

    def calibration(self) -> Calibration | None:
        """Returns the calibration that training stored with the model, if it did."""
        if "calibration" not in self.header:
            return None
        return Calibration(**migrations.upgraded_calibration(self.header["calibration"], is_of_index=False))

    def cohort(self) -> TwoPart | None:
        """Returns the cohort, if training stored one with the model."""
        if "cohort_u" not in self.header:
            return None
        return TwoPart(self.header["cohort_u"], self.header["cohort_v"])


class _GivenModel(NamedTuple):
    """A model that is given for an index, with the very bytes that it was read from."""

    path: Path
    content: bytes
    file: ModelFile

    @classmethod
    def read(cls, path: Path) -> "_GivenModel":
        content = read_model_bytes(path)
        return cls(path, content, ModelFile.read(path, content))


def model_copy_in(folder: Path) -> Path:
    """Returns where an index keeps the copy of its model."""
    return folder / (ONNX_MODEL_FILE if (folder / ONNX_MODEL_FILE).exists() else MODEL_FILE)


def is_index(folder: Path) -> bool:
    """Returns whether the folder holds an index, or what is left of one."""
    items = folder / ITEMS_FILE
    return items.exists() or model_copy_in(folder).exists() or migrations.is_old_index(items)


class IndexFolder:
    """Opens the index in a folder. With `model`, it makes one if there is none, and refuses one of another model.

    Without, the folder's own model is read only when it is asked for.
    """

    def __init__(self, path: Path, model: Path | None = None) -> None:
        self.path = path
        self._temporary_folder: tempfile.TemporaryDirectory | None = None
        if not is_index(path):
            if model is None:
                raise InputError(f"{path} is not an index; make one with `reid-sparse search index` and --model")
            expected = (ITEMS_FILE, MODEL_FILE, ONNX_MODEL_FILE)  # another process may be making the index
            if path.is_file() or any(file.name not in expected for file in path.glob("[!.]*")):
                raise InputError(f"{path} is neither an index nor an empty folder")
        given = _GivenModel.read(model) if model else None
        self.was_old = migrations.is_old_index(path / ITEMS_FILE)
        items = self._upgraded(path / ITEMS_FILE) if self.was_old else path / ITEMS_FILE
        if not items.exists():
            if given is None:
                raise damaged_index_error(items, f"{ITEMS_FILE} is gone")
            self._create(given)
        self.index = Index(items)
        if given:
            self._verify_model(given)

    def _make_private(self) -> None:
        for path in (self.path, *(self.path / name for name in (*INDEX_FILES, ".lock"))):
            with suppress(FileNotFoundError, PermissionError):  # only its owner may change a file's mode
                path.chmod(path.stat().st_mode & 0o700)

    def _upgraded(self, items: Path) -> Path:
        """Converts an older index: in its place, or into a temporary folder if that cannot be written to."""
        if not os.access(self.path, os.W_OK):
            self._temporary_folder = tempfile.TemporaryDirectory()
            return migrations.upgrade_index(items, Path(self._temporary_folder.name, ITEMS_FILE))
        with locked(self.path, wait=True):
            self._make_private()
            return migrations.upgrade_index(items, items)

    def _read_model_copy(self, given: _GivenModel | None = None) -> ModelFile | None:
        path = model_copy_in(self.path)
        with suppress(InputError, OSError):
            content = read_model_bytes(path)
            if given and content == given.content:
                return given.file
            return ModelFile.read(path, content)
        return None

    def _wrong_model_error(self, model: Path) -> InputError:
        return InputError(
            f"{self.path} was made by another model than {model}; that model needs a new index. "
            f"`reid-sparse search index NEW {self.path} --model {model}` makes one with the same items"
        )

    def _create(self, given: _GivenModel) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        with locked(self.path, wait=True):
            self._make_private()
            copy = self._read_model_copy(given)
            if copy and copy.hash != given.file.hash:
                raise self._wrong_model_error(given.path)
            if not (self.path / ITEMS_FILE).exists():
                Index.create(self.path / ITEMS_FILE, given.file.hash)

    def _verify_model(self, given: _GivenModel) -> None:
        """Checks that a model is the index's. If the folder's copy of that is lost or damaged, it is put back."""
        if given.file.hash != self.index.store.model:
            raise self._wrong_model_error(given.path)
        copy = self._read_model_copy(given)
        if copy is None or copy.hash != given.file.hash:
            name = ONNX_MODEL_FILE if is_onnx(given.path) else MODEL_FILE
            write_atomically(self.path / name, given.content, private=True)
            copy = given.file
        self.model_file = copy

    @cached_property
    def model_file(self) -> ModelFile:
        """The folder's copy of the model that made the items."""
        copy = self._read_model_copy()
        if copy is None or copy.hash != self.index.store.model:
            raise InputError(
                f"{model_copy_in(self.path)} is lost, unreadable, or was made by another model than the items; "
                "run `reid-sparse search index` with --model and the model that made them"
            )
        return copy

    def check_writable(self) -> None:
        """Raises InputError unless the index can be changed."""
        if self._temporary_folder or not os.access(self.path, os.W_OK):
            raise InputError(f"cannot change the index: {self.path} is gone, or cannot be written to")

    def read_calibration(self) -> Calibration | None:
        """Returns the calibration that was made on this index, if there is one."""
        path = self.path / CALIBRATION_FILE
        if not path.exists():
            return None
        try:
            _, header = CALIBRATION_FORMAT.read(path)
            return Calibration(**migrations.upgraded_calibration(header, is_of_index=True))
        except (InputError, LookupError, TypeError) as error:
            raise InputError(f"cannot use {path} ({error}); delete it, and calibrate again") from error

    def save_calibration(self, calibration: Calibration) -> None:
        CALIBRATION_FORMAT.write(self.path / CALIBRATION_FILE, tensors={}, header=asdict(calibration))
