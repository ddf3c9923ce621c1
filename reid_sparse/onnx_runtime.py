"""Sessions of ONNX Runtime."""

from typing import Any

import torch


def open_session(content: bytes, device: torch.device, threads: int) -> Any:
    """Returns a session of an ONNX file's bytes. It runs on a GPU only if the installed ONNX Runtime can."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, the cores are torch's
    options.log_severity_level = 4  # its errors are raised as well
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
    return onnxruntime.InferenceSession(content, options, providers=providers)


def describe_shapes(arguments: list[Any]) -> str:
    """Names a session's inputs or outputs with their shapes, for a message."""
    return " and ".join(f"{argument.name} {argument.shape}" for argument in arguments) or "nothing"
