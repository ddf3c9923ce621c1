"""A bilinear layer in Tucker form, whose core may have dead slices."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.ops import LiveSlices, core_product
from reid_sparse.ops.checks import check_core, check_tensor
from reid_sparse.ops.live import live_entries


def _sizes(name: str, sizes: Sequence[int], count: int) -> tuple[int, ...]:
    if not isinstance(sizes, Sequence) or len(sizes) != count or any(type(n) is not int or n < 1 for n in sizes):
        raise ValueError(f"{name} must be {count} positive integer(s); got {sizes!r}")
    return tuple(sizes)


class SparseTuckerFusion(nn.Module):
    """logits = core_product(f A1, core, g A3) A2^T, for f [B, d1] and g [B, d3].

    Args:
        in_features: (d1, d3).
        out_features: the number of outputs.
        ranks: the core's shape (r1, r2, r3), clamped to (d1, out_features, d3).
        normalize: batch norm without affine on u and v, and unit columns in A2. The scale then cannot escape from
            the core into a factor, so a slice's norm measures its worth. Without it the layer is purely bilinear.
        constant: if not 0, channel 0 of v holds this value, which gives z a term that is linear in u.
        backend: as in `core_product`.
    """

    live_0: Tensor
    live_1: Tensor
    live_2: Tensor

    def __init__(
        self,
        in_features: Sequence[int],
        out_features: int,
        ranks: Sequence[int],
        normalize: bool = True,
        constant: float = 0.0,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.in_features = d1, d3 = _sizes("in_features", in_features, 2)
        (self.out_features,) = _sizes("out_features", [out_features], 1)
        r1, r2, r3 = map(min, _sizes("ranks", ranks, 3), (d1, out_features, d3))
        self.normalize, self.constant, self.backend = normalize, constant, backend
        self.factor_u = nn.Parameter(torch.empty(d1, r1))
        self.factor_out = nn.Parameter(torch.empty(out_features, r2))
        self.factor_v = nn.Parameter(torch.empty(d3, r3))
        self.core = nn.Parameter(torch.empty(r1, r2, r3))
        self.norm_u = nn.BatchNorm1d(r1, affine=False) if normalize else nn.Identity()
        self.norm_v = nn.BatchNorm1d(r3, affine=False) if normalize else nn.Identity()
        for mode, rank in enumerate(self.ranks):
            self.register_buffer(f"live_{mode}", torch.empty(rank, dtype=torch.bool))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Orthogonal factors, and a uniform core that takes u and v of unit variance to z of unit variance."""
        for factor in (self.factor_u, self.factor_out, self.factor_v):
            factor.copy_(nn.init.orthogonal_(torch.empty_like(factor, dtype=torch.float32)))
        r1, r2, r3 = self.ranks
        bound = math.sqrt(3 / (r1 * r3))
        self.core.uniform_(-bound, bound)
        if self.constant:  # start z as a projection of u, and let the bilinear terms grow from little
            self.core.mul_(0.2)
            self.core[:, :, 0] = nn.init.orthogonal_(torch.empty(r1, r2)) / self.constant
        for mask in self.live.masks:
            mask.fill_(True)

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(self.core.shape)

    @property
    def live(self) -> LiveSlices:
        """The layer's own masks, which are part of its `state_dict`."""
        return LiveSlices.from_masks(self.live_0, self.live_1, self.live_2)

    @torch.no_grad()
    def prune(self, live: LiveSlices) -> None:
        """Kills every slice that is dead in `live`. Dead slices stay dead."""
        check_core(self.core, live.masks)
        for mine, theirs in zip(self.live.masks, live.masks, strict=True):
            mine &= theirs
        self.core.masked_fill_(~live_entries(self.live.masks), 0)

    def project(self, f: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        """u [B, r1] and v [B, r3], with 0 in their dead channels."""
        for name, features, size in zip("fg", (f, g), self.in_features, strict=True):
            check_tensor(name, features, 2)
            if features.shape[1] != size or features.shape[0] != f.shape[0]:
                raise ValueError(f"{name} must have shape [{f.shape[0]}, {size}], not {list(features.shape)}")
        u, v = self.norm_u(f @ self.factor_u), self.norm_v(g @ self.factor_v)
        if self.constant:
            v = functional.pad(v[:, 1:], (1, 0), value=self.constant)
        return u.where(self.live_0, 0), v.where(self.live_2, 0)

    def fuse(self, u: Tensor, v: Tensor) -> Tensor:
        """z [B, r2]."""
        return core_product(u, self.core, v, self.live, self.backend)

    def classify(self, z: Tensor) -> Tensor:
        """Logits [B, out_features]."""
        return functional.linear(z, functional.normalize(self.factor_out, dim=0) if self.normalize else self.factor_out)

    def forward(self, f: Tensor, g: Tensor) -> Tensor:
        return self.classify(self.fuse(*self.project(f, g)))

    @torch.no_grad()
    def compact(self) -> "SparseTuckerFusion":
        """A copy without the dead slices, with the same outputs. A mode with nothing live keeps one dead slice."""
        keep = [mask.clone() for mask in self.live.masks]
        for mask in keep:
            mask[0] |= ~mask.any()
        small = copy.deepcopy(self)
        small.core = nn.Parameter(LiveSlices.from_masks(*keep).select(self.core), self.core.requires_grad)
        for mode, name in enumerate(("factor_u", "factor_out", "factor_v")):
            factor = getattr(self, name)
            setattr(small, name, nn.Parameter(factor[:, keep[mode]], factor.requires_grad))
            setattr(small, f"live_{mode}", self.live.masks[mode][keep[mode]])
        for norm, mask in ((small.norm_u, keep[0]), (small.norm_v, keep[2])):
            if isinstance(norm, nn.BatchNorm1d):
                norm.num_features = int(mask.sum())
                for name in ("running_mean", "running_var"):
                    setattr(norm, name, getattr(norm, name)[mask])
        if not keep[2][0]:
            small.constant = 0.0
        return small

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, ranks={self.ranks}"
