"""What a backend can be asked to do. csrc/problem.h has the same in C++.

A job is one of the products or its gradients. A backend turns a job into a plan: a function that does the job for
any operands with the same shapes, strides, dtypes and device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from reid_sparse.ops.argument_checks import check_pairs, check_product, check_shape

MODES = "ikj"  # the letters of the core's three modes

Tensors = Sequence[Tensor]
# Takes the operands and the masks, which are empty when all slices are live. Returns new tensors, which are
# contiguous unless the job says otherwise. The core's gradient has its `gradient_order`.
Plan = Callable[[Tensors, Tensors], list[Tensor]]


def gradient_order(core: Tensor) -> list[int]:
    """Returns the modes from the outermost in memory to the innermost. Autograd takes such a gradient with no copy."""
    strides = core.stride()
    return [0, 1, 2] if core.is_contiguous() else sorted(range(3), key=lambda mode: -strides[mode])


def new_core_gradient(core: Tensor) -> Tensor:
    """Allocates dense memory of the core's shape, in its `gradient_order`."""
    if core.is_contiguous():
        return torch.empty_like(core, memory_format=torch.contiguous_format)
    return torch.empty_permuted(core.shape, gradient_order(core), dtype=core.dtype, device=core.device)


@dataclass(frozen=True)
class Forward:
    """Takes u, core and v. Gives z."""

    def check(self, operands: Tensors, masks: Tensors) -> None:
        u, core, v = operands
        check_product(u, core, v, masks)

    @property
    def letters(self) -> tuple[list[str], list[str]]:
        """The names of the dimensions of each operand, and of each result."""
        return ["bi", MODES, "bj"], ["bk"]

    def zeros(self, operands: Tensors) -> list[Tensor]:
        u, core, _ = operands
        return [u.new_zeros(u.shape[0], core.shape[1])]

    def plan(self, launcher: "Launcher", operands: Tensors, masks: Tensors) -> Plan:
        return launcher.plan_forward(operands, masks)


@dataclass(frozen=True)
class Backward:
    """Takes u, core, v and dz. Gives du and dv if `for_inputs`, and then dcore if `for_core`."""

    for_inputs: bool
    for_core: bool

    def check(self, operands: Tensors, masks: Tensors) -> None:
        u, core, v, dz = operands
        check_product(u, core, v, masks, dz)

    @property
    def letters(self) -> tuple[list[str], list[str]]:
        """The names of the dimensions of each operand, and of each result."""
        inputs = ["bi", "bj"] if self.for_inputs else []
        return ["bi", MODES, "bj", "bk"], [*inputs, MODES] if self.for_core else inputs

    def differentiated(self, operands: Tensors) -> list[Tensor]:
        """Returns the operands whose gradients are wanted, in the order of the results."""
        u, core, v, _ = operands
        inputs = [u, v] if self.for_inputs else []
        return [*inputs, core] if self.for_core else inputs

    def new_results(self, operands: Tensors) -> list[Tensor]:
        """Returns memory for the gradients."""
        u, core, v, _ = operands
        inputs = [u.new_empty(*u.shape), v.new_empty(*v.shape)] if self.for_inputs else []
        return [*inputs, new_core_gradient(core)] if self.for_core else inputs

    def zeros(self, operands: Tensors) -> list[Tensor]:
        return [result.zero_() for result in self.new_results(operands)]

    def plan(self, launcher: "Launcher", operands: Tensors, masks: Tensors) -> Plan:
        return launcher.plan_backward(self, operands, masks)


@dataclass(frozen=True)
class Contraction:
    """Takes a and b. Gives c, their product as in einsum: `mode_product` or one of its gradients.

    Each field names the dimensions of one tensor. Exactly one letter of a is in c too.
    """

    a: str
    b: str
    c: str

    @property
    def letters(self) -> tuple[list[str], list[str]]:
        """The names of the dimensions of each operand, and of each result."""
        return [self.a, self.b], [self.c]

    @property
    def indices(self) -> str:
        """The letters m, n0, n1, d0 and d1 of c[m,n0,n1] = sum a[m,d0,d1] b[n0,n1,d0,d1]. "1" is one of size 1."""
        rows = "".join(letter for letter in self.a if letter in self.c)
        columns = "".join(letter for letter in self.b if letter in self.c)
        depths = "".join(letter for letter in self.b if letter not in self.c)
        return rows + columns.rjust(2, "1") + depths.rjust(2, "1")

    def sizes(self, operands: Tensors, letters: str) -> list[int]:
        a, b = operands
        by_letter = dict(zip(self.a + self.b, a.shape + b.shape, strict=True))
        return [by_letter.get(letter, 1) for letter in letters]

    def strides(self, tensors: Tensors) -> list[list[int]]:
        """Returns the strides of a, b and c, each for all five indices."""
        return [
            [tensor.stride(letters.index(letter)) if letter in letters else 0 for letter in self.indices]
            for letters, tensor in zip((self.a, self.b, self.c), tensors, strict=True)
        ]

    def index_masks(self, masks: Tensors) -> list[Tensor | None]:
        """Returns the mask of each of the five indices, or None where all is live."""
        by_letter = dict(zip(MODES, masks, strict=False))
        return [by_letter.get(letter) for letter in self.indices]

    def check(self, operands: Tensors, masks: Tensors) -> None:
        """Does nothing: the operators in library.py have checked the operands, under the names that the user knows."""

    def zeros(self, operands: Tensors) -> list[Tensor]:
        return [operands[0].new_zeros(self.sizes(operands, self.c))]

    def plan(self, launcher: "Launcher", operands: Tensors, masks: Tensors) -> Plan:
        return launcher.plan_contraction(self, operands, masks)


@dataclass(frozen=True)
class Pairs:
    """The product in which, within each group, every row of u [groups, p, r1] meets every row of v [groups, q, r3].

    The forward pass takes u, core and v. It contracts u with the core once, which gives `half`, and then that with v.
    It gives z [groups, p, q, r2], and `half` [groups, p, r2, r3], whose entries are in the backend's own order.

    The backward pass takes u, core, v, dz and `half`, which only dv needs. It gives those of du, dv and dcore that
    are wanted.
    """

    v_rows_first: bool = False  # whether z is to have q before p in memory
    wanted: tuple[bool, ...] = ()  # empty in the forward pass

    def check(self, operands: Tensors, masks: Tensors) -> None:
        u, core, v = operands[:3]
        check_pairs(u, core, v, masks)
        if not self.wanted:
            return
        _, for_v, _ = self.wanted
        check_shape("dz", operands[3], (*u.shape[:2], v.shape[1], core.shape[1]), like=u)
        if for_v:
            check_shape("half", operands[4], (*u.shape[:2], *core.shape[1:]), like=u)

    def new_results(self, operands: Tensors) -> list[Tensor]:
        """Returns memory for z and `half`, or for the gradients."""
        u, core, v = operands[:3]
        if self.wanted:
            for_u, for_v, for_core = self.wanted
            inputs = [tensor.new_empty(tensor.shape) for tensor, wanted in ((u, for_u), (v, for_v)) if wanted]
            return [*inputs, new_core_gradient(core)] if for_core else inputs
        groups, u_rows, _ = u.shape
        _, r2, r3 = core.shape
        order = (0, 2, 1, 3) if self.v_rows_first else (0, 1, 2, 3)
        z = torch.empty_permuted((groups, u_rows, v.shape[1], r2), order, dtype=u.dtype, device=u.device)
        return [z, u.new_empty(groups, u_rows, r2, r3)]

    def zeros(self, operands: Tensors) -> list[Tensor]:
        return [result.zero_() for result in self.new_results(operands)]

    def plan(self, launcher: "Launcher", operands: Tensors, masks: Tensors) -> Plan:
        return launcher.plan_pairs(self, operands, masks)


Job = Forward | Backward | Contraction | Pairs


class Launcher(Protocol):
    """A backend. The operands have been checked, no size is 0, and their device is the current one.

    A plan must not keep the tensors that it was made for.
    """

    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan: ...

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan: ...

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan: ...

    def plan_pairs(self, job: Pairs, operands: Tensors, masks: Tensors) -> Plan:
        """Makes the plan of a product of pairs. `cuda` and `triton` have no kernel for it, and use `matmul`'s."""


class AdamStep(NamedTuple):
    """core -= step_size * mean / (sqrt(square) * root_scale + eps), after the moments have taken in the gradient."""

    beta1: float
    beta2: float
    step_size: float
    root_scale: float
    eps: float
