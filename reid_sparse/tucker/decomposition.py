"""The Tucker form of a 3-way tensor, by HOSVD and HOOI."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.ops import mode_product
from reid_sparse.ops.argument_checks import check_tensor
from reid_sparse.tucker.arguments import Sizes, positive_integers

Tucker = tuple[Tensor, list[Tensor]]  # the core [r1, r2, r3], and factors [size, rank] with orthonormal columns

_CHUNK_ENTRIES = 1 << 22  # of the tensor, that are widened at a time
_GRAM_BLOCK_ROWS = 512


def _checked(tensor: Tensor, ranks: Sizes) -> tuple[Tensor, list[int]]:
    check_tensor("tensor", tensor, 3)
    wanted_ranks = positive_integers("ranks", ranks, 3)
    if not tensor.numel() or not torch.stack(tensor.aminmax()).isfinite().all():
        raise ValueError("tensor is empty, or holds NaN or infinity")
    wide = tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))
    return wide, list(map(min, wanted_ranks, tensor.shape))


def _completed(vectors: Tensor, count: int) -> Tensor:
    """Adds orthonormal columns to orthonormal ones, until there are `count`."""
    if vectors.shape[1] == count:
        return vectors
    reflectors, scales = torch.geqrf(vectors)
    basis = torch.linalg.householder_product(functional.pad(reflectors, (0, count - vectors.shape[1])), scales)
    return torch.cat([vectors, basis[:, vectors.shape[1] :]], dim=1)


def _leading_vectors(tensor: Tensor, mode: int, rank: int) -> Tensor:
    """Returns the first left singular vectors of the unfolding along `mode`, as eigenvectors of its Gram matrix.

    That matrix squares the singular values, so it is summed in float64: small ones keep all of float32's digits.
    """
    moved = tensor.movedim(mode, 0)
    size = tensor.shape[mode]
    if moved[0].numel() < size:  # a tall unfolding: its Gram matrix would be the larger
        return _completed(torch.linalg.svd(moved.flatten(1), full_matrices=False).U[:, :rank], rank).contiguous()
    gram = tensor.new_zeros(size, size, dtype=torch.float64)
    for part in moved.split(max(1, _CHUNK_ENTRIES // (size * moved.shape[2])), 1):
        columns = part.to(torch.float64, memory_format=torch.contiguous_format).flatten(1)
        for first in range(0, size, _GRAM_BLOCK_ROWS):  # eigh reads the lower triangle only
            end = first + _GRAM_BLOCK_ROWS
            gram[first:end, :end].addmm_(columns[first:end], columns[:end].T)
    return torch.linalg.eigh(gram).eigenvectors[:, -rank:].flip(1).to(tensor.dtype).contiguous()


def _project(tensor: Tensor, factors: Sequence[Tensor], *modes: int) -> Tensor:
    for mode in modes:
        tensor = mode_product(tensor, factors[mode].T, mode)
    return tensor


def hosvd(tensor: Tensor, ranks: Sizes) -> Tucker:
    """Returns the core and the three factors of the truncated higher-order SVD.

    Ranks are clamped to the sizes, and half precision gives float32.
    """
    tensor, ranks = _checked(tensor, ranks)
    with torch.autocast(tensor.device.type, enabled=False):
        factors = [_leading_vectors(tensor, mode, rank) for mode, rank in enumerate(ranks)]
        return _project(tensor, factors, 0, 1, 2), factors


def hooi(tensor: Tensor, ranks: Sizes, iterations: int = 100, tolerance: float = 1e-4) -> Tucker:
    """Improves `hosvd` by higher-order orthogonal iteration, until a sweep gains under `tolerance` in the error."""
    tensor, ranks = _checked(tensor, ranks)
    core, factors = hosvd(tensor, ranks)
    norm = float(torch.linalg.vector_norm(tensor, dtype=torch.float64))

    def relative_error() -> float:
        return max(0, 1 - (float(torch.linalg.vector_norm(core, dtype=torch.float64)) / (norm or 1)) ** 2) ** 0.5

    with torch.autocast(tensor.device.type, enabled=False):
        for _ in range(iterations):
            before = relative_error()
            factors[0] = _leading_vectors(_project(tensor, factors, 1, 2), 0, ranks[0])
            narrowed = _project(tensor, factors, 0)  # serves both other modes
            factors[1] = _leading_vectors(_project(narrowed, factors, 2), 1, ranks[1])
            narrowed = _project(narrowed, factors, 1)
            factors[2] = _leading_vectors(narrowed, 2, ranks[2])
            core = _project(narrowed, factors, 2)
            if before - relative_error() < tolerance:
                break
    return core, factors
