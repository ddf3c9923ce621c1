"""A bilinear layer in Tucker form, whose core may have dead slices."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.ops import LiveSlices, core_product, mode_product
from reid_sparse.ops.checks import check_core, check_tensor
from reid_sparse.ops.live import live_entries
from reid_sparse.tucker.decomposition import hooi
from reid_sparse.tucker.factors import few_live_columns, times_factor


def _sizes(name: str, sizes: Sequence, count: int) -> tuple[int, ...]:
    if not isinstance(sizes, Sequence) or len(sizes) != count or any(type(n) is not int or n < 1 for n in sizes):
        raise ValueError(f"{name} must be {count} positive integer(s); got {sizes!r}")
    return tuple(sizes)


class SparseTuckerFusion(nn.Module):
    """logits = core_product(f A1, core, g A3) A2^T, for f [B, d1] and g [B, d3].

    Args:
        in_features: (d1, d3).
        out_features: the number of outputs.
        ranks: the core's shape (r1, r2, r3), clamped to (d1, out_features, d3). With None for r2 there is no A2, and
            the core gives the outputs itself: a full tensor on the narrowed inputs.
        normalize: batch norm without affine on u and v, and unit columns in A2. The scale then cannot escape from
            the core into a factor, so a slice's norm measures its worth. Without it the layer is purely bilinear.
        constant: if not 0, channel 0 of v holds this value, which gives z a term that is linear in u.
        backend: as in `core_product`.
        bias: whether to add a learned vector to the outputs.
    """

    live_0: Tensor
    live_1: Tensor
    live_2: Tensor

    def __init__(
        self,
        in_features: Sequence[int],
        out_features: int,
        ranks: Sequence[int | None],
        normalize: bool = True,
        constant: float = 0.0,
        backend: str = "auto",
        bias: bool = False,
    ) -> None:
        super().__init__()
        self.in_features = d1, d3 = _sizes("in_features", in_features, 2)
        (self.out_features,) = _sizes("out_features", [out_features], 1)
        full = isinstance(ranks, Sequence) and len(ranks) == 3 and ranks[1] is None
        r1, r2, r3 = map(
            min, _sizes("ranks", (ranks[0], out_features, ranks[2]) if full else ranks, 3), (d1, out_features, d3)
        )
        self.normalize, self.constant, self.backend = normalize, constant, backend
        self.factor_u = nn.Parameter(torch.empty(d1, r1))
        self.factor_out = None if full else nn.Parameter(torch.empty(out_features, r2))
        self.factor_v = nn.Parameter(torch.empty(d3, r3))
        self.core = nn.Parameter(torch.empty(r1, r2, r3))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None
        self.norm_u = nn.BatchNorm1d(r1, affine=False) if normalize else nn.Identity()
        self.norm_v = nn.BatchNorm1d(r3, affine=False) if normalize else nn.Identity()
        for mode, rank in enumerate(self.ranks):
            self.register_buffer(f"live_{mode}", torch.empty(rank, dtype=torch.bool))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Orthogonal factors, and a uniform core that takes u and v of unit variance to z of unit variance."""
        for factor in (self.factor_u, self.factor_out, self.factor_v):
            if factor is not None:
                factor.copy_(nn.init.orthogonal_(torch.empty_like(factor, dtype=torch.float32)))
        if self.bias is not None:
            self.bias.zero_()
        r1, r2, r3 = self.ranks
        bound = math.sqrt(3 / (r1 * r3))
        self.core.uniform_(-bound, bound)
        if self.constant:  # start z as a projection of u, and let the bilinear terms grow from little
            self.core.mul_(0.2)
            self.core[:, :, 0] = nn.init.orthogonal_(torch.empty(r1, r2)) / self.constant
        for mask in self.live.masks:
            mask.fill_(True)

    @classmethod
    @torch.no_grad()
    def from_dense(
        cls, weight: Tensor, ranks: Sequence[int] | None = None, bias: Tensor | None = None
    ) -> "SparseTuckerFusion":
        """The purely bilinear layer nearest to logits[b,c] = sum_ij f[b,i] weight[i,c,j] g[b,j], by HOOI.

        With no `ranks`, nothing is cut or rotated: the core is `weight`, and the factors are identities.
        """
        check_tensor("weight", weight, 3)
        d1, outputs, d3 = weight.shape
        if bias is not None and bias.shape != (outputs,):
            raise ValueError(f"bias must have shape [{outputs}], not {list(bias.shape)}")
        core, factors = (weight, [torch.eye(size) for size in weight.shape]) if ranks is None else hooi(weight, ranks)
        layer = cls((d1, d3), outputs, tuple(core.shape), normalize=False, bias=bias is not None).to(weight)
        names = "factor_u", "factor_out", "factor_v", "core", "bias"
        for name, value in zip(names, (*factors, core, bias), strict=True):
            if value is not None:
                getattr(layer, name).copy_(value)
        return layer

    @classmethod
    def from_bilinear(cls, bilinear: nn.Bilinear, ranks: Sequence[int] | None = None) -> "SparseTuckerFusion":
        """With no `ranks`, its outputs are those of `bilinear`."""
        return cls.from_dense(bilinear.weight.transpose(0, 1), ranks, bilinear.bias)

    def to_dense(self) -> Tensor:
        """The tensor [d1, out_features, d3] that a purely bilinear layer stands for."""
        if self.normalize or self.constant:
            raise ValueError("only a layer with normalize=False and no constant is a dense tensor")
        weight = mode_product(self.core, self.factor_v, 2, self.live, self.backend)
        if self.factor_out is not None:
            weight = mode_product(weight, self.factor_out, 1, backend=self.backend)
        return mode_product(weight, self.factor_u, 0, backend=self.backend)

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
        u = self.norm_u(times_factor(f, self.factor_u, self.live_0))
        v = self.norm_v(times_factor(g, self.factor_v, self.live_2))
        if self.constant:
            v = functional.pad(v[:, 1:], (1, 0), value=self.constant)
        return u.where(self.live_0, 0), v.where(self.live_2, 0)

    def fuse(self, u: Tensor, v: Tensor) -> Tensor:
        """z [B, r2]."""
        return core_product(u, self.core, v, self.live, self.backend)

    def classify(self, z: Tensor) -> Tensor:
        """Takes z [B, r2], which has 0 in its dead channels. Returns the logits [B, out_features]."""
        if self.factor_out is None:
            return z if self.bias is None else z + self.bias
        factor: Tensor = self.factor_out
        if (columns := few_live_columns(factor, self.live_1, z.shape[0])) is not None:
            z = z.index_select(1, columns)
            factor = factor.index_select(1, columns)
        return functional.linear(z, functional.normalize(factor, dim=0) if self.normalize else factor, self.bias)

    def forward(self, f: Tensor, g: Tensor) -> Tensor:
        return self.classify(self.fuse(*self.project(f, g)))

    @torch.no_grad()
    def compact(self) -> "SparseTuckerFusion":
        """A copy without the dead slices, with the same outputs. A mode with nothing live keeps one dead slice."""
        keep = [mask.clone() for mask in self.live.masks]
        for mask in keep:
            mask[0] |= ~mask.any()
        keep[1] |= self.factor_out is None  # those slices are the outputs themselves
        small = copy.deepcopy(self)
        small.core = nn.Parameter(LiveSlices.from_masks(*keep).select(self.core), self.core.requires_grad)
        for mode, name in enumerate(("factor_u", "factor_out", "factor_v")):
            if (factor := getattr(self, name)) is not None:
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
