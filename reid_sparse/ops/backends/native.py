"""Hands checked tensors to the compiled kernels, as addresses and strides, and allocates all that they write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch  # before the compiled module, so that it binds to torch's OpenMP runtime
from torch import Tensor

from reid_sparse.errors import SetupError
from reid_sparse.ops.jobs import Backward, Contraction, Pairs, Plan, Tensors, gradient_order, new_core_gradient

INTERFACE_VERSION = 5  # kInterfaceVersion in csrc/problem.h

_DTYPES = {torch.float16: 0, torch.bfloat16: 1, torch.float32: 2, torch.float64: 3}
NULL_ADDRESS = 0  # the address of a tensor that is not there
_NO_MASKS = (NULL_ADDRESS,) * 3
_NO_GRADIENTS = (NULL_ADDRESS,) * 3

LaunchTarget = tuple[int, int, bool]  # `workers`, `device` and `tf32` of `Launch` in csrc/problem.h
# A described problem. It takes the addresses of the masks, and those of `Pairs::Tensor` in csrc/problem.h.
Kernel = Callable[[Sequence[int], Sequence[int]], None]


@cache
def module() -> ModuleType:
    """Returns the compiled module. Refuses one that was built from other sources."""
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


@cache
def load_error() -> str | None:
    """Returns why the compiled module cannot be used, or None if it can."""
    try:
        module()
    except SetupError as error:
        return str(error)
    return None


def layout(tensor: Tensor, strides: Sequence[int] | None = None) -> tuple[int, Sequence[int]]:
    """Returns the tensor's `Layout` of csrc/bindings.cpp."""
    return _DTYPES[tensor.dtype], tensor.stride() if strides is None else strides


def mask_addresses(masks: Tensors) -> Sequence[int]:
    """Returns the addresses of the three masks, which are contiguous."""
    if not masks:
        return _NO_MASKS
    return tuple(map(Tensor.data_ptr, masks))


def run_forward(kernel: Kernel, operands: Tensors, masks: Tensors, z: Tensor, half: Tensor | None) -> None:
    """Takes u, core and v. Writes z, and for pairs `half`."""
    u, core, v = operands
    half_address = NULL_ADDRESS if half is None else half.data_ptr()
    addresses = u.data_ptr(), core.data_ptr(), v.data_ptr(), z.data_ptr(), half_address, *_NO_GRADIENTS
    kernel(mask_addresses(masks), addresses)


def _present(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


class EntryPoint:
    """An entry point of the compiled kernels, which remembers how much workspace it needs."""

    def __init__(self, function: Callable[..., int], launcher: "NativeLauncher", device: torch.device) -> None:
        self._function = function
        self._launcher = launcher
        self._device = device
        self._workspace_bytes = 0

    def __call__(self, *arguments: Any) -> None:
        target = self._launcher.target(self._device)
        stream = self._launcher.stream(self._device)
        while True:
            given_bytes = self._workspace_bytes
            workspace = torch.empty(given_bytes, dtype=torch.uint8, device=self._device)
            needed_bytes = self._function(*arguments, target, stream, (workspace.data_ptr(), given_bytes))
            if needed_bytes <= given_bytes:
                return
            self._workspace_bytes = needed_bytes


class NativeLauncher(ABC):
    @abstractmethod
    def kernels(self) -> Any:
        """Returns the `Backend` of csrc/backend.h."""

    @abstractmethod
    def target(self, device: torch.device) -> LaunchTarget: ...

    def stream(self, device: torch.device) -> int:
        return 0

    def core_gradient_memory(self, core: Tensor) -> Tensor:
        """Returns memory for the core's gradient, in its `gradient_order`."""
        return new_core_gradient(core)

    def rows_kernel(self, u: Tensor, core: Tensor, v: Tensor, dz: Tensor) -> Kernel:
        """Describes the product of matrices with these strides, and its gradients. The forward pass ignores `dz`."""
        inputs = [layout(u), layout(dz), layout(v)]
        problem = module().Product(len(u), core.shape, layout(core), inputs, gradient_order(core))
        return partial(EntryPoint(self.kernels().product, self, core.device), problem)

    def pairs_kernel(self, u: Tensor, core: Tensor, v: Tensor, z: Tensor) -> Kernel:
        """Describes the product of pairs with these strides, and its gradients. `z` is dz in the backward pass."""
        order = gradient_order(core)
        du, dv = (tensor.new_empty(tensor.shape, device="meta") for tensor in (u, v))
        dcore = torch.empty_permuted(core.shape, order, dtype=core.dtype, device="meta")
        layouts = [*map(layout, (u, core, v, z)), layout(u, strides=()), *map(layout, (du, dv, dcore))]
        problem = module().Pairs((*u.shape[:2], v.shape[1]), core.shape, layouts, order)
        return partial(EntryPoint(self.kernels().pairs, self, core.device), problem)

    def run_backward(
        self, kernel: Kernel, operands: Tensors, half: Tensor | None, masks: Tensors, wanted: Sequence[bool]
    ) -> tuple[Tensor | None, ...]:
        """Takes u, core, v and dz. Returns du, dv and dcore, or None for one that is not wanted."""
        u, core, v, dz = operands
        for_u, for_v, for_core = wanted
        du = torch.empty_like(u, memory_format=torch.contiguous_format) if for_u else None
        dv = torch.empty_like(v, memory_format=torch.contiguous_format) if for_v else None
        dcore = self.core_gradient_memory(core) if for_core else None
        addresses = [
            NULL_ADDRESS if tensor is None else tensor.data_ptr() for tensor in (u, core, v, dz, half, du, dv, dcore)
        ]
        kernel(mask_addresses(masks), addresses)
        return du, dv, dcore

    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        u, core, v = operands
        kernel = self.rows_kernel(u, core, v, dz=u)
        shape = len(u), core.shape[1]

        def forward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            z = operands[0].new_empty(*shape)
            run_forward(kernel, operands, masks, z, half=None)
            return [z]

        return forward

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        kernel = self.rows_kernel(*operands)
        wanted = job.for_inputs, job.for_inputs, job.for_core
        return lambda operands, masks: _present(self.run_backward(kernel, operands, None, masks, wanted))

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        entry_point = EntryPoint(self.kernels().contraction, self, operands[0].device)
        sizes = job.sizes(operands, job.indices)

        def contract(operands: Tensors, masks: Tensors) -> list[Tensor]:
            results = job.zeros(operands)
            tensors = [*operands, *results]
            problem = module().Contraction(sizes, list(map(layout, tensors, job.strides(tensors))))
            addresses = [NULL_ADDRESS if mask is None else mask.data_ptr() for mask in job.index_masks(masks)]
            entry_point(problem, addresses, [tensor.data_ptr() for tensor in tensors])
            return results

        return contract

    def plan_pairs(self, job: Pairs, operands: Tensors, masks: Tensors) -> Plan:
        u, core, v = operands[:3]
        z = operands[3] if job.wanted else job.new_results([u.to("meta"), core, v])[0]
        kernel = self.pairs_kernel(u, core, v, z)

        def forward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            z, half = job.new_results(operands)
            run_forward(kernel, operands, masks, z, half)
            return [z, half]

        def backward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            return _present(self.run_backward(kernel, operands[:4], operands[4], masks, job.wanted))

        return backward if job.wanted else forward
