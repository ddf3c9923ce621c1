"""What the GPU backends ask of torch."""

from functools import cache

import torch


@cache
def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def tf32_allowed() -> bool:
    """Returns whether torch allows TF32 in matrix products. It follows the older ways to set that switch too."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def is_capturing(tensor: torch.Tensor) -> bool:
    """Returns whether work on this tensor would now be recorded in a CUDA graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def refuse_capture(name: str, tensor: torch.Tensor) -> None:
    """Raises during the capture of a CUDA graph, which would repeat for ever a step that the host counts."""
    if is_capturing(tensor):
        raise RuntimeError(f"{name} cannot be captured in a CUDA graph, as it counts its steps on the host")
