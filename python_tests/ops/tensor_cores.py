"""Makes Triton's interpreter multiply in TF32 as emulator/cuda/device.h does. By itself it uses all of float32."""

import numpy as np
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

STEP_DEPTH = 8

_plain_dot = InterpreterBuilder.create_dot


def _as_tf32(matrix):
    return (np.ascontiguousarray(matrix).view(np.int32) & -0x2000).view(np.float32).astype(np.float64)


def _truncated_sum(terms):
    """Sums over the first axis. See `truncated_sum` in the emulator."""
    _, exponent = np.frexp(np.abs(terms).max(0))
    unit = np.ldexp(1.0, exponent - 25)
    total = np.trunc(terms / unit).sum(0) * unit
    nearest = total.astype(np.float32)
    was_rounded_up = (np.abs(nearest) > np.abs(total)) & (np.abs(total) < 2.0**128)
    return np.where(was_rounded_up, np.nextafter(nearest, np.float32(0)), nearest)


def _without_padding(a, b):
    """Returns masks of the rows and columns in which a @ b is not surely 0. Zero times infinity is NaN."""
    rows = a.any(axis=1) | ~np.isfinite(b).all()
    columns = b.any(axis=0) | ~np.isfinite(a).all()
    return rows, columns


def truncating_dot(builder, a, b, accumulator, precision, *others):
    if a.data.dtype != np.float32 or precision.name != "TF32":
        return _plain_dot(builder, a, b, accumulator, precision, *others)
    rows, columns = _without_padding(a.data, b.data)
    block = np.ix_(rows, columns)
    total = accumulator.data.copy()
    with np.errstate(all="ignore"):
        left = _as_tf32(a.data[rows]).T[:, :, None]
        right = _as_tf32(b.data[:, columns])[:, None, :]
        for start in range(0, len(left), STEP_DEPTH):
            products = left[start : start + STEP_DEPTH] * right[start : start + STEP_DEPTH]
            total[block] = _truncated_sum(np.concatenate([total[block][None], products]))
    return TensorHandle(total, accumulator.dtype.scalar)


def install(monkeypatch):
    monkeypatch.setattr(InterpreterBuilder, "create_dot", truncating_dot)
