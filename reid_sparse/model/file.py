"""The model file: every weight and mask, and all that is needed to rebuild the model around them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reid_sparse.errors import InputError
from reid_sparse.files import Format
from reid_sparse.model.architecture import Architecture
from reid_sparse.model.two_stream import TwoStreamModel

MODEL_FORMAT = Format("reid_sparse model")


def save_model(model: TwoStreamModel, path: str | Path, **records: Any) -> None:
    """`records` go into the header, such as where the model came from. It is rebuilt without them."""
    header = {
        "architecture": asdict(model.architecture),
        "classes": model.classes,
        "attributes": model.attributes,
        "input": "RGB, [n, 3, height, width], from 0 to 1",
    }
    MODEL_FORMAT.write(Path(path), model.state_dict(), records | header)


def check_state(module: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Refuses a missing, extra or misshapen tensor. (`load_state_dict` makes up some that are missing.)"""
    expected = module.state_dict()
    for name in sorted(expected.keys() | tensors.keys()):
        if name not in tensors:
            raise InputError(f"{path} lacks the tensor {name}")
        if name not in expected:
            raise InputError(f"{path} holds a tensor that the model has no place for: {name}")
        found, wanted = ((tensor.dtype, list(tensor.shape)) for tensor in (tensors[name], expected[name]))
        if found != wanted:
            raise InputError(f"{path}: the tensor {name} is {found}, but should be {wanted}")


def load_model(path: str | Path) -> TwoStreamModel:
    """On the CPU, in eval mode. Nothing is unpickled or downloaded."""
    return read_model(path)[0]


def read_model(path: str | Path) -> tuple[TwoStreamModel, dict[str, Any]]:
    """The model, and the file's header."""
    path = Path(path).expanduser()
    tensors, header = MODEL_FORMAT.read(path)
    try:
        with torch.device("meta"):
            model = TwoStreamModel(Architecture(**header["architecture"]), header["classes"], header["attributes"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not describe a model ({type(error).__name__}: {error})") from error
    check_state(model, tensors, path)
    model.to_empty(device="cpu").load_state_dict(tensors)
    return model.eval(), header
