"""Launches Triton kernels again and again on new tensors.

Triton's own way to launch takes longer than our kernels run. So only the first launch goes that way, and compiles.
The later ones go straight to the compiled kernel, as Inductor's do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import triton
from torch import Tensor

from reid_sparse.ops.jobs import Tensors

_MASKS = ("i_mask", "k_mask", "j_mask")


@dataclass(frozen=True)
class Launch:
    kernel: Any
    programs: int
    tensors: Sequence[str | None]  # the names of its first arguments; one that the call lacks becomes None
    numbers: dict[str, Any]  # its other arguments, by name
    options: dict[str, int]  # of the compiler

    @property
    def other_arguments(self) -> list[Any]:
        return [self.numbers[name] for name in self.kernel.arg_names[len(self.tensors) :]]


class Replay:
    """Some launches in a row. `names` are those of the tensors that each call brings, beside the masks."""

    def __init__(self, launches: Sequence[Launch], names: Sequence[str], has_masks: bool) -> None:
        places: dict[str | None, int] = {name: n for n, name in enumerate([*names, *(_MASKS if has_masks else ())])}
        self._launches = launches
        self._pickers = [itemgetter(*(places.get(name, -1) for name in launch.tensors)) for launch in launches]
        self._compiled: list[tuple] = []

    def __call__(self, tensors: Tensors, masks: Tensors) -> None:
        if not self._compiled:
            self._launch_through_triton([*tensors, *masks, None])
            return
        addresses = [*map(Tensor.data_ptr, tensors), *map(Tensor.data_ptr, masks), None]
        stream = self._current_stream(self._device)
        for kernel, programs, pick, others in self._compiled:
            # The three that are None are the metadata for Triton's hooks, and the hooks.
            kernel.run(
                programs, 1, 1, stream, kernel.function, kernel.packed_metadata, None, None, None,
                *pick(addresses), *others,
            )  # fmt: skip

    def _launch_through_triton(self, tensors: Sequence[Tensor | None]) -> None:
        compiled = []
        for launch, pick in zip(self._launches, self._pickers, strict=True):
            others = launch.other_arguments
            kernel = launch.kernel[(launch.programs,)](*pick(tensors), *others, **launch.options)
            compiled.append((kernel, launch.programs, pick, others))
        if not triton.knobs.runtime.interpret:
            self._device = triton.runtime.driver.active.get_current_device()
            self._current_stream = triton.runtime.driver.active.get_current_stream
            self._compiled = compiled
