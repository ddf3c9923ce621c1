"""Hands checked tensors to the compiled kernels, as addresses and strides, and allocates all that they write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch  # before the compiled module, so that it binds to torch's OpenMP runtime
from torch import Tensor

from reid_sparse.errors import SetupError
from reid_sparse.ops.jobs import Backward, Contraction, Plan, Tensors, gradient_order, new_core_gradient
from reid_sparse.ops.writes import address_for_reading

INTERFACE_VERSION = 4  # kInterfaceVersion in csrc/problem.h

_DTYPES = {torch.float16: 0, torch.bfloat16: 1, torch.float32: 2, torch.float64: 3}
ABSENT = 0  # the address of a tensor that is not there
_NONE_OF_THREE = (ABSENT, ABSENT, ABSENT)

Target = tuple[int, int, bool]  # `workers`, `device` and `tf32` of `Launch` in csrc/problem.h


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


def layout(tensor: Tensor, strides: Sequence[int] | None = None) -> tuple[int, Sequence[int]]:
    """`Layout` of csrc/bindings.cpp."""
    return _DTYPES[tensor.dtype], tensor.stride() if strides is None else strides


def _describe_product(u: Tensor, core: Tensor, v: Tensor, dz: Tensor) -> Any:
    inputs = [layout(u), layout(dz), layout(v)]
    return module().Product(len(u), core.shape, layout(core), inputs, gradient_order(core))


def mask_addresses(masks: Tensors) -> Sequence[int]:
    """The addresses of the three masks, which are contiguous."""
    if not masks:
        return _NONE_OF_THREE
    return tuple(map(Tensor.data_ptr if masks[0].is_cpu else address_for_reading, masks))  # only a GPU's are watched


class Entry:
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
            given = self._workspace_bytes
            workspace = torch.empty(given, dtype=torch.uint8, device=self._device)
            needed = self._function(*arguments, target, stream, (workspace.data_ptr(), given))
            if needed <= given:
                return
            self._workspace_bytes = needed


class NativeLauncher(ABC):
    @abstractmethod
    def kernels(self) -> Any:
        """The `Backend` of csrc/backend.h."""

    @abstractmethod
    def target(self, device: torch.device) -> Target: ...

    def stream(self, device: torch.device) -> int:
        return 0

    def with_core_gradient(self, core: Tensor, write: Callable[[int, int], None]) -> Tensor:
        """Allocates dcore, and calls `write` with the addresses `dcore` and `dcore_written` of csrc/problem.h."""
        dcore = new_core_gradient(core)
        write(dcore.data_ptr(), ABSENT)
        return dcore

    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        u, core, v = operands
        problem = _describe_product(u, core, v, dz=u)  # dz is not read
        entry = Entry(self.kernels().product, self, core.device)
        shape = len(u), core.shape[1]

        def forward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            u, core, v = operands
            z = u.new_empty(*shape)
            inputs = u.data_ptr(), ABSENT, v.data_ptr()
            outputs = ABSENT, z.data_ptr(), ABSENT
            entry(problem, mask_addresses(masks), core.data_ptr(), inputs, outputs, ABSENT, ABSENT)
            return [z]

        return forward

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        problem = _describe_product(*operands)
        entry = Entry(self.kernels().product, self, operands[0].device)
        u_shape = operands[0].shape
        v_shape = operands[2].shape

        def backward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            u, core, v, dz = operands
            grads = [u.new_empty(*u_shape), v.new_empty(*v_shape)] if job.for_inputs else []
            inputs = u.data_ptr(), dz.data_ptr(), v.data_ptr()
            outputs = (grads[0].data_ptr(), ABSENT, grads[1].data_ptr()) if grads else _NONE_OF_THREE

            def write(dcore: int, dcore_written: int) -> None:
                entry(problem, mask_addresses(masks), core.data_ptr(), inputs, outputs, dcore, dcore_written)

            if job.for_core:
                grads.append(self.with_core_gradient(core, write))
            else:
                write(ABSENT, ABSENT)
            return grads

        return backward

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        entry = Entry(self.kernels().contraction, self, operands[0].device)
        sizes = job.sizes(operands, job.indices)

        def contract(operands: Tensors, masks: Tensors) -> list[Tensor]:
            results = job.zeros(operands)
            tensors = [*operands, *results]
            problem = module().Contraction(sizes, list(map(layout, tensors, job.strides(tensors))))
            addresses = [ABSENT if mask is None else address_for_reading(mask) for mask in job.index_masks(masks)]
            entry(problem, addresses, [tensor.data_ptr() for tensor in tensors])
            return results

        return contract
