"""Hands checked tensors to the compiled kernels, as addresses and strides, and allocates all that they write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch  # before the compiled module, so that it binds to torch's OpenMP runtime
from torch import Tensor

from reid_sparse.errors import SetupError
from reid_sparse.ops.jobs import Backward, Contraction, Pairs, Plan, Tensors, gradient_order, new_core_gradient

INTERFACE_VERSION = 5  # kInterfaceVersion in csrc/problem.h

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


@cache
def load_fault() -> str | None:
    """Why the compiled module cannot be used, or None if it can."""
    try:
        module()
    except SetupError as error:
        return str(error)
    return None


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
    return tuple(map(Tensor.data_ptr, masks))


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

    def core_gradient_memory(self, core: Tensor) -> Tensor:
        """Returns memory for the core's gradient, in its `gradient_order`."""
        return new_core_gradient(core)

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
            entry(problem, mask_addresses(masks), core.data_ptr(), inputs, outputs, ABSENT)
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
            if job.for_core:
                grads.append(self.core_gradient_memory(core))
            dcore = grads[-1].data_ptr() if job.for_core else ABSENT
            entry(problem, mask_addresses(masks), core.data_ptr(), inputs, outputs, dcore)
            return grads

        return backward

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        entry = Entry(self.kernels().contraction, self, operands[0].device)
        sizes = job.sizes(operands, job.indices)

        def contract(operands: Tensors, masks: Tensors) -> list[Tensor]:
            results = job.zeros(operands)
            tensors = [*operands, *results]
            problem = module().Contraction(sizes, list(map(layout, tensors, job.strides(tensors))))
            addresses = [ABSENT if mask is None else mask.data_ptr() for mask in job.index_masks(masks)]
            entry(problem, addresses, [tensor.data_ptr() for tensor in tensors])
            return results

        return contract

    def plan_pairs(self, job: Pairs, operands: Tensors, masks: Tensors) -> Plan:
        u, core, v = stand_ins = [operand.new_empty(operand.shape, device="meta") for operand in operands[:3]]
        z, half = Pairs(job.v_rows_first).new_results(stand_ins)
        order = gradient_order(operands[1])
        dcore = torch.empty_permuted(core.shape, order, dtype=core.dtype, device="meta")
        tensors = *operands[:3], operands[3] if job.wanted else z, half, u, v, dcore
        rows = *u.shape[:2], v.shape[1]
        problem = module().Pairs(rows, core.shape, list(map(layout, tensors)), order, bool(job.wanted))
        entry = Entry(self.kernels().pairs, self, operands[0].device)

        def forward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            results = job.new_results(operands)
            entry(problem, mask_addresses(masks), (*map(Tensor.data_ptr, (*operands, *results)), *_NONE_OF_THREE))
            return results

        def backward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            for_u, for_v, for_core = job.wanted
            du = operands[0].new_empty(u.shape) if for_u else None
            dv = operands[2].new_empty(v.shape) if for_v else None
            dcore = self.core_gradient_memory(operands[1]) if for_core else None
            addresses = [ABSENT if tensor is None else tensor.data_ptr() for tensor in (*operands, du, dv, dcore)]
            entry(problem, mask_addresses(masks), addresses)
            return [grad for grad in (du, dv, dcore) if grad is not None]

        return backward if job.wanted else forward
