"""How the leading dimensions of u and v meet.

A dimension that both have is shared. One that only u or only v has pairs each row of one with each row of the other.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from reid_sparse.ops.dispatch.tracing import size_hint, sizes_of


def _padded(shape: Sequence[int], dims: int) -> list[int]:
    return [1] * (dims - len(shape)) + list(shape)


def _is_ascending(dims: list[int]) -> bool:
    return dims == sorted(dims)


def check_broadcast(u: Tensor, v: Tensor, names: Sequence[str] = ("u", "v")) -> None:
    """Refuses tensors whose dimensions before the last do not broadcast."""
    u_shape = list(sizes_of(u))
    v_shape = list(sizes_of(v))
    for u_size, v_size in zip(u_shape[-2::-1], v_shape[-2::-1], strict=False):
        if u_size != 1 and v_size != 1 and u_size != v_size:
            raise ValueError(
                f"{names[0]} of shape {u_shape} and {names[1]} of shape {v_shape} do not broadcast: "
                f"{u_size} meets {v_size}, but before the last dimension sizes must be equal, or 1"
            )


def is_cheaper_with_v_first(u_shape: Sequence[int], ranks: Sequence[int], v_shape: Sequence[int]) -> bool:
    """Returns whether contracting the core with v first takes no more multiplications than with u first.

    A tie goes to v. For all pairs, matrix products then give the result in its usual order, with no copy.
    """
    dims = max(len(u_shape), len(v_shape)) - 1
    u_sizes = _padded([size_hint(size) for size in u_shape[:-1]], dims)
    v_sizes = _padded([size_hint(size) for size in v_shape[:-1]], dims)
    r1, _, r3 = [size_hint(size) for size in ranks]
    pairs = math.prod([max(sizes) for sizes in zip(u_sizes, v_sizes, strict=True)])
    with_u_first = math.prod(u_sizes) * r1 * r3 + pairs * r3
    with_v_first = math.prod(v_sizes) * r1 * r3 + pairs * r1
    return with_v_first <= with_u_first


class _GroupedInput:
    """How one input becomes [groups, rows, size]."""

    def __init__(self, sizes: list[int], shared: list[int], unshared: list[int], rank: int) -> None:
        order = shared + unshared
        others = [dim for dim in range(len(sizes)) if dim not in order]
        self._padded_shape = [*sizes, rank]
        self._permutation = None if _is_ascending(order) else [*order, *others, len(sizes)]
        self.shape = math.prod([sizes[dim] for dim in shared]), math.prod([sizes[dim] for dim in unshared]), rank

    def grouped(self, tensor: Tensor) -> Tensor:
        if self._permutation is not None:
            tensor = tensor.reshape(self._padded_shape).permute(self._permutation)
        return tensor if tensor.shape == self.shape else tensor.reshape(self.shape)


class Groups:
    """Turns u and v into groups of rows, [groups, rows, size], and the product of all pairs in each group back.

    The side that is called u here is the one to contract first. If `takes_v_first`, that is the caller's v.
    """

    def __init__(self, u_shape: Sequence[int], ranks: Sequence[int], v_shape: Sequence[int]) -> None:
        self.takes_v_first = is_cheaper_with_v_first(u_shape, ranks, v_shape)
        if self.takes_v_first:
            u_shape, v_shape = v_shape, u_shape
        dims = max(len(u_shape), len(v_shape)) - 1
        u_sizes = _padded(u_shape[:-1], dims)
        v_sizes = _padded(v_shape[:-1], dims)
        u_only = [dim for dim in range(dims) if v_sizes[dim] == 1 and u_sizes[dim] != 1]
        v_only = [dim for dim in range(dims) if u_sizes[dim] == 1 and v_sizes[dim] != 1]
        shared = [dim for dim in range(dims) if u_sizes[dim] != 1 and v_sizes[dim] != 1]
        self._u = _GroupedInput(u_sizes, shared, u_only, u_shape[-1])
        self._v = _GroupedInput(v_sizes, shared, v_only, v_shape[-1])
        self.count = self._u.shape[0]
        self.z_shape = (*[v_sizes[dim] if dim in v_only else u_sizes[dim] for dim in range(dims)], ranks[1])
        self.has_pairs = len(u_only + v_only) > 0  # whether a row of one side meets several rows of the other
        self.v_rows_first = len(u_only) > 0 and len(v_only) > 0 and v_only[0] < u_only[0]  # in the memory of z
        self._z_order = shared + u_only + v_only
        in_memory = shared + (v_only + u_only if self.v_rows_first else u_only + v_only)
        self.keeps_order = _is_ascending(in_memory)  # whether no tensor has its dimensions permuted

    @staticmethod
    def of(u: Tensor, core: Tensor, v: Tensor) -> "Groups":
        """Returns the groups of these operands. They are kept, as making them takes longer than a small product."""
        make = Groups if torch.compiler.is_compiling() else _cached_groups
        return make(u.shape, core.shape, v.shape)

    def as_rows(self, vectors: Tensor) -> Tensor:
        """Returns u, v or z as a matrix with a row for each group, where there are no pairs."""
        return vectors.reshape(self.count, vectors.shape[-1])

    def group_u(self, u: Tensor) -> Tensor:
        return self._u.grouped(u)

    def group_v(self, v: Tensor) -> Tensor:
        return self._v.grouped(v)

    def group_z(self, z: Tensor) -> Tensor:
        """Does the reverse of `ungroup`, where the order is kept."""
        groups, u_rows, _ = self._u.shape
        _, v_rows, _ = self._v.shape
        if self.v_rows_first:
            return z.reshape(groups, v_rows, u_rows, z.shape[-1]).transpose(1, 2)
        return z.reshape(groups, u_rows, v_rows, z.shape[-1])

    def ungroup(self, z: Tensor) -> Tensor:
        """Takes z [groups, rows of u, rows of v, r2]. Returns it contiguous, as [..., r2]."""
        order = self._z_order
        if not _is_ascending(order):
            split = z.view(*[self.z_shape[dim] for dim in order], z.shape[-1])
            z = split.permute(*[order.index(dim) for dim in sorted(order)], -1).contiguous()
        return z if z.shape == self.z_shape else z.view(self.z_shape)


_cached_groups = lru_cache(maxsize=1024)(Groups)
