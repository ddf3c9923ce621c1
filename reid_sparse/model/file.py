"""The model file: every weight and mask, and all that is needed to rebuild the model around them."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reid_sparse.errors import InputError
from reid_sparse.files import Format, is_onnx
from reid_sparse.migrations import MODEL_MIGRATIONS
from reid_sparse.model.architecture import Architecture
from reid_sparse.model.provenance import Provenance
from reid_sparse.model.two_stream import TwoStreamModel

_RECORD = "record/"  # starts the name of a tensor that is no part of the network

MODEL_FORMAT = Format("reid_sparse model", MODEL_MIGRATIONS)


def save_model(model: TwoStreamModel, path: str | Path, overwrite: bool = True, **records: Any) -> None:
    """Writes the model and its provenance. `records` are tensors or JSON, which `read_model` puts in the header."""
    records["pictures"] = torch.from_numpy(model.provenance.pictures)
    tensors = {name: value for name, value in records.items() if isinstance(value, Tensor)}
    header = {name: value for name, value in records.items() if name not in tensors}
    header |= {
        "architecture": asdict(model.architecture),
        "classes": model.classes,
        "attributes": model.attributes,
        "input": "RGB, [n, 3, height, width], from 0 to 1",
        "provenance": model.provenance.describe(),
        "records": list(tensors),
    }
    named = {_RECORD + name: tensor for name, tensor in tensors.items()}
    MODEL_FORMAT.write(Path(path), model.state_dict() | named, header, overwrite)


def _hash_of_tensors(model: TwoStreamModel, suffix: bytes = b"") -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    digest.update(suffix)
    return digest.hexdigest()


def weights_hash(model: TwoStreamModel) -> str:
    """Returns a short hash of all of the model's tensors."""
    return _hash_of_tensors(model)[:16]


def embedding_hash(model: TwoStreamModel) -> str:
    """Returns a hash of all that decides the model's embeddings. An index knows its model by it."""
    return _hash_of_tensors(model, json.dumps([model.architecture.image_size, model.attributes]).encode())


def check_state(module: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Refuses a missing, extra or misshapen tensor. (`load_state_dict` makes up some that are missing.)"""
    expected = module.state_dict()
    for name in sorted(expected.keys() | tensors.keys()):
        if name not in tensors:
            raise InputError(f"{path} lacks the tensor {name}")
        if name not in expected:
            raise InputError(f"{path} holds a tensor that the model has no place for: {name}")
        found = tensors[name].dtype, list(tensors[name].shape)
        wanted = expected[name].dtype, list(expected[name].shape)
        if found != wanted:
            raise InputError(f"{path}: the tensor {name} is {found}, but should be {wanted}")


def load_model(path: str | Path) -> TwoStreamModel:
    """Returns the model on the CPU, in eval mode. Nothing is unpickled or downloaded."""
    return read_model(path)[0]


def read_model(path: str | Path, content: bytes | None = None) -> tuple[TwoStreamModel, dict[str, Any]]:
    """Returns the model, and the file's header. `content` is the file's bytes, if they are at hand."""
    path = Path(path).expanduser()
    if is_onnx(path):
        raise InputError(f"{path} is ONNX, which can only embed; this needs a run's model.safetensors")
    tensors, header = MODEL_FORMAT.read(path, content)
    try:
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            model = TwoStreamModel(Architecture(**header["architecture"]), header["classes"], header["attributes"])
        header |= {name: tensors.pop(_RECORD + name) for name in header["records"]}
        model.provenance = Provenance(**header["provenance"])
    except InputError as error:
        raise InputError(f"{path} cannot be loaded: {error}") from error
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not describe a model ({type(error).__name__}: {error})") from error
    check_state(model, tensors, path)
    model.load_state_dict({name: tensor.clone() for name, tensor in tensors.items()}, assign=True)
    if "pictures" in header:
        model.provenance = model.provenance.with_pictures(header["pictures"].numpy())
    return model.eval(), header
