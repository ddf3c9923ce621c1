"""The two kinds of model that can embed: one that was trained here, and one in an ONNX file."""

from pathlib import Path
from typing import Any

from reid_sparse.embedding.onnx_file import read_onnx
from reid_sparse.embedding.onnx_model import OnnxModel
from reid_sparse.errors import InputError
from reid_sparse.files import is_onnx, read_safetensors
from reid_sparse.model import TwoStreamModel, embedding_hash, read_model

Model = TwoStreamModel | OnnxModel

_PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".ckpt", ".tar")


def read_model_bytes(path: Path) -> bytes:
    """Returns the bytes of a model's file, which is ONNX if its name says so."""
    if is_onnx(path):
        return read_onnx(path)
    try:
        return read_safetensors(path)
    except InputError as error:
        suffix = path.suffix.lower()
        if not path.is_file() or suffix == ".safetensors":
            raise
        if suffix in _PICKLE_SUFFIXES:
            raise InputError(f"{error}. A pickle is never loaded: export it as ONNX with its own toolkit") from error
        raise InputError(f"{error}. If it is ONNX, its name must end in .onnx") from error


def open_model(path: str | Path, content: bytes | None = None) -> tuple[Model, dict[str, Any]]:
    """Returns the model in a file, and its header, which is empty for ONNX. `content` is its bytes, if at hand."""
    path = Path(path).expanduser()
    content = content or read_model_bytes(path)
    return (OnnxModel(content, path), {}) if is_onnx(path) else read_model(path, content)


def model_hash(model: Model) -> str:
    """Returns a hash of all that decides the model's embeddings. An index knows its model by it."""
    return model.content_hash if isinstance(model, OnnxModel) else embedding_hash(model)
