"""What the launchers are asked for, beside the core product. csrc/problem.h has the same in C++."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor


@dataclass(frozen=True)
class Contraction:
    """c[m,n0,n1] = sum_{d0,d1} a[m,d0,d1] b[n0,n1,d0,d1], over live indices. Only live entries of c are written.

    Indices are letters, as in einsum, and "1" stands for one that is not there.
    """

    indices: str  # m, n0, n1, d0, d1
    tensors: tuple[Tensor, Tensor, Tensor]  # a, b, c
    letters: tuple[str, str, str]  # their dimensions
    masks: dict[str, Tensor]

    @property
    def sizes(self) -> list[int]:
        pairs = zip(self.letters, self.tensors, strict=True)
        sizes = {letter: size for letters, tensor in pairs for letter, size in zip(letters, tensor.shape, strict=True)}
        return [sizes.get(letter, 1) for letter in self.indices]

    @property
    def strides(self) -> list[list[int]]:
        """Of each tensor, for all five indices."""
        return [
            [tensor.stride(letters.index(letter)) if letter in letters else 0 for letter in self.indices]
            for letters, tensor in zip(self.letters, self.tensors, strict=True)
        ]


def contraction(formula: str, a: Tensor, b: Tensor, c: Tensor, masks: dict[str, Tensor]) -> Contraction:
    """From a formula such as "di,ikj->dkj", in which exactly one index of `a` is kept."""
    in_a, in_b, in_c = formula.replace("->", ",").split(",")
    m, n = ("".join(letter for letter in letters if letter in in_c) for letters in (in_a, in_b))
    d = "".join(letter for letter in in_b if letter not in in_c)
    return Contraction(m + n.rjust(2, "1") + d.rjust(2, "1"), (a, b, c), (in_a, in_b, in_c), masks)


class AdamStep(NamedTuple):
    """core -= step_size * mean / (sqrt(square) * root_scale + eps), after the moments have taken in the gradient."""

    beta1: float
    beta2: float
    step_size: float
    root_scale: float
    eps: float


class Launcher(Protocol):
    """A backend's kernels. The arguments have been checked, and no size is 0."""

    def forward(self, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]) -> Tensor: ...

    def backward(
        self, dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], for_inputs: bool, for_core: bool
    ) -> list[Tensor]:
        """[du, dv] if `for_inputs`, followed by [dcore] if `for_core`."""
        ...

    def contract(self, problem: Contraction) -> None: ...
