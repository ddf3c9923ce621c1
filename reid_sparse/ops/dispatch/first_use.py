"""What a GPU kernel must match before it is trusted with a user's tensors."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from reid_sparse.ops import gpu
from reid_sparse.ops.backends import matmul
from reid_sparse.ops.jobs import Job, Launcher, Tensors

# Of the relative error. One wrong slice among 512 gives 4e-2, and TF32 in place of float32 gives 3e-4.
_TOLERANCES = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 5e-5}
_TIMES_PLAIN = 2  # on top of that, a kernel may err by this many times as much as plain products do


def tolerance(dtype: torch.dtype) -> float:
    in_tf32 = dtype == torch.float32 and gpu.tf32_allowed()
    return _TOLERANCES[torch.float16 if in_tf32 else dtype]


def first_fault(compute: Callable[[], Tensors], expected: Tensors, limits: list[float]) -> str | None:
    """Runs `compute`. Says what went wrong if it raises, or if the error of a result is over its limit."""
    try:
        errors = [float((found - right).norm()) for found, right in zip(compute(), expected, strict=True)]
    except torch.OutOfMemoryError:
        raise  # no fault of the kernel's
    except Exception as error:  # a driver that is too old, or any of a compiler's errors
        return f"it failed ({type(error).__name__}: {error})"
    for error_size, limit, right in zip(errors, limits, expected, strict=True):
        if not error_size <= limit:
            return f"its result of shape {list(right.shape)} is off by {error_size:.2g}, where {limit:.2g} is allowed"
    return None


def _plain_results(job: Job, operands: Tensors, masks: Tensors) -> list[Tensor]:
    return job.plan(matmul.MASKING_LAUNCHER, operands, masks)(operands, masks)


def _random_like(operands: Tensors) -> list[Tensor]:
    generator = torch.Generator(operands[0].device).manual_seed(0)  # the user's random state stays as it is
    return [torch.empty_like(operand).normal_(generator=generator) for operand in operands]


@dataclass(frozen=True)
class Standard:
    """A job's results in a wider dtype, and how far from each a kernel may be."""

    job: Job
    operands: Tensors
    masks: Tensors
    expected: list[Tensor]
    limits: list[float]

    @classmethod
    def of(cls, job: Job, operands: Tensors, masks: Tensors) -> "Standard":
        """For these operands; or for random ones, if these give zeros, NaN or infinity, which prove nothing."""
        standard = cls._measure(job, operands, masks)
        if all(0 < limit < torch.inf for limit in standard.limits):
            return standard
        return cls._measure(job, _random_like(operands), masks)

    @classmethod
    def _measure(cls, job: Job, operands: Tensors, masks: Tensors) -> "Standard":
        dtype = operands[0].dtype
        wider = torch.float64 if dtype == torch.float32 else torch.float32
        widened = [operand.to(wider) for operand in operands]
        # Rounding errors follow the size of the terms, which is larger than that of a result in which they cancel.
        term_sizes = [total.sum().sqrt() for total in _plain_results(job, [x.square() for x in widened], masks)]
        expected = _plain_results(job, widened, masks)
        limits = [
            float(tolerance(dtype) * right.norm().maximum(term_size) + _TIMES_PLAIN * (plain - right).norm())
            for plain, right, term_size in zip(_plain_results(job, operands, masks), expected, term_sizes, strict=True)
        ]
        return cls(job, operands, masks, expected, limits)

    def fault(self, load: Callable[[], Launcher]) -> str | None:
        """What is wrong with the launcher that `load` returns, or None."""

        def compute() -> Tensors:
            plan = self.job.plan(load(), self.operands, self.masks)
            plan(self.operands, self.masks)  # a plan's first call may go another way than those that follow
            return plan(self.operands, self.masks)

        return first_fault(compute, self.expected, self.limits)
