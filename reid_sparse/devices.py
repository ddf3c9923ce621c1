"""Where a command runs."""

import os

import torch

from reid_sparse.errors import InputError


def pick_device(name: str | torch.device | None) -> torch.device:
    """The named device, or a GPU if there is one. Under torchrun, a process takes the GPU of its local rank."""
    kind, colon, number = str(name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not (kind == "cuda" and number.isdecimal())):
        raise InputError(f"device must be cpu, cuda or cuda:N; got {name!r}")
    if kind == "cpu":
        return torch.device(kind)
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise InputError(f"device cuda:{index} is not here: torch finds {torch.cuda.device_count()} GPU(s)")
    return torch.device(kind, index)
