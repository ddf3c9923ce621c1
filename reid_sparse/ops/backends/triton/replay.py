"""Launches Triton kernels again and again on new tensors.

Triton's own way to launch takes longer than our kernels run. So only the first launch goes that way, and compiles.
The later ones go straight to the compiled kernel, as Inductor's do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
import triton
from torch import Tensor

from reid_sparse.ops.jobs import Tensors

_VECTOR_BYTES = 16  # Triton compiles a kernel for which of its addresses are multiples of this
_PART_ALIGNMENT_BYTES = 256


@dataclass(frozen=True)
class Launch:
    kernel: Any
    programs: int
    tensors: Sequence[str]  # the names of its first arguments; one that the call lacks becomes None
    numbers: dict[str, Any]  # its other arguments, by name
    options: dict[str, int]  # of the compiler

    @property
    def other_arguments(self) -> list[Any]:
        return [self.numbers[name] for name in self.kernel.arg_names[len(self.tensors) :]]


class WorkspaceLayout:
    """Named parts of one allocation, which each call makes anew."""

    def __init__(self) -> None:
        self.bytes = 0
        self.offsets: dict[str, int] = {}
        self._dtypes: dict[str, torch.dtype] = {}

    def add(self, name: str, dtype: torch.dtype, count: int) -> None:
        """Appends a part of `count` elements."""
        self.name_offset(name, dtype, self.bytes)
        self.bytes += triton.cdiv(count * dtype.itemsize, _PART_ALIGNMENT_BYTES) * _PART_ALIGNMENT_BYTES

    def name_offset(self, name: str, dtype: torch.dtype, offset: int) -> None:
        """Names what starts `offset` bytes into the allocation."""
        self.offsets[name] = offset
        self._dtypes[name] = dtype

    def parts(self, memory: Tensor) -> list[Tensor]:
        """Returns a view of `memory` for each name, from its offset on."""
        return [memory[offset:].view(self._dtypes[name]) for name, offset in self.offsets.items()]


class Replay:
    """Some launches in a row. `names` are those of the tensors that each call brings."""

    def __init__(self, launches: Sequence[Launch], names: Sequence[str], workspace: WorkspaceLayout) -> None:
        places = {name: n for n, name in enumerate([*names, *workspace.offsets])}
        self._launches = launches
        self._workspace = workspace
        self._pickers = [itemgetter(*(places.get(name, -1) for name in launch.tensors)) for launch in launches]
        self._compiled: dict[tuple[bool, ...], list[tuple]] = {}  # by which tensors are aligned

    def __call__(self, tensors: Tensors) -> None:
        workspace = self._workspace
        memory = tensors[0].new_empty(workspace.bytes, dtype=torch.uint8) if workspace.bytes else None
        addresses: list[Any] = [*map(Tensor.data_ptr, tensors)]
        alignment = tuple([address % _VECTOR_BYTES == 0 for address in addresses])
        compiled = self._compiled.get(alignment)
        if compiled is None:
            parts = [] if memory is None else workspace.parts(memory)
            self._launch_through_triton([*tensors, *parts, None], alignment)
            return
        if memory is not None:
            base = memory.data_ptr()
            addresses += [base + offset for offset in workspace.offsets.values()]
        addresses.append(None)
        stream = self._current_stream(self._device)
        for kernel, programs, pick, others in compiled:
            # The three that are None are the metadata for Triton's hooks, and the hooks.
            kernel.run(
                programs, 1, 1, stream, kernel.function, kernel.packed_metadata, None, None, None,
                *pick(addresses), *others,
            )  # fmt: skip

    def _launch_through_triton(self, tensors: Sequence[Tensor | None], alignment: tuple[bool, ...]) -> None:
        compiled = []
        for launch, pick in zip(self._launches, self._pickers, strict=True):
            others = launch.other_arguments
            kernel = launch.kernel[(launch.programs,)](*pick(tensors), *others, **launch.options)
            compiled.append((kernel, launch.programs, pick, others))
        if not triton.knobs.runtime.interpret:
            self._device = triton.runtime.driver.active.get_current_device()
            self._current_stream = triton.runtime.driver.active.get_current_stream
            self._compiled[alignment] = compiled
