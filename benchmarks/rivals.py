"""The core product in each way that stock PyTorch offers, and ours, as calls that are checked and ready to time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse import LiveSlices, core_product

Product = Callable[[Tensor, Tensor, Tensor], Tensor]

_TOLERANCE = {"cpu": 1e-4, "cuda": 2e-2}  # of the relative error: float32, and bfloat16


def _einsum(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    return torch.einsum("bi,ikj,bj->bk", u, core, v)


def _matmul_bmm(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """The core is stored as [r1, r3, r2]."""
    return (v[:, None] @ (u @ core.flatten(1)).view(len(u), *core.shape[1:])).squeeze(1)


def _outer_matmul(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """The core is stored as [r1, r3, r2]."""
    if torch.is_autocast_enabled(u.device.type):
        u, v = (x.to(torch.get_autocast_dtype(u.device.type)) for x in (u, v))
    return (u[:, :, None] * v[:, None]).flatten(1) @ core.flatten(0, 1)


def _matmul_sum(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """The form for torch.compile, which fuses the product with the sum."""
    return ((u @ core.flatten(1)).view(len(u), *core.shape[1:]) * v[:, None]).sum(2)


def _bilinear(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """What nn.Bilinear calls. The core is stored as [r2, r1, r3]."""
    return functional.bilinear(u, v, core)


@cache
def _compiled() -> Product:
    torch._dynamo.config.recompile_limit = 256  # once a shape; past the limit it would fall back to eager unseen
    return torch.compile(_matmul_sum, dynamic=False, fullgraph=True)


@dataclass(frozen=True)
class Operands:
    u: Tensor
    core: Tensor
    v: Tensor
    dz: Tensor

    @classmethod
    def random(cls, batch: int, ranks: Sequence[int], device: torch.device) -> "Operands":
        """The core is float32. On a GPU the others are bfloat16, as layers under autocast hand them over."""
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        u, dz, v = (torch.randn(batch, rank, device=device, dtype=dtype) for rank in ranks)
        return cls(u, torch.randn(*ranks, device=device) / math.sqrt(ranks[0] * ranks[2]), v, dz)

    def cut(self, live: LiveSlices) -> "Operands":
        """Without the dead slices, and with each rank padded to a multiple of 8."""
        pads = [-count % 8 for count in live.counts]
        u, dz, v = (
            functional.pad(matrix[:, mask], (0, pad)).contiguous()
            for matrix, mask, pad in zip((self.u, self.dz, self.v), live.masks, pads, strict=True)
        )
        return Operands(u, functional.pad(live.select(self.core), (0, pads[2], 0, pads[1], 0, pads[0])), v, dz)

    def expected(self, live: LiveSlices | None) -> list[Tensor]:
        """z, du, dcore and dv in float64."""
        inputs = [tensor.double().requires_grad_() for tensor in (self.u, self.core, self.v)]
        z = core_product(inputs[0], inputs[1], inputs[2], live, backend="reference")
        return [z.detach(), *torch.autograd.grad(z, inputs, self.dz.double())]


class Contender:
    """One way to compute the product. It may store the core in the order that suits it, at no cost."""

    def __init__(self, product: Product, operands: Operands, order: tuple[int, ...] = (0, 1, 2)) -> None:
        self._product, self._order, self._dz = product, order, operands.dz
        stored = operands.u, operands.core.permute(order).contiguous(), operands.v
        self._inputs = [tensor.detach().requires_grad_() for tensor in stored]

    def _recorded(self) -> Tensor:
        device = self._dz.device.type
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda", cache_enabled=False):
            return self._product(*self._inputs)

    def forward(self) -> Tensor:
        """As in training, but what autograd saved is let go, so it counts as extra memory."""
        return self._recorded().detach()

    @torch.no_grad()
    def inference(self) -> Tensor:
        return self._recorded()

    def forward_backward(self) -> list[Tensor]:
        z = self._recorded()
        return [z.detach(), *torch.autograd.grad(z, self._inputs, self._dz.to(z.dtype))]

    def check(self, name: str, expected: Sequence[Tensor]) -> None:
        wanted = expected[0], expected[1], expected[2].permute(self._order), expected[3]
        for what, found, right in zip(("z", "du", "dcore", "dv"), self.forward_backward(), wanted, strict=True):
            error = float((found - right).norm() / right.norm())
            if not error < _TOLERANCE[found.device.type]:
                raise SystemExit(
                    f"error: {name} computes a wrong {what} (relative error {error:.2g}); nothing is timed"
                )


def stock(operands: Operands, with_compile: bool) -> dict[str, Contender]:
    forms = {
        "einsum": Contender(_einsum, operands),
        "matmul + bmm": Contender(_matmul_bmm, operands, (0, 2, 1)),
        "outer + matmul": Contender(_outer_matmul, operands, (0, 2, 1)),
    }
    if with_compile:
        forms["torch.compile"] = Contender(_compiled(), operands)
    expected = operands.expected(None)
    for name, form in forms.items():
        form.check(name, expected)
    return forms


def bilinear(operands: Operands) -> Contender:
    contender = Contender(_bilinear, operands, (1, 0, 2))
    contender.check("nn.Bilinear", operands.expected(None))
    return contender


def ours(operands: Operands, live: LiveSlices | None, backend: str) -> Contender:
    contender = Contender(partial(core_product, live=live, backend=backend), operands)
    contender.check(f"backend {backend}", operands.expected(live))
    return contender


def random_slices(ranks: Sequence[int], sparsity: float, device: torch.device) -> LiveSlices:
    """The nearest whole number of dead slices in each mode, in random places."""
    return LiveSlices.from_masks(*(torch.randperm(rank) >= round(sparsity * rank) for rank in ranks)).to(device)
