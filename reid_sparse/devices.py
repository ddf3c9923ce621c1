"""Where a command runs."""

import os

import torch

from reid_sparse.errors import InputError


def pick_device(name: str | torch.device | None) -> torch.device:
    """Returns the named device, or else a GPU if there is one. Under torchrun, that is the GPU of the local rank."""
    if not name:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(name).partition(":")
    is_numbered_gpu = kind == "cuda" and number.isdecimal()
    if str(name) not in ("cpu", "cuda") and not is_numbered_gpu:
        raise InputError(f"device must be cpu, cuda or cuda:N; got {name!r}")
    if kind == "cpu":
        return torch.device(kind)
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise InputError(f"device cuda:{index} is not here: torch finds {torch.cuda.device_count()} GPU(s)")
    return torch.device(kind, index)
