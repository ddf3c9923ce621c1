"""How the leading dimensions of u and v meet.

A dimension that both have is shared. One that only u or only v has pairs each row of one with each row of the other.
"""

import math
from collections.abc import Sequence

from torch import Tensor

from reid_sparse.ops.dispatch.watchers import sizes_of, typical_size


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


def is_cheaper_with_v_first(u: Tensor, core: Tensor, v: Tensor) -> bool:
    """Whether it takes fewer multiplications to contract the core with v and then with u, than the other way round."""
    dims = max(u.dim(), v.dim()) - 1
    u_sizes = _padded([typical_size(size) for size in sizes_of(u)[:-1]], dims)
    v_sizes = _padded([typical_size(size) for size in sizes_of(v)[:-1]], dims)
    r1, _, r3 = [typical_size(size) for size in sizes_of(core)]
    pairs = math.prod([max(sizes) for sizes in zip(u_sizes, v_sizes, strict=True)])
    with_u_first = math.prod(u_sizes) * r1 * r3 + pairs * r3
    with_v_first = math.prod(v_sizes) * r1 * r3 + pairs * r1
    return with_v_first < with_u_first


class Groups:
    """Turns u and v into groups of rows, [groups, rows, size], and the product of all pairs in each group back."""

    def __init__(self, u: Tensor, v: Tensor) -> None:
        dims = max(u.dim(), v.dim()) - 1
        self._u_sizes = _padded(u.shape[:-1], dims)
        self._v_sizes = _padded(v.shape[:-1], dims)
        self._u_only = [dim for dim in range(dims) if self._v_sizes[dim] == 1 and self._u_sizes[dim] != 1]
        self._v_only = [dim for dim in range(dims) if self._u_sizes[dim] == 1 and self._v_sizes[dim] != 1]
        self._shared = [dim for dim in range(dims) if self._u_sizes[dim] != 1 and self._v_sizes[dim] != 1]
        self.shape = [self._v_sizes[dim] if dim in self._v_only else self._u_sizes[dim] for dim in range(dims)]

    @property
    def has_pairs(self) -> bool:
        """Whether a row of one side meets more than one row of the other."""
        return bool(self._u_only or self._v_only)

    @property
    def has_v_rows_first(self) -> bool:
        """Whether the result is best laid out as [groups, rows of v, rows of u, r2]."""
        return bool(self._u_only and self._v_only) and self._v_only[0] < self._u_only[0]

    def _count(self, dims: list[int]) -> int:
        return math.prod([self.shape[dim] for dim in dims])

    def _grouped(self, tensor: Tensor, sizes: list[int], own: list[int]) -> Tensor:
        order = self._shared + own
        if not _is_ascending(order):
            others = [dim for dim in range(len(sizes)) if dim not in order]
            tensor = tensor.reshape(*sizes, tensor.shape[-1]).permute(*order, *others, -1)
        return tensor.reshape(self._count(self._shared), self._count(own), tensor.shape[-1])

    def group_u(self, u: Tensor) -> Tensor:
        return self._grouped(u, self._u_sizes, self._u_only)

    def group_v(self, v: Tensor) -> Tensor:
        return self._grouped(v, self._v_sizes, self._v_only)

    def ungroup(self, z: Tensor) -> Tensor:
        """Takes z as [groups, rows, rows, r2], in the order that `has_v_rows_first` says. Returns [..., r2]."""
        own = self._v_only + self._u_only if self.has_v_rows_first else self._u_only + self._v_only
        order = self._shared + own
        if not _is_ascending(order):
            split = z.view(*[self.shape[dim] for dim in order], z.shape[-1])
            z = split.permute(*[order.index(dim) for dim in sorted(order)], -1).contiguous()
        return z.view(*self.shape, z.shape[-1])
