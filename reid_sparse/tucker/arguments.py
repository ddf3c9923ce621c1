"""Turns sizes and shares, also those of NumPy and torch, into plain Python numbers."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np
from torch import Tensor

Sizes = Sequence[SupportsIndex] | np.ndarray | Tensor
Shares = SupportsFloat | Sequence[SupportsFloat] | np.ndarray | Tensor


def to_python(value: Any) -> Any:
    """Returns a NumPy scalar, an array or a tensor as a Python number or list, and anything else as it is."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray | Tensor) else value


def _is_positive_integer(value: Any) -> bool:
    number = value.item() if isinstance(value, Tensor) and value.numel() == 1 else to_python(value)
    return isinstance(number, SupportsIndex) and not isinstance(number, bool) and operator.index(number) > 0


def positive_integer(name: str, size: Any) -> int:
    """Returns a size as an int. A float or a bool is refused."""
    if not _is_positive_integer(size):
        raise ValueError(f"{name} must be a positive integer; got {size!r}")
    return operator.index(size)


def positive_integers(name: str, sizes: Any, count: int) -> tuple[int, ...]:
    """Returns `count` sizes as ints. Floats and bools are refused."""
    size_list = to_python(sizes)
    if not isinstance(size_list, Sequence) or len(size_list) != count or not all(map(_is_positive_integer, size_list)):
        raise ValueError(f"{name} must be {count} positive integers; got {sizes!r}")
    return tuple(map(operator.index, size_list))
