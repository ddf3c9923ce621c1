"""Loads the compiled module, and refuses one that was built from other sources."""

from functools import cache
from types import ModuleType

import torch  # noqa: F401  (first, so that the module binds to torch's OpenMP runtime)

INTERFACE_VERSION = 1  # kInterfaceVersion in csrc/problem.h


@cache
def module() -> ModuleType:
    advice = "run `pip install .` in the reid_sparse checkout"
    try:
        import _reid_sparse_C
    except ImportError as error:
        raise RuntimeError(f"the compiled kernels do not load ({error}); {advice}") from error
    if _reid_sparse_C.INTERFACE_VERSION != INTERFACE_VERSION:
        raise RuntimeError(
            f"the compiled kernels have interface version {_reid_sparse_C.INTERFACE_VERSION}, "
            f"but this source needs {INTERFACE_VERSION}; {advice}"
        )
    return _reid_sparse_C
