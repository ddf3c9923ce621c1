"""Hands checked tensors to the compiled kernels, as pointers and strides, and allocates all that they write."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import torch  # before the compiled module, so that it binds to torch's OpenMP runtime
from torch import Tensor

from reid_sparse.errors import SetupError
from reid_sparse.ops.problems import Contraction

INTERFACE_VERSION = 2  # kInterfaceVersion in csrc/problem.h

_DTYPES = {torch.float16: 0, torch.bfloat16: 1, torch.float32: 2, torch.float64: 3}


@cache
def module() -> ModuleType:
    """The compiled module. Refuses one that was built from other sources."""
    advice = "run `pip install .` in the reid_sparse checkout"
    try:
        import _reid_sparse_C
    except ImportError as error:
        raise SetupError(f"the compiled kernels do not load ({error}); {advice}") from error
    if _reid_sparse_C.INTERFACE_VERSION != INTERFACE_VERSION:
        raise SetupError(
            f"the compiled kernels have interface version {_reid_sparse_C.INTERFACE_VERSION}, "
            f"but this source needs {INTERFACE_VERSION}; {advice}"
        )
    return _reid_sparse_C


def view(tensor: Tensor, strides: Sequence[int] | None = None) -> tuple[int, int, Sequence[int]]:
    """The caller keeps `tensor` alive until its kernel has been launched."""
    return tensor.data_ptr(), _DTYPES[tensor.dtype], tensor.stride() if strides is None else strides


def extents(sizes: Sequence[int], masks: Sequence[Tensor | None]) -> list[tuple[int, int]]:
    """`masks` are contiguous, and empty or None where all is live."""
    pairs = zip(sizes, masks or [None] * len(sizes), strict=True)
    return [(size, 0 if mask is None else mask.data_ptr()) for size, mask in pairs]


class Target(NamedTuple):
    """A build of the kernels, and the fields of `Launch` in csrc/problem.h."""

    backend: Any
    workers: int
    stream: int = 0
    device: int = 0
    tf32: bool = False


class NativeLauncher(ABC):
    @abstractmethod
    def target(self, device: torch.device) -> Target: ...

    def new_gradient(self, like: Tensor) -> Tensor:
        return like.new_empty(like.shape)

    def run(self, problem: Any, device: torch.device) -> None:
        backend, *launch = self.target(device)
        size = max(backend.run(problem, 0, *launch), 1)  # an empty tensor would have the address 0
        workspace = torch.empty(size, dtype=torch.uint8, device=device)
        backend.run(problem, workspace.data_ptr(), *launch)

    def _product(self, masks: Sequence[Tensor], **tensors: Tensor) -> None:
        masks, core = [mask.contiguous() for mask in masks], tensors["core"]
        views = {name: view(tensor) for name, tensor in tensors.items()}
        self.run(module().Product(tensors["u"].shape[0], extents(core.shape, masks), **views), core.device)

    def forward(self, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]) -> Tensor:
        z = u.new_empty(u.shape[0], core.shape[1])
        self._product(masks, u=u, core=core, v=v, z=z)
        return z

    def backward(
        self, dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], for_inputs: bool, for_core: bool
    ) -> list[Tensor]:
        wanted = ({"du": u, "dv": v} if for_inputs else {}) | ({"dcore": core} if for_core else {})
        grads = {name: self.new_gradient(like) for name, like in wanted.items()}
        self._product(masks, u=u, core=core, v=v, dz=dz, **grads)
        return list(grads.values())

    def contract(self, problem: Contraction) -> None:
        masks = [problem.masks[letter].contiguous() if letter in problem.masks else None for letter in problem.indices]
        views = map(view, problem.tensors, problem.strides)
        self.run(module().Contraction(extents(problem.sizes, masks), *views), problem.tensors[0].device)
