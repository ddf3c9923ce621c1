"""The best stock rewrite of a model's products: for each shape, the fastest of the other benchmarks' stock forms."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.harness.timing import interleave
from benchmarks.op import broadcast, rivals
from benchmarks.op.comparison import Setup

_TRIAL_MULTIPLY_ADDS = 4e9  # a larger product is tried on a part of its batch
_TRIAL_SECONDS = 0.2


class Shapes(NamedTuple):
    """The shapes in one call of `bilinear`."""

    input1: tuple[int, ...]
    input2: tuple[int, ...]
    weight: tuple[int, ...]

    @classmethod
    def of(cls, input1: Tensor, input2: Tensor, weight: Tensor) -> "Shapes":
        return cls(tuple(input1.shape), tuple(input2.shape), tuple(weight.shape))

    @property
    def is_all_pairs(self) -> bool:
        """Whether the inputs are [groups, rows, 1, in1] and [groups, 1, rows, in2], and not row by row."""
        return self.input1[:-1] != self.input2[:-1]


class _StoredCopy(torch.autograd.Function):
    """Reads a copy of a weight in another layout, and hands its gradient to the weight. Nothing is moved."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, copy: Tensor) -> Tensor:
        return copy.view_as(copy)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


class _StockProduct:
    """A stock form with `bilinear`'s arguments. It stores each weight in the order that suits it, at no cost."""

    def __init__(self, form: rivals.Form) -> None:
        self._form = form
        self._copies: dict[int, Tensor] = {}  # by the weight's address; the benchmark never updates a weight

    def _stored(self, core: Tensor) -> Tensor:
        core = core.permute(self._form.order)
        if core.data_ptr() not in self._copies:
            self._copies[core.data_ptr()] = core.detach().contiguous()
        return _StoredCopy.apply(core, self._copies[core.data_ptr()])

    def __call__(self, input1: Tensor, input2: Tensor, weight: Tensor) -> Tensor:
        if Shapes.of(input1, input2, weight).is_all_pairs:
            return self._form.product(input1, self._stored(weight.transpose(0, 1)), input2)
        if input1.shape[-1] < input2.shape[-1]:  # the wider input goes first, which leaves the smaller intermediate
            return self(input2, input1, weight.mT)
        core = self._stored(weight.transpose(0, 1))
        output = self._form.product(input1.flatten(0, -2), core, input2.flatten(0, -2))
        return output.unflatten(0, input1.shape[:-1])


def _outer_as_image(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Convolves the outer products, which suits many rows on a small core. Takes the core as [r2, r1, r3]."""
    outer = u[:, :, None] @ v[:, None]
    return rivals.convolve(outer.flatten(1), core.flatten(1))


def _forms(shapes: Shapes, device: torch.device) -> dict[str, rivals.Form]:
    if shapes.is_all_pairs:
        return broadcast.stock_pair_forms(Setup(device, with_compile=False))
    forms = rivals.stock_forms(device, with_compile=False)
    if device.type == "cpu":
        forms["bmm + oneDNN"] = rivals.Form(_outer_as_image, (1, 0, 2))
    return forms


def _trial_operands(shapes: Shapes, device: torch.device) -> list[Tensor]:
    multiply_adds = math.prod(shapes.input1[:-1]) * math.prod(shapes.weight)
    batch = math.ceil(shapes.input1[0] * min(1, _TRIAL_MULTIPLY_ADDS / multiply_adds))
    sizes = (batch, *shapes.input1[1:]), (batch, *shapes.input2[1:]), shapes.weight
    return [torch.randn(size, device=device, requires_grad=True) for size in sizes]


def _differentiate(product: _StockProduct, operands: list[Tensor], twice: bool) -> None:
    output = product(*operands)
    output_gradient = output.detach().requires_grad_(twice)
    if not twice:
        torch.autograd.grad(output, operands, output_gradient)
        return
    input_gradients = torch.autograd.grad(output, operands[:2], output_gradient, create_graph=True)
    results = [output, *input_gradients]
    torch.autograd.grad(results, [*operands, output_gradient], [result.detach() for result in results])


def _fastest_form(shapes: Shapes, device: torch.device, second_derivatives: bool) -> str:
    operands = _trial_operands(shapes, device)
    calls = {
        name: partial(_differentiate, _StockProduct(form), operands, second_derivatives)
        for name, form in _forms(shapes, device).items()
    }
    timings = interleave(calls, device, _TRIAL_SECONDS, rounds=2)
    return min(timings, key=lambda name: timings[name].low)


class BestStock:
    """Races the stock forms on each of these shapes. A call then does `bilinear` by the winner for its shapes."""

    def __init__(self, all_shapes: Iterable[Shapes], device: torch.device, second_derivatives: bool) -> None:
        self.form_names = {shapes: _fastest_form(shapes, device, second_derivatives) for shapes in all_shapes}
        self._products = {
            shapes: _StockProduct(_forms(shapes, device)[name]) for shapes, name in self.form_names.items()
        }

    def __call__(self, input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output = self._products[Shapes.of(input1, input2, weight)](input1, input2, weight)
        return output if bias is None else output + bias
