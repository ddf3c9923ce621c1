"""Reads an ONNX file, and opens no other file that it names."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.errors import InputError

if TYPE_CHECKING:
    from onnx import ModelProto

_MAX_BYTES = 2 << 30  # protobuf's own limit


def read_onnx(path: Path) -> bytes:
    """Returns the file's bytes."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than ONNX's limit of {_MAX_BYTES >> 30} GiB")
    return path.read_bytes()


def _messages_in(message: Any) -> Iterator[Any]:
    """Yields a protobuf message and all within it, at any depth."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None:
            continue
        value = getattr(message, field.name)
        if not hasattr(value, "DESCRIPTOR"):  # a repeated field
            for inner in value:
                yield from _messages_in(inner)
        elif message.HasField(field.name):
            yield from _messages_in(value)


def parse_onnx(content: bytes) -> "ModelProto":
    """Returns the model in a file's bytes. It refuses one that keeps any tensor in another file."""
    import onnx

    try:
        model = onnx.load_model_from_string(content)
    except Exception as error:  # the errors of protobuf and ONNX have no common base
        raise InputError(f"it is damaged or is not ONNX ({error})") from error
    if not model.graph.node:
        raise InputError("it is empty or is not ONNX")
    for message in _messages_in(model):
        if isinstance(message, onnx.TensorProto) and message.data_location == onnx.TensorProto.EXTERNAL:
            location = next((entry.value for entry in message.external_data if entry.key == "location"), "")
            raise InputError(
                f"it names another file, {location!r}, as external data, and no such file is read. If you trust both, "
                'join them in Python: onnx.save(onnx.load("model.onnx"), "whole.onnx")'
            )
    return model
