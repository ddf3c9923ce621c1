"""The core product in each way that stock PyTorch offers, and ours, as calls that are checked and ready to time."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse import LiveSlices, core_product

Product = Callable[[Tensor, Tensor, Tensor], Tensor]

_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 2e-2, torch.float16: 2e-2}  # of the relative error


def _einsum(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    return torch.einsum("bi,ikj,bj->bk", u, core, v)


def _sum_over_j(partial: Tensor, v: Tensor) -> Tensor:
    return (v[:, None] @ partial.view(*v.shape, -1)).squeeze(1)


def _outer(u: Tensor, v: Tensor) -> Tensor:
    if torch.is_autocast_enabled(u.device.type):
        u, v = (x.to(torch.get_autocast_dtype(u.device.type)) for x in (u, v))
    return (u[:, :, None] * v[:, None]).flatten(1)


def convolve(pixels: Tensor, filters: Tensor) -> Tensor:
    """Computes pixels @ filters.T as a channels-last 1 x 1 convolution, which on the CPU goes to oneDNN, not BLAS."""
    image = pixels.view(1, 1, *pixels.shape).permute(0, 3, 1, 2)
    weight = filters.view(len(filters), 1, 1, -1).permute(0, 3, 1, 2)
    return functional.conv2d(image, weight).permute(0, 2, 3, 1).reshape(len(pixels), -1)


def _matmul_bmm(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Takes the core as [r1, r3, r2]."""
    return _sum_over_j(u @ core.flatten(1), v)


def _outer_matmul(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Takes the core as [r1, r3, r2]."""
    return _outer(u, v) @ core.flatten(0, 1)


def _convolution_bmm(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Takes the core as [r3, r2, r1]."""
    return _sum_over_j(convolve(u, core.flatten(0, 1)), v)


def _outer_convolution(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Takes the core as [r2, r1, r3], and makes it the image."""
    return convolve(core.flatten(1), _outer(u, v)).T


def _matmul_sum(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Multiplies and sums over j apart, for torch.compile to fuse."""
    return ((u @ core.flatten(1)).view(len(u), *core.shape[1:]) * v[:, None]).sum(2)


def _bilinear(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Does what nn.Bilinear does. Takes the core as [r2, r1, r3], and autocast leaves it in float32."""
    return functional.bilinear(u.float(), v.float(), core)


@cache
def compiled(product: Product) -> Product:
    torch._dynamo.config.recompile_limit = 1024  # once a shape; past the limit it would fall back to eager unseen
    torch._dynamo.config.accumulated_recompile_limit = 1024
    return torch.compile(product, dynamic=False, fullgraph=True)


@dataclass(frozen=True)
class Form:
    """One way to compute the product. It may store the core in the order that suits it, at no cost."""

    product: Product
    order: tuple[int, ...] = (0, 1, 2)


def stock_forms(device: torch.device, with_compile: bool) -> dict[str, Form]:
    forms = {
        "einsum": Form(_einsum),
        "matmul + bmm": Form(_matmul_bmm, (0, 2, 1)),
        "outer + matmul": Form(_outer_matmul, (0, 2, 1)),
    }
    if device.type == "cpu":
        forms["oneDNN + bmm"] = Form(_convolution_bmm, (2, 1, 0))
        forms["outer + oneDNN"] = Form(_outer_convolution, (1, 0, 2))
    if with_compile:
        forms["torch.compile"] = Form(compiled(_matmul_sum))
    return forms


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    """Returns an autocast context without its cache of casts, as a training step has new weights each time."""
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype, cache_enabled=False)


@dataclass(frozen=True)
class Operands:
    u: Tensor
    core: Tensor
    v: Tensor
    dz: Tensor

    @classmethod
    def random(cls, batch: int, ranks: Sequence[int], device: torch.device, dtype: torch.dtype) -> "Operands":
        """Draws a float32 core, and the others in `dtype`, as layers under autocast hand them over."""
        u, dz, v = (torch.randn(batch, rank, device=device, dtype=dtype) for rank in ranks)
        return cls(u, torch.randn(*ranks, device=device) / math.sqrt(ranks[0] * ranks[2]), v, dz)

    def cut(self, live: LiveSlices, multiple: int) -> "Operands":
        """Returns the operands without the dead slices, and with each rank padded to a multiple."""
        pads = [-count % multiple for count in live.counts]
        u, dz, v = (
            functional.pad(matrix[..., mask], (0, pad)).contiguous()
            for matrix, mask, pad in zip((self.u, self.dz, self.v), live.masks, pads, strict=True)
        )
        return Operands(u, functional.pad(live.select(self.core), (0, pads[2], 0, pads[1], 0, pads[0])), v, dz)

    def expected(self, live: LiveSlices | None) -> list[Tensor]:
        """Returns z, du, dcore and dv in float64."""
        inputs = [tensor.double().requires_grad_() for tensor in (self.u, self.core, self.v)]
        z = core_product(inputs[0], inputs[1], inputs[2], live, backend="reference")
        return [z.detach(), *torch.autograd.grad(z, inputs, self.dz.double())]


class Contender:
    """A form with its operands."""

    def __init__(self, form: Form, operands: Operands) -> None:
        self._form = form
        self._dz = operands.dz
        stored = operands.u, operands.core.permute(form.order).clone(memory_format=torch.contiguous_format), operands.v
        self._inputs = [tensor.detach().requires_grad_() for tensor in stored]

    def _recorded(self) -> Tensor:
        with autocast(self._dz.device, self._dz.dtype):
            return self._form.product(*self._inputs)

    def forward(self) -> Tensor:
        """Runs the forward pass as in training, but frees what autograd saved, so that it counts as extra memory."""
        return self._recorded().detach()

    @torch.no_grad()
    def inference(self) -> Tensor:
        return self._recorded()

    def forward_backward(self) -> list[Tensor]:
        z = self._recorded()
        return [z.detach(), *torch.autograd.grad(z, self._inputs, self._dz.to(z.dtype))]

    def second_derivatives(self) -> list[Tensor]:
        """Differentiates a loss of the inputs' gradients, as training on forces does."""
        u, _, v = self._inputs
        du, dv = torch.autograd.grad(self._recorded().tanh(), (u, v), self._dz, create_graph=True)
        return list(torch.autograd.grad(du.square().sum() + dv.square().sum(), self._inputs))

    def check(self, name: str, expected: Sequence[Tensor]) -> None:
        z, du, dcore, dv = expected
        wanted = z, du, dcore.permute(self._form.order), dv
        for result_name, result, exact in zip(("z", "du", "dcore", "dv"), self.forward_backward(), wanted, strict=True):
            error = float((result - exact).norm() / exact.norm())
            if not error < _TOLERANCE[self._dz.dtype]:
                raise SystemExit(
                    f"error: {name} computes a wrong {result_name} (relative error {error:.2g}); nothing is timed"
                )


def checked(forms: Mapping[str, Form], operands: Operands) -> dict[str, Contender]:
    """Makes a contender of each form, and checks it against float64."""
    contenders = {name: Contender(form, operands) for name, form in forms.items()}
    expected = operands.expected(None)
    for name, contender in contenders.items():
        contender.check(name, expected)
    return contenders


def checked_pruned(forms: Mapping[str, Form], operands: Operands, live: LiveSlices) -> dict[str, Contender]:
    """Does what `checked` does on the live slices alone, both as they are and padded to a multiple of 8."""
    contenders = checked(forms, operands.cut(live, multiple=1))
    if any(count % 8 for count in live.counts):
        padded = checked(forms, operands.cut(live, multiple=8))
        contenders |= {f"{name}, padded": contender for name, contender in padded.items()}
    return contenders


def stock(operands: Operands, with_compile: bool) -> dict[str, Contender]:
    return checked(stock_forms(operands.core.device, with_compile), operands)


def stock_pruned(operands: Operands, live: LiveSlices, with_compile: bool) -> dict[str, Contender]:
    return checked_pruned(stock_forms(operands.core.device, with_compile), operands, live)


def torch_bilinear(operands: Operands) -> Contender:
    contender = Contender(Form(_bilinear, (1, 0, 2)), operands)
    contender.check("nn.Bilinear", operands.expected(None))
    return contender


def ours(operands: Operands, live: LiveSlices | None, backend: str) -> Contender:
    contender = Contender(Form(partial(core_product, live=live, backend=backend)), operands)
    contender.check(f"backend {backend}", operands.expected(live))
    return contender


def live_counts(ranks: Sequence[int], sparsity: float) -> tuple[int, ...]:
    """Returns the live slices that the nearest whole number of dead ones leaves in each mode; at least one."""
    return tuple(max(1, rank - round(sparsity * rank)) for rank in ranks)


def random_slices(ranks: Sequence[int], sparsity: float, device: torch.device) -> LiveSlices:
    """Returns masks with the dead slices in random places."""
    masks = (torch.randperm(rank) < count for rank, count in zip(ranks, live_counts(ranks, sparsity), strict=True))
    return LiveSlices.from_masks(*masks).to(device)
