"""Runs a module as `python -m` does, with the `cuda` and `triton` backends switched off, so that `matmul` runs."""

import runpy
import sys

import torch

from gpu_check.tests import KERNELS
from reid_sparse.ops.backends import registry


def switch_off(device: torch.device) -> None:
    for backend in KERNELS:
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            registry.disable(backend, device, dtype, "it did not pass its tests")


if __name__ == "__main__":
    switch_off(torch.device("cuda", 0))
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
