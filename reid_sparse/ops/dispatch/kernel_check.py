"""What a GPU kernel must match before it is trusted with a user's tensors.

The kernel runs on the whole problem. The right results are computed for a few slices of the core at a time, so the
check takes little memory beyond that of the call itself.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reid_sparse.ops import gpu
from reid_sparse.ops.backends import matmul
from reid_sparse.ops.jobs import MODES, Backward, Contraction, Forward, Launcher, Tensors

KernelJob = Forward | Backward | Contraction

# Of the relative error. One wrong slice among 512 gives 4e-2, and TF32 in place of float32 gives 3e-4.
_TOLERANCES = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 5e-5}
_PLAIN_ERROR_FACTOR = 2  # on top of that, a kernel may err by this many times as much as plain products do
_PIECE_ENTRIES = 1 << 21  # of the core


@dataclass(frozen=True)
class Deviation:
    """How far one result is from the right one, and how far it may be."""

    shape: Sequence[int]
    error: float
    limit: float


def tolerance(dtype: torch.dtype) -> float:
    """Returns the relative error that a kernel is allowed in this dtype."""
    in_tf32 = dtype == torch.float32 and gpu.tf32_allowed()
    return _TOLERANCES[torch.float16 if in_tf32 else dtype]


def first_fault(measure: Callable[[], list[Deviation]]) -> str | None:
    """Runs `measure`. Says what went wrong if it raises, or if the error of a result is over its limit."""
    try:
        deviations = measure()
    except torch.OutOfMemoryError:
        raise  # no fault of the kernel's
    except Exception as error:  # a driver that is too old, or any of a compiler's errors
        return f"it failed ({type(error).__name__}: {error})"
    for deviation in deviations:
        if not deviation.error <= deviation.limit:
            amounts = f"{deviation.error:.2g}, where {deviation.limit:.2g} is allowed"
            return f"its result of shape {list(deviation.shape)} is off by {amounts}"
    return None


@dataclass(frozen=True)
class _Piece:
    """Some neighbouring slices of one mode."""

    letter: str
    start: int
    length: int

    def of(self, tensor: Tensor, letters: str) -> Tensor:
        """Returns this piece of a tensor with these dimensions, or all of one that lacks the mode."""
        return tensor.narrow(letters.index(self.letter), self.start, self.length) if self.letter in letters else tensor


def _pieces(job: KernelJob, operands: Tensors) -> Iterator[_Piece]:
    """Cuts the second operand, which is the core or like it, along the longest mode that it has."""
    core_like = operands[1]
    operand_letters, _ = job.letters
    sizes = {letter: size for letter, size in zip(operand_letters[1], core_like.shape, strict=True) if letter in MODES}
    letter = max(sizes, key=sizes.__getitem__)
    step = max(1, sizes[letter] * _PIECE_ENTRIES // core_like.numel())
    for start in range(0, sizes[letter], step):
        yield _Piece(letter, start, min(step, sizes[letter] - start))


def _references(job: KernelJob, operands: Tensors, masks: Tensors) -> list[Tensor]:
    """Stacks, for each result: its value in a wider dtype, that of plain products, and the sum of its squared terms."""

    def results(operands: Tensors) -> list[Tensor]:
        return job.plan(matmul.LAUNCHER, operands, masks)(operands, masks)

    wider = torch.float64 if operands[0].dtype == torch.float32 else torch.float32
    widened = [operand.to(wider) for operand in operands]
    by_kind = results(widened), results(operands), results([operand.square() for operand in widened])
    return [torch.stack(kinds) for kinds in zip(*by_kind, strict=True)]


def _squared_sizes(result: Tensor, references: Tensor) -> Tensor:
    """Returns the squared norms of the kernel's error, of plain products' error, of the result and of its terms."""
    exact, plain, squared_terms = references
    squares = (result - exact).square(), (plain - exact).square(), exact.square(), squared_terms
    return torch.stack([square.sum() for square in squares])


def _deviations(launcher: Launcher, job: KernelJob, operands: Tensors, masks: Tensors) -> list[Deviation]:
    plan = job.plan(launcher, operands, masks)
    plan(operands, masks)  # a plan's first call may go another way than those that follow
    results = plan(operands, masks)
    operand_letters, result_letters = job.letters
    # By result. One that has the mode that is cut is compared piece by piece. Any other is a sum over the pieces.
    totals: dict[int, Tensor] = {}
    for piece in _pieces(job, operands):
        piece_operands = list(map(piece.of, operands, operand_letters))
        piece_masks = list(map(piece.of, masks, MODES))
        for n, term in enumerate(_references(job, piece_operands, piece_masks)):
            if piece.letter in result_letters[n]:
                term = _squared_sizes(piece.of(results[n], result_letters[n]), term)
            totals[n] = totals[n] + term if n in totals else term
    deviations = []
    for n, result in enumerate(results):
        squared = totals[n] if piece.letter in result_letters[n] else _squared_sizes(result, totals[n])
        error, plain_error, size, term_size = squared.sqrt().tolist()
        # Rounding errors follow the size of the terms, which is larger than that of a result in which they cancel.
        limit = tolerance(operands[0].dtype) * max(size, term_size) + _PLAIN_ERROR_FACTOR * plain_error
        deviations.append(Deviation(result.shape, error, limit))
    return deviations


def _random_like(operands: Tensors) -> list[Tensor]:
    generator = torch.Generator(operands[0].device).manual_seed(0)  # the user's random state stays as it is
    return [torch.empty_like(operand).normal_(generator=generator) for operand in operands]


def find_fault(load: Callable[[], Launcher], job: KernelJob, operands: Tensors, masks: Tensors) -> str | None:
    """Says what is wrong with the launcher that `load` returns, if anything is.

    It is tried on these operands; and on random ones, if these give zeros, NaN or infinity, which prove nothing.
    """

    def measure() -> list[Deviation]:
        deviations = _deviations(load(), job, operands, masks)
        if all(0 < deviation.limit < torch.inf for deviation in deviations):
            return deviations
        return _deviations(load(), job, _random_like(operands), masks)

    return first_fault(measure)
