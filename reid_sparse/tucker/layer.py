"""A bilinear layer in Tucker form, whose core may have dead slices."""

import math
from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse.ops import LiveSlices, core_product, mode_product
from reid_sparse.ops.argument_checks import check_core, check_features, check_tensor
from reid_sparse.ops.broadcast import check_broadcast
from reid_sparse.ops.live import live_entries
from reid_sparse.ops.reference import scriptable_product
from reid_sparse.tucker.arguments import Shares, Sizes, positive_integer, positive_integers, to_python
from reid_sparse.tucker.compaction import compacted, pad_compacted_state
from reid_sparse.tucker.decomposition import hooi
from reid_sparse.tucker.factors import shaped_like, times_factor, to_outputs
from reid_sparse.tucker.fsdp import replicating_plain_tensors
from reid_sparse.tucker.masks import MaskedModule, as_mask, zero_dead
from reid_sparse.tucker.pruning import strongest_slices


def _module_or_none(name: str, module: nn.Module | None) -> nn.Module | None:
    if module is not None and not isinstance(module, nn.Module):
        raise TypeError(f"{name} must be a module, such as nn.Dropout(0.1), not {type(module).__name__}")
    return module


# torch.fx records a call of a wrapped function, and does not look into it.
torch.fx.wrap(shaped_like)
torch.fx.wrap(times_factor)
torch.fx.wrap(to_outputs)
torch.fx.wrap(zero_dead)


@torch.fx.wrap
def _check_inputs(f: Tensor, g: Tensor, in_features: Sequence[int]) -> None:
    check_features("f", f, in_features[0])
    check_features("g", g, in_features[1])
    check_broadcast(f, g, ("f", "g"))


@torch.fx.wrap
def _fuse(u: Tensor, core: Tensor, v: Tensor, flags: Sequence[Tensor], backend: str) -> Tensor:
    return core_product(u, core, v, LiveSlices.from_masks(*[as_mask(mode_flags) for mode_flags in flags]), backend)


class SparseTuckerFusion(MaskedModule):
    """Maps f [..., d1] and g [..., d3] to [..., out_features]. Their leading dimensions broadcast.

    It computes u = f A1, v = g A3, z = core_product(u, core, v), and returns z A2^T. The A are called factors.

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
        transform_u: a module, such as dropout or an activation, that u goes through after its batch norm.
        transform_v: the same for v.
    """

    __jit_unused_properties__ = ("live", "ranks")

    def __init__(
        self,
        in_features: Sizes,
        out_features: SupportsIndex,
        ranks: Sizes | Sequence[SupportsIndex | None],
        normalize: bool = True,
        constant: float = 0.0,
        backend: str = "auto",
        bias: bool = False,
        transform_u: nn.Module | None = None,
        transform_v: nn.Module | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = d1, d3 = positive_integers("in_features", in_features, 2)
        self.out_features = outputs = positive_integer("out_features", out_features)
        rank_list = to_python(ranks)
        is_full = isinstance(rank_list, Sequence) and len(rank_list) == 3 and rank_list[1] is None
        wanted_ranks = positive_integers("ranks", (rank_list[0], outputs, rank_list[2]) if is_full else ranks, 3)
        r1, r2, r3 = map(min, wanted_ranks, (d1, outputs, d3))
        self.normalize = bool(normalize)
        self.constant = float(constant)
        self.backend = backend
        self.slices_are_outputs = is_full  # those of mode 1, which are then never chosen for pruning

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        def norm(rank: int) -> nn.Module:
            return nn.BatchNorm1d(rank, affine=False, device=device, dtype=dtype) if normalize else nn.Identity()

        self.factor_u = parameter(d1, r1)
        self.factor_out = None if is_full else parameter(outputs, r2)
        self.factor_v = parameter(d3, r3)
        self.core = parameter(r1, r2, r3)
        self.bias = parameter(outputs) if bias else None
        self.norm_u = norm(r1)
        self.norm_v = norm(r3)
        self.transform_u = _module_or_none("transform_u", transform_u)
        self.transform_v = _module_or_none("transform_v", transform_v)
        self.register_masks(self.core)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws orthogonal factors, and a uniform core that takes u and v of unit variance to z of unit variance."""

        def orthogonal(*shape: int) -> Tensor:
            return nn.init.orthogonal_(torch.empty(shape, dtype=torch.float32, device=self.core.device))

        for factor in (self.factor_u, self.factor_out, self.factor_v):
            if factor is not None:
                factor.copy_(orthogonal(*factor.shape))
        if self.bias is not None:
            self.bias.zero_()
        r1, r2, r3 = self.ranks
        bound = math.sqrt(3 / (r1 * r3))
        self.core.uniform_(-bound, bound)
        if self.constant:  # start z as a projection of u, and let the bilinear terms grow from little
            self.core.mul_(0.2)
            self.core[:, :, 0] = orthogonal(r1, r2) / self.constant
        for flags in (self.live_0, self.live_1, self.live_2):
            flags.fill_(1)

    @classmethod
    @torch.no_grad()
    def from_dense(cls, weight: Tensor, ranks: Sizes | None = None, bias: Tensor | None = None) -> "SparseTuckerFusion":
        """Returns the purely bilinear layer nearest to logits[b,c] = sum_ij f[b,i] weight[i,c,j] g[b,j], by HOOI.

        With no `ranks`, nothing is cut or rotated: the core is `weight`, and the factors are identities.
        """
        check_tensor("weight", weight, 3)
        d1, outputs, d3 = weight.shape
        if bias is not None and bias.shape != (outputs,):
            raise ValueError(f"bias must have shape [{outputs}], not {list(bias.shape)}")
        core, factors = (weight, [torch.eye(size) for size in weight.shape]) if ranks is None else hooi(weight, ranks)
        layer = cls((d1, d3), outputs, tuple(core.shape), normalize=False, bias=bias is not None).to(weight)
        # With a slice for each output, mode 1 has lost nothing, and pruning it could take a whole output away.
        layer.slices_are_outputs = core.shape[1] == outputs
        names = "factor_u", "factor_out", "factor_v", "core", "bias"
        for name, value in zip(names, (*factors, core, bias), strict=True):
            if value is not None:
                getattr(layer, name).copy_(value)
        return layer

    @classmethod
    def from_bilinear(cls, bilinear: nn.Bilinear, ranks: Sizes | None = None) -> "SparseTuckerFusion":
        """Does `from_dense` on its weight, and keeps its mode and what is frozen. With no `ranks`, its outputs too."""
        layer = cls.from_dense(bilinear.weight.transpose(0, 1), ranks, bilinear.bias)
        layer.requires_grad_(bilinear.weight.requires_grad)
        if layer.bias is not None:
            layer.bias.requires_grad_(bilinear.bias.requires_grad)
        return layer.train(bilinear.training)

    def to_dense(self) -> Tensor:
        """Returns the tensor [d1, out_features, d3] that the layer stands for, without its bias.

        Batch norm in eval mode and `constant` add terms that are not bilinear. The tensor is then
        [d1 + 1, out_features, d3 + 1], for f and g with a 1 appended to each.
        """
        if self.transform_u is not None or self.transform_v is not None:
            raise ValueError("a layer with transform_u or transform_v is no dense tensor")
        if self.normalize and self.training:
            raise ValueError("in training mode, batch norm depends on the batch; call eval() first")
        factor_u: Tensor = self.factor_u
        factor_v: Tensor = self.factor_v
        if self.normalize or self.constant:
            factor_u = _with_offset(factor_u, self.norm_u, constant=0)
            factor_v = _with_offset(factor_v, self.norm_v, self.constant)
        weight = mode_product(self.core, factor_v, 2, self.live, self.backend)
        if self.factor_out is not None:
            factor_out = functional.normalize(self.factor_out, dim=0) if self.normalize else self.factor_out
            weight = mode_product(weight, factor_out, 1, backend=self.backend)
        return mode_product(weight, factor_u, 0, backend=self.backend)

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(self.core.shape)

    @torch.no_grad()
    def prune(self, live: LiveSlices | Shares) -> None:
        """Kills slices of the core. Dead slices stay dead.

        Given a share, or one for each mode, it kills the weakest until that share is dead. Given a `LiveSlices`, it
        kills those that are dead there.
        """
        if not isinstance(live, LiveSlices):
            live = strongest_slices(self, live)
        check_core(self.core, live.masks)
        for mask, new_mask in zip(self.live.masks, live.masks, strict=True):
            mask &= new_mask
        with replicating_plain_tensors(self.core):
            self.core.masked_fill_(~live_entries(self.live.masks), 0)

    @torch.no_grad()
    def compact(self) -> Self:
        """Returns a copy without the dead slices, with the same outputs.

        A dead slice stays only where it is an output, the constant's channel, or the last of its mode.
        """
        return compacted(self)

    def project(self, f: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        """Returns u [..., r1] and v [..., r3], with 0 in their dead channels. Batch norm sees each row once."""
        if not torch.jit.is_scripting():
            _check_inputs(f, g, self.in_features)
        u = shaped_like(self.norm_u(times_factor(f, self.factor_u, self.live_0)), f)
        v = shaped_like(self.norm_v(times_factor(g, self.factor_v, self.live_2)), g)
        if self.transform_u is not None:
            u = self.transform_u(zero_dead(u, self.live_0))
        if self.transform_v is not None:
            v = self.transform_v(zero_dead(v, self.live_2))
        if self.constant != 0:
            v = functional.pad(v[..., 1:], (1, 0), value=self.constant)
        return zero_dead(u, self.live_0), zero_dead(v, self.live_2)

    def fuse(self, u: Tensor, v: Tensor) -> Tensor:
        """Contracts u and v, as `project` gives them, with the core. Returns z [..., r2]."""
        if torch.jit.is_scripting():
            return zero_dead(scriptable_product(u, self.core, v), self.live_1)
        else:  # TorchScript leaves out only a branch
            return _fuse(u, self.core, v, (self.live_0, self.live_1, self.live_2), self.backend)

    def classify(self, z: Tensor) -> Tensor:
        """Takes z [..., r2], which has 0 in its dead channels. Returns the outputs [..., out_features]."""
        if self.factor_out is not None:
            return to_outputs(z, self.factor_out, self.live_1, self.bias, self.normalize)
        return z if self.bias is None else z + self.bias

    def forward(self, f: Tensor, g: Tensor) -> Tensor:
        u, v = self.project(f, g)
        return self.classify(self.fuse(u, v))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        pad_compacted_state(state_dict, prefix, self)
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, ranks={self.ranks}"


def _with_offset(factor: Tensor, norm: nn.Module, constant: float) -> Tensor:
    """Returns the matrix [size + 1, rank] that takes features with a 1 appended to what `project` gives."""
    matrix = functional.pad(factor, (0, 0, 0, 1))
    is_last_row = (torch.arange(len(matrix), device=matrix.device) == len(factor))[:, None].to(matrix.dtype)
    if not isinstance(norm, nn.Identity):
        matrix = (matrix - is_last_row * norm.running_mean) * (norm.running_var + norm.eps).rsqrt()  # type: ignore[operator]
    return torch.cat([is_last_row * constant, matrix[:, 1:]], dim=1) if constant else matrix
