"""A model with one training batch, and the means to swap its bilinear products."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

Bilinear = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]  # F.bilinear's arguments, with broadcasting


@dataclass(frozen=True)
class Workload:
    """A model with one training batch.

    Attributes:
        forward: runs the batch, and returns the outputs by name. One is "loss".
        using: returns a context in which the model computes its products with the given function.
        second_derivatives: whether the loss holds a derivative of the products.
    """

    model: nn.Module
    forward: Callable[[], dict[str, Tensor]]
    using: Callable[[Bilinear], AbstractContextManager]
    second_derivatives: bool = False

    def step(self, bilinear: Bilinear | None) -> dict[str, Tensor]:
        """Runs forward + backward, on the package's own code if `bilinear` is None. Returns outputs and gradients."""
        torch.manual_seed(0)  # the same dropout for every contender
        with nullcontext() if bilinear is None else self.using(bilinear):
            outputs = self.forward()
        parameters = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        gradients = torch.autograd.grad(outputs["loss"], list(parameters.values()), allow_unused=True)
        results = {name: output.detach() for name, output in outputs.items()}
        for name, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                results[f"gradient of {name}"] = gradient
        return results


@contextmanager
def replaced_forwards(modules: Sequence[nn.Module], forward: Callable[..., Tensor]) -> Iterator[None]:
    """Makes a call of each module run `forward(module, *inputs)`."""
    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(patch.object(module, "forward", partial(forward, module)))
        yield


def replaced_einsums(owner: object, replacements: Mapping[str, Callable[..., Any]]) -> AbstractContextManager:
    """Returns a context in which `owner.einsum` hands the operands of these equations to their replacements."""
    original = vars(owner)["einsum"]

    def einsum(equation: str, *operands: Tensor) -> Any:
        if equation in replacements:
            return replacements[equation](*operands)
        return original(equation, *operands)

    return patch.object(owner, "einsum", einsum)
